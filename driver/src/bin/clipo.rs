//! The binary `clipo`, which is `driver` under the name of the project.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    clipo_driver::main()
}

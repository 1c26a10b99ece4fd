//! A seeded generator of well-defined, terminating programs.
//!
//! The generator thinks in a small typed language and writes CLIF, where the types leave no trace.
//! It invents shapes of memory and signatures first, then writes `%main` and whatever functions and
//! data that comes to need. Some of those are put *outside*: they follow the same rules, but the
//! optimizer sees only imports.
//!
//! Invariants:
//! - Every object is initialized before a pointer to it is in scope, and is only ever accessed as
//!   its shape says. No pointer outlives its object (see `types::Life`).
//! - Only numbers reach the checksum, and a NaN counts as zero. Addresses are only tested for equality.
//! - A program that traps can be called again.
//! - Every loop is bounded, and a call that could close a cycle spends depth or fuel.

/// Emits an instruction with one result, and gives the result.
macro_rules! op {
    ($builder:expr, $($text:tt)*) => {{
        let text = format!($($text)*);
        $builder.define(&text)
    }};
}

/// Emits an instruction with no result.
macro_rules! emit {
    ($builder:expr, $($text:tt)*) => {{
        let text = format!($($text)*);
        $builder.line(&text)
    }};
}

mod builder;
mod calls;
mod control;
mod device;
mod dice;
mod disguise;
mod hosted;
mod library;
mod loops;
mod managed;
mod misfit;
mod numbers;
mod objects;
mod scan;
mod statements;
mod types;
mod world;

use clap::ValueEnum;

use crate::{Arch, Features};

/// What, besides its seed, decides a program.
#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub struct Source {
    /// The processor, if not this machine's; it needs qemu-user and a cross compiler
    #[arg(long)]
    pub on: Option<Arch>,
    /// The instructions of x86-64 that every program is compiled for; by default they vary
    #[arg(long, conflicts_with = "on")]
    pub features: Option<Features>,
    /// Programs of loops over arrays, for the loop optimizer
    #[arg(long)]
    pub loops: bool,
    /// Programs that drive a device; `compare` then compares their accesses too. It needs x86-64 Linux
    #[arg(long, conflicts_with_all = ["on", "loops"])]
    pub device: bool,
}

impl Source {
    /// The program of `seed`.
    pub fn program(self, seed: u64) -> Program {
        let mut program = if self.device { device::program(seed) } else { self.general(seed) };
        let level = match seed % 12 {
            // It is so compiled in any case, but the passes are not always told.
            0 | 3 | 6 | 9 => "",
            1 | 7 if self.device => "set opt_level=none\n",
            _ => "set opt_level=speed\n",
        };
        // The tests' own unwinder goes through all the handlers of a call.
        let promise = if seed.is_multiple_of(2) { ";! assume merge-handlers\n" } else { "" };
        program.module.insert_str(0, &(level.to_owned() + &self.header(seed) + promise));
        program
    }

    fn general(self, seed: u64) -> Program {
        let mut world = world::World::new(seed, self.on.or(Arch::host()));
        if self.loops {
            world.start_with(world::Role::Arrays);
        }
        while let Some(function) = world.next_unwritten() {
            builder::Builder::write(&mut world, function);
        }
        world.finish()
    }

    /// The arguments of `fuzz` that stand for this.
    pub fn flags(self) -> impl Iterator<Item = String> {
        let features = self.features.and_then(|features| features.to_possible_value());
        self.on
            .map(|arch| format!("--on={}", arch.name()))
            .into_iter()
            .chain(features.map(|value| format!("--features={}", value.get_name())))
            .chain(self.loops.then(|| "--loops".into()))
            .chain(self.device.then(|| "--device".into()))
    }

    /// For this machine some programs name no target, and some one with more features.
    fn header(self, seed: u64) -> String {
        if let Some(features) = self.features {
            return features.header().into();
        }
        match (self.on, Arch::host(), seed % 5) {
            (Some(arch), ..) | (None, Some(arch), 0 | 1) => arch.header(),
            (None, Some(Arch::X86_64), 2 | 3) => Features::Sse4.header().into(),
            _ => String::new(),
        }
    }
}

/// A program, whose export `%main(i64) -> i64` gives a checksum.
#[derive(Clone, Debug)]
pub struct Program {
    /// The module to optimize.
    pub module: String,
    /// A module that defines the first one's imports, apart from the C library.
    pub outside: String,
}

impl Program {
    /// The program of `seed`, for this machine.
    pub fn generate(seed: u64) -> Self {
        Source::default().program(seed)
    }
}

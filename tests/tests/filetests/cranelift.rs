//! Cranelift's own filetests, of three versions, and a folder that Wasmtime dumped.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use clipo::ir::Module;
use cranelift_codegen::ir::Opcode;
use cranelift_codegen::settings::{self, Configurable, Flags};
use cranelift_codegen::verify_function;
use cranelift_reader::{ParseOptions, parse_test};
use tempfile::TempDir;

use crate::{check_all, clif_files, optimize, read, read_back, run, survives};

/// The files that must be refused, each with words of its error.
const REFUSED: &str = include_str!("refused.txt");

pub(crate) fn shared_folder() -> PathBuf {
    let beside_checkout = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared");
    env::var_os("CLIPO_SHARED").map_or(beside_checkout, PathBuf::from)
}

pub(crate) fn unpack(archive: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    let mut tar = Command::new("tar");
    tar.arg("xf").arg(shared_folder().join(archive)).arg("-C").arg(folder.path());
    assert!(tar.status().unwrap().success(), "cannot unpack {archive}: set CLIPO_SHARED");
    folder
}

/// The files of Cranelift 0.135 whose run lines pass on x86-64, by their paths within that version.
pub(crate) fn runnable(root: &Path) -> Vec<PathBuf> {
    let list = fs::read_to_string(root.join("cranelift-0.135/runs-on-x86_64.txt")).unwrap();
    list.lines().map(PathBuf::from).collect()
}

/// The module in a file, or `None` if that is refused as it should be.
fn load(path: &Path) -> Result<Option<Module>, String> {
    let mut listed = REFUSED.lines().filter_map(|line| line.split_once(": "));
    let refusal = listed.find(|(name, _)| path.ends_with(name));
    match (read(&path.to_string_lossy(), &fs::read_to_string(path).unwrap()), refusal) {
        (Ok(_), Some(_)) => Err("it is listed in refused.txt, but it loads".into()),
        (Err(fault), Some((_, words))) if fault.contains(words) => Ok(None),
        (module, _) => module.map(Some),
    }
}

/// Cranelift's reader and verifier must take the text, and it must write back as itself.
fn check_output(module: &Module) -> Result<(), String> {
    let text = module.to_text();
    let file = parse_test(&text, ParseOptions::default()).map_err(|error| error.to_string())?;
    let mut flags = settings::builder();
    flags.enable("preserve_frame_pointers").unwrap();
    flags.enable("enable_pinned_reg").unwrap();
    let flags = Flags::new(flags);
    let host = cranelift_codegen::isa::lookup_by_name(env::consts::ARCH).unwrap();
    let host = host.finish(flags.clone()).unwrap();
    for (func, _) in &file.functions {
        match file.isa_spec.unique_isa() {
            Some(isa) => verify_function(func, isa),
            None => verify_function(func, &flags).or_else(|_| verify_function(func, &*host)),
        }
        .map_err(|errors| errors.to_string())?;
    }
    let is_stable = read_back(module)?.to_text() == text;
    if is_stable { Ok(()) } else { Err("the text changes on a second trip".into()) }
}

#[test]
#[ignore = "needs the shared folder"]
fn every_valid_file_is_read_and_written_back() {
    let root = unpack("filetests/filetests.tar.xz");
    for (name, _) in REFUSED.lines().map(|line| line.split_once(": ").unwrap()) {
        assert!(root.path().join(name).exists(), "refused.txt lists {name}, which is not there");
    }
    check_all(&clif_files(root.path()), |path| load(path)?.as_ref().map_or(Ok(()), check_output));
}

#[test]
#[ignore = "needs the shared folder"]
#[cfg(target_arch = "x86_64")]
fn old_run_tests_pass() {
    let root = unpack("filetests/filetests.tar.xz");
    let versions = ["cranelift-0.111", "cranelift-0.123"].map(|name| root.path().join(name));
    let mut files: Vec<_> = versions.iter().flat_map(|version| clif_files(version)).collect();
    let today = runnable(root.path());
    files.retain(|path| {
        let name = Path::new("runtests").join(path.file_name().unwrap());
        // A file that has since been dropped is judged by its own header.
        let is_dropped = !root.path().join("cranelift-0.135").join(&name).exists();
        let text = fs::read_to_string(path).unwrap();
        let has = |start| text.lines().any(|line| line.starts_with(start));
        today.contains(&name) || is_dropped && has("test run") && has("target x86_64")
    });
    check_all(&files, |path| load(path)?.map_or(Ok(()), |module| run(&read_back(&module)?)));
}

#[test]
#[ignore = "needs the shared folder"]
#[cfg(target_arch = "x86_64")]
fn run_tests_pass_after_each_pipeline() {
    let root = unpack("filetests/filetests.tar.xz");
    let version = root.path().join("cranelift-0.135");
    let files: Vec<_> = runnable(root.path()).iter().map(|name| version.join(name)).collect();
    assert_eq!(files.len(), 312);
    check_all(&files, |path| {
        let module = load(path)?.ok_or("it is refused")?;
        let pipelines = ["", "bu-dsa,ipsccp", "default", "default,default"];
        pipelines.iter().try_for_each(|pipeline| survives(&module, pipeline))
    });
}

#[test]
#[ignore = "needs the shared folder"]
fn every_valid_file_survives_optimization() {
    let root = unpack("filetests/filetests.tar.xz");
    check_all(&clif_files(root.path()), |path| match load(path)? {
        Some(module) => read_back(optimize(module, "default")?.module()).map(drop),
        None => Ok(()),
    });
}

#[test]
#[ignore = "needs the shared folder"]
fn a_wasmtime_folder_keeps_every_function() {
    let root = unpack("corpus/zlib-wasmtime.tar.xz");
    let files = clif_files(root.path());
    let texts: Vec<_> = files.iter().map(|path| fs::read_to_string(path).unwrap()).collect();
    let names = files.iter().map(|path| path.to_str().unwrap());
    let module = Module::parse_files(names.zip(texts.iter().map(String::as_str))).unwrap();
    let output = optimize(module.clone(), "default").unwrap().into_module();
    check_output(&output).unwrap();
    assert_eq!(module.bodies().count(), 197);
    for (symbol, body) in module.bodies() {
        assert_eq!(output.symbols().signature(symbol), Some(&body.func().signature));
        assert_eq!(
            frame_and_handler_uses(output.body(symbol).unwrap()),
            frame_and_handler_uses(body)
        );
    }
    assert!(module.bodies().any(|(_, body)| !frame_and_handler_uses(body).is_empty()));
}

/// The instructions by which a trampoline gives the host its frame and its handler.
fn frame_and_handler_uses(body: &clipo::ir::Body) -> Vec<Opcode> {
    use Opcode::{
        GetExceptionHandlerAddress, GetFramePointer, GetReturnAddress, GetStackPointer, TryCall,
    };
    let opcodes = body.insts().map(|inst| body.func().dfg.insts[inst].opcode());
    let is_wanted = |opcode: &Opcode| {
        matches!(
            opcode,
            GetExceptionHandlerAddress
                | GetFramePointer
                | GetReturnAddress
                | GetStackPointer
                | TryCall
        )
    };
    opcodes.filter(is_wanted).collect()
}

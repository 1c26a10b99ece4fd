//! What goes in and what comes out.

use std::fs;

use crate::{Folder, PROGRAM, driver, driver_on};

#[test]
fn with_no_passes_the_module_comes_back() {
    for outcome in
        [driver(&[]), driver(&["--passes="]), driver(&["-o", "-"]), driver_on(PROGRAM, &[])]
    {
        let outcome = outcome.succeeds();
        assert_eq!((&*outcome.stdout, &*outcome.stderr), (PROGRAM, ""));
    }
    assert_eq!(driver(&["--emit=none"]).succeeds().stdout, "");
    assert_eq!(driver_on("", &["-O"]).succeeds().stdout, "");
}

#[test]
fn help_version_and_the_list_of_passes_need_no_file() {
    let folder = Folder::new();
    folder.driver(&["--help"]).prints("Examples:").prints("--opt-bisect-limit");
    folder.driver(&["--version"]).prints(env!("CARGO_PKG_VERSION"));
    folder.driver(&["--list-passes"]).prints("bu-dsa").prints("no-fields").prints("default");
}

#[test]
fn export_closes_the_world() {
    let open = driver(&["--passes=ipsccp"]).prints("iadd").says("--export");
    assert_eq!(open.stderr.lines().count(), 1);
    for export in ["--export=main", "--export=%main"] {
        let closed = driver(&["--passes=ipsccp", export]).prints(";! linkage %double local");
        assert_eq!(closed.prints("iconst.i32 42").stderr, "");
    }
    assert!(!driver(&["--export=main,double"]).succeeds().stdout.contains("%double local"));
}

#[test]
fn o_is_the_default_pipeline_at_any_number_of_threads() {
    let expected = driver(&["--passes=default", "--export=main"]).prints("iconst.i32 42").stdout;
    for threads in ["--threads=1", "--threads=2", "--threads=7"] {
        assert_eq!(driver(&["-O", "--export=main", threads]).succeeds().stdout, expected);
    }
}

#[test]
fn a_folder_is_one_module() {
    let folder = Folder::new();
    let (double, main) = PROGRAM.split_at(PROGRAM.find("function %main").unwrap());
    folder.write("dump/a.unopt.clif", double);
    folder.write("dump/a.opt.clif", double);
    folder.write("dump/a.vcode", "not CLIF");
    folder.write("dump/b.clif", main);
    assert_eq!(folder.driver(&["dump"]).succeeds().stdout, PROGRAM);
    assert_eq!(folder.driver(&["dump/a.opt.clif", "dump/b.clif"]).succeeds().stdout, PROGRAM);
}

#[test]
fn comments_need_not_be_utf_8() {
    let folder = Folder::new();
    folder.write("latin.clif", [b"; caf\xe9\n\n", PROGRAM.as_bytes()].concat());
    folder.driver(&["latin.clif"]).prints(PROGRAM);
}

#[test]
fn an_output_file_is_written_whole_or_not_at_all() {
    let folder = Folder::new();
    folder.write("bad.clif", PROGRAM.replace("== 42", "== 43"));
    assert_eq!(folder.driver(&["p.clif", "-o", "out.clif"]).succeeds().stdout, "");
    folder.driver(&["--run", "bad.clif", "-o", "out.clif"]).fails(1, "returned 42");
    folder.driver(&["p.clif", "-o", "missing/out.clif"]).fails(1, "cannot write missing/out.clif");
    folder.driver(&["p.clif", "-o", "p.clif"]).succeeds();
    assert_eq!([folder.read("out.clif"), folder.read("p.clif")], [PROGRAM; 2]);
    assert_eq!(fs::read_dir(folder.path("")).unwrap().count(), 3);
}

#[test]
#[cfg(unix)]
fn an_output_link_is_followed() {
    let folder = Folder::new();
    folder.write("real.clif", "");
    std::os::unix::fs::symlink("real.clif", folder.path("link.clif")).unwrap();
    folder.driver(&["p.clif", "-o", "link.clif"]).succeeds();
    assert_eq!(folder.read("real.clif"), PROGRAM);
}

#[test]
fn a_closed_pipe_is_no_error() {
    let folder = Folder::new();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = folder.command(&["--stats", "--time-passes", "p.clif"]);
    command.stdout(writer.try_clone().unwrap()).stderr(writer).env("RUST_LOG", "info");
    assert_eq!(command.arg("-O").status().unwrap().code(), Some(0));
}

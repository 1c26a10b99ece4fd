//! Status 1 is for bad input, and 2 for bad usage.

use crate::{Folder, PROGRAM, driver, driver_on};

#[test]
fn bad_usage() {
    for (args, cause) in [
        (&["--passes=ipscpp"][..], "did you mean `ipsccp`?"),
        (&["--passes=local-dsa<fields>"], "no-fields"),
        (&["--passes=repeat(ipsccp"], "column"),
        (&["--export=mian"], "did you mean `%main`?"),
        (&["--threads=0"], "--threads"),
        (&["--emit=exe"], "--emit"),
        (&["--fast"], "--fast"),
        (&["--print=graph"], "callgraph"),
        (&["--print-after=default"], "--print-after takes one of"),
        (&["--print=callgraph", "--function=count"], "--function"),
        (&["--print=callgraph", "--emit=obj"], "take the place of the module"),
        (&["--format=dot"], "--format is the form of --print"),
        (&["--query=alias %main v2"], "--query"),
        (&["--query=alias %main v2 v77"], "v77"),
        (&["--model=%double sings"], "`sings`"),
        (&["--model=%double"], "`pure`"),
        (&["--allocator=count"], "--allocator"),
    ] {
        driver(args).fails(2, cause);
    }
    Folder::new().driver(&[]).fails(2, "FILE");
}

#[test]
fn bad_input() {
    let folder = Folder::new();
    folder.write("typo.clif", PROGRAM.replace("iadd", "iad"));
    folder.write("binary.clif", b"\x7fELF\x02\x01\x00\xff");
    folder.write("empty/notes.txt", "");
    (folder.driver(&["typo.clif"]).fails(1, "typo.clif:5: Unknown opcode: 'iad'"))
        .says("5 |     v1 = iad v0, v0");
    folder.driver(&["binary.clif"]).fails(1, "binary.clif:1: this is a binary file");
    folder.driver(&["missing.clif"]).fails(1, "missing.clif: ");
    folder.driver(&["empty"]).fails(1, "empty: this folder has no `.clif` files");
    folder.driver(&["p.clif", "p.clif"]).fails(1, "%double is defined twice");
    driver_on(&PROGRAM.replace("return v1", "return"), &[])
        .fails(1, "<stdin>:6: %double is invalid");
}

#[test]
fn a_panic_of_cranelifts_reader_is_bad_input() {
    driver_on("function %f() {\ndt0 = i32*gv0\n}", &[]).fails(1, "<stdin>:1: ");
}

#[test]
#[cfg(unix)]
fn a_huge_file_is_refused_unread() {
    let folder = Folder::new();
    std::fs::File::create(folder.path("sparse.clif")).unwrap().set_len(1 << 31).unwrap();
    folder.driver(&["sparse.clif"]).fails(1, "over the limit");
}

#[test]
fn an_unknown_setting_is_only_a_warning() {
    driver_on(&format!("set go_faster\n{PROGRAM}"), &[]).prints("%main").says("`go_faster`");
}

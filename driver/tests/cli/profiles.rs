//! `--profile-generate` and `--profile-use`.

use std::fs;
use std::process::Command;

use crate::{Folder, Outcome, driver_on};

const PROGRAM: &str = include_str!("profiles.clif");
/// What one run of that program wrote, in the first format.
const VERSION_1: &[u8] = include_bytes!("profiles.v1");

fn trained() -> Folder {
    let folder = Folder::new();
    folder.write("p.clif", PROGRAM);
    folder.driver(&["--profile-generate=p.profile", "--run", "p.clif"]).succeeds();
    folder
}

fn use_profile(folder: &Folder, flags: &[&str]) -> Outcome {
    folder.driver(&[&["--profile-use=p.profile", "--remarks", "p.clif"], flags].concat())
}

#[test]
fn a_profile_counts_entries_edges_and_targets() {
    let folder = trained();
    use_profile(&folder, &["--passes=devirt"])
        .prints("block5 cold:")
        .says("was entered 56 times")
        .says("calls %often behind a comparison");
    let plain = folder
        .driver(&["--passes=devirt", "--remarks", "p.clif"])
        .says("calls %often, %seldom behind");
    assert!(!plain.stdout.contains("block5 cold:"));
    use_profile(&folder, &["-O", "--run"]).succeeds();
}

#[test]
fn profiles_add_up() {
    use_profile(&trained(), &["--profile-use=p.profile"]).succeeds().says("was entered 112 times");
}

#[test]
fn the_first_format_opens() {
    let folder = trained();
    folder.write("p.profile", VERSION_1);
    use_profile(&folder, &["--passes=devirt"]).prints("block5 cold:").says("calls %often behind");
}

#[test]
fn instrumented_text_writes_its_profile_on_return_and_on_exit() {
    let folder = trained();
    folder.driver(&["--profile-generate=p.profile", "-O", "-o", "i.clif", "p.clif"]).succeeds();
    folder.driver(&["--emit=obj", "-o", "i.o", "i.clif"]).succeeds();
    let run = |program, args: &[&str]| {
        Command::new(program).args(args).current_dir(&folder.0).status().unwrap()
    };
    assert!(run("cc".into(), &["i.o", "-o", "i"]).success());
    for args in [&[][..], &["exit"]] {
        fs::remove_file(folder.path("p.profile")).unwrap();
        assert_eq!(run(folder.path("i"), args).code(), Some(16));
        use_profile(&folder, &[]).succeeds().says("was entered 56 times");
    }
}

#[test]
fn a_file_that_cannot_be_written_leaves_the_program_running() {
    driver_on(PROGRAM, &["--profile-generate=no/such/folder", "--run"]).succeeds();
}

#[test]
fn a_tail_call_leaves_no_handler_in_freed_code() {
    let text = "function %g(i64) -> i64 tail {
        block0(v0: i64): return v0 }
        function %f(i64) -> i64 tail {
        fn0 = colocated %g(i64) -> i64 tail
        block0(v0: i64): return_call fn0(v0) }\n; run: %f(1) == 1";
    driver_on(text, &["--profile-generate=p.profile", "--run"]).succeeds();
}

#[test]
fn a_changed_function_falls_back_on_estimates() {
    let folder = trained();
    folder
        .write("p.clif", PROGRAM.replace("iconst.i32 3", "iconst.i32 4").replace("%never", "%new"));
    let outcome = use_profile(&folder, &[])
        .succeeds()
        .says("it has changed since the profile was made")
        .says("it is not in the profile")
        .says("was entered 56 times");
    assert!(!outcome.stdout.contains("cold:"));
}

#[test]
fn a_damaged_file_is_an_error() {
    let folder = trained();
    let changed = |position: usize| {
        let mut bytes = VERSION_1.to_vec();
        bytes[position] ^= 2;
        bytes
    };
    for (bytes, cause) in [
        (Vec::new(), "p.profile: this is not a profile"),
        (PROGRAM.into(), "p.profile: this is not a profile"),
        (changed(8), "p.profile: the profile has format 3"),
        (changed(64), "p.profile: the profile is damaged: its checksum"),
        (VERSION_1[..100].into(), "p.profile: the profile is damaged: it has 100 bytes"),
        (VERSION_1.repeat(2), "p.profile: the profile is damaged: it has"),
    ] {
        folder.write("p.profile", bytes);
        use_profile(&folder, &[]).fails(1, cause);
    }
    folder.driver(&["--profile-use=none", "p.clif"]).fails(1, "none: ");
}

#[test]
fn a_module_is_instrumented_only_once() {
    let once = driver_on(PROGRAM, &["--profile-generate=a"]).succeeds();
    driver_on(&once.stdout, &["--profile-generate=a"]).fails(1, "it defines %__clipo_profile_");
}

#[test]
fn a_loop_is_vectorized_only_if_it_made_enough_trips() {
    let sum = include_str!("../../../tests/filetests/vectorize/sum.clif");
    let program = &sum[..sum.find("; run:").unwrap()];
    for (trips, remark) in [(2, "in %f: the loop stays"), (60, "in %f: vectorized the loop")] {
        let folder = Folder::new();
        folder.write("p.clif", format!("{program}; print: %run(0, {trips}, 0)\n"));
        folder.driver(&["--profile-generate=p.profile", "--run", "p.clif"]).succeeds();
        use_profile(&folder, &["--passes=loops"]).succeeds().says(remark);
    }
}

//! The examples of the manual work.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use crate::{Folder, driver_on};

/// The fenced blocks of one language in a page of the manual.
fn blocks(page: &str, language: &str) -> Vec<String> {
    let text = fs::read_to_string(Path::new("../docs").join(page)).unwrap();
    let fenced = text.split("```").skip(1).step_by(2);
    fenced.filter_map(|block| Some(block.strip_prefix(language)?.trim().to_owned())).collect()
}

#[test]
fn the_example_module_runs() {
    driver_on(&blocks("module-format.md", "clif")[0], &["-O", "--run"]).succeeds().says("2 of 2");
}

#[test]
#[cfg(unix)]
fn every_command_succeeds() {
    let folder = Folder::new();
    folder.write("p.clif", &blocks("command-line.md", "clif")[0]);
    let home = Path::new(env!("CARGO_BIN_EXE_driver")).parent().unwrap();
    let path = format!("{}:{}", home.display(), env::var("PATH").unwrap());
    let commands = blocks("command-line.md", "sh").join("\n");
    assert!(commands.lines().count() > 10);
    for command in commands.lines() {
        let mut shell = Command::new("sh");
        shell.args(["-c", command]).env("PATH", &path).current_dir(folder.path(""));
        let output = shell.output().unwrap();
        assert!(output.status.success(), "{command}\n{}", String::from_utf8_lossy(&output.stderr));
    }
}

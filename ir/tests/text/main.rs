//! Modules to and from text.

mod attributes;
mod errors;
mod fuzz;
mod linking;
mod numbering;
mod old;
mod promises;
mod released;
mod target;
mod writing;

use clipo_ir::{Module, Name, Symbol};

const TODAY: &str = include_str!("samples/today.clif");
const OLD: &str = include_str!("samples/old.clif");

#[track_caller]
fn parse(text: &str) -> Module {
    Module::parse("a.clif", text).unwrap_or_else(|error| panic!("{error}"))
}

/// The module's text, once it is known that Cranelift reads it and that it writes back as itself.
#[track_caller]
fn written(module: &Module) -> String {
    let text = module.to_text();
    cranelift_reader::parse_functions(&text).unwrap_or_else(|error| panic!("{error}\n{text}"));
    assert_eq!(parse(&text).to_text(), text);
    text
}

#[track_caller]
fn symbol(module: &Module, name: &str) -> Symbol {
    module.symbols().find(&Name::parse(name).unwrap()).unwrap()
}

/// A function of five lines or more, which calls each of `callees`.
fn function(name: &str, callees: &[&str]) -> String {
    let numbered = callees.iter().enumerate();
    let declarations: String =
        numbered.map(|(n, callee)| format!("fn{n} = {callee}()\n")).collect();
    let calls: String = (0..callees.len()).map(|n| format!("call fn{n}()\n")).collect();
    format!("function {name}() {{\n{declarations}\nblock0:\n{calls}return\n}}\n")
}

#[track_caller]
fn assert_holds(text: &str, part: &str) {
    assert!(text.contains(part), "no `{part}` in:\n{text}");
}

//! `;! assume`, in one file and in several.

use clipo_ir::Assumption::{self, NoVolatile};
use clipo_ir::Module;

use crate::{assert_holds, function, parse, written};

const PROMISE: &str = ";! assume no-volatile\n";

fn is_promised(files: &[&str]) -> bool {
    let module = Module::parse_files(files.iter().map(|&text| ("a.clif", text))).unwrap();
    module.symbols().assumes(NoVolatile)
}

#[test]
fn each_promise_is_written_and_read_back() {
    for assumption in Assumption::all() {
        let mut module = parse(&function("%f", &[]));
        assert!(!module.symbols().assumes(assumption));
        module.edit().assume(assumption);
        assert!(parse(&written(&module)).symbols().assumes(assumption));
    }
}

#[test]
fn a_promise_does_not_spread_to_the_code_of_another_file() {
    let plain = function("%plain", &[]);
    let above = PROMISE.to_owned() + &function("%above", &[]);
    let below = function("%below", &[]) + PROMISE;
    assert!(is_promised(&[&above, &below, ";! data %d size=1 align=1"]));
    assert!(!is_promised(&[&above, &plain]));
    assert!(!is_promised(&[&plain, PROMISE]));
}

#[test]
fn nor_to_a_file_that_was_joined_to_its_own() {
    let file = |top: &str, name| format!("{top}target x86_64\n{}", function(name, &[]));
    assert!(is_promised(&[&(file(PROMISE, "%f") + &file(PROMISE, "%g"))]));
    assert!(!is_promised(&[&(file(PROMISE, "%f") + &file("", "%g"))]));
    assert!(!is_promised(&[&(file("", "%f") + &file(PROMISE, "%g"))]));
}

#[test]
fn an_unknown_promise_is_refused() {
    let error = Module::parse("a.clif", "\n;! assume no-volatile, luck").unwrap_err().to_string();
    assert_holds(&error, "a.clif:2: unknown assumption `luck`: expected one of");
}

//! Several files as one module, and dumps whose names cannot be trusted.

use clipo_ir::{Callee, Linkage, Module, ReadError, Symbol};

use crate::{assert_holds, function, parse, symbol, written};

fn link(texts: &[String]) -> Result<Module, ReadError> {
    let names = ["a.clif", "b.clif", "c.clif"];
    Module::parse_files(names.into_iter().zip(texts.iter().map(String::as_str)))
}

/// What `caller` calls first.
fn callee(module: &Module, caller: &str) -> Symbol {
    let body = module.body(symbol(module, caller)).unwrap();
    match body.insts().find_map(|inst| body.call(inst)).unwrap().callee {
        Callee::Direct(callee) => callee,
        Callee::Indirect(_) => unreachable!(),
    }
}

/// The file that defines what `caller` calls first, which is still what it calls once written.
fn home_of_callee(module: &Module, caller: &str) -> Option<String> {
    let target = callee(module, caller);
    let copy = parse(&written(module));
    assert_eq!(copy.symbols().name(callee(&copy, caller)), module.symbols().name(target));
    Some(module.body(target)?.place(None)?.file.to_string())
}

#[test]
fn a_name_links_to_its_definition_in_another_file() {
    let module =
        link(&[function("%f", &["%g"]), function("%g", &["u0:4"]), function("u0:4", &[])]).unwrap();
    assert_eq!(home_of_callee(&module, "%f").unwrap(), "b.clif");
    assert_eq!(home_of_callee(&module, "%g").unwrap(), "c.clif");
}

#[test]
fn local_names_stay_in_their_files() {
    let user = |name| {
        let helper = function("%h", &[]);
        let user = function(name, &["%h"]);
        format!(";! linkage %h local\n{helper}; run: %h() == []\n{user}")
    };
    let module = link(&[user("%f"), user("%g"), function("%k", &["%h"])]).unwrap();
    assert_eq!(home_of_callee(&module, "%f").unwrap(), "a.clif");
    assert_eq!(home_of_callee(&module, "%g").unwrap(), "b.clif");
    assert_eq!(home_of_callee(&module, "%k"), None);
    assert_eq!(module.symbols().link_name(callee(&module, "%k")), Some("h"));
    let copy = parse(&written(&module));
    assert_eq!(copy.run_lines()[1].function, callee(&copy, "%g"));
}

#[test]
fn the_linkers_name_counts_too() {
    let texts = [
        ";! symbol %a \"x.y\"\n".to_owned() + &function("%a", &[]),
        ";! symbol %b \"x.y\"\n".to_owned() + &function("%f", &["%b"]),
        ";! symbol %a \"other\"\n".to_owned() + &function("%g", &["%a"]),
    ];
    let module = link(&texts).unwrap();
    assert_eq!(home_of_callee(&module, "%f").unwrap(), "a.clif");
    assert_eq!(home_of_callee(&module, "%g"), None);
    assert_eq!(module.symbols().link_name(callee(&module, "%g")), Some("other"));
}

#[test]
fn a_clash_names_both_places() {
    let error = link(&[function("%f", &[]), "\n;! data %f size=1 align=1".into()]).unwrap_err();
    assert_holds(&error.to_string(), "b.clif:2: %f is defined twice: here and at a.clif:1");
}

#[test]
fn a_preemptible_definition_gives_way() {
    let weak =
        ";! linkage %g preemptible\n".to_owned() + &function("%g", &[]) + &function("%f", &["%g"]);
    let module = link(&[weak, function("%g", &[])]).unwrap();
    assert_eq!(home_of_callee(&module, "%f").unwrap(), "b.clif");
    assert_eq!(module.symbols()[symbol(&module, "%g")].linkage, Linkage::Export);
}

#[test]
fn a_call_of_an_ambiguous_id_is_a_call_of_unknown_code() {
    let texts = [function("u0:0", &[]), function("u0:0", &[]), function("u0:1", &["u0:0"])];
    let mut module = link(&texts).unwrap();
    assert_eq!(home_of_callee(&module, "u0:1"), None);
    assert_eq!(written(&module).matches("function u0:0").count(), 2);
    module.edit().export_only(&[]);
    let symbols = module.symbols();
    assert_eq!(symbols.functions().filter(|&f| symbols.is_visible_outside(f)).count(), 2);
}

#[test]
fn ids_of_two_codegen_units_are_refused() {
    let dumped = |name| function("u0:0", &[]).replacen('\n', &format!("\n; symbol {name}\n"), 1);
    let module = link(&[dumped("_ZN1a$LT$E")]).unwrap();
    assert_eq!(module.symbols().link_name(symbol(&module, "u0:0")), Some("_ZN1a$LT$E"));
    assert_holds(&link(&[dumped("a"), dumped("b")]).unwrap_err().cause, "-Ccodegen-units=1");
}

#[test]
fn a_lost_symbol_may_be_any_symbol() {
    let text = ";! data %d size=8 align=8\n;! linkage %d local\nfunction %f() {\n\
                gv0 = symbol userextname0\nfn0 = u0:5()\nblock0:\nv0 = symbol_value.i64 gv0\nreturn\n}";
    let module = parse(text);
    let body = module.body(symbol(&module, "%f")).unwrap();
    assert_eq!(body.address_taken(body.insts().next().unwrap()), None);
    assert!(module.symbols().is_visible_outside(symbol(&module, "%d")));
    assert_holds(&written(&module), "gv0 = symbol userextname0\n");

    let named = parse(&text.replace("userextname0", "u1:0 ; userextname0"));
    assert!(!named.symbols().is_visible_outside(symbol(&named, "%d")));
}

#[test]
fn a_filetest_that_runs_nothing_may_repeat_a_name() {
    let twice = function("%f", &[]).repeat(2);
    assert_eq!(
        written(&parse(&format!("test optimize\n{twice}"))).matches("function %f(").count(),
        2
    );
    assert!(link(&[format!("test run\n{twice}")]).is_err());
}

//! Attributes, models of addresses, and the choice of library models.

use clipo_ir::{FunctionAttribute, Module, Name};

use crate::{assert_holds, function, parse, symbol, written};

#[test]
fn attributes_are_read_and_written() {
    let text = ";! attribute %f inline(never), cold\n;! attribute %g cold\n".to_owned()
        + &function("%f", &["%g"]);
    let module = parse(&written(&parse(&text)));
    let has = |name, attribute| module.symbols().has_attribute(symbol(&module, name), attribute);
    assert!(
        has("%f", FunctionAttribute::NeverInline)
            && has("%f", FunctionAttribute::Cold)
            && has("%g", FunctionAttribute::Cold)
    );
    assert!(
        !has("%f", FunctionAttribute::AlwaysInline) && !has("%g", FunctionAttribute::NeverInline)
    );
}

#[test]
fn a_wrong_directive_names_its_line() {
    for (lines, cause) in [
        (";! attribute %f hot", "1: unknown attribute `hot`"),
        (
            ";! attribute %f inline(always)\n;! attribute %f inline(never)",
            "2: %f is `inline(always)` already",
        ),
        (";! data %f size=1 align=1\n;! attribute %f cold", "2: %f is data"),
        (";! library some", "1: expected `;! library none|libcalls|all`"),
        (";! linkage 0x1000 local", "1: `0x1000` is not a name"),
    ] {
        assert_holds(&Module::parse("a.clif", lines).unwrap_err().to_string(), cause);
    }
}

#[test]
fn no_editor_is_given_for_a_function_that_is_left_alone() {
    let head = ";! attribute %f leave-alone\n;! linkage %f local\n;! linkage %g local\n";
    let mut module = parse(&(head.to_owned() + &function("%f", &["%g"]) + &function("%g", &[])));
    let [f, g] = ["%f", "%g"].map(|name| symbol(&module, name));
    assert!(module.edit().function(f).is_none());
    assert_eq!(module.edit().functions().iter().map(|it| it.symbol()).collect::<Vec<_>>(), [g]);
    assert!(module.symbols().is_visible_outside(g) && !module.symbols().is_exact(f));
}

#[test]
fn an_address_may_have_a_model() {
    let module = parse(&written(&parse(";! model 0x7f00_1000 reads(0)")));
    let address = module.symbols().find(&Name::Address(0x7f00_1000)).unwrap();
    assert_eq!(module.symbols()[address].model.as_ref().unwrap().to_string(), "reads(0)");
}

#[test]
fn an_import_may_have_a_body() {
    let text = ";! body %f %g\n".to_owned() + &function("%g", &["%f"]);
    let module = parse(&written(&parse(&text)));
    assert_eq!(module.symbols()[symbol(&module, "%g")].stands_for, Some(symbol(&module, "%f")));
}

#[test]
fn a_body_belongs_to_one_import_and_is_named_by_nothing() {
    let functions = function("%g", &[]) + &function("%h", &["%i"]) + &function("%i", &[]);
    for (lines, cause) in [
        (";! body %f %e", "1: %e is not a defined function"),
        (";! body %h %g", "1: %h is defined"),
        (";! body %f %g\n;! body %e %g", "2: %g is the body of another import"),
        (";! body %f %g\n;! body %f %h", "2: %f has another body"),
        (";! body %f %i", "%i is the body of an import, so only that import may be named"),
    ] {
        let error = Module::parse("a.clif", &format!("{lines}\n{functions}")).unwrap_err();
        assert_holds(&error.to_string(), cause);
    }
}

#[test]
fn library_models_stay_off_in_the_output_and_in_all_that_it_is_linked_with() {
    let mut module = parse(&function("%f", &[]));
    module.edit().use_library_models(false);
    let files = [("a.clif", &*function("%g", &[])), ("b.clif", &*written(&module))];
    assert!(!Module::parse_files(files).unwrap().symbols().uses_library_models());
}

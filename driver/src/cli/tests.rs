//! Faults of passes, which no input can provoke from clipo's own.

use clap::Parser;
use clipo::manager::{PassContext, Transform};

use super::*;

enum Faulty {
    Panics,
    DropsReturns,
}

impl Transform for Faulty {
    fn run(&self, cx: &mut PassContext<'_>) {
        cx.edit_functions(|editor, _| {
            let last = editor.body().insts().last().unwrap();
            match self {
                Self::Panics => panic!("out of ideas"),
                Self::DropsReturns => editor.remove_inst(last),
            }
        });
    }
}

#[test]
fn a_faulty_pass_is_named_with_its_function_and_a_command() {
    let folder = tempfile::tempdir().unwrap();
    let [input, output] = ["it's.clif", "out.clif"].map(|name| folder.path().join(name));
    std::fs::write(&input, "function %f() {\nblock0:\nnop\nreturn\n}").unwrap();
    let mut registry = clipo::registry();
    registry.add_transform("panics", "", &[], |_| Faulty::Panics);
    registry.add_transform("drops", "", &[], |_| Faulty::DropsReturns);

    for (pass, cause) in [
        ("panics", "the pass `panics` panicked in %f: out of ideas"),
        ("drops", "after the pass `drops`, %f is invalid"),
    ] {
        let passes = format!("--passes=callgraph,{pass}");
        let paths = [&input, &output].map(|path| path.to_str().unwrap());
        let args = Args::parse_from(["driver", &passes, "--export=f", paths[0], "-o", paths[1]]);
        let failure = run(&args, &registry).unwrap_err();
        let text = failure.to_string();
        assert!(text.starts_with(cause), "{text}");
        assert!(text.contains(&format!("driver {passes} --export=f --verify-each")), "{text}");
        assert!(text.ends_with(r"it'\''s.clif'"), "{text}");
        assert_eq!((failure.status(), output.exists()), (3, false));
    }
}

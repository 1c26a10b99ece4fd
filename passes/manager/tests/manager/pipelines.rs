//! The text of pipelines.

use clipo_manager::{PassManager, Pipeline};

use crate::{chain, registry, run};

fn passes_run(nops: usize, pipeline: &str) -> Vec<&'static str> {
    let mut manager = PassManager::new(chain(&[nops]));
    run(&mut manager, pipeline).unwrap();
    manager.stats().passes.iter().map(|pass| pass.name).collect()
}

#[test]
fn lists_expand_in_order() {
    assert!(passes_run(0, " ").is_empty());
    assert_eq!(passes_run(0, "most<quick; depth=3> , twice"), ["most", "drop-nop", "drop-nop"]);
}

#[test]
fn repeat_stops_at_a_fixpoint_or_at_its_bound() {
    assert_eq!(passes_run(3, "repeat(drop-nop)").len(), 4);
    assert_eq!(passes_run(3, "repeat<max=2>(drop-nop)").len(), 2);
    assert_eq!(passes_run(3, "repeat<size=100>(drop-nop)").len(), 4);
    assert_eq!(passes_run(3, "repeat<size=2>(drop-nop)").len(), 0);
}

#[test]
fn if_chooses_by_the_size_of_the_module() {
    assert_eq!(passes_run(3, "if<size=100>(drop-nop) else(drop-nop,drop-nop)").len(), 1);
    assert_eq!(passes_run(3, "if<size=2>(drop-nop) else(drop-nop,drop-nop)").len(), 2);
    assert_eq!(passes_run(3, "if<size=2>(drop-nop),drop-nop").len(), 1);
}

#[test]
fn mistakes_are_explained() {
    let nested = "repeat(".repeat(100);
    for (text, message) in [
        ("drop-nob", "unknown pass `drop-nob`; did you mean `drop-nop`?"),
        ("xylophone", "unknown pass `xylophone`"),
        ("most<slow>", "`most` has no option `slow`; it takes quick, depth=N"),
        ("most<depth=x>", "`most` has no option `depth=x`; it takes quick, depth=N"),
        ("copy<quick>", "`copy` has no option `quick`; it takes none"),
        ("most,,copy", "expected the name of a pass at column 6 of the pipeline"),
        ("if(most)", "expected `<size=N>` or one named condition at column 3 of the pipeline"),
        ("repeat(most", "expected `)` at column 12 of the pipeline"),
        ("most<", "expected an option or `>` at column 6 of the pipeline"),
        (&nested, "expected less nesting at column 120 of the pipeline"),
    ] {
        assert_eq!(Pipeline::parse(text, &registry()).unwrap_err().to_string(), message);
    }
}

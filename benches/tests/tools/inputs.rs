//! Generated shapes, renamed copies and edits.

use clipo::Optimizer;
use clipo::manager::{CallGraph, PassManager};
use clipo_benches::incremental::{Change, Session, Site};
use clipo_benches::programs::renamed_copies;
use clipo_benches::shapes::Shape;
use cranelift_codegen::ir::types::I64;

use crate::call;

#[test]
fn shapes_grow_in_proportion_and_keep_their_results() {
    for shape in Shape::all() {
        let [tiny, small, large] = [0, 40, 160].map(|size| shape.module(size));
        let growth = large.inst_count() as f64 / small.inst_count() as f64;
        assert!((3.5..=4.0).contains(&growth), "{shape} grows {growth} times");
        for module in [tiny, small] {
            let optimized = Optimizer::default().run(module.clone()).unwrap();
            assert_eq!(call(&optimized, "main", 100), call(&module, "main", 100), "{shape}");
        }
    }
}

#[test]
fn only_the_ring_is_one_scc() {
    for (shape, largest) in [(Shape::Ring, 50), (Shape::Chain, 1)] {
        let mut manager = PassManager::new(shape.module(50));
        assert_eq!(manager.analysis::<CallGraph>().0.call_sccs().largest(), largest);
    }
}

#[test]
fn copies_share_no_definition() {
    let module = Shape::Globals.module(20);
    let copies = renamed_copies(&module, 3);
    assert_eq!(copies.inst_count(), 3 * module.inst_count());
    let symbols = copies.symbols();
    assert_eq!(symbols.data_objects().count(), 3 * 20);
    assert_eq!(symbols.iter().filter(|&symbol| symbols.is_import(symbol)).count(), 1);
    assert_eq!(call(&copies, "copy2__main", 9), call(&module, "main", 9));
}

#[test]
fn edits_are_valid() {
    let module = Shape::Ring.module(6);
    for change in [Change::Code, Change::LocalGraph, Change::Summary] {
        let mut edited = module.clone();
        let (function, body) = module.bodies().next().unwrap();
        edited.edit().define_function(function, change.apply(body.func().clone(), I64));
        edited.verify().unwrap();
        assert!(edited.inst_count() > module.inst_count());
    }
    let cases = Session::new(module, 3).cases();
    assert_eq!(cases.iter().filter(|(_, site)| *site == Site::Inside).count(), 3);
}

#[test]
fn a_handler_of_very_many_calls_keeps_its_slot() {
    let slots = |size| {
        let output = Optimizer::new("sroa").unwrap().run(Shape::Handled.module(size)).unwrap();
        output.bodies().map(|(_, body)| body.func().sized_stack_slots.len()).sum::<usize>()
    };
    assert_eq!([100, 1000].map(slots), [0, 1]);
}

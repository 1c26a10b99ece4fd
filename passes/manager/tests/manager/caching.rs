//! What is recomputed, kept and freed.

use clipo_ir::{Item, Module, Symbol};
use clipo_manager::{Context, Hooks, ModuleAnalysis, PassManager, Pipeline, Upkeep};

use crate::{Census, Most, chain, counts, registry, replace, run};

fn analysed(nops: &[usize]) -> PassManager {
    let mut manager = PassManager::new(chain(nops));
    run(&mut manager, "most").unwrap();
    manager
}

#[test]
fn a_result_is_computed_once() {
    let mut manager = analysed(&[1, 2, 0]);
    run(&mut manager, "most,most").unwrap();
    assert_eq!(manager.analysis::<Most>().0.0, 2);
    assert_eq!((counts(&manager, "most")[0], counts(&manager, "nops")[0]), (1, 3));
}

#[test]
fn an_edit_that_leaves_the_local_result_alone_goes_no_further() {
    let mut manager = analysed(&[1, 2, 0, 0]);
    replace(&mut manager, 1, 2);
    assert_eq!(manager.analysis::<Most>().0.0, 2);
    assert_eq!((counts(&manager, "nops")[0], counts(&manager, "deepest")[0]), (4 + 1, 4));
}

#[test]
fn a_change_stops_where_a_summary_comes_out_the_same() {
    let mut manager = analysed(&[1, 0, 5, 0, 0]);
    replace(&mut manager, 0, 3);
    assert_eq!(manager.analysis::<Most>().0.0, 5);
    assert_eq!(counts(&manager, "deepest")[0], 5 + 3);
    replace(&mut manager, 0, 9);
    assert_eq!(manager.analysis::<Most>().0.0, 9);
    assert_eq!(counts(&manager, "deepest")[0], 5 + 3 + 5);
}

#[test]
fn a_result_without_hooks_is_never_read_stale() {
    let mut manager = PassManager::new(chain(&[1, 2]));
    run(&mut manager, "most,drop-nop,callgraph").unwrap();
    assert_eq!(manager.analysis::<Most>().0.0, 1);
}

#[test]
fn a_result_with_hooks_survives_until_it_is_named_again() {
    let mut manager = PassManager::new(chain(&[1, 2]));
    run(&mut manager, "census,copy,drop-nop").unwrap();
    assert_eq!(manager.analysis::<Census<false>>().0.0, 3);
    assert_eq!(counts(&manager, "census"), [1, 0, 2, 0]);
    run(&mut manager, "census").unwrap();
    assert_eq!(counts(&manager, "census")[0], 2);
}

#[test]
fn what_no_later_pass_may_use_is_freed() {
    let mut manager = PassManager::new(chain(&[0, 0]));
    run(&mut manager, "most,drop-nop").unwrap();
    assert_eq!(counts(&manager, "nops"), [2, 0, 0, 2]);
    run(&mut manager, "most,drop-nop,most").unwrap();
    assert_eq!(counts(&manager, "nops"), [4, 0, 0, 2]);
}

#[test]
fn new_options_void_the_results() {
    let mut manager = analysed(&[1]);
    run(&mut manager, "most<quick>,most<quick>").unwrap();
    assert_eq!(counts(&manager, "most")[0], 2);
}

#[test]
fn a_deep_chain_needs_no_deep_stack() {
    let mut manager = analysed(&[0; 10_000]);
    replace(&mut manager, 0, 1);
    assert_eq!(manager.analysis::<Most>().0.0, 1);
}

#[test]
fn hooks_hear_of_edits_only_when_the_result_is_asked_for() {
    /// How often it has caught up.
    #[derive(Clone)]
    struct Lazy(u32);

    impl ModuleAnalysis for Lazy {
        const NAME: &'static str = "lazy-census";

        fn compute(_: &Context<'_>) -> Self {
            Self(0)
        }

        fn upkeep() -> Upkeep<Self> {
            Upkeep::by_hooks()
        }
    }

    impl Hooks for Lazy {
        fn delete_value(&mut self, _: Item) {}

        fn copy_value(&mut self, _: Item, _: Item) {}

        fn catch_up(&mut self, _: &Module, _: &[Symbol]) {
            self.0 += 1;
        }

        fn check(&self, _: &Self, _: &Module) -> Result<(), String> {
            Ok(())
        }
    }

    let mut registry = registry();
    registry.add_analysis::<Lazy>("", &[]);
    let mut manager = PassManager::new(chain(&[2, 2]));
    manager.run(&Pipeline::parse("lazy-census,drop-nop,drop-nop", &registry).unwrap()).unwrap();
    assert_eq!(manager.analysis::<Lazy>().0.0, 1);
}

//! What an embedder can see of a flush.

use std::fs;
use std::path::Path;

use clipo::manager::RemarkKind;
use clipo::{Inspection, Optimizer, OptimizingModule, ir};
use cranelift_jit::JITModule;

use crate::support::*;

/// Two flushes, with a model, data, and a call from the second batch into the first.
fn compile(inspection: Inspection) -> (OptimizingModule<JITModule>, usize) {
    let mut module = module_with::<JITModule>("default");
    module.inspect(inspection);
    variable(&mut module, "base", &words(&[30]));
    local(&mut module, &reader("get", "base"));
    local(&mut module, &caller("middle", "get"));
    export(&mut module, &caller("magnitude", "labs"));
    module.set_model(function(&module, "labs"), "pure".parse().unwrap());
    let mut calls = flush_counting_calls(&mut module);
    export(&mut module, &caller("entry", "middle"));
    calls += flush_counting_calls(&mut module);
    (module, calls)
}

fn dumping(folder: &Path) -> Inspection {
    let mut inspection = Inspection::default();
    inspection.folder = Some(folder.to_owned());
    inspection
}

#[test]
fn the_log_has_remarks_by_name_statistics_and_a_page() {
    assert!(compile(Inspection::default()).0.log().remarks.is_empty());
    let mut inspection = Inspection::default();
    inspection.page = true;
    let (module, _) = compile(inspection);
    let log = module.log();
    let inlined =
        log.remarks.iter().find(|it| it.pass == "inline" && it.kind == RemarkKind::Applied);
    assert_eq!(inlined.unwrap().to_string(), "inline applied in %entry: inlined %middle");
    assert!(log.stats.passes.iter().any(|pass| pass.name == "inline" && pass.changed > 0));
    assert!(log.page.as_ref().unwrap().contains("middle"));
}

#[test]
fn the_batches_link_into_the_program_that_was_given() {
    let folder = tempfile::tempdir().unwrap();
    compile(dumping(folder.path()));
    let texts = ["batch-1.clif", "batch-2.clif"]
        .map(|it| fs::read_to_string(folder.path().join(it)).unwrap());
    let module = ir::Module::parse_files(texts.iter().map(|text| ("batch", &**text))).unwrap();
    let symbols = module.symbols();
    let named = |name| symbols.iter().find(|&it| symbols.link_name(it) == Some(name)).unwrap();
    assert_eq!(
        symbols.iter().filter(|&it| symbols.is_import(it)).collect::<Vec<_>>(),
        [named("labs")]
    );
    assert_eq!(symbols[named("labs")].model.as_ref().unwrap().to_string(), "pure");
    assert_eq!(symbols[named("get")].linkage, ir::Linkage::Hidden);
    assert_eq!(
        symbols.data(named("base")).unwrap().byte_runs().next().unwrap().1,
        30_i64.to_ne_bytes()
    );
    assert!(!symbols.uses_library_models());
}

#[test]
fn a_limit_counts_over_all_flushes_and_names_the_rewrite_at_it() {
    let folder = tempfile::tempdir().unwrap();
    let limited = |limit| {
        let mut inspection = dumping(folder.path());
        inspection.limit = Some(limit);
        let (module, calls) = compile(inspection);
        assert_eq!(run(module, 2), 42);
        (calls, fs::read_to_string(folder.path().join("limit.txt")).unwrap())
    };
    assert_eq!(limited(0).0, 3);
    let (_, text) = (1..100).map(limited).find(|&(calls, _)| calls == 1).unwrap();
    let made = text.lines().next().unwrap();
    assert!(
        made.starts_with("inline applied rewrite") && made.ends_with("in %entry: inlined %middle"),
        "{text}"
    );
}

#[test]
fn two_modules_that_dump_to_one_folder_are_both_kept() {
    let folder = tempfile::tempdir().unwrap();
    let mut modules = ["first", "second"].map(|name| {
        let mut module = module_with::<JITModule>("default");
        module.inspect(dumping(folder.path()));
        local(&mut module, &DOUBLE.replace("double", name));
        module.flush().unwrap();
        module
    });
    local(&mut modules[0], &DOUBLE.replace("double", "third"));
    modules[0].flush().unwrap();
    let read = |name| fs::read_to_string(folder.path().join(name)).unwrap();
    assert!(read("batch-1.clif").contains("first") && read("batch-2.clif").contains("third"));
    assert!(read("module-2/batch-1.optimized.txt").contains("second"));
}

/// Cranelift would compute the product on each iteration, so `anchor` adds a branch on a constant.
const INVARIANT_IN_A_LOOP: &str = "function %f(i64, i64, i64) -> i64 {
    block0(v0: i64, v1: i64, v2: i64):
        jump block1(v2)
    block1(v4: i64):
        brif v4, block2, block3
    block2:
        v3 = imul v0, v1
        v5 = bxor v4, v3
        v7 = load.i64 notrap v5
        jump block1(v7)
    block3:
        return v4
    }";

#[test]
fn a_plain_optimizer_dumps_each_run_and_its_code_before_shaping() {
    let folder = tempfile::tempdir().unwrap();
    let optimizer = Optimizer::new("anchor").unwrap().with_inspection(dumping(folder.path()));
    let module = ir::Module::parse("f", INVARIANT_IN_A_LOOP).unwrap();
    optimizer.run(module.clone()).unwrap();
    assert!(!optimizer.run_logged(module).unwrap().1.remarks.is_empty());
    let read = |name| fs::read_to_string(folder.path().join(name)).unwrap();
    assert_eq!(read("batch-1.clif"), read("module-2/batch-1.clif"));
    assert_eq!(read("batch-1.readable.txt").matches("brif").count(), 1);
    assert!(read("batch-1.optimized.txt").matches("brif").count() > 1);
}

#[test]
fn a_limit_counts_over_all_runs_of_a_plain_optimizer() {
    let mut inspection = Inspection::default();
    inspection.limit = Some(1);
    let optimizer = Optimizer::new("inline").unwrap().with_inspection(inspection);
    let module = ir::Module::parse("f", &format!("{DOUBLE}{}", caller("f", "double"))).unwrap();
    let has_call = || optimizer.run(module.clone()).unwrap().to_text().contains("call fn");
    assert_eq!([has_call(), has_call()], [false, true]);
}

#[test]
fn a_misspelt_pass_is_an_error_that_loses_nothing() {
    let mut module = JITModule::wrapped();
    module.set_optimizer(Optimizer::default().without("inlne"));
    export(&mut module, &DOUBLE.replace("double", "entry"));
    let error = module.flush().err().unwrap().to_string();
    assert_eq!(error, "`without` names no pass: `inlne`; did you mean `inline`?");
    assert!(Optimizer::default().without("O1").run(ir::Module::default()).is_err());
    // A pass need not be in the pipeline.
    module.set_optimizer(Optimizer::at(clipo::Level::O1).without("specialize"));
    assert_eq!(run(module, 4), 8);
}

#[test]
fn a_folder_that_cannot_be_written_is_an_error() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut module = module_with::<JITModule>("default");
    module.inspect(dumping(file.path()));
    local(&mut module, DOUBLE);
    assert!(module.flush().err().unwrap().to_string().starts_with("cannot write"));
}

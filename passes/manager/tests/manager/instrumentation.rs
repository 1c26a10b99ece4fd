//! Bisection, remarks, and the reports of passes that fail.

use clipo_manager::{PassManager, RemarkKind, Settings};

use crate::{chain, run};

fn manager(configure: impl FnOnce(&mut Settings)) -> PassManager {
    let mut settings = Settings::default();
    configure(&mut settings);
    PassManager::with_settings(chain(&[1, 1, 1]), settings)
}

#[test]
fn bisection_allows_only_the_first_rewrites() {
    let mut manager = manager(|settings| settings.bisect_limit = Some(1));
    let before = manager.module().inst_count();
    run(&mut manager, "drop-nop").unwrap();
    assert_eq!((manager.module().inst_count(), manager.rewrites_seen()), (before - 1, 3));
    let remarks: Vec<_> =
        manager.remarks().iter().map(|remark| (remark.kind, remark.number)).collect();
    assert_eq!(remarks, [(RemarkKind::Applied, Some(1)), (RemarkKind::Skipped, Some(2))]);
}

#[test]
fn remarks_come_in_order_with_their_lines() {
    let mut manager = manager(|settings| settings.remarks = true);
    run(&mut manager, "drop-nop").unwrap();
    let lines: Vec<_> =
        manager.remarks().iter().map(|remark| remark.place.as_ref().unwrap().line).collect();
    assert_eq!(lines, [3, 9, 16]);
}

#[test]
fn a_panic_names_its_pass_and_function() {
    let error = run(&mut manager(|_| {}), "panic").unwrap_err().to_string();
    assert!(
        error.starts_with("the pass `panic` panicked in %f1: ") && error.contains("not this one"),
        "{error}"
    );
}

#[test]
fn a_pass_that_breaks_the_verifier_is_named() {
    let error = run(&mut manager(|settings| settings.verify_each = true), "drop-nop,drop-return")
        .unwrap_err();
    assert!(error.to_string().starts_with("after the pass `drop-return`, "), "{error}");
}

#[test]
fn wrong_hooks_are_caught() {
    let verifying = || manager(|settings| settings.verify_analyses = true);
    run(&mut verifying(), "census,copy").unwrap();
    assert_eq!(
        run(&mut verifying(), "bad-census,copy").unwrap_err().to_string(),
        "after the pass `copy`, the kept result of `bad-census` is wrong: there are 3 functions"
    );
}

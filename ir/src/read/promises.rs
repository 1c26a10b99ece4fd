//! The `;! assume` lines. A promise covers the code of its own file, so a module that is linked from
//! several has only the promises that all of them make.

use std::collections::BTreeSet;

use super::outline::Outline;
use crate::Assumption;

pub(super) fn common(outlines: &[Outline]) -> BTreeSet<Assumption> {
    let units: Vec<_> = outlines.iter().flat_map(|outline| &outline.units).collect();
    let mut common = BTreeSet::new();
    let mut seen = BTreeSet::new();
    for &(at, assumption) in units.iter().flat_map(|unit| &unit.promises) {
        if !seen.insert(assumption) {
            continue;
        }
        let silent = units.iter().filter(|unit| unit.promises.iter().all(|p| p.1 != assumption));
        match silent.filter_map(|unit| unit.first_function).next() {
            None => _ = common.insert(assumption),
            Some(code) => tracing::warn!(
                "{}: ignoring `assume {assumption}`, which the code at {} does not promise",
                at.place(),
                code.place()
            ),
        }
    }
    common
}

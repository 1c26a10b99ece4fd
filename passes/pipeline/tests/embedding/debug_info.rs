//! Value labels, and the chain of calls behind inlined code.

use std::collections::BTreeMap;

use clipo::{Compiled, OptimizingModule};
use cranelift_codegen::ir::{
    Function, RelSourceLoc, SourceLoc, Value, ValueLabel, ValueLabelAssignments, ValueLabelStart,
};
use cranelift_jit::JITModule;
use cranelift_module::{FuncId, Linkage, Module};

use crate::support::*;

/// Each variable's label, with the numbers of the values that hold it.
type Variables = &'static [(u32, &'static [u32])];

const SQUARE: (&str, Variables) = (
    "function %square(i64) -> i64 {
    block0(v0: i64):
    @0001 v1 = imul v0, v0
    @0002 v2 = bxor v1, v0
        return v2
    }",
    &[(1, &[1])],
);

/// Nested loops that test at the top, with a call, a slot and a branch in them.
const SUMS: (&str, Variables) = (
    "function %entry(i64, i64) -> i64 {
        ss0 = explicit_slot 8
        fn0 = %square(i64) -> i64
    block0(v0: i64, v1: i64):
        v2 = iconst.i64 0
        v20 = iconst.i64 1
        v21 = stack_addr.i64 ss0
        store notrap v2, v21
        jump block1(v2, v2)
    block1(v3: i64, v4: i64):
        v5 = icmp slt v3, v0
        brif v5, block2(v2, v4), block7
    block2(v6: i64, v7: i64):
        v8 = icmp ult v6, v3
        brif v8, block3, block6
    block3:
        v9 = iadd v1, v6
        v10 = uload8.i64 notrap v9
    @0010 v11 = call fn0(v10)
        v12 = icmp ugt v11, v7
        brif v12, block4, block5(v7)
    block4:
        v13 = iadd v7, v11
        store notrap v6, v21
        jump block5(v13)
    block5(v14: i64):
        v15 = iadd v6, v20
        jump block2(v15, v14)
    block6:
        v16 = iadd v3, v20
        jump block1(v16, v7)
    block7:
        v17 = load.i64 notrap v21
        v18 = iadd v17, v4
        return v18
    }",
    &[(1, &[0]), (2, &[1]), (3, &[3, 16]), (4, &[4, 7, 13, 14]), (5, &[6, 15])],
);

fn define(
    module: &mut OptimizingModule<JITModule>,
    (text, variables): (&str, Variables),
) -> FuncId {
    let (id, mut context) = prepare(module, Linkage::Local, text);
    label(&mut context.func, variables);
    module.define_function(id, &mut context).unwrap();
    id
}

fn label(func: &mut Function, variables: Variables) {
    let assignments = variables.iter().flat_map(|&(label, values)| {
        let start =
            ValueLabelStart { from: RelSourceLoc::default(), label: ValueLabel::from_u32(label) };
        let starts = ValueLabelAssignments::Starts(vec![start]);
        values.iter().map(move |&value| (Value::from_u32(value), starts.clone()))
    });
    func.dfg.values_labels = Some(assignments.collect());
}

/// For each variable in `%entry`, by its function and label, the share of the code where it has a place.
fn coverage(passes: &str, is_traced: bool) -> BTreeMap<(FuncId, u32), f64> {
    let mut module = module_with::<JITModule>(passes);
    if is_traced {
        module.trace_inlining();
    }
    define(&mut module, SQUARE);
    let entry = define(&mut module, SUMS);
    let mut covered = BTreeMap::<_, Vec<bool>>::new();
    let on_compiled = |_: &mut JITModule, compiled: Compiled<'_>| {
        let code = compiled.context.compiled_code().unwrap();
        for (&label, ranges) in code.value_labels_ranges.iter().filter(|_| compiled.id == entry) {
            let key = match compiled.variable(label) {
                Some(variable) => (compiled.frames(variable.scope)[0].0, variable.label.as_u32()),
                None => (entry, label.as_u32()),
            };
            let bytes = covered.entry(key).or_insert_with(|| vec![false; code.code_buffer().len()]);
            ranges
                .iter()
                .for_each(|range| bytes[range.start as usize..range.end as usize].fill(true));
        }
    };
    module.flush_with(on_compiled).unwrap();
    let share =
        |bytes: Vec<bool>| bytes.iter().filter(|&&it| it).count() as f64 / bytes.len() as f64;
    covered.into_iter().map(|(key, bytes)| (key, share(bytes))).collect()
}

#[test]
fn variables_keep_four_fifths_of_the_share_of_code_that_they_cover() {
    let plain = coverage("", false);
    assert_eq!(plain.len(), SUMS.1.len());
    for level in ["O1", "O2", "O3", "Os"] {
        for is_traced in [false, true] {
            let optimized = coverage(level, is_traced);
            for (variable, share) in &plain {
                let kept = optimized.get(variable).unwrap_or(&0.0) / share;
                assert!(
                    kept >= 0.8,
                    "{level}: {variable:?} keeps {kept:.2}\n{plain:?}\n{optimized:?}"
                );
            }
        }
    }
}

#[test]
fn an_inlined_variable_is_told_from_the_callers_or_else_is_dropped() {
    let square = (FuncId::from_u32(0), 1);
    assert!(coverage("O2", true).contains_key(&square));
    assert_eq!(coverage("O2", false).len(), SUMS.1.len());
}

/// Every function counts its locations from 1, so a location alone says nothing.
#[test]
fn a_trap_in_inlined_code_gives_the_original_chain_of_functions() {
    const CHECK: &str = "
        function %check(i64) -> i64 {
        block0(v0: i64):
        @0001 trapz v0, user1
            return v0
        }";
    let twice = |name: &str, callee: &str| {
        format!(
            "function %{name}(i64) -> i64 {{
                fn0 = %{callee}(i64) -> i64
            block0(v0: i64):
            @0001 v1 = call fn0(v0)
                v2 = imul v1, v1
            @0002 v3 = call fn0(v2)
                v4 = imul v3, v0
                return v4
            }}"
        )
    };
    for flushes_between in [false, true] {
        let mut module = module_with::<JITModule>("default");
        module.trace_inlining();
        let check = local(&mut module, CHECK);
        let middle = local(&mut module, &twice("middle", "check"));
        if flushes_between {
            module.flush().unwrap();
        }
        let entry = export(&mut module, &twice("entry", "middle"));
        let mut chains = Vec::new();
        let on_compiled = |_: &mut JITModule, compiled: Compiled<'_>| {
            let buffer = &compiled.context.compiled_code().unwrap().buffer;
            for trap in buffer.traps().iter().filter(|_| compiled.id == entry) {
                let mut ranges = buffer.get_srclocs_sorted().iter();
                let range = ranges.find(|it| (it.start..it.end).contains(&trap.offset)).unwrap();
                chains.push(compiled.frames(range.loc));
            }
        };
        module.flush_with(on_compiled).unwrap();
        let at = SourceLoc::new;
        let expected = [(1, 1), (2, 1), (1, 2), (2, 2)]
            .map(|(inner, outer)| vec![(check, at(1)), (middle, at(inner)), (entry, at(outer))]);
        assert_eq!(chains, expected);
    }
}

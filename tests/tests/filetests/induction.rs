//! Trip counts, against every way in which an 8-bit counter can run.

use clipo::analysis::{Atom, Bound, Cfg, Condition, Evolution, Linear, LoopBody};
use cranelift_codegen::ir::Value;
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};

use crate::read;

/// The bound of `icmp cond, counter, v1`, where the counter starts at `v0`.
fn bound_of(cond: IntCC, step: i8) -> Option<Bound> {
    let text = format!(
        "function %f(i8, i8) {{
        block0(v0: i8, v1: i8):
            jump block1(v0)
        block1(v2: i8):
            v3 = icmp {cond} v2, v1
            v4 = iconst.i8 {step}
            v5 = iadd v2, v4
            brif v3, block1(v5), block2
        block2:
            return
        }}"
    );
    let module = read("loop", &text).unwrap();
    let body = module.bodies().next().unwrap().1;
    let evolution =
        Evolution::new(body.func(), &LoopBody::all(&Cfg::of(body))[0], &Default::default());
    match &evolution.conditions(body.func(), Value::from_u32(3), true, &mut Vec::new())?[..] {
        [Condition::Bound(bound)] => Some(bound.clone()),
        other => panic!("{other:?}"),
    }
}

fn evaluate(linear: &Linear, params: [u8; 2]) -> u8 {
    linear.terms().fold(linear.offset() as u8, |sum, (atom, factor)| {
        let Atom::Value(param) = atom else { panic!("{atom:?}") };
        sum.wrapping_add(params[param.as_u32() as usize].wrapping_mul(factor as u8))
    })
}

fn holds(cond: IntCC, a: u8, b: u8) -> bool {
    let flip = if cond == cond.unsigned() { 0 } else { 0x80 };
    match cond.unsigned() {
        IntCC::Equal => a == b,
        IntCC::UnsignedLessThan => a ^ flip < b ^ flip,
        IntCC::UnsignedGreaterThan => a ^ flip > b ^ flip,
        _ => !holds(cond.complement(), a, b),
    }
}

#[test]
fn a_bound_never_overstates_and_is_exact_where_it_says_so() {
    let limits = [0, 1, 2, 77, 126, 127, 128, 129, 200, 254, 255];
    for &cond in IntCC::all().iter().filter(|&&cond| cond != IntCC::Equal) {
        for step in [1, -1, 2, -2, 3, -7, 127, -128] {
            let bound = bound_of(cond, step).unwrap();
            let first_iteration = bound.first_iteration.as_ref().unwrap();
            for params in (0..=u8::MAX).flat_map(|start| limits.map(|limit| [start, limit])) {
                let [start, limit] = params;
                let passes = |iteration: u64| {
                    holds(
                        cond,
                        start.wrapping_add((iteration as u8).wrapping_mul(step as u8)),
                        limit,
                    )
                };
                let [left, right] =
                    [&first_iteration.left, &first_iteration.right].map(|it| evaluate(it, params));
                assert_eq!(holds(first_iteration.cond, left, right), passes(0));
                let room = u64::from(evaluate(&bound.room, params));
                let iterations = room / u64::from(evaluate(&bound.stride, params)) + 1;
                let is_right = room <= bound.most
                    && (0..iterations).all(passes)
                    && !(bound.is_exact && passes(iterations));
                assert!(is_right || !passes(0), "{cond} from {start} by {step} to {limit}");
            }
        }
    }
    assert!(bound_of(IntCC::SignedLessThan, 1).unwrap().is_exact);
    assert!(!bound_of(IntCC::SignedLessThanOrEqual, 1).unwrap().is_exact);
    assert_eq!(bound_of(IntCC::Equal, 1), None);
}

//! Properties of the transfer functions: whatever the evaluator gives for members of some sets is a
//! member of the set that the transfer function gives.

use cranelift_codegen::ir::Type;
use fastrand::Rng;

use super::*;

const TRIALS: usize = 40_000;
const TYPES: [Type; 4] = [types::I8, types::I16, types::I32, types::I64];
const ZERO: u128 = 0;

/// A number that tends to lie near a limit.
fn number(rng: &mut Rng, ty: Type) -> u64 {
    let near = match rng.u8(..4) {
        0 => 0,
        1 => 1 << rng.u32(..ty.bits()),
        2 => 1 << (ty.bits() - 1),
        _ => rng.u64(..) >> rng.u32(..64),
    };
    near.wrapping_add_signed(rng.i64(-3..=3)) & mask(ty.bits()) as u64
}

/// A number, and a set that holds it.
fn member_and_set(rng: &mut Rng, ty: Type) -> (u128, Fact) {
    let member = number(rng, ty);
    let [below, above] = [(); 2].map(|()| if rng.bool() { rng.u64(..4) } else { number(rng, ty) });
    let around = Interval { low: member.wrapping_sub(below), span: below.saturating_add(above) };
    let known = [0, 7, rng.u64(..), rng.u64(..) & rng.u64(..)][rng.usize(..4)];
    let bits = KnownBits { zeros: !member & known, ones: member & known };
    let set = match rng.u8(..6) {
        0 => IntRange::constant(member, ty.bits()),
        1 => IntRange::new(Interval::FULL, bits, ty.bits()),
        _ => IntRange::try_new(around, bits, ty.bits()).expect("it has a member"),
    };
    assert!(set.contains(member), "{set:?} lacks {member}");
    (member.into(), set.into())
}

fn holds(fact: &Fact, bits: u128) -> bool {
    match fact {
        Fact::Int(int) => int.contains(bits as u64),
        _ => *fact == Fact::Any,
    }
}

fn comparison(rng: &mut Rng, ty: Type) -> (IntCC, Operation) {
    let condition = IntCC::all()[rng.usize(..IntCC::all().len())];
    let detail = Detail::IntCondition(condition);
    (condition, Operation { detail, ..Operation::new(Opcode::Icmp, ty, types::I8) })
}

/// An operation, and the type of its second operand.
fn operation(rng: &mut Rng) -> (Operation, Option<Type>) {
    use Opcode::*;
    let binary = [
        Iadd,
        Isub,
        Imul,
        Band,
        Bor,
        Bxor,
        Udiv,
        Sdiv,
        Urem,
        Srem,
        Umin,
        Umax,
        Smin,
        Smax,
        Umulhi,
        UaddOverflow,
        SaddOverflow,
        UsubOverflow,
        SsubOverflow,
        UmulOverflow,
        SmulOverflow,
        UaddOverflowTrap,
    ];
    let [ty, other] = [(); 2].map(|()| TYPES[rng.usize(..4)]);
    let choice = rng.u8(..10);
    let mut pick = rng.fork();
    let mut one_of =
        |opcodes: &[Opcode], to| Operation::new(opcodes[pick.usize(..opcodes.len())], ty, to);
    match choice {
        0 => (one_of(&[Ineg, Bnot, Iabs, Clz, Cls, Ctz, Popcnt, Bitrev, Bitcast], ty), None),
        1 if other.bits() > ty.bits() => (one_of(&[Uextend, Sextend, Bmask], other), None),
        1 if other.bits() < ty.bits() => (one_of(&[Ireduce, Bmask], other), None),
        2 | 3 => (one_of(&[Ishl, Ushr, Sshr, Rotl], ty), Some(other)),
        4 => (comparison(rng, ty).1, Some(ty)),
        _ => (one_of(&binary, ty), Some(ty)),
    }
}

#[test]
fn an_outcome_is_in_the_set_of_results_and_its_operand_in_the_set_of_causes() {
    let mut rng = Rng::with_seed(1);
    let absent = Fact::constant(ZERO, types::I8);
    let mut informative = 0;
    for _ in 0..4 * TRIALS {
        let (operation, second) = operation(&mut rng);
        let (a, x) = member_and_set(&mut rng, operation.from);
        let (b, y) = second.map_or((ZERO, absent), |ty| member_and_set(&mut rng, ty));
        let [first, flag] = forward(operation, [&x, &y, &absent], 64);
        let is_sound = match operation.apply(&[a, b]) {
            Evaluation::Value(bits) => {
                let cause = backward(operation, &x, &y, &first);
                let exact = backward(operation, &x, &y, &Fact::constant(bits, operation.to));
                holds(&first, bits) && holds(&cause, a) && holds(&exact, a)
            }
            Evaluation::Pair(bits, overflows) => holds(&first, bits) && holds(&flag, overflows),
            Evaluation::Traps => !cannot_trap(operation, [&x, &y, &absent]),
            _ => false,
        };
        assert!(is_sound, "{operation:?} of {a} in {x:?} and {b} in {y:?} gave {first:?}");
        informative += usize::from(first != Fact::Any);
    }
    assert!(informative > 2 * TRIALS, "only {informative} results said anything");
}

#[test]
fn a_member_that_passes_a_test_is_kept() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..TRIALS {
        let ty = TYPES[rng.usize(..4)];
        let [(a, x), (b, y)] = [(); 2].map(|()| member_and_set(&mut rng, ty));
        let (condition, icmp) = comparison(&mut rng, ty);
        let is_true = icmp.apply(&[a, b]) == Evaluation::Value(1);
        let condition = if is_true { condition } else { condition.complement() };
        let narrowed = assume(condition, &x, &y, ty.bits());
        assert!(holds(&narrowed, a), "{a} in {x:?} {condition} {b} in {y:?} gave {narrowed:?}");
    }
}

#[test]
fn joining_and_widening_lose_no_member() {
    let mut rng = Rng::with_seed(3);
    for _ in 0..TRIALS {
        let ty = TYPES[rng.usize(..4)];
        let [(a, x), (b, y)] = [(); 2].map(|()| member_and_set(&mut rng, ty));
        let joined = x.join(&y, 64);
        for fact in [joined, joined.widened(&x, 64)] {
            assert!(holds(&fact, a) && holds(&fact, b), "{x:?} and {y:?} gave {fact:?}");
        }
    }
}

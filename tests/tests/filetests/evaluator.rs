//! The constant evaluator, and the ranges built on it, against Cranelift's interpreter and its JIT.

use std::fmt::Write;

use clipo::ipsccp::{Evaluation, Operation};
use clipo::ir::Body;
use clipo_driver::Jit;
use cranelift_codegen::data_value::DataValue;
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::{Type, types};
use cranelift_interpreter::environment::FunctionStore;
use cranelift_interpreter::interpreter::{Interpreter, InterpreterState};
use cranelift_interpreter::step::ControlFlow;
use fastrand::Rng;

use crate::{optimize, read};

const INTS: [&str; 5] = ["i8", "i16", "i32", "i64", "i128"];
const FLOATS: [&str; 2] = ["f32", "f64"];
const TRIALS: usize = 60;

/// Functions of one instruction each, for every scalar opcode and type and some vector ones.
fn instructions() -> Vec<String> {
    let mut all = Vec::new();
    let mut add = |opcodes: &str, params: &[&str], results: &[&str]| {
        for opcode in opcodes.split(", ") {
            all.push(function(all.len(), opcode, params, results));
        }
    };
    for t in INTS {
        add("ineg, iabs, bnot, bitrev, clz, cls, ctz, popcnt", &[t], &[t]);
        add("iadd, isub, imul, band, bor, bxor, smin, smax, umin, umax", &[t, t], &[t]);
        add("udiv, sdiv, urem, srem, umulhi, smulhi", &[t, t], &[t]);
        add("uadd_overflow, sadd_overflow, usub_overflow, ssub_overflow", &[t, t], &[t, "i8"]);
        add("uadd_overflow_cin, sadd_overflow_cin", &[t, t, "i8"], &[t, "i8"]);
        add("usub_overflow_bin, ssub_overflow_bin", &[t, t, "i8"], &[t, "i8"]);
        add("bitselect, select, select_spectre_guard", &[t, t, t], &[t]);
        IntCC::all().iter().for_each(|cc| add(&format!("icmp {cc}"), &[t, t], &["i8"]));
        for u in INTS {
            add("ishl, ushr, sshr, rotl, rotr", &[t, u], &[t]);
            add(&format!("bmask.{u}"), &[t], &[u]);
        }
    }
    for (index, t) in INTS[..4].iter().enumerate() {
        let double = INTS[index + 1];
        add("umul_overflow, smul_overflow", &[t, t], &[t, "i8"]);
        add("iconcat", &[t, t], &[double]);
        add("isplit", &[double], &[t, t]);
        add("bswap", &[double], &[double]);
        for wide in &INTS[index + 1..] {
            add(&format!("uextend.{wide}, sextend.{wide}"), &[t], &[wide]);
            add(&format!("ireduce.{t}"), &[wide], &[t]);
        }
    }
    for (f, same_size) in FLOATS.into_iter().zip(["i32", "i64"]) {
        add("fneg, fabs, sqrt, ceil, floor, trunc, nearest", &[f], &[f]);
        add("fadd, fsub, fmul, fdiv, fmin, fmax, fcopysign", &[f, f], &[f]);
        add("fma", &[f, f, f], &[f]);
        add(&format!("bitcast.{same_size}"), &[f], &[same_size]);
        FloatCC::all().iter().for_each(|cc| add(&format!("fcmp {cc}"), &[f, f], &["i8"]));
        for t in &INTS[..4] {
            add(&format!("fcvt_from_uint.{f}, fcvt_from_sint.{f}"), &[t], &[f]);
            add(&format!("fcvt_to_uint.{t}, fcvt_to_sint.{t}"), &[f], &[t]);
            add(&format!("fcvt_to_uint_sat.{t}, fcvt_to_sint_sat.{t}"), &[f], &[t]);
        }
    }
    add("fpromote.f64", &["f32"], &["f64"]);
    add("fdemote.f32", &["f64"], &["f32"]);
    for (v, lane) in [("i8x16", "i8"), ("i16x8", "i16")] {
        add("iadd, isub, smin, umax, avg_round, icmp slt, icmp eq", &[v, v], &[v]);
        add("uadd_sat, sadd_sat, usub_sat, ssub_sat", &[v, v], &[v]);
        add("ishl, sshr", &[v, "i32"], &[v]);
        add(&format!("splat.{v}"), &[lane], &[v]);
        add("vany_true, vall_true", &[v], &["i8"]);
        add("vhigh_bits.i32", &[v], &["i32"]);
    }
    add("fcmp le", &["f32x4", "f32x4"], &["i32x4"]);
    all
}

fn function(number: usize, opcode: &str, params: &[&str], results: &[&str]) -> String {
    let values = |from: usize, count| (from..from + count).map(|index| format!("v{index}"));
    let list = |from, count| values(from, count).collect::<Vec<_>>().join(", ");
    let typed = values(0, params.len()).zip(params).map(|(value, ty)| format!("{value}: {ty}"));
    let (args, defined) = (list(0, params.len()), list(params.len(), results.len()));
    format!(
        "function %f{number}({}) -> {} tail {{\nblock0({}):\n {defined} = {opcode} {args}\n return {defined}\n}}\n",
        params.join(", "),
        results.join(", "),
        typed.collect::<Vec<_>>().join(", "),
    )
}

/// Bits that tend to be a special case.
fn operand(rng: &mut Rng, ty: Type) -> u128 {
    let special = [0.0, -0.0, 0.5, -1.0, 2.5, f64::INFINITY, f64::NAN, 1e-40, rng.f64() * 1e3];
    let limit = 2_f64.powi([7, 8, 16, 24, 31, 32, 53, 63, 64][rng.usize(..9)]);
    let near_limit = [limit, -limit][rng.usize(..2)] + f64::from(rng.i8(-2..=2)) / 2.0;
    let float = if rng.bool() { special[rng.usize(..special.len())] } else { near_limit };
    let near = |rng: &mut Rng, base: u128| base.wrapping_add_signed(rng.i128(-2..=2));
    let bits = match (rng.u8(..4), ty) {
        (0, _) => rng.u128(..),
        (_, types::F32) => (float as f32).to_bits().into(),
        (_, types::F64) => float.to_bits().into(),
        (1, _) => near(rng, 0),
        (2, _) => near(rng, 1 << (ty.bits() - 1)),
        _ => rng.u128(..) >> rng.u32(..128),
    };
    bits & u128::MAX >> (128 - ty.bits())
}

fn to_value(bits: u128, ty: Type) -> DataValue {
    DataValue::read_from_slice_le(&bits.to_le_bytes(), ty)
}

pub(crate) fn to_bits(value: &DataValue) -> u128 {
    let mut bytes = [0; 16];
    value.write_to_slice_le(&mut bytes);
    u128::from_le_bytes(bytes)
}

/// What a run says in the evaluator's terms. `None` is a trap.
fn agrees(expected: Evaluation, results: Option<&[DataValue]>) -> bool {
    match (expected, results) {
        (Evaluation::Value(bits), Some([value])) => to_bits(value) == bits,
        (Evaluation::Pair(a, b), Some([first, second])) => {
            (to_bits(first), to_bits(second)) == (a, b)
        }
        (Evaluation::SomeNan, Some([DataValue::F32(number)])) => number.is_nan(),
        (Evaluation::SomeNan, Some([DataValue::F64(number)])) => number.is_nan(),
        (Evaluation::Traps, None) => true,
        _ => false,
    }
}

/// Arguments for the function's one instruction, each with what the evaluator makes of them.
fn trials(body: &Body, rng: &mut Rng) -> Vec<(Vec<DataValue>, Evaluation)> {
    let operation = Operation::of(body.func(), body.insts().next().unwrap()).unwrap();
    let types = || body.func().signature.params.iter().map(|param| param.value_type);
    let trial = |_| {
        let bits: Vec<_> = types().map(|ty| operand(rng, ty)).collect();
        let args = bits.iter().zip(types()).map(|(&bits, ty)| to_value(bits, ty));
        (args.collect(), operation.apply(&bits))
    };
    (0..TRIALS).map(trial).collect()
}

/// Whether the interpreter lacks the function's instruction, or does it wrongly.
fn is_beyond_the_interpreter(text: &str) -> bool {
    let (has, is_wide) = (|word| text.contains(word), text.contains("i128"));
    has("avg_round") || has("mulhi") && is_wide || (has("iconcat") || has("isplit")) && !is_wide
}

/// Whether `value` is, or has a lane that may be, a float that the host can have flushed to zero.
pub(crate) fn may_be_flushed(value: &DataValue) -> bool {
    let is_tiny = |bits: u128, least: u128, sign: u128| (1..=least).contains(&(bits & (sign - 1)));
    let single = |bits| is_tiny(bits, 1 << 23, 1 << 31);
    let double = |bits| is_tiny(bits, 1 << 52, 1 << 63);
    let bits = to_bits(value);
    match value {
        DataValue::F32(_) => single(bits),
        DataValue::F64(_) => double(bits),
        _ => {
            value.is_vector()
                && (0..4).any(|it| single(bits >> (32 * it)) || double(bits >> (64 * (it / 2))))
        }
    }
}

#[test]
fn the_evaluator_agrees_with_the_interpreter() {
    let mut rng = Rng::with_seed(1);
    for text in instructions().iter().filter(|text| !is_beyond_the_interpreter(text)) {
        let module = read("instruction", text).unwrap();
        let body = module.bodies().next().unwrap().1;
        for (args, expected) in trials(body, &mut rng) {
            let mut store = FunctionStore::default();
            store.add("f".to_owned(), body.func());
            let state = InterpreterState::default().with_function_store(store);
            let outcome = Interpreter::new(state).call_by_name("f", &args).unwrap();
            let results = match &outcome {
                ControlFlow::Return(results) => Some(&results[..]),
                // It traps on the least number modulo -1, where machines and the manual give 0.
                _ if text.contains("srem") && to_bits(&args[1]) != 0 => continue,
                _ => None,
            };
            // The manual leaves open whether a carry can undo an overflow.
            let mut values = args.iter().chain(results.unwrap_or_default());
            let is_open = expected == Evaluation::Unknown
                && (text.contains("overflow_") || values.any(may_be_flushed));
            assert!(is_open || agrees(expected, results), "{text}{args:x?} gave {outcome:x?}");
        }
    }
}

#[test]
fn the_evaluator_agrees_with_the_machine() {
    let (mut rng, all, mut compiled) = (Rng::with_seed(2), instructions(), 0);
    for text in &all {
        let module = read("instruction", text).unwrap();
        let (symbol, body) = module.bodies().next().unwrap();
        // A back end lacks some instructions, which only the interpreter then checks.
        let Ok(mut jit) = Jit::new(&module) else { continue };
        compiled += 1;
        for (args, expected) in trials(body, &mut rng) {
            if !matches!(expected, Evaluation::Traps | Evaluation::Unknown) {
                let results = jit.call(symbol, &args).unwrap();
                assert!(agrees(expected, Some(&results)), "{text}{args:x?} gave {results:x?}");
            }
        }
    }
    assert!(compiled * 4 > all.len() * 3, "only {compiled} of {} compiled", all.len());
}

/// A function that tests and transforms its argument many times, so that ranges and bits decide much.
fn maze(rng: &mut Rng, number: usize, ty: Type) -> String {
    const OPCODES: [&str; 12] = [
        "iadd", "isub", "imul", "band", "bor", "bxor", "ishl", "ushr", "sshr", "umin", "smax",
        "iadd",
    ];
    let mut text = format!("function %f{number}({ty}) -> {ty} {{\nblock0(v0: {ty}):\n");
    let mut known = vec![0];
    for step in 1..=8 {
        let v = 10 * step;
        let [x, y, tested] = [(); 3].map(|()| known[rng.usize(..known.len())]);
        let [k, limit] = [(); 2].map(|()| operand(rng, ty));
        let divides = rng.u8(..5) == 0 && (k as i8) > 0;
        let opcode = match divides {
            true => ["udiv", "sdiv", "urem", "srem"][rng.usize(..4)],
            false => OPCODES[rng.usize(..OPCODES.len())],
        };
        let y = if divides || rng.bool() { v } else { y };
        let tested = if rng.bool() { v + 1 } else { tested };
        let cc = IntCC::all()[rng.usize(..IntCC::all().len())];
        let [result, bound, test] = [v + 1, v + 2, v + 3];
        writeln!(
            text,
            " v{v} = iconst.{ty} {k:#x}\n v{result} = {opcode} v{x}, v{y}\n v{bound} = iconst.{ty} {limit:#x}\n \
             v{test} = icmp {cc} v{tested}, v{bound}\n brif v{test}, block{step}, block99(v{result})\nblock{step}:"
        )
        .unwrap();
        known.push(result);
    }
    text + &format!(" jump block99(v0)\nblock99(v999: {ty}):\n return v999\n}}\n")
}

#[test]
fn ranges_and_bits_decide_only_what_the_machine_would() {
    let mut rng = Rng::with_seed(3);
    let types = [types::I8, types::I16, types::I32, types::I64];
    let text: String = (0..400).map(|number| maze(&mut rng, number, types[number % 4])).collect();
    let before = read("mazes", &text).unwrap();
    let after = optimize(before.clone(), "sccp").unwrap().into_module();
    assert!(after.inst_count() * 4 < before.inst_count() * 3, "too little was decided");
    let [mut old, mut new] = [&before, &after].map(|module| Jit::new(module).unwrap());
    for (symbol, body) in before.bodies() {
        let ty = body.func().signature.params[0].value_type;
        for case in 0..256 {
            let args = [to_value(if ty == types::I8 { case } else { operand(&mut rng, ty) }, ty)];
            let [expected, actual] =
                [&mut old, &mut new].map(|jit| jit.call(symbol, &args).unwrap());
            assert_eq!(expected, actual, "{args:?}\n{}", body.func());
        }
    }
}

//! Functions of `string.h` on constant data, and comparisons of a few bytes.

use clipo_analysis::{
    Base, Pieces, Pointer, constant_bits, for_each_resolved_operand, low_bits, pieces,
};
use clipo_ir::FunctionEditor;
use clipo_manager::Notes;
use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{
    Endianness, Inst, InstBuilder, InstructionData, MemFlagsData, Type, Value, types,
};

use super::KnownCall;

/// The functions that this module knows. `Memcmp` is Cranelift's libcall.
pub(super) const NAMES: [&str; 9] =
    ["strlen", "strnlen", "strchr", "memchr", "strcmp", "strncmp", "memcmp", "bcmp", "Memcmp"];

/// How many bytes of constant data are read.
const MAX_READ: u64 = 1024;
/// The most pairs of loads that are better than a call of `memcmp`.
const MAX_PIECES: usize = 3;

/// How much of a comparison's result is looked at. C defines only its sign.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
enum Demand {
    #[default]
    Equality,
    Sign,
    Number,
}

/// What takes the place of a call.
enum Plan {
    Constant(i64),
    /// The first argument plus this.
    Offset(i64),
    /// The two operands are compared in these pieces. The bytes of a constant one are given.
    Compare {
        pieces: Pieces,
        constants: [Option<Vec<u8>>; 2],
        demand: Demand,
    },
}

/// Replaces what it can of `calls`, and says whether that was any.
pub(super) fn fold(
    editor: &mut FunctionEditor<'_>,
    calls: &[KnownCall],
    notes: &mut Notes,
) -> bool {
    let mut demands = None;
    let mut changed = false;
    for &KnownCall { inst, name, .. } in calls.iter().filter(|call| NAMES.contains(&call.name)) {
        let result = editor.func().dfg.first_result(inst);
        // A difference that is cut to a byte may change its sign.
        let demand = || match editor.func().dfg.value_type(result) {
            types::I8 => Demand::Number,
            _ => demands.get_or_insert_with(|| find_demands(editor))[result],
        };
        let describe = || format!("computed {name} without its call");
        if let Some(plan) = Plan::of(editor, inst, name, demand)
            && notes.rewrite("string calls replaced", editor.symbol(), Some(inst), describe)
        {
            let order = editor.symbols().target().endianness();
            let value = plan.build(&mut editor.before(inst), inst, order);
            editor.replace_inst_with(inst, &[value]);
            changed = true;
        }
    }
    changed
}

/// The first bytes at `address`, if they are constant.
fn constant_bytes(editor: &FunctionEditor<'_>, address: Value) -> Option<Vec<u8>> {
    let Pointer { base: Base::Symbol(symbol), offset } = Pointer::of(editor.body(), address) else {
        return None;
    };
    let symbols = editor.symbols();
    let data = symbols.data(symbol).filter(|data| data.readonly && symbols.is_exact(symbol))?;
    let start = u64::try_from(offset).ok()?;
    let length = data.size.checked_sub(start)?.min(MAX_READ);
    let pointer_size = symbols.target().pointer_type().bytes().into();
    let first_address = data.relocs_overlapping(start, length, pointer_size).first();
    let mut bytes =
        vec![0; first_address.map_or(length, |it| it.offset.saturating_sub(start)) as usize];
    data.read_bytes(start, &mut bytes);
    Some(bytes)
}

/// How many of `bytes` a function reads that stops after a null, or after `limit`.
fn extent(bytes: &[u8], limit: usize) -> Option<usize> {
    let null = bytes.iter().take(limit).position(|&byte| byte == 0);
    null.map(|at| at + 1).or((limit <= bytes.len()).then_some(limit))
}

impl Plan {
    fn of(
        editor: &FunctionEditor<'_>,
        call: Inst,
        name: &str,
        demand: impl FnOnce() -> Demand,
    ) -> Option<Self> {
        let func = editor.func();
        let args = func.dfg.inst_args(call);
        let number = |index: usize| usize::try_from(constant_bits(func, args[index])?).ok();
        let bytes = |index: usize| constant_bytes(editor, args[index]);
        match name {
            "strlen" | "strnlen" => {
                let limit = if name == "strlen" { usize::MAX } else { number(1)? };
                let bytes = bytes(0)?;
                let read = &bytes[..extent(&bytes, limit)?];
                Some(Self::Constant(read.strip_suffix(&[0]).unwrap_or(read).len() as i64))
            }
            "strchr" | "memchr" => {
                let (wanted, bytes) = (number(1)? as u8, bytes(0)?);
                let length =
                    if name == "strchr" { extent(&bytes, usize::MAX)? } else { number(2)? };
                let found = bytes.get(..length)?.iter().position(|&byte| byte == wanted);
                Some(found.map_or(Self::Constant(0), |at| Self::Offset(at as i64)))
            }
            _ => {
                let limit = if name == "strcmp" { usize::MAX } else { number(2)? };
                // With no operating system, an unaligned load may fault.
                let target = editor.symbols().target();
                let word = if target.is_bare_metal() { types::I8 } else { target.pointer_type() };
                Self::of_comparison(
                    [bytes(0), bytes(1)],
                    limit,
                    name.starts_with("str"),
                    word,
                    demand,
                )
            }
        }
    }

    fn of_comparison(
        mut constants: [Option<Vec<u8>>; 2],
        limit: usize,
        stops_at_null: bool,
        word: Type,
        demand: impl FnOnce() -> Demand,
    ) -> Option<Self> {
        // The strings differ by the end of a constant one at the latest.
        let ends = constants.iter().flatten().filter_map(|bytes| extent(bytes, limit));
        let length = ends.filter(|_| stops_at_null).min().unwrap_or(limit);
        constants = constants.map(|bytes| Some(bytes?.get(..length)?.to_vec()));
        match &constants {
            _ if length == 0 => return Some(Self::Constant(0)),
            [Some(a), Some(b)] if a == b => return Some(Self::Constant(0)),
            [Some(a), Some(b)] => {
                return (demand() < Demand::Number).then_some(Self::Constant(a.cmp(b) as i64));
            }
            // An unknown string may end, with its page, after any byte.
            _ if stops_at_null && length > 1 => return None,
            _ => {}
        }
        let pieces: Pieces =
            pieces(u32::try_from(length).ok()?, word).take(MAX_PIECES + 1).collect();
        let demand = (pieces.len() <= MAX_PIECES).then(demand)?;
        let is_short = demand == Demand::Equality || demand == Demand::Sign && pieces.len() == 1;
        is_short.then_some(Self::Compare { pieces, constants, demand })
    }

    fn build(self, cursor: &mut FuncCursor<'_>, call: Inst, order: Endianness) -> Value {
        let ty = cursor.func.dfg.value_type(cursor.func.dfg.first_result(call));
        let operands = cursor.func.dfg.inst_args(call).to_vec();
        let (pieces, constants, demand) = match self {
            Self::Constant(number) => {
                return cursor.ins().iconst(ty, number & low_bits(ty.bits()) as i64);
            }
            Self::Offset(distance) => {
                let distance = cursor.ins().iconst(ty, distance);
                return cursor.ins().iadd(operands[0], distance);
            }
            Self::Compare { pieces, constants, demand } => (pieces, constants, demand),
        };
        // Big-endian numbers are ordered as their bytes are.
        let wanted = if demand == Demand::Sign { Endianness::Big } else { order };
        let mut verdict = None;
        for (offset, piece) in pieces {
            let [a, b] = [0, 1].map(|side| match &constants[side] {
                Some(bytes) => {
                    let bytes = bytes[offset as usize..][..piece.bytes() as usize].iter();
                    let append = |number: u64, &byte: &u8| number << 8 | u64::from(byte);
                    let number = if wanted == Endianness::Big {
                        bytes.fold(0, append)
                    } else {
                        bytes.rfold(0, append)
                    };
                    cursor.ins().iconst(piece, number as i64)
                }
                None => {
                    let flags = MemFlagsData::new().with_notrap();
                    let loaded = cursor.ins().load(piece, flags, operands[side], offset as i32);
                    if wanted == order || piece == types::I8 {
                        loaded
                    } else {
                        cursor.ins().bswap(loaded)
                    }
                }
            });
            let own = if demand == Demand::Sign {
                let above = cursor.ins().icmp(IntCC::UnsignedGreaterThan, a, b);
                let below = cursor.ins().icmp(IntCC::UnsignedLessThan, a, b);
                cursor.ins().isub(above, below)
            } else {
                cursor.ins().icmp(IntCC::NotEqual, a, b)
            };
            verdict = Some(verdict.map_or(own, |earlier| cursor.ins().bor(earlier, own)));
        }
        let verdict = verdict.expect("the length is not zero");
        cursor.ins().sextend(ty, verdict)
    }
}

/// The most that any use looks at, of each value.
fn find_demands(editor: &FunctionEditor<'_>) -> SecondaryMap<Value, Demand> {
    let func = editor.func();
    let mut demands = SecondaryMap::new();
    for inst in editor.body().insts() {
        let is_zero = |value| constant_bits(func, value) == Some(0);
        let of_first = match func.dfg.insts[inst] {
            InstructionData::Brif { .. } | InstructionData::CondTrap { .. } => Demand::Equality,
            InstructionData::IntCompare { cond, args: [_, right], .. } if is_zero(right) => {
                match cond {
                    IntCC::Equal | IntCC::NotEqual => Demand::Equality,
                    _ if cond != cond.unsigned() => Demand::Sign,
                    _ => Demand::Number,
                }
            }
            _ => Demand::Number,
        };
        let mut demand = of_first;
        // An instruction's own operands come before the arguments of its edges.
        for_each_resolved_operand(func, inst, |value| {
            let own = std::mem::replace(&mut demand, Demand::Number);
            if own > demands[value] {
                demands[value] = own;
            }
        });
    }
    demands
}

//! `short-circuit`: a check of several conditions at once becomes a branch on each.
//!
//! ```text
//! v2 = icmp ult v0, v8                brif (icmp ult v0, v8), block3, block2
//! v3 = icmp ult v1, v8       =>   block3:
//! v4 = band v2, v3                    brif (icmp ult v1, v8), block1, block2
//! brif v4, block1, block2
//! ```
//!
//! Each comparison then goes straight to its branch, and the later ones may not run. Only a branch with
//! one cold side is taken apart: any other may be a front end's way to avoid mispredictions.

use clipo_analysis::{
    Changes, Edge, Effects, Features, constant_bits, definition, for_each_resolved_operand,
    is_word, may_drop, remove_dead_code, split_after, split_edge,
};
use clipo_ir::FunctionEditor;
use clipo_manager::{FunctionPass, FunctionRewrite, Notes, PassContext};
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Block, Function, Inst, InstBuilder, InstructionData, Opcode, Value};

/// How deep a condition is followed.
const MAX_DEPTH: u32 = 6;
/// How many instructions before a branch may move behind one of the new ones.
const MAX_SUNK: usize = 48;

/// The pass `short-circuit`.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct ShortCircuit;

impl FunctionPass for ShortCircuit {
    fn prepare(&self, _: &mut PassContext<'_>) -> Option<FunctionRewrite> {
        Some(Box::new(split_checks))
    }

    fn needs(&self) -> Features {
        Features::empty()
    }

    fn changes(&self) -> Changes {
        Changes::CONTROL_FLOW | Changes::VALUES
    }
}

enum Condition {
    /// The value is not zero. With a mask, only those bits count.
    Test(Value, Option<u64>),
    Not(Box<Self>),
    Both(Box<[Self; 2]>),
    Either(Box<[Self; 2]>),
}

fn split_checks(editor: &mut FunctionEditor<'_>, notes: &mut Notes) {
    let func = editor.func();
    let checks: Vec<_> =
        editor.body().insts().filter(|&inst| is_compound_check(func, inst)).collect();
    if checks.is_empty() {
        return;
    }
    let mut uses = SecondaryMap::<Value, u32>::with_capacity(func.dfg.num_values());
    for inst in editor.body().insts() {
        for_each_resolved_operand(func, inst, |value| uses[value] += 1);
    }
    let mut changed = false;
    // Splitting a block takes time for all that follows, so this goes from the end.
    for check in checks.into_iter().rev() {
        let func = editor.func();
        let parser = Parser { func, uses: &uses, block: func.layout.inst_block(check) };
        let condition = parser.parse(func.dfg.inst_args(check)[0], None, MAX_DEPTH);
        let describe = || "made a branch for each part of the condition".into();
        if condition.has_parts()
            && notes.rewrite("checks split", editor.symbol(), Some(check), describe)
        {
            split(editor, check, &condition, &uses);
            changed = true;
        }
    }
    if changed {
        remove_dead_code(editor);
    }
}

fn is_compound_check(func: &Function, inst: Inst) -> bool {
    let (InstructionData::Brif { arg, .. } | InstructionData::CondTrap { arg, .. }) =
        func.dfg.insts[inst]
    else {
        return false;
    };
    let tested = match definition(func, arg) {
        Some(&InstructionData::IntCompare { cond: IntCC::Equal, args: [left, _], .. }) => {
            definition(func, left)
        }
        other => other,
    };
    let has_one_cold_side = || match func.dfg.insts[inst] {
        InstructionData::Brif { blocks, .. } => {
            let [yes, no] =
                blocks.map(|it| func.is_effectively_cold(it.block(&func.dfg.value_lists)));
            yes != no
        }
        _ => true,
    };
    matches!(tested, Some(&InstructionData::Binary { opcode: Opcode::Band | Opcode::Bor, args: [_, right] })
        if constant_bits(func, right).is_none())
        && has_one_cold_side()
}

struct Parser<'a> {
    func: &'a Function,
    uses: &'a SecondaryMap<Value, u32>,
    block: Option<Block>,
}

impl Parser<'_> {
    /// The condition that `value`, under `mask`, is not zero.
    fn parse(&self, value: Value, mask: Option<u64>, depth: u32) -> Condition {
        let func = self.func;
        let value = func.dfg.resolve_aliases(value);
        let whole = Condition::Test(value, mask.filter(|_| !is_boolean(func, value, MAX_DEPTH)));
        // What something else needs is computed anyway, and what another block computes runs less often.
        let maker =
            func.dfg.value_def(value).inst().filter(|&it| func.layout.inst_block(it) == self.block);
        let Some(maker) = maker.filter(|_| depth > 0 && self.uses[value] == 1) else {
            return whole;
        };
        if !func.dfg.inst_args(maker).iter().all(|&arg| is_word(func.dfg.value_type(arg))) {
            return whole;
        }
        let part = |value, mask| self.parse(value, mask, depth - 1);
        let joined = |join: fn(_) -> Condition, parts: [Condition; 2]| {
            parts.iter().any(|part| part.gains(func)).then(|| join(Box::new(parts)))
        };
        let parsed = match func.dfg.insts[maker] {
            InstructionData::Unary { opcode: Opcode::Uextend, arg } => Some(part(arg, mask)),
            InstructionData::Unary { opcode: Opcode::Ireduce, arg } if mask.is_some() => {
                Some(part(arg, mask))
            }
            InstructionData::IntCompare { cond: IntCC::Equal, args: [a, b], .. }
                if constant_bits(func, b) == Some(0) =>
            {
                Some(part(a, None))
                    .filter(Condition::has_parts)
                    .map(|it| Condition::Not(Box::new(it)))
            }
            InstructionData::Binary { opcode: Opcode::Bor, args } => {
                joined(Condition::Either, args.map(|arg| part(arg, mask)))
            }
            InstructionData::Binary { opcode: Opcode::Band, args: [a, b] }
                if constant_bits(func, b) == Some(1) =>
            {
                Some(part(a, Some(1)))
            }
            InstructionData::Binary { opcode: Opcode::Band, args }
                if mask.is_some() || is_boolean(func, value, MAX_DEPTH) =>
            {
                joined(Condition::Both, args.map(|arg| part(arg, Some(1))))
            }
            InstructionData::Binary { opcode: Opcode::Ushr, args: [a, b] } if mask.is_some() => {
                let width = func.dfg.value_type(a).bits();
                constant_bits(func, b)
                    .map(|amount| Condition::Test(a, Some(1 << (amount % u64::from(width)))))
            }
            _ => None,
        };
        parsed.unwrap_or(whole)
    }
}

/// Whether `value` is 0 or 1.
fn is_boolean(func: &Function, value: Value, depth: u32) -> bool {
    let of = |value| depth > 0 && is_boolean(func, value, depth - 1);
    match definition(func, value) {
        Some(InstructionData::IntCompare { .. } | InstructionData::FloatCompare { .. }) => true,
        Some(&InstructionData::Unary { opcode: Opcode::Uextend | Opcode::Ireduce, arg }) => of(arg),
        Some(&InstructionData::Binary { opcode: Opcode::Band, args: [a, b] }) => of(b) || of(a),
        Some(&InstructionData::Binary { opcode: Opcode::Bor | Opcode::Bxor, args: [a, b] }) => {
            of(b) && of(a)
        }
        _ => constant_bits(func, value).is_some_and(|bits| bits <= 1),
    }
}

impl Condition {
    fn has_parts(&self) -> bool {
        !matches!(self, Self::Test(..))
    }

    /// Whether a branch on it takes less than making a number of it.
    fn gains(&self, func: &Function) -> bool {
        match *self {
            Self::Test(value, None) => {
                matches!(
                    definition(func, value).map(InstructionData::opcode),
                    Some(Opcode::Icmp | Opcode::Fcmp)
                )
            }
            Self::Test(_, Some(mask)) => mask != 1,
            _ => true,
        }
    }
}

fn split(
    editor: &mut FunctionEditor<'_>,
    check: Inst,
    condition: &Condition,
    uses: &SecondaryMap<Value, u32>,
) {
    let block = editor.func().layout.inst_block(check).expect("it is in the layout");
    let targets = match editor.func().dfg.insts[check] {
        InstructionData::CondTrap { opcode, code, .. } => {
            let func = editor.func_mut();
            let (rest, trap) = (split_after(func, check), func.dfg.make_block());
            func.layout.append_block(trap);
            func.layout.set_cold(trap);
            let srcloc = func.srcloc(check);
            FuncCursor::new(func).with_srcloc(srcloc).at_bottom(trap).ins().trap(code);
            if opcode == Opcode::Trapz { [rest, trap] } else { [trap, rest] }
        }
        _ => [0, 1].map(|index| {
            let edge = Edge { from: block, branch: check, index };
            if edge.each_arg(editor.func()).next().is_some() {
                split_edge(editor, edge);
            }
            edge.to(editor.func())
        }),
    };
    // No write comes after these, so a load among them may be made later or not at all.
    let (symbols, body, func) = (editor.symbols(), editor.body(), editor.func());
    let earlier =
        std::iter::successors(func.layout.prev_inst(check), |&it| func.layout.prev_inst(it));
    let movable = (earlier.take(MAX_SUNK))
        .take_while(|&inst| {
            Effects::READS.contains(Effects::of(func, inst)) && may_drop(symbols, body, inst)
        })
        .filter(|&inst| matches!(func.dfg.inst_results(inst), &[result] if uses[result] == 1))
        .collect();
    let srcloc = func.srcloc(check);
    editor.remove_inst(check);
    let cursor = FuncCursor::new(editor.func_mut()).with_srcloc(srcloc).at_bottom(block);
    Emitter { cursor, movable }.emit(condition, targets);
}

/// Writes the branches for a condition.
struct Emitter<'a> {
    cursor: FuncCursor<'a>,
    /// Instructions before the check whose one use may take them along.
    movable: Vec<Inst>,
}

impl Emitter<'_> {
    fn emit(&mut self, condition: &Condition, [yes, no]: [Block; 2]) {
        match condition {
            Condition::Not(inner) => self.emit(inner, [no, yes]),
            Condition::Both(parts) | Condition::Either(parts) => {
                let current = self.cursor.current_block().expect("the cursor is in a block");
                let next = self.cursor.func.dfg.make_block();
                self.cursor.func.layout.insert_block_after(next, current);
                if self.cursor.func.layout.is_cold(current) {
                    self.cursor.func.layout.set_cold(next);
                }
                let is_both = matches!(condition, Condition::Both(_));
                self.emit(&parts[0], if is_both { [next, no] } else { [yes, next] });
                self.cursor.goto_bottom(next);
                self.emit(&parts[1], [yes, no]);
            }
            &Condition::Test(mut value, mask) => {
                self.sink(value);
                if let Some(mask) = mask {
                    let ty = self.cursor.func.dfg.value_type(value);
                    let mask = self.cursor.ins().iconst(ty, mask as i64);
                    value = self.cursor.ins().band(value, mask);
                }
                self.cursor.ins().brif(value, yes, &[], no, &[]);
            }
        }
    }

    /// Moves here the work that only `value` needs. What joined it to the other parts is left without
    /// its operand, but is dead.
    fn sink(&mut self, value: Value) {
        let maker = self.cursor.func.dfg.value_def(value).inst();
        if let Some(inst) = maker.filter(|inst| self.movable.contains(inst)) {
            for arg in self.cursor.func.dfg.inst_args(inst).to_vec() {
                self.sink(arg);
            }
            self.cursor.func.layout.remove_inst(inst);
            self.cursor.insert_inst(inst);
        }
    }
}

//! An estimate of the frame that Cranelift will give a function, spills and saved registers included.
//!
//! Each value is live for one interval of the blocks in reverse postorder, which is also how the
//! allocator shares spill slots. A pure instruction counts where Cranelift will put it: at its first use.

use std::sync::Arc;

use clipo_ir::{Body, Derived, Target};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::entity::packed_option::PackedOption;
use cranelift_codegen::ir::{
    ArgumentPurpose, Block, Function, Inst, InstructionData, Opcode, Value,
};
use cranelift_codegen::isa::CallConv;

use crate::control::{Cfg, Loop, edges_of};
use crate::effects::is_pure;
use crate::memory::padded_size;
use crate::operands::{constant_bits, definition, for_each_resolved_operand};
use crate::registers::{RegisterClass, Registers};

/// The return address and the caller's frame pointer.
const LINKAGE_BYTES: u64 = 16;
/// The bytes of a spill slot for each [`RegisterClass`]. That of a float has room for a vector.
const SPILL_BYTES: [u64; 2] = [8, 16];
/// x86-64's registers, which stand in for those of an unknown target, since it has the fewest.
const FEWEST: [Registers; 2] =
    [Registers { total: 14, preserved: 5 }, Registers { total: 16, preserved: 0 }];
/// The registers that the allocator needs beyond the live values: for a constant, for the copy that a
/// two-address instruction takes, and for a move between blocks.
const TEMPORARIES: u32 = 3;
/// How many arguments are passed in registers there.
const REGISTER_ARGUMENTS: usize = 6;
/// How many operations with a constant are looked through. It keeps a long chain linear.
const MAX_REMADE: usize = 4;

/// A number of values for each [`RegisterClass`].
type Counts = [u32; 2];

/// Which loop invariants are computed before their loops.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hoisting {
    /// Those that stand there. `anchor` sees to that.
    AsWritten,
    /// All of them, as Cranelift may do if it is left to itself.
    All,
}

/// How many values a function keeps at once, and what else its frame holds.
#[derive(Clone, Debug, Default)]
pub struct Pressure {
    peak: Counts,
    across_calls: Counts,
    /// What is live across each call, in the order of the instructions' numbers.
    calls: Vec<(Inst, Counts)>,
    slot_bytes: u64,
    argument_bytes: u64,
}

impl Derived for Pressure {
    fn derive(body: &Body) -> Self {
        Self::new(body, Hoisting::AsWritten)
    }
}

impl Pressure {
    /// That of `body` as it stands.
    pub fn of(body: &Body, hoisting: Hoisting) -> Arc<Self> {
        match hoisting {
            Hoisting::All if Cfg::of(body).has_cycle() => Arc::new(Self::new(body, hoisting)),
            _ => body.derived(),
        }
    }

    fn new(body: &Body, hoisting: Hoisting) -> Self {
        let func = body.func();
        let cfg = Cfg::of(body);
        let line = Line::new(func, &cfg);
        let mut this = Self::default();
        let slots = func.sized_stack_slots.values().filter(|slot| slot.size > 0);
        this.slot_bytes = slots.map(|slot| padded_size(slot.size, slot.align_shift)).sum();

        // The change in the number of live values after each position.
        let mut steps = vec![[0_i32; 2]; line.insts.len() + 1];
        for (value, &(from, to)) in line.intervals(hoisting).iter().filter(|it| it.1.0 < it.1.1) {
            let ty = func.dfg.value_type(value);
            let registers = if ty.is_int() { ty.bits().div_ceil(64) as i32 } else { 1 };
            steps[from as usize][RegisterClass::of(ty) as usize] += registers;
            steps[to as usize][RegisterClass::of(ty) as usize] -= registers;
        }
        let mut live = [0_u32; 2];
        for (&(inst, _), step) in line.insts.iter().zip(steps) {
            live = [0, 1].map(|class| live[class].wrapping_add_signed(step[class]));
            this.peak = larger(this.peak, live);
            let Some((inst, call)) = inst.and_then(|it| Some((it, body.call(it)?))) else {
                continue;
            };
            // The call's own results are not live during it.
            let mut across = live;
            for &result in func.dfg.inst_results(inst) {
                let class = RegisterClass::of(func.dfg.value_type(result)) as usize;
                across[class] = across[class].saturating_sub(1);
            }
            this.across_calls = larger(this.across_calls, across);
            this.calls.push((inst, across));
            let on_stack = call.signature.params.iter().enumerate().map(|(position, param)| {
                match param.purpose {
                    ArgumentPurpose::StructArgument(size) => u64::from(size),
                    _ => 8 * u64::from(position >= REGISTER_ARGUMENTS),
                }
            });
            this.argument_bytes = this.argument_bytes.max(on_stack.sum());
        }
        this.calls.sort_unstable();
        this
    }

    /// The bytes of its frame.
    pub fn frame(&self, target: &Target) -> u64 {
        self.bytes(target, self.peak, self.across_calls) + self.argument_bytes
    }

    /// The bytes of its frame with no integer in it, if it may well save no register at all.
    pub fn bare_frame(&self, target: &Target) -> Option<u64> {
        let all = registers(target, RegisterClass::Int);
        let fits = self.peak[0] <= u32::from(all.total - all.preserved);
        (self.across_calls[0] == 0 && fits)
            .then(|| self.bytes(target, [0, self.peak[1]], self.across_calls) + self.argument_bytes)
    }

    /// The bytes of its frame, but for new slots, if `callee` were inlined at `call`.
    pub fn frame_with(&self, target: &Target, call: Inst, callee: &Self) -> u64 {
        let found = self.calls.binary_search_by_key(&call, |&(inst, _)| inst);
        let kept = found.map_or(self.across_calls, |at| self.calls[at].1);
        let beside = |own: Counts| [0, 1].map(|class| own[class] + kept[class]);
        let peak = larger(self.peak, beside(callee.peak));
        let across_calls = larger(self.across_calls, beside(callee.across_calls));
        self.bytes(target, peak, across_calls) + self.argument_bytes.max(callee.argument_bytes)
    }

    /// A value costs a place in the frame if it outlives a call or finds no scratch register: it is
    /// spilled, or the register that it gets is saved.
    fn bytes(&self, target: &Target, peak: Counts, across_calls: Counts) -> u64 {
        let bytes = [RegisterClass::Int, RegisterClass::Float].map(|class| {
            let index = class as usize;
            let all = registers(target, class);
            let scratch = u32::from(all.total - all.preserved) - TEMPORARIES;
            let kept = across_calls[index].max(peak[index].saturating_sub(scratch));
            SPILL_BYTES[index] * u64::from(kept)
        });
        LINKAGE_BYTES + self.slot_bytes + bytes.iter().sum::<u64>()
    }
}

fn registers(target: &Target, class: RegisterClass) -> Registers {
    Registers::of(target, CallConv::SystemV, class).unwrap_or(FEWEST[class as usize])
}

fn larger(a: Counts, b: Counts) -> Counts {
    [a[0].max(b[0]), a[1].max(b[1])]
}

/// A function's instructions in one line.
struct Line<'a> {
    func: &'a Function,
    cfg: &'a Cfg,
    /// The instruction at each position, with its loop. Each block starts with a position that has none.
    insts: Vec<(Option<Inst>, Option<Loop>)>,
    /// The first and the last position of each loop.
    extents: SecondaryMap<Loop, (u32, u32)>,
    /// Where each value is written.
    written: SecondaryMap<Value, u32>,
}

impl<'a> Line<'a> {
    fn new(func: &'a Function, cfg: &'a Cfg) -> Self {
        let mut insts = Vec::with_capacity(func.dfg.num_insts());
        let mut extents = SecondaryMap::<Loop, (u32, u32)>::new();
        let mut written = SecondaryMap::new();
        written.resize(func.dfg.num_values());
        // An early return comes right after its test. Further on, what it uses would seem to outlive
        // the calls of the other path.
        let is_early_exit = |block: Block| {
            edges_of(func, block).next().is_none()
                && matches!(cfg.preds(block), [edge] if cfg.loops().innermost(edge.from).is_none())
        };
        let with_exits = |&block: &Block| {
            let exits = edges_of(func, block).map(|edge| edge.to(func));
            std::iter::once(block).chain(exits.filter(|&to| is_early_exit(to)))
        };
        for block in cfg.order().iter().filter(|&&it| !is_early_exit(it)).flat_map(with_exits) {
            let id = cfg.loops().innermost(block);
            let start = insts.len() as u32;
            func.dfg.block_params(block).iter().for_each(|&param| written[param] = start);
            insts.push((None, id));
            for inst in func.layout.block_insts(block) {
                let position = insts.len() as u32;
                func.dfg.inst_results(inst).iter().for_each(|&result| written[result] = position);
                insts.push((Some(inst), id));
            }
            for id in std::iter::successors(id, |&id| cfg.loops().parent(id)) {
                let first = if cfg.loops().header(id) == block { start } else { extents[id].0 };
                extents[id] = (first, insts.len() as u32);
            }
        }
        Self { func, cfg, insts, extents, written }
    }

    /// The extent of the outermost loop round `position` that starts after `earlier`.
    fn loop_entered(&self, earlier: u32, position: u32) -> Option<(u32, u32)> {
        let innermost = self.insts[position as usize].1?;
        let loops = std::iter::successors(Some(innermost), |&id| self.cfg.loops().parent(id));
        loops.map(|id| self.extents[id]).take_while(|extent| extent.0 > earlier).last()
    }

    /// For each value, the position after which it is live, and that of its last use.
    fn intervals(&self, hoisting: Hoisting) -> SecondaryMap<Value, (u32, u32)> {
        let func = self.func;
        let numbered = (0..self.insts.len() as u32).zip(&self.insts);
        let numbered = numbered.filter_map(|(position, &(inst, _))| Some((position, inst?)));
        // The earliest position at which each value can be computed.
        let mut ready = self.written.clone();
        if hoisting == Hoisting::All {
            for (_, inst) in numbered.clone().filter(|&(_, inst)| is_pure(func, inst)) {
                let mut latest = 0;
                for_each_resolved_operand(func, inst, |value| latest = latest.max(ready[value]));
                func.dfg.inst_results(inst).iter().for_each(|&result| ready[result] = latest);
            }
        }
        // Users come before what they use, so a pure instruction's first use is known at its turn.
        let mut first_use = SecondaryMap::with_default(u32::MAX);
        first_use.resize(func.dfg.num_values());
        let mut held = SecondaryMap::<Value, Option<PackedOption<Value>>>::new();
        held.resize(func.dfg.num_values());
        let mut intervals = SecondaryMap::<Value, (u32, u32)>::new();
        intervals.resize(func.dfg.num_values());
        self.written.iter().for_each(|(value, &position)| intervals[value].0 = position);
        for (mut position, inst) in numbered.rev() {
            if let (true, results @ &[result, ..]) =
                (is_pure(func, inst), func.dfg.inst_results(inst))
            {
                position = results.iter().map(|&it| first_use[it]).min().unwrap_or(u32::MAX);
                if position == u32::MAX {
                    continue;
                }
                position =
                    self.loop_entered(ready[result], position).map_or(position, |it| it.0 - 1);
                results.iter().for_each(|&it| intervals[it].0 = position);
            }
            for_each_resolved_operand(func, inst, |value| {
                let found = *held[value].get_or_insert_with(|| held_for(func, value).into());
                let Some(value) = found.expand() else { return };
                let last = self.loop_entered(ready[value], position).map_or(position, |it| it.1);
                first_use[value] = first_use[value].min(position);
                intervals[value].1 = intervals[value].1.max(last);
            });
        }
        intervals
    }
}

/// What must be in a register for a use of `value`. Cranelift makes constants, and simple operations
/// with them, anew at each use.
fn held_for(func: &Function, mut value: Value) -> Option<Value> {
    use Opcode::{Band, Bor, Bxor, F32const, F64const, Iadd, Iconst, Ireduce, Isub, StackAddr};
    for _ in 0..MAX_REMADE {
        let operand = match definition(func, value) {
            Some(it) if matches!(it.opcode(), Iconst | F32const | F64const | StackAddr) => {
                return None;
            }
            Some(&InstructionData::Unary { opcode: Ireduce, arg }) => arg,
            Some(&InstructionData::Binary { opcode: Iadd | Isub | Band | Bor | Bxor, args })
                if constant_bits(func, args[1]).is_some() =>
            {
                args[0]
            }
            _ => break,
        };
        value = func.dfg.resolve_aliases(operand);
    }
    Some(value)
}

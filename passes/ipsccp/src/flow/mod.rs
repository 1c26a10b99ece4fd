//! A function as the solver sees it: a list of small *steps* that read and write *slots* of facts.
//!
//! Each value has a slot. Where a branch tells more of a value, a step puts the narrower fact in a
//! new slot, which the dominated uses read instead. Control goes from a step to the next, unless the
//! step says otherwise or has no result yet. So a call that never returns, a division that always
//! traps and a test that cannot hold all stop it in the same way.
//!
//! Invariant: the operands of a live step are reached.

mod branches;
mod calls;
mod lower;

use std::sync::Arc;

use clipo_analysis::Operation;
use clipo_ir::Symbol;
use cranelift_codegen::entity::packed_option::{PackedOption, ReservedValue};
use cranelift_codegen::entity::{PrimaryMap, SecondaryMap, entity_impl};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Block, Inst, Signature, Value};

pub(crate) use lower::Surroundings;

use crate::cells::Cell;
use crate::contents::Encoding;
use crate::lattice::Fact;
use crate::uses::Uses;

/// A position in the list of steps. Edges lead to higher ones, except round loops.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct StepId(u32);
entity_impl!(StepId, "step");

/// A place for the fact about a value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Slot(u32);
entity_impl!(Slot, "slot");

/// A link in the list of the steps that read a slot.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Reader(u32);
entity_impl!(Reader, "reader");

impl StepId {
    pub(crate) fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

impl Slot {
    /// An operand that is absent, which reads as zero.
    pub(crate) const ABSENT: Self = Self(0);
    /// A value of which nothing is known.
    pub(crate) const ANY: Self = Self(1);
    /// An address of which nothing else is known.
    pub(crate) const NOT_NULL: Self = Self(2);
    /// The result of a comparison that may go either way.
    pub(crate) const BOOLEAN: Self = Self(3);

    /// Where the second result of a step goes.
    pub(crate) fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

/// What a step does. `x`, `y` and `z` are its operands.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Action {
    /// Applies the operation.
    Compute { operation: Operation, has_two_results: bool },
    /// Gives `x`, knowing that `x condition y`.
    Assume { condition: IntCC, width: u8 },
    /// Gives `x`, knowing that the operation on `x` and `y` gave `z`.
    Undo(Operation),
    /// Reads at `x + offset` in constant data, or else the field.
    Load { encoding: Encoding, offset: i32, field: PackedOption<Cell> },
    /// Adds `x` to a block's parameter.
    Move { closes_loop: bool },
    /// Adds `x` to a cell.
    Send(Cell),
    /// Stores `x` over all of a field of another shape, of which a zero leaves zero and all else anything.
    Overwrite { field: Cell, encoding: Encoding },
    /// Gives what a cell holds.
    Receive(Cell),
    /// Makes the indirect call of this index, to the address `x`.
    Dispatch(u32),
    /// Goes on if the truth of `x` may be this.
    Require(bool),
    /// Goes on if `x` may be true, and to this step if it may be false.
    Branch(StepId),
    /// Goes to those of `count` cases from `first` on that `x` may choose. The default comes first.
    Switch { first: u32, count: u32 },
    /// Goes on, and to this step too.
    Fork(StepId),
    /// Takes the edge of this index among its instruction's, to a block.
    Goto { target: Block, edge: u32 },
    /// Goes nowhere.
    Stop,
}

/// Part of what an instruction does.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Step {
    pub(crate) action: Action,
    pub(crate) operands: [Slot; 3],
    pub(crate) result: PackedOption<Slot>,
    pub(crate) inst: Inst,
    pub(crate) is_live: bool,
    pub(crate) is_queued: bool,
    /// It is on the lists of readers of its operands.
    pub(crate) is_linked: bool,
}

/// A fact, and what the solver needs to spread its changes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SlotState {
    pub(crate) fact: Fact,
    pub(crate) first_reader: PackedOption<Reader>,
    /// No step writes it.
    pub(crate) is_fixed: bool,
    /// Some step has read it since it last grew.
    pub(crate) was_read: bool,
    /// How often it grew after it was read.
    pub(crate) growths: u8,
    /// How many of those growths came round a loop.
    pub(crate) laps: u8,
}

/// An indirect call.
#[derive(Debug)]
pub(crate) struct IndirectCall {
    pub(crate) signature: Signature,
    pub(crate) args: Vec<Slot>,
    pub(crate) results: Vec<Slot>,
    /// What pointer analysis says it may call, besides functions that anything may call.
    pub(crate) candidates: Arc<[Symbol]>,
    /// It calls nothing but candidates.
    pub(crate) is_complete: bool,
}

/// One function's steps, with all that the solver has found so far.
#[derive(Debug)]
pub(crate) struct Flow {
    pub(crate) steps: PrimaryMap<StepId, Step>,
    pub(crate) slots: PrimaryMap<Slot, SlotState>,
    pub(crate) readers: PrimaryMap<Reader, (StepId, PackedOption<Reader>)>,
    /// The slot of each value where it is defined.
    pub(crate) slot_of: SecondaryMap<Value, Slot>,
    pub(crate) uses: Uses,
    /// The first step of each reachable block.
    pub(crate) starts: SecondaryMap<Block, StepId>,
    /// Where the cases of every [`Action::Switch`] start.
    pub(crate) cases: Vec<StepId>,
    pub(crate) sites: Vec<IndirectCall>,
    /// The candidates of calls that have too many to follow. Many calls may share one list.
    pub(crate) unlisted_callees: Vec<Arc<[Symbol]>>,
    /// The steps of `select_spectre_guard` instructions.
    pub(crate) guards: Vec<StepId>,
    /// How many blocks some path from the entry reaches.
    pub(crate) block_count: usize,
    /// The function takes the address of a block, so its branches must stay as they are.
    pub(crate) pins_blocks: bool,
}

impl Flow {
    fn new() -> Self {
        Self {
            steps: PrimaryMap::new(),
            slots: PrimaryMap::new(),
            readers: PrimaryMap::new(),
            slot_of: SecondaryMap::with_default(Slot::ANY),
            uses: Uses::default(),
            starts: SecondaryMap::with_default(StepId::reserved_value()),
            cases: Vec::new(),
            sites: Vec::new(),
            unlisted_callees: Vec::new(),
            guards: Vec::new(),
            block_count: 0,
            pins_blocks: false,
        }
    }

    pub(crate) fn fact(&self, slot: Slot) -> &Fact {
        &self.slots[slot].fact
    }

    pub(crate) fn operands(&self, step: &Step) -> [&Fact; 3] {
        let [x, y, z] = step.operands;
        [self.fact(x), self.fact(y), self.fact(z)]
    }
}

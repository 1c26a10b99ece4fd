//! What a function contains, from one walk for all who ask. It tells a pass whether it has anything to do.

use std::sync::Arc;

use clipo_ir::{Body, Derived, Symbol};
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{InstructionData, Opcode};

use crate::control::Cfg;

bitflags::bitflags! {
    /// The kinds of code that a function has.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Features: u16 {
        /// A cycle of blocks.
        const LOOP = 1;
        /// A `brif` or a `br_table`.
        const BRANCH = 1 << 1;
        /// A stack slot.
        const SLOT = 1 << 2;
        /// A plain load or store.
        const ACCESS = 1 << 3;
        /// A call of any form.
        const CALL = 1 << 4;
        /// A call through a value.
        const INDIRECT_CALL = 1 << 5;
        /// A `uextend` or a `sextend`.
        const EXTENSION = 1 << 6;
        /// It reads its frame or stack pointer or its return address, or switches stacks.
        const FRAME_READ = 1 << 7;
        /// It takes the address of a handler.
        const HANDLER_ADDRESS = 1 << 8;
    }
}

impl Features {
    /// Whether `body` has all of these.
    pub fn are_in(self, body: &Body) -> bool {
        let others = self - Self::LOOP;
        (!self.contains(Self::LOOP) || Cfg::of(body).has_cycle())
            && (others.is_empty() || BodySummary::of(body).features.contains(others))
    }
}

/// What the instructions of one body are and name, reachable or not.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct BodySummary {
    /// What they call directly, in their order and with repeats.
    pub callees: Vec<Symbol>,
    /// The functions and data whose addresses they take, likewise.
    pub addresses: Vec<Symbol>,
    /// All but [`Features::LOOP`], which the graph has.
    pub features: Features,
    /// How many there are.
    pub inst_count: usize,
}

impl BodySummary {
    /// That of `body` as it stands.
    pub fn of(body: &Body) -> Arc<Self> {
        body.derived()
    }

    /// Whether it calls one of `symbols` directly.
    pub fn calls_any(&self, symbols: &EntitySet<Symbol>) -> bool {
        self.callees.iter().any(|&callee| symbols.contains(callee))
    }
}

impl Derived for BodySummary {
    fn derive(body: &Body) -> Self {
        use InstructionData as Data;
        use Opcode::{GetFramePointer, GetReturnAddress, GetStackPointer, Sextend, Uextend};
        let func = body.func();
        let mut this = Self::default();
        this.features.set(Features::SLOT, !func.sized_stack_slots.is_empty());
        for inst in body.insts() {
            this.inst_count += 1;
            this.features |= match func.dfg.insts[inst] {
                Data::Load { .. } | Data::Store { .. } => Features::ACCESS,
                Data::Brif { .. } | Data::BranchTable { .. } => Features::BRANCH,
                Data::Unary { opcode: Uextend | Sextend, .. } => Features::EXTENSION,
                Data::Call { func_ref, .. } | Data::TryCall { func_ref, .. } => {
                    this.callees.push(body.callee_symbol(func_ref));
                    Features::CALL
                }
                Data::CallIndirect { .. } | Data::TryCallIndirect { .. } => {
                    Features::CALL | Features::INDIRECT_CALL
                }
                Data::FuncAddr { .. } | Data::UnaryGlobalValue { .. } => {
                    this.addresses.extend(body.address_taken(inst).map(|(symbol, _)| symbol));
                    continue;
                }
                Data::NullAry { opcode: GetFramePointer | GetStackPointer | GetReturnAddress }
                | Data::Ternary { opcode: Opcode::StackSwitch, .. } => Features::FRAME_READ,
                Data::ExceptionHandlerAddress { .. } => Features::HANDLER_ADDRESS,
                _ => continue,
            };
        }
        this
    }
}

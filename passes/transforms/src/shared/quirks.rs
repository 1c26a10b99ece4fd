//! What a function does that hides values or control from the visible flow.

use std::fmt;

use clipo_analysis::returns_twice;
use clipo_ir::{Body, Callee, Module, Symbols};
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{DebugTag, Function, InstructionData, Opcode, StackSlot};

use super::find_insts;

/// The features of one function that restrict its rewrites.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Quirks {
    /// It calls `setjmp` or its kin, so control may come back to that call from any later one.
    pub(crate) calls_setjmp: bool,
    /// It reads its frame or stack pointer or its return address, or switches stacks.
    pub(crate) reads_frame: bool,
    /// It takes the address of a handler, so that block, its `try_call` and the handler must stay.
    pub(crate) takes_block_address: bool,
    /// One of its calls has a stack map.
    pub(crate) has_stack_maps: bool,
}

impl Quirks {
    pub(crate) fn of(symbols: &Symbols, body: &Body) -> Self {
        use Opcode::{
            FuncAddr, GetExceptionHandlerAddress, GetFramePointer, GetReturnAddress,
            GetStackPointer, StackSwitch,
        };
        let (func, mut quirks) = (body.func(), Self::default());
        let is_suspect = |data: &InstructionData| match data.opcode() {
            GetFramePointer | GetStackPointer | GetReturnAddress | StackSwitch => true,
            GetExceptionHandlerAddress | FuncAddr => true,
            opcode => opcode.is_call(),
        };
        let mut declared = func.dfg.ext_funcs.keys().map(|callee| body.callee_symbol(callee));
        let declares_setjmp = declared.any(|callee| returns_twice(symbols, callee));
        for inst in find_insts(func, is_suspect) {
            match func.dfg.insts[inst] {
                InstructionData::Call { func_ref, .. }
                | InstructionData::TryCall { func_ref, .. }
                | InstructionData::FuncAddr { func_ref, .. } => {
                    quirks.calls_setjmp |=
                        declares_setjmp && returns_twice(symbols, body.callee_symbol(func_ref));
                }
                InstructionData::CallIndirect { .. } | InstructionData::TryCallIndirect { .. } => {}
                InstructionData::ExceptionHandlerAddress { .. } => {
                    quirks.takes_block_address = true;
                }
                _ => quirks.reads_frame = true,
            }
            quirks.has_stack_maps |= func.dfg.user_stack_map_entries(inst).is_some();
        }
        quirks
    }

    /// Whether control may enter a block by a way that no branch shows.
    pub(crate) fn has_hidden_edges(self) -> bool {
        self.calls_setjmp || self.takes_block_address
    }

    /// Whether the function must keep its own frame, with all that is in it.
    pub(crate) fn depends_on_frame(self) -> bool {
        self.has_hidden_edges() || self.reads_frame
    }
}

/// Whether a module takes the address of `setjmp` or its kin, so that any indirect call may be one.
#[derive(Clone, Copy)]
pub(crate) struct Setjmp {
    is_address_taken: bool,
}

impl Setjmp {
    pub(crate) fn in_module(module: &Module) -> Self {
        let symbols = module.symbols();
        let relocated =
            symbols.data_objects().flat_map(|(_, data)| data.relocs()).map(|it| it.target);
        let in_code = (module.bodies()).flat_map(|(_, body)| {
            body.insts().filter_map(|inst| Some(body.address_taken(inst)?.0))
        });
        let is_setjmp = |symbol| returns_twice(symbols, symbol);
        Self {
            is_address_taken: symbols.iter().any(is_setjmp)
                && relocated.chain(in_code).any(is_setjmp),
        }
    }

    /// The quirks of `body`, for a rewrite that moves values out of memory or code between frames.
    pub(crate) fn quirks(self, symbols: &Symbols, body: &Body) -> Quirks {
        let is_indirect =
            |inst| body.call(inst).is_some_and(|call| matches!(call.callee, Callee::Indirect(_)));
        let mut quirks = Quirks::of(symbols, body);
        quirks.calls_setjmp |= self.is_address_taken && body.insts().any(is_indirect);
        quirks
    }
}

/// The gravest of them, as the predicate of a remark.
impl fmt::Display for Quirks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self { calls_setjmp: true, .. } => "calls a function that returns twice",
            Self { takes_block_address: true, .. } => "takes the address of a handler",
            Self { reads_frame: true, .. } => "reads its own frame",
            Self { has_stack_maps: true, .. } => "has stack maps",
            _ => "has no quirks",
        })
    }
}

/// The slots that a collector or a debugger knows: those with a key, or in a stack map or debug tag.
pub(crate) fn observed_slots(body: &Body) -> EntitySet<StackSlot> {
    let func: &Function = body.func();
    let mut observed = EntitySet::new();
    let keyed = func.sized_stack_slots.iter().filter(|(_, data)| data.key.is_some());
    observed.extend(keyed.map(|(slot, _)| slot));
    let calls = find_insts(func, |data| data.opcode().is_call());
    let stack_maps = calls.filter_map(|call| func.dfg.user_stack_map_entries(call));
    observed.extend(stack_maps.flatten().map(|entry| entry.slot));
    if !func.debug_tags.is_empty() {
        for inst in body.insts() {
            observed.extend(func.debug_tags.get(inst).iter().filter_map(|tag| match tag {
                DebugTag::StackSlot(slot) => Some(*slot),
                DebugTag::User(_) => None,
            }));
        }
    }
    observed
}

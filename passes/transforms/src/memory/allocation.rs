//! Small allocations of a fixed size, and the slots that take their place.

use clipo_analysis::{
    Base, Cfg, LibraryCall, Pointer, drop_facts_of_objects, imports_that, int_constant, padded_size,
};
use clipo_ir::{Body, Contents, Effect, FunctionEditor, Symbol, Symbols};
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{
    Inst, InstBuilder, MemFlagsData, Opcode, StackSlotData, StackSlotKind, Value, types,
};

/// The largest block that is moved.
const MAX_SIZE: u32 = 256;
/// How many bytes of blocks a frame may gain, if it has room for them.
pub(super) const MAX_FRAME_GROWTH: u64 = 1024;
/// What `malloc` promises, and the most that a slot is given.
const ALIGN: u32 = 16;

/// A plain call that allocates a small constant number of bytes.
pub(super) struct Allocation {
    pub(super) call: Inst,
    pub(super) address: Value,
    /// Rounded up to a whole number of words.
    pub(super) size: u32,
    is_zeroed: bool,
}

impl Allocation {
    pub(super) fn of(symbols: &Symbols, body: &Body, call: Inst) -> Option<Self> {
        let func = body.func();
        if func.dfg.insts[call].opcode() != Opcode::Call {
            return None;
        }
        let &[address] = func.dfg.inst_results(call) else { return None };
        let LibraryCall::Allocate { size, align, contents } = LibraryCall::of(symbols, body, call)?
        else {
            return None;
        };
        let number = |value| u32::try_from(int_constant(func, value)?).ok();
        let size =
            size.into_iter().try_fold(1_u32, |size, factor| size.checked_mul(number(factor)?))?;
        let align = align.map_or(Some(ALIGN), number)?;
        let is_suitable = (1..=MAX_SIZE).contains(&size)
            && ALIGN.is_multiple_of(align)
            && contents != Contents::Unknown
            && func.dfg.value_type(address) == symbols.target().pointer_type();
        let is_zeroed = contents == Contents::Zeroed;
        is_suitable.then(|| Self { call, address, size: size.next_multiple_of(8), is_zeroed })
    }

    /// The bytes that an allocator really gives, and that a program may overhang into. glibc's blocks
    /// end a word past a multiple of 16.
    fn usable_size(&self) -> u32 {
        self.size.next_multiple_of(ALIGN) + 8
    }

    /// The offsets of the words that are cleared in its slot.
    pub(super) fn zeroed_words(&self) -> impl Iterator<Item = i32> + use<> {
        (0..if self.is_zeroed { self.usable_size() as i32 } else { 0 }).step_by(8)
    }

    /// What its slot adds to a frame.
    pub(super) fn frame_size(&self) -> u64 {
        padded_size(self.usable_size(), ALIGN.ilog2() as u8)
    }

    /// Whether `inst` is a plain call that frees exactly this block.
    pub(super) fn is_freed_by(&self, symbols: &Symbols, body: &Body, inst: Inst) -> bool {
        let dfg = &body.func().dfg;
        let start = Pointer { base: Base::Value(self.address), offset: 0 };
        dfg.insts[inst].opcode() == Opcode::Call
            && !dfg.has_results(inst)
            && matches!(LibraryCall::of(symbols, body, inst),
                Some(LibraryCall::Free { address }) if Pointer::of(body, address) == start)
    }

    pub(super) fn promote(&self, editor: &mut FunctionEditor<'_>) {
        let home = editor.func().layout.inst_block(self.call);
        // In a loop the slot holds one block after another.
        if home.is_some_and(|home| Cfg::of(editor.body()).may_repeat(home)) {
            drop_facts_of_objects(editor);
        }
        let data = StackSlotData::new(
            StackSlotKind::ExplicitSlot,
            self.usable_size(),
            ALIGN.ilog2() as u8,
        );
        let func = editor.func_mut();
        let slot = func.create_sized_stack_slot(data);
        let ty = func.dfg.value_type(self.address);
        func.dfg.detach_inst_results(self.call);
        let mut cursor = editor.before(self.call);
        cursor.ins().with_result(self.address).stack_addr(ty, slot, 0);
        if self.is_zeroed {
            let zero = cursor.ins().iconst(types::I64, 0);
            for offset in self.zeroed_words() {
                cursor.ins().store(MemFlagsData::trusted(), zero, self.address, offset);
            }
        }
        editor.remove_inst(self.call);
    }
}

/// The imports whose models say that they allocate.
pub(super) fn allocators(symbols: &Symbols) -> EntitySet<Symbol> {
    imports_that(symbols, |effect| matches!(effect, Effect::Allocates(_)))
}

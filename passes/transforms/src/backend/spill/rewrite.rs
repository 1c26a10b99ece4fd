//! Puts the planned loads and stores in, and restores SSA form.

use clipo_analysis::{Cfg, Liveness, Versions, retain_params, spill_region, split_edge};
use clipo_ir::FunctionEditor;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{
    Inst, InstBuilder, MemFlagsData, StackSlot, StackSlotData, StackSlotKind, Type, Value,
};
use rustc_hash::FxHashMap;

use super::plan::Site;
use super::select::Spilled;

const WORD: u32 = 8;

/// The offset of each web in the spill area, and the size of that. Webs that are never live together
/// share a word, so the area is about as large as the allocator's own would have been.
fn lay_out(live: &Liveness, spilled: &[Spilled]) -> (Vec<u32>, u32) {
    // For each point, which of the first words are taken. A web that finds none free gets its own.
    let mut taken = vec![0_u128; live.point_count()];
    let mut words = 0;
    let place = |web: &Spilled| {
        let points = || web.spans.iter().flat_map(|span| span.from as usize..=span.to as usize);
        let mut index = points().fold(0, |all, point| all | taken[point]).trailing_ones();
        match 1_u128.checked_shl(index) {
            Some(bit) => points().for_each(|point| taken[point] |= bit),
            None => index = words,
        }
        words = words.max(index + 1);
        index * WORD
    };
    (spilled.iter().map(place).collect(), words * WORD)
}

/// The slot that holds all spilled values.
struct Area {
    slot: StackSlot,
    pointer: Type,
    flags: MemFlagsData,
    loads: i32,
}

impl Area {
    fn new(editor: &mut FunctionEditor<'_>, size: u32) -> Self {
        let pointer = editor.symbols().target().pointer_type();
        let func = editor.func_mut();
        let slot =
            func.create_sized_stack_slot(StackSlotData::new(StackSlotKind::ExplicitSlot, size, 3));
        // In a region of their own, its stores are no fence to Cranelift's forwarding of other loads.
        let region = func.dfg.alias_regions.insert(spill_region());
        Self {
            slot,
            pointer,
            flags: MemFlagsData::trusted().with_alias_region(Some(region)),
            loads: 0,
        }
    }

    /// Each load splits its address in a new way, so that Cranelift does not forward a store to it.
    fn load(
        &mut self,
        editor: &mut FunctionEditor<'_>,
        before: Inst,
        offset: u32,
        ty: Type,
    ) -> Value {
        self.loads += 1;
        let mut cursor = editor.before(before);
        let address = cursor.ins().stack_addr(self.pointer, self.slot, offset as i32 + self.loads);
        cursor.ins().load(ty, self.flags, address, -self.loads)
    }

    fn store(&self, editor: &mut FunctionEditor<'_>, before: Inst, offset: u32, value: Value) {
        let mut cursor = editor.before(before);
        let address = cursor.ins().stack_addr(self.pointer, self.slot, 0);
        cursor.ins().store(self.flags, value, address, offset as i32);
    }
}

pub(super) fn apply(editor: &mut FunctionEditor<'_>, live: &Liveness, spilled: &[Spilled]) {
    let (offsets, size) = lay_out(live, spilled);
    let mut area = Area::new(editor, size);
    let mut jumps = FxHashMap::default();
    let mut inst_at = |editor: &mut FunctionEditor<'_>, site| match site {
        Site::Before(point) => live.inst(point),
        Site::On(edge) if edge.is_jump(editor.func()) => edge.branch,
        Site::On(edge) => {
            *jumps.entry((edge.branch, edge.index)).or_insert_with(|| split_edge(editor, edge))
        }
    };
    // Before a jump, its own operands are loaded first, then its edge stores, and then that loads. So a
    // slot is not written before the old value has been read, nor read before a web that shares it
    // has been written.
    let mut versions = Versions::default();
    for (is_load, is_on_edge) in [(true, false), (false, false), (false, true), (true, true)] {
        for (web, &offset) in spilled.iter().zip(&offsets) {
            let sites = if is_load { &web.plan.loads } else { &web.plan.stores };
            for &(site, value) in
                sites.iter().filter(|it| matches!(it.0, Site::On(_)) == is_on_edge)
            {
                let before = inst_at(editor, site);
                if is_load {
                    versions.add(
                        value,
                        area.load(editor, before, offset, editor.func().dfg.value_type(value)),
                    );
                } else {
                    area.store(editor, before, offset, value);
                }
            }
        }
    }
    let mut in_memory = EntitySet::new();
    in_memory.extend(spilled.iter().flat_map(|web| web.plan.params_in_memory.iter().copied()));
    let cfg = Cfg::of(editor.body());
    for &block in cfg.order() {
        if editor.func().dfg.block_params(block).iter().any(|&param| in_memory.contains(param)) {
            retain_params(editor, &cfg, block, |param| !in_memory.contains(param));
        }
    }
    versions.rename_uses(editor);
}

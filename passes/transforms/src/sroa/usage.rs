//! How a function uses the addresses of its slots.

use clipo_analysis::Access;
use clipo_ir::{Callee, FunctionEditor};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{
    Block, Endianness, Function, Inst, InstructionData, Opcode, StackSlot, Type, Value, types,
};
use rustc_hash::FxHashSet;

use crate::copies::{Pieces, Source, Transfer};
use crate::shared::{Cfg, for_each_resolved_operand, has_foreign_regions, observed_slots};

/// The longest copy or fill that is taken apart to free a slot.
const MAX_TRANSFER: u32 = 128;

/// A load or store inside a slot.
#[derive(Clone, Copy)]
pub(super) struct SlotAccess {
    pub(super) inst: Inst,
    pub(super) block: Block,
    pub(super) slot: StackSlot,
    pub(super) offset: u32,
    /// The type in memory.
    pub(super) ty: Type,
}

/// Why a slot must stay.
#[derive(Clone, Copy)]
pub(super) struct Obstacle {
    pub(super) inst: Option<Inst>,
    pub(super) reason: &'static str,
    /// A function of the module gets the address, which simplifying will hardly change.
    pub(super) is_lasting: bool,
}

/// Every use of every slot, in the reachable blocks.
#[derive(Default)]
pub(super) struct Usage {
    /// The slot and offset of each value that is a constant distance from the start of one.
    places: SecondaryMap<Value, Option<(StackSlot, i32)>>,
    addresses: Vec<(Inst, StackSlot)>,
    /// In reverse postorder.
    pub(super) accesses: Vec<SlotAccess>,
    transfers: Vec<Transfer>,
    obstacles: SecondaryMap<StackSlot, Option<Obstacle>>,
    is_any_observed: bool,
}

impl Usage {
    pub(super) fn of(editor: &FunctionEditor<'_>, cfg: &Cfg) -> Self {
        let (func, body) = (editor.func(), editor.body());
        let mut usage = Self::default();
        usage.places.resize(func.dfg.num_values());
        let observed = observed_slots(body);
        for slot in func.sized_stack_slots.keys().filter(|&slot| observed.contains(slot)) {
            usage.is_any_observed = true;
            usage.block_slot(slot, None, "a collector or a debugger knows it");
        }
        let has_regions = has_foreign_regions(func);
        for &block in cfg.order() {
            for inst in func.layout.block_insts(block) {
                let mut is_user = func.dfg.insts[inst].opcode() == Opcode::StackAddr;
                for_each_resolved_operand(func, inst, |value| {
                    is_user |= usage.places[value].is_some()
                });
                if is_user {
                    usage.visit(editor, block, inst, has_regions);
                }
            }
        }
        usage.check_mixed_types(editor.symbols().target().endianness());
        usage
    }

    fn block_slot(&mut self, slot: StackSlot, inst: Option<Inst>, reason: &'static str) {
        self.obstacles[slot].get_or_insert(Obstacle { inst, reason, is_lasting: false });
    }

    fn block_value(&mut self, value: Value, inst: Inst, reason: &'static str) {
        if let Some((slot, _)) = self.places[value] {
            self.block_slot(slot, Some(inst), reason);
        }
    }

    fn visit(&mut self, editor: &FunctionEditor<'_>, block: Block, inst: Inst, has_regions: bool) {
        let func = editor.func();
        if let Some((slot, offset)) = self.derived_place(func, inst) {
            self.places[func.dfg.first_result(inst)] = Some((slot, offset));
            self.addresses.push((inst, slot));
        } else if let Some(access) = Access::of(func, inst).filter(|access| !access.is_atomic) {
            access
                .stored
                .into_iter()
                .for_each(|value| self.block_value(value, inst, "its address is stored"));
            let native = editor.symbols().target().endianness();
            let value_type =
                access.loaded.or(access.stored).map(|value| func.dfg.value_type(value));
            if access.flags.endianness(native) != native
                || access.ty.is_dynamic_vector()
                || access.ty.is_vector() && (value_type != Some(access.ty) || access.size < 16)
            {
                self.block_value(
                    access.address,
                    inst,
                    "an access to it swaps bytes or is of an unusual vector",
                );
            } else if let Some((slot, offset)) =
                self.inside(func, inst, access.address, access.offset, access.size)
            {
                self.accesses.push(SlotAccess { inst, block, slot, offset, ty: access.ty });
            }
        } else if let Some(transfer) = Transfer::of(editor.symbols(), editor.body(), inst)
            && transfer.length <= MAX_TRANSFER
            && !has_regions
        {
            self.visit_transfer(func, transfer);
        } else {
            let is_call = func.dfg.insts[inst].opcode().is_call();
            let reason = if is_call {
                "its address goes to a call"
            } else {
                "its address is used as a value"
            };
            let callee = editor.body().call(inst).map(|call| call.callee);
            let is_lasting = matches!(callee, Some(Callee::Direct(callee)) if !editor.symbols().is_import(callee));
            for_each_resolved_operand(func, inst, |value| match self.places[value] {
                Some((slot, _)) if is_lasting => {
                    self.obstacles[slot] = Some(Obstacle { inst: Some(inst), reason, is_lasting })
                }
                _ => self.block_value(value, inst, reason),
            });
        }
    }

    fn visit_transfer(&mut self, func: &Function, transfer: Transfer) {
        let Transfer { call, to, source, length } = transfer;
        let to_place = self.inside(func, call, to, 0, length);
        match source {
            Source::Memory(from) => drop(self.inside(func, call, from, 0, length)),
            Source::Byte(byte) => self.block_value(byte, call, "its address is stored"),
        }
        if let (Some((slot, offset)), &[result]) = (to_place, func.dfg.inst_results(call)) {
            self.places[result] = Some((slot, offset as i32));
        }
        self.transfers.push(transfer);
    }

    /// The place whose address `inst` computes.
    fn derived_place(&self, func: &Function, inst: Inst) -> Option<(StackSlot, i32)> {
        let moved = |base, distance| {
            let (slot, offset) = self.places[func.dfg.resolve_aliases(base)]?;
            let distance = i32::try_from(clipo_analysis::int_constant(func, distance)?).ok()?;
            Some((slot, offset.checked_add(distance)?))
        };
        match func.dfg.insts[inst] {
            InstructionData::StackAddr { stack_slot, offset, .. } => {
                Some((stack_slot, offset.into()))
            }
            InstructionData::Binary { opcode: Opcode::Iadd, args: [a, b] } => {
                moved(a, b).or_else(|| moved(b, a))
            }
            _ => None,
        }
    }

    /// The place of `size` bytes at `address + distance`, if that is a slot's. They must lie inside it.
    fn inside(
        &mut self,
        func: &Function,
        inst: Inst,
        address: Value,
        distance: i64,
        size: u32,
    ) -> Option<(StackSlot, u32)> {
        let (slot, offset) = self.places[address]?;
        let start = i64::from(offset) + distance;
        if start < 0
            || start + i64::from(size)
                > func.sized_stack_slots[slot].size.min(i32::MAX as u32).into()
        {
            self.block_slot(slot, Some(inst), "an access reaches outside it");
            return None;
        }
        Some((slot, start as u32))
    }

    /// Fields that overlap are put together from integers, as a little-endian machine would.
    fn check_mixed_types(&mut self, endianness: Endianness) {
        let is_little = endianness == Endianness::Little;
        let is_plain =
            |ty: Type| is_little && (ty.is_int() || ty == types::F32 || ty == types::F64);
        if is_little && self.accesses.iter().all(|access| is_plain(access.ty)) {
            return;
        }
        let reason = "it is accessed as types that do not convert";
        let mut shapes: Vec<_> =
            self.accesses.iter().map(|it| (it.slot, it.offset, it.ty)).collect();
        shapes.sort_unstable_by_key(|&(slot, offset, ty)| {
            (slot, offset, ty.bytes(), ty.lane_count(), ty.lane_type().is_int())
        });
        shapes.dedup();
        for (index, &(slot, offset, ty)) in shapes.iter().enumerate() {
            let overlapping = shapes[index + 1..]
                .iter()
                .take_while(|it| it.0 == slot && it.1 < offset + ty.bytes());
            if overlapping.into_iter().any(|other| !is_plain(ty) || !is_plain(other.2)) {
                self.block_slot(slot, None, reason);
            }
        }
        let is_odd = |&&(_, _, ty): &&(StackSlot, u32, Type)| !is_plain(ty);
        let odd: FxHashSet<_> = shapes.iter().filter(is_odd).map(|shape| shape.0).collect();
        for transfer in self.transfers.clone() {
            for (slot, _) in self.ends(transfer).into_iter().flatten() {
                if !is_little || odd.contains(&slot) {
                    self.block_slot(slot, Some(transfer.call), reason);
                }
            }
        }
    }

    /// The places that a transfer writes and reads.
    fn ends(&self, transfer: Transfer) -> [Option<(StackSlot, i32)>; 2] {
        match transfer.source {
            Source::Memory(from) => [self.places[transfer.to], self.places[from]],
            Source::Byte(_) => [self.places[transfer.to], None],
        }
    }

    /// Turns the transfers that touch a `chosen` slot into loads and stores, and says whether there were any.
    pub(super) fn expand_transfers(
        &self,
        editor: &mut FunctionEditor<'_>,
        chosen: &SecondaryMap<StackSlot, bool>,
    ) -> bool {
        if self.transfers.is_empty() {
            return false;
        }
        let halves = self.accesses.iter().filter(|access| access.ty.bytes() == 4);
        let halves: FxHashSet<_> = halves.map(|access| (access.slot, access.offset)).collect();
        let mut changed = false;
        for &transfer in &self.transfers {
            let mut ends = self.ends(transfer).into_iter().flatten();
            let Some((slot, start)) = ends.find(|&(slot, _)| chosen[slot]) else { continue };
            // Aligned words, or halves of them where the program has such fields.
            let (mut pieces, mut done) = (Pieces::new(), 0);
            while done < transfer.length {
                let at = start as u32 + done;
                let widest =
                    if [at, at + 4].iter().any(|&at| halves.contains(&(slot, at))) { 4 } else { 8 };
                let size =
                    1 << (at | widest).trailing_zeros().min((transfer.length - done).ilog2());
                pieces.push((done, super::promote::int_of_size(size)));
                done += size;
            }
            transfer.expand(editor, &pieces);
            changed = true;
        }
        changed
    }

    /// Whether nothing keeps `slot` in memory.
    pub(super) fn is_free(&self, slot: StackSlot) -> bool {
        self.obstacles[slot].is_none()
    }

    pub(super) fn obstacles(&self) -> impl Iterator<Item = (StackSlot, Obstacle)> {
        self.obstacles.iter().filter_map(|(slot, &obstacle)| Some((slot, obstacle?)))
    }

    pub(super) fn is_any_observed(&self) -> bool {
        self.is_any_observed
    }

    /// The instructions that compute an address in a slot.
    pub(super) fn addresses(&self) -> &[(Inst, StackSlot)] {
        &self.addresses
    }

    /// Those of them that belong to the `chosen` slots.
    pub(super) fn address_insts(
        &self,
        chosen: &SecondaryMap<StackSlot, bool>,
    ) -> impl Iterator<Item = Inst> {
        self.addresses.iter().filter(|&&(_, slot)| chosen[slot]).map(|&(inst, _)| inst)
    }
}

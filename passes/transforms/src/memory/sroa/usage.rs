//! How a function uses the addresses of its slots.

use clipo_analysis::{
    Access, Pieces, Place, Places, PointerUse, Role, Transfer, has_foreign_regions, observed_slots,
    pieces, set_of, slot_size,
};
use clipo_ir::{Assumption, FunctionEditor, Target};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Endianness, Inst, InstructionData, StackSlot, Type, types};
use rustc_hash::FxHashSet;

const REACHES_OUTSIDE: &str = "an access reaches outside it";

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

/// A copy or fill, at one of its ends.
#[derive(Clone, Copy)]
struct SlotTransfer {
    transfer: Transfer,
    slot: StackSlot,
    offset: u32,
}

/// Every use of every slot, in the reachable blocks.
#[derive(Default)]
pub(super) struct Usage {
    addresses: Vec<(Inst, StackSlot)>,
    /// In reverse postorder.
    pub(super) accesses: Vec<SlotAccess>,
    transfers: Vec<SlotTransfer>,
    obstacles: SecondaryMap<StackSlot, Option<Obstacle>>,
}

/// The smallest integer type with `size` bytes.
pub(super) fn int_of_size(size: u32) -> Type {
    Type::int_with_byte_size(size.next_power_of_two() as u16)
        .expect("no access is wider than 16 bytes")
}

/// Whether a value in a register can stand for the bytes of `access`.
pub(crate) fn is_plain_access(access: &Access, target: &Target) -> bool {
    // A short vector in memory may be the source of an extending load.
    access.flags.endianness(target.endianness()) == target.endianness()
        && !access.ty.is_dynamic_vector()
        && !(access.ty.is_vector() && access.size < 16)
}

/// Whether `ty` can be put together from integers, as a little-endian machine would.
fn converts(ty: Type, native: Endianness) -> bool {
    native == Endianness::Little && (ty.is_int() || ty == types::F32 || ty == types::F64)
}

/// Whether accesses of these offsets and types overlap only where the types convert.
pub(crate) fn mixes_well(mut shapes: Vec<(i64, Type)>, native: Endianness) -> bool {
    shapes.sort_unstable_by_key(|&(offset, ty)| (offset, ty.index()));
    shapes.dedup();
    shapes.iter().enumerate().all(|(index, &(offset, ty))| {
        let later = shapes[index + 1..].iter();
        let mut overlapping = later.take_while(|other| other.0 < offset + i64::from(ty.bytes()));
        overlapping.all(|other| converts(ty, native) && converts(other.1, native))
    })
}

impl Usage {
    pub(super) fn of(editor: &FunctionEditor<'_>) -> Self {
        let mut usage = Self::default();
        for slot in observed_slots(editor.body()).iter() {
            usage.block_slot(slot, None, "a collector or a debugger knows it");
        }
        let root_of = |inst| match editor.func().dfg.insts[inst] {
            InstructionData::StackAddr { stack_slot, offset, .. } => {
                Some(Place { root: stack_slot, offset: Some(offset.into()) })
            }
            _ => None,
        };
        Places::walk(editor.symbols(), editor.body(), root_of, |found| {
            if let Err(reason) = usage.record(editor, found) {
                usage.block_slot(found.place.root, Some(found.inst), reason);
            }
        });
        usage.check_mixed_types(editor.symbols().target().endianness());
        usage
    }

    fn block_slot(&mut self, slot: StackSlot, inst: Option<Inst>, reason: &'static str) {
        self.obstacles[slot].get_or_insert(Obstacle { inst, reason, is_lasting: false });
    }

    /// Notes a use that can be replaced, or says why it cannot.
    fn record(
        &mut self,
        editor: &FunctionEditor<'_>,
        PointerUse { block, inst, place, role, .. }: PointerUse<StackSlot>,
    ) -> Result<(), &'static str> {
        let symbols = editor.symbols();
        let slot = place.root;
        let offset = place.offset.ok_or("it is indexed by a variable")?;
        let inside = |distance: i64, size: u32| {
            let room = slot_size(editor.func(), slot, symbols.target()).min(i32::MAX as u64);
            let start = u32::try_from(i64::from(offset) + distance).ok();
            let start = start.filter(|&start| u64::from(start) + u64::from(size) <= room);
            start.ok_or(REACHES_OUTSIDE)
        };
        match role {
            Role::Makes => self.addresses.push((inst, slot)),
            Role::Accesses(access) if is_plain_access(&access, symbols.target()) => {
                let offset = inside(access.offset, access.size)?;
                self.accesses.push(SlotAccess { inst, block, slot, offset, ty: access.ty });
            }
            Role::Accesses(_) => {
                return Err("an access to it swaps bytes or is of an unusual vector");
            }
            Role::Transfers(transfer)
                if transfer.length <= MAX_TRANSFER && !has_foreign_regions(editor.func()) =>
            {
                let offset = inside(0, transfer.length)?;
                self.transfers.push(SlotTransfer { transfer, slot, offset });
            }
            Role::Transfers(_) | Role::Passes => {
                let reason = "its address goes to a call";
                if editor.body().direct_callee(inst).is_some_and(|it| !symbols.is_import(it)) {
                    self.obstacles[slot] =
                        Some(Obstacle { inst: Some(inst), reason, is_lasting: true });
                }
                return Err(reason);
            }
            Role::Stores => return Err("its address is stored"),
            _ => return Err("its address is used as a value"),
        }
        Ok(())
    }

    fn check_mixed_types(&mut self, native: Endianness) {
        let reason = "it is accessed as types that do not convert";
        let odd = self.accesses.iter().filter(|access| !converts(access.ty, native));
        let odd = set_of(odd.map(|access| access.slot));
        let mut shapes = SecondaryMap::<StackSlot, Vec<_>>::new();
        for access in self.accesses.iter().filter(|access| odd.contains(access.slot)) {
            shapes[access.slot].push((access.offset.into(), access.ty));
        }
        for slot in odd.iter() {
            if !mixes_well(std::mem::take(&mut shapes[slot]), native) {
                self.block_slot(slot, None, reason);
            }
        }
        for SlotTransfer { transfer, slot, .. } in self.transfers.clone() {
            if native != Endianness::Little || odd.contains(slot) {
                self.block_slot(slot, Some(transfer.call), reason);
            }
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
        for ends in self.transfers.chunk_by(|a, b| a.transfer.call == b.transfer.call) {
            let Some(&SlotTransfer { transfer, slot, offset }) =
                ends.iter().find(|end| chosen[end.slot])
            else {
                continue;
            };
            changed = true;
            // No piece of a pointer may come to travel alone.
            if editor.symbols().assumes(Assumption::WholePointers) {
                transfer.expand(editor, &pieces(transfer.length, types::I64).collect::<Pieces>());
                continue;
            }
            // Aligned words, or halves of them where the program has such fields.
            let mut pieces = Pieces::new();
            let mut done = 0;
            while done < transfer.length {
                let at = offset + done;
                let widest =
                    if [at, at + 4].iter().any(|&at| halves.contains(&(slot, at))) { 4 } else { 8 };
                let size =
                    1 << (at | widest).trailing_zeros().min((transfer.length - done).ilog2());
                pieces.push((done, int_of_size(size)));
                done += size;
            }
            transfer.expand(editor, &pieces);
        }
        changed
    }

    /// Whether an access at a constant offset leaves its slot.
    pub(super) fn has_stray(&self) -> bool {
        self.obstacles().any(|(_, obstacle)| obstacle.reason == REACHES_OUTSIDE)
    }

    /// The slots whose address is taken.
    pub(super) fn named_slots(&self) -> impl Iterator<Item = StackSlot> {
        self.addresses.iter().map(|&(_, slot)| slot)
    }

    /// Whether nothing keeps `slot` in memory.
    pub(super) fn is_free(&self, slot: StackSlot) -> bool {
        self.obstacles[slot].is_none()
    }

    pub(super) fn obstacles(&self) -> impl Iterator<Item = (StackSlot, Obstacle)> {
        self.obstacles.iter().filter_map(|(slot, &obstacle)| Some((slot, obstacle?)))
    }

    /// The instructions that compute an address in one of the `chosen` slots.
    pub(super) fn address_insts(
        &self,
        chosen: &SecondaryMap<StackSlot, bool>,
    ) -> impl Iterator<Item = Inst> {
        self.addresses.iter().filter(|&&(_, slot)| chosen[slot]).map(|&(inst, _)| inst)
    }
}

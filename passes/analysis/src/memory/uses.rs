//! Where the addresses of a function's own objects go. Every local question of escape is this walk.

use clipo_ir::{Body, Symbols};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Function, Inst, InstructionData, Opcode, Value};

use super::{Access, Transfer};
use crate::control::Cfg;
use crate::operands::{for_each_resolved_operand, int_constant};

/// An address in the object that the caller of the walk calls `root`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place<R> {
    /// The object.
    pub root: R,
    /// The distance from its start, if that is a constant.
    pub offset: Option<i32>,
}

/// What an instruction does with an address.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Role {
    /// It makes this one, from nothing or by adding to another. The walk follows it.
    Makes,
    /// It loads or stores there.
    Accesses(Access),
    /// It copies or fills a constant number of bytes from or to there. The walk follows its result.
    Transfers(Transfer),
    /// It compares the address with null.
    TestsForNull,
    /// It writes the address to memory.
    Stores,
    /// It is any other call, with the address among its operands.
    Passes,
    /// The address goes where the walk cannot follow: into an edge, a result or other arithmetic.
    Loses,
}

/// One use of an address.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct PointerUse<R> {
    /// The block of the instruction.
    pub block: Block,
    /// The instruction.
    pub inst: Inst,
    /// Where the address points.
    pub place: Place<R>,
    /// What is done with it.
    pub role: Role,
}

/// The place of each value that a walk has followed.
#[derive(Debug)]
pub struct Places<R: Clone>(SecondaryMap<Value, Option<Place<R>>>);

impl<R: Copy> Places<R> {
    /// Visits, in reverse postorder, each reachable use of the addresses that `root_of` says are made
    /// from nothing, and of those that are computed from them.
    pub fn walk(
        symbols: &Symbols,
        body: &Body,
        root_of: impl Fn(Inst) -> Option<Place<R>>,
        mut visit: impl FnMut(PointerUse<R>),
    ) -> Self {
        let func = body.func();
        let mut places = Self(SecondaryMap::new());
        places.0.resize(func.dfg.num_values());
        for &block in Cfg::of(body).order() {
            for inst in func.layout.block_insts(block) {
                let mut report = |place, role| visit(PointerUse { block, inst, place, role });
                let mut is_user = false;
                for_each_resolved_operand(func, inst, |value| is_user |= places.0[value].is_some());
                let sum = is_user.then(|| places.visit_user(symbols, body, inst, &mut report));
                if let Some(place) = sum.flatten().or_else(|| root_of(inst)) {
                    places.0[func.dfg.first_result(inst)] = Some(place);
                    report(place, Role::Makes);
                }
            }
        }
        places
    }

    /// Where `value`, which is no alias, points.
    pub fn of(&self, value: Value) -> Option<Place<R>> {
        self.0[value]
    }

    /// Reports what `inst` does with its operands, unless it is a sum, whose place it then gives.
    fn visit_user(
        &mut self,
        symbols: &Symbols,
        body: &Body,
        inst: Inst,
        report: &mut impl FnMut(Place<R>, Role),
    ) -> Option<Place<R>> {
        let func = body.func();
        if let Some(sum) = self.sum(func, inst) {
            return Some(sum);
        }
        let access = Access::of(func, inst).filter(|access| !access.is_atomic);
        let transfer = Transfer::of(symbols, body, inst);
        let data = &func.dfg.insts[inst];
        let mut position = 0;
        for_each_resolved_operand(func, inst, |value| {
            position += 1;
            let Some(place) = self.0[value] else { return };
            let role = match (access, transfer, data) {
                (Some(access), ..) if access.writes() && position == 1 => Role::Stores,
                (Some(access), ..) => Role::Accesses(access),
                (_, Some(transfer), _) if transfer.has_address(value) => Role::Transfers(transfer),
                // The condition comes before the arguments of the edges.
                (.., InstructionData::Brif { .. } | InstructionData::CondTrap { .. })
                    if position == 1 =>
                {
                    Role::TestsForNull
                }
                (.., InstructionData::IntCompare { args, .. })
                    if args.iter().any(|&other| int_constant(func, other) == Some(0)) =>
                {
                    Role::TestsForNull
                }
                _ if data.opcode().is_call() => Role::Passes,
                _ => Role::Loses,
            };
            report(place, role);
        });
        if let (Some(transfer), &[result]) = (transfer, func.dfg.inst_results(inst)) {
            self.0[result] = self.0[transfer.to];
        }
        None
    }

    /// The place of an address plus or minus something that has none.
    fn sum(&self, func: &Function, inst: Inst) -> Option<Place<R>> {
        let InstructionData::Binary { opcode, args } = func.dfg.insts[inst] else { return None };
        let (place, addend, sign) =
            match (opcode, args.map(|arg| self.0[func.dfg.resolve_aliases(arg)])) {
                (Opcode::Iadd, [Some(place), None]) => (place, args[1], 1),
                (Opcode::Iadd, [None, Some(place)]) => (place, args[0], 1),
                (Opcode::Isub, [Some(place), None]) => (place, args[1], -1),
                _ => return None,
            };
        let moved = |offset: i32| {
            let distance = int_constant(func, addend)?.checked_mul(sign)?;
            offset.checked_add(distance.try_into().ok()?)
        };
        Some(Place { offset: place.offset.and_then(moved), ..place })
    }
}

//! One sweep over a function, which finds what it does to symbols and to its own slots.
//!
//! A value has an *origin* if it is an entity's address plus offsets that have none. Such a value may
//! be accessed, called, compared and offset further. Any other use, an unknown opcode's included, lets
//! the address escape.
//!
//! This is not `Places::walk`, which sees only reachable code: an unreachable use still keeps a symbol.

use clipo_analysis::{Access, LibraryCall, int_constant};
use clipo_ir::{Body, Callee, Symbol, Symbols, for_each_operand};
use clipo_manager::{Context, FunctionAnalysis};
use cranelift_codegen::entity::{EntityRef, PrimaryMap};
use cranelift_codegen::ir::{DebugTag, Inst, InstructionData, Opcode, StackSlot, Value};

use crate::users::Finding;
use crate::{Entity, Escape, EscapeCause, Site, Use, UseKind, Users};

/// What one function uses.
#[derive(Debug, PartialEq)]
pub(crate) struct FunctionUses {
    pub(crate) of_symbols: Vec<(Symbol, Finding)>,
    pub(crate) slots: PrimaryMap<StackSlot, Users>,
    pub(crate) unattributed: Vec<Inst>,
}

impl FunctionAnalysis for FunctionUses {
    const NAME: &'static str = "function-uses";

    fn compute(cx: &Context<'_>, function: Symbol) -> Self {
        Self::scan(cx.symbols(), function, cx.body(function))
    }

    fn same_as(&self, old: &Self) -> bool {
        self == old
    }
}

impl FunctionUses {
    /// The writable data that the function copies or fills.
    pub(crate) fn copied(&self) -> impl Iterator<Item = Symbol> {
        let copies = self.of_symbols.iter().filter(|(_, it)| matches!(it, Finding::Copy(_)));
        copies.map(|&(data, _)| data)
    }

    pub(crate) fn scan(symbols: &Symbols, function: Symbol, body: &Body) -> Self {
        let func = body.func();
        let slots = func.sized_stack_slots.keys().map(|_| Users::NONE).collect();
        let mut scan = Scan {
            symbols,
            function,
            body,
            known: vec![UNVISITED; func.dfg.num_values()],
            origins: Vec::new(),
            pending: Vec::new(),
            reads_frame: false,
            uses: Self { of_symbols: Vec::new(), slots, unattributed: Vec::new() },
        };
        scan.preamble();
        body.insts().for_each(|inst| scan.inst(inst));
        scan.uses.slots.values_mut().for_each(Users::finish);
        scan.uses
    }
}

#[derive(Clone, Copy)]
struct Origin {
    entity: Entity,
    offset: Option<i64>,
}

const UNVISITED: u32 = u32::MAX;
/// Also the mark of a value that is being visited, since unreachable code may define it by itself.
const NO_ORIGIN: u32 = u32::MAX - 1;

struct Scan<'a> {
    symbols: &'a Symbols,
    function: Symbol,
    body: &'a Body,
    /// For each value, an index into `origins` or one of the two marks.
    known: Vec<u32>,
    origins: Vec<Origin>,
    pending: Vec<Value>,
    reads_frame: bool,
    uses: FunctionUses,
}

impl Scan<'_> {
    fn preamble(&mut self) {
        let site = Site::Preamble(self.function);
        let runtime = Finding::Escape(Escape::at(EscapeCause::Runtime, site));
        if let Some(symbol) = self.body.stack_limit_symbol() {
            self.uses.of_symbols.extend([(symbol, Finding::Reference(site)), (symbol, runtime)]);
        }
        for (slot, data) in &self.body.func().sized_stack_slots {
            if data.key.is_some() {
                self.uses.slots[slot].add(runtime);
            }
        }
    }

    fn inst(&mut self, inst: Inst) {
        let func = self.body.func();
        let dfg = &func.dfg;
        let opcode = dfg.insts[inst].opcode();
        match opcode {
            Opcode::Iconst | Opcode::Icmp | Opcode::Trapz | Opcode::Trapnz => {}
            Opcode::StackAddr | Opcode::FuncAddr | Opcode::SymbolValue | Opcode::TlsValue => {
                if let Some(origin) = self.origin(dfg.first_result(inst)) {
                    self.add(origin.entity, Finding::Reference(Site::Inst(self.function, inst)));
                }
            }
            Opcode::Iadd | Opcode::Isub if self.origin(dfg.first_result(inst)).is_some() => {}
            Opcode::Brif => self.escape_operands(inst, 1, EscapeCause::Computed),
            Opcode::Return => self.escape_operands(inst, 0, EscapeCause::Returned),
            Opcode::GetFramePointer | Opcode::GetStackPointer if !self.reads_frame => {
                self.reads_frame = true;
                func.sized_stack_slots.keys().for_each(|slot| self.show_runtime(slot, inst));
            }
            _ => match Access::of(func, inst) {
                Some(access) => self.access(inst, access),
                None if opcode.is_call() => self.call(inst),
                None => self.escape_operands(inst, 0, EscapeCause::Computed),
            },
        }
        if !func.debug_tags.is_empty() {
            for tag in func.debug_tags.get(inst) {
                if let DebugTag::StackSlot(slot) = *tag {
                    self.show_runtime(slot, inst);
                }
            }
        }
    }

    fn access(&mut self, inst: Inst, access: Access) {
        let kind = match (access.is_atomic, access.reads(), access.writes()) {
            (false, _, false) => UseKind::Load,
            (false, _, true) => UseKind::Store,
            (true, _, false) => UseKind::AtomicLoad,
            (true, false, true) => UseKind::AtomicStore,
            (true, true, true) => UseKind::AtomicUpdate,
        };
        self.attribute(inst, kind, access.address, access.offset, access.size);
        if let Some(stored) = access.stored {
            self.escape(inst, stored, EscapeCause::Stored);
        }
    }

    fn call(&mut self, inst: Inst) {
        for entry in self.body.func().dfg.user_stack_map_entries(inst).unwrap_or_default() {
            self.show_runtime(entry.slot, inst);
        }
        let mut skipped = 0;
        match self.body.call(inst).map(|call| (call.callee, call)) {
            Some((Callee::Direct(callee), call)) => {
                let fits = self.symbols.is_import(callee)
                    || self.symbols.signature(callee) == Some(call.signature);
                let is_regular = fits && !call.is_patchable;
                let kind = if is_regular { UseKind::Call } else { UseKind::IrregularCall };
                let access = Use { function: self.function, inst, kind, offset: Some(0), size: 0 };
                self.add(Entity::Symbol(callee), Finding::Access(access));
                // Data that runs as code can do anything to itself.
                if self.symbols.data(callee).is_some() {
                    self.add_escape(Entity::Symbol(callee), inst, EscapeCause::Passed);
                }
                if self.symbols.is_import(callee) && self.copy(inst, call.args) {
                    return;
                }
            }
            Some((Callee::Indirect(address), _)) => {
                self.attribute(inst, UseKind::IndirectCall, address, 0, 0);
                skipped = usize::from(self.origin(address).is_some_and(|origin| {
                    matches!(origin.entity, Entity::Symbol(f) if self.symbols.data(f).is_none())
                        && origin.offset == Some(0)
                }));
            }
            None => {}
        }
        self.escape_operands(inst, skipped, EscapeCause::Passed);
    }

    /// Records a call as a copy or fill, if it is one and has to do with writable data.
    fn copy(&mut self, inst: Inst, args: &[Value]) -> bool {
        if !args.iter().any(|&arg| self.writable_data(arg).is_some())
            || self.body.func().dfg.insts[inst].opcode() != Opcode::Call
        {
            return false;
        }
        let (to, from, numbers) = match LibraryCall::of(self.symbols, self.body, inst) {
            _ if args.len() != 3 => return false,
            Some(LibraryCall::Copy { to, from, length }) => (to, Some(from), [length; 2]),
            Some(LibraryCall::Fill { to, byte, length }) => (to, None, [byte, length]),
            _ => return false,
        };
        for (address, kind) in
            [(to, UseKind::Store)].into_iter().chain(from.zip(Some(UseKind::Load)))
        {
            match self.writable_data(address) {
                Some(Origin { entity, offset }) => {
                    let copy = Use { function: self.function, inst, kind, offset, size: 0 };
                    self.add(entity, Finding::Copy(copy));
                }
                None => self.escape(inst, address, EscapeCause::Passed),
            }
        }
        numbers.into_iter().for_each(|number| self.escape(inst, number, EscapeCause::Passed));
        true
    }

    fn writable_data(&mut self, value: Value) -> Option<Origin> {
        self.origin(value).filter(|origin| match origin.entity {
            Entity::Symbol(symbol) => self.symbols.data(symbol).is_some_and(|data| !data.readonly),
            Entity::Slot(..) => false,
        })
    }

    fn attribute(&mut self, inst: Inst, kind: UseKind, address: Value, offset: i64, size: u32) {
        let Some(origin) = self.origin(address) else { return self.uses.unattributed.push(inst) };
        let offset = origin.offset.map(|base| self.wrap(base.wrapping_add(offset)));
        let access = Use { function: self.function, inst, kind, offset, size };
        self.add(origin.entity, Finding::Access(access));
    }

    fn add(&mut self, entity: Entity, finding: Finding) {
        match entity {
            Entity::Symbol(symbol) => self.uses.of_symbols.push((symbol, finding)),
            Entity::Slot(_, slot) => self.uses.slots[slot].add(finding),
        }
    }

    fn add_escape(&mut self, entity: Entity, inst: Inst, cause: EscapeCause) {
        self.add(entity, Finding::Escape(Escape::at(cause, Site::Inst(self.function, inst))));
    }

    fn show_runtime(&mut self, slot: StackSlot, inst: Inst) {
        self.add_escape(Entity::Slot(self.function, slot), inst, EscapeCause::Runtime);
    }

    fn escape(&mut self, inst: Inst, value: Value, cause: EscapeCause) {
        if let Some(origin) = self.origin(value) {
            self.add_escape(origin.entity, inst, cause);
        }
    }

    fn escape_operands(&mut self, inst: Inst, skipped: usize, cause: EscapeCause) {
        let mut position = 0;
        for_each_operand(self.body.func(), inst, |value| {
            if position >= skipped {
                self.escape(inst, value, cause);
            }
            position += 1;
        });
    }

    /// An offset as the target's address arithmetic leaves it.
    fn wrap(&self, offset: i64) -> i64 {
        let unused = 64 - self.symbols.target().pointer_type().bits();
        offset << unused >> unused
    }

    fn origin(&mut self, value: Value) -> Option<Origin> {
        if self.known[value.index()] == UNVISITED {
            self.visit(value);
        }
        self.visited_origin(value)
    }

    fn visited_origin(&self, value: Value) -> Option<Origin> {
        self.origins.get(self.known[value.index()] as usize).copied()
    }

    /// Finds the origins of `value` and of its addends. The layout need not put those first.
    fn visit(&mut self, value: Value) {
        let dfg = &self.body.func().dfg;
        self.known[value.index()] = NO_ORIGIN;
        let may_have_origin = |inst: Inst| {
            use Opcode::{FuncAddr, Iadd, Isub, StackAddr, SymbolValue, TlsValue};
            let opcode = dfg.insts[inst].opcode();
            matches!(opcode, Iadd | Isub | StackAddr | FuncAddr | SymbolValue | TlsValue)
        };
        self.pending
            .extend(dfg.value_def(value).inst().is_some_and(may_have_origin).then_some(value));
        while let Some(&value) = self.pending.last() {
            self.known[value.index()] = NO_ORIGIN;
            let inst = dfg.value_def(value).inst();
            if let Some(InstructionData::Binary { opcode: Opcode::Iadd | Opcode::Isub, args }) =
                inst.map(|inst| dfg.insts[inst])
                && let Some(&addend) = args.iter().find(|arg| self.known[arg.index()] == UNVISITED)
            {
                self.pending.push(addend);
                continue;
            }
            self.pending.pop();
            if let Some(origin) = inst.and_then(|inst| self.origin_of_result(inst)) {
                self.known[value.index()] = self.origins.len() as u32;
                self.origins.push(origin);
            }
        }
    }

    fn origin_of_result(&self, inst: Inst) -> Option<Origin> {
        let func = self.body.func();
        let (origin, addend, sign) = match func.dfg.insts[inst] {
            InstructionData::StackAddr { stack_slot, offset, .. } => {
                let entity = Entity::Slot(self.function, stack_slot);
                return Some(Origin { entity, offset: Some(offset.into()) });
            }
            InstructionData::Binary { opcode, args: [a, b] } => {
                match (opcode, self.visited_origin(a), self.visited_origin(b)) {
                    (Opcode::Iadd, Some(origin), None) => (origin, b, 1),
                    (Opcode::Iadd, None, Some(origin)) => (origin, a, 1),
                    (Opcode::Isub, Some(origin), None) => (origin, b, -1),
                    _ => return None,
                }
            }
            _ => {
                let (symbol, offset) = self.body.address_taken(inst)?;
                return Some(Origin { entity: Entity::Symbol(symbol), offset: Some(offset) });
            }
        };
        let offset = origin.offset.zip(int_constant(func, addend));
        let offset = offset.map(|(base, step)| base.wrapping_add(step.wrapping_mul(sign)));
        Some(Origin { offset, ..origin })
    }
}

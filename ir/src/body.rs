//! A function's code, with the names that it uses resolved to symbols.

use std::fmt;
use std::sync::Arc;

use cranelift_codegen::compat::stack_limit;
use cranelift_codegen::entity::packed_option::PackedOption;
use cranelift_codegen::entity::{PrimaryMap, SecondaryMap};
use cranelift_codegen::ir::function::FunctionParameters;
use cranelift_codegen::ir::{
    ExternalName, FuncRef, Function, GlobalValue, GlobalValueData, Inst, InstructionData, Opcode,
    RelSourceLoc, Signature, SourceLoc, Type, UserExternalName, Value,
};
use rustc_hash::FxHashMap;

use crate::cache::Cache;
use crate::{Counts, Edit, Item, Name, Provenance, Symbol, TypeTag, Visibility};

/// A line of an input file.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Place {
    /// The file's name.
    pub file: Arc<str>,
    /// The line, counted from 1.
    pub line: u32,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// What a call instruction calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Callee {
    /// A function that the instruction names.
    Direct(Symbol),
    /// The function at an address.
    Indirect(Value),
}

/// A plain, tail or `try_call` call, direct or not.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Call<'a> {
    /// What it calls.
    pub callee: Callee,
    /// The arguments, without an indirect call's address.
    pub args: &'a [Value],
    /// The signature of the call, which may differ from the callee's.
    pub signature: &'a Signature,
    /// The host may turn the call on or off at run time, so it must stay, and proves nothing.
    pub is_patchable: bool,
}

/// The code of a defined function.
#[derive(Clone, Debug)]
pub struct Body {
    pub(crate) func: Function,
    pub(crate) callees: PrimaryMap<FuncRef, Symbol>,
    pub(crate) globals: PrimaryMap<GlobalValue, PackedOption<Symbol>>,
    pub(crate) place: Option<Place>,
    /// The input line of each instruction, or 0.
    pub(crate) lines: SecondaryMap<Inst, u32>,
    /// Each tag, with the opcode and type that its access had when it was given.
    pub(crate) type_tags: FxHashMap<Inst, (TypeTag, Opcode, Type)>,
    /// Edits that the module's log has yet to collect. Each body has its own, for parallel passes.
    pub(crate) log: Vec<Edit>,
    pub(crate) is_rewritten: bool,
    /// Nothing has changed since it was read, so its text keeps even what is unused.
    pub(crate) is_as_read: bool,
    /// What pointer analysis has shown of each access. It lasts for one run of a pipeline.
    pub(crate) visibility: SecondaryMap<Inst, Visibility>,
    pub(crate) revision: u64,
    pub(crate) counts: Counts,
    pub(crate) hazards: crate::Hazards,
    pub(crate) cache: Cache,
    /// How many values the front end made.
    pub(crate) given_values: usize,
    pub(crate) provenance: Option<Box<Provenance>>,
}

impl Body {
    /// Wraps `func`, for [`resolve_names`](Self::resolve_names) to complete.
    pub(crate) fn unresolved(func: Function) -> Self {
        Self {
            given_values: func.dfg.num_values(),
            provenance: None,
            func,
            callees: PrimaryMap::new(),
            globals: PrimaryMap::new(),
            place: None,
            lines: SecondaryMap::new(),
            type_tags: FxHashMap::default(),
            log: Vec::new(),
            is_rewritten: false,
            is_as_read: false,
            visibility: SecondaryMap::new(),
            revision: 0,
            counts: Counts::default(),
            hazards: Default::default(),
            cache: Cache::default(),
        }
    }

    /// Gives each callee and `symbol` global value its symbol. A lost global value gets none.
    pub(crate) fn resolve_names(&mut self, mut resolve: impl FnMut(Name) -> Symbol) {
        let func = &self.func;
        self.callees = (func.dfg.ext_funcs.values())
            .map(|callee| Name::of_external(func, &callee.name))
            .map(|name| resolve(name.unwrap_or_else(|| Name::text("__clipo_lost"))))
            .collect();
        self.globals = (func.global_values.values())
            .map(|global| match global {
                GlobalValueData::Symbol { name, .. } => {
                    Name::of_external(func, name).map(&mut resolve).into()
                }
                _ => None.into(),
            })
            .collect();
    }

    /// Makes the function, which defines `own`, spell every name as `symbols` does.
    #[cfg(feature = "text")]
    pub(crate) fn respell_names(&mut self, own: Symbol, symbols: &crate::Symbols) {
        let func = &mut self.func;
        func.name = symbols.name(own).to_function_name();
        for (callee, &symbol) in &self.callees {
            func.dfg.ext_funcs[callee].name = symbols.name(symbol).to_external(func);
        }
        for (global, symbol) in &self.globals {
            let spelling = symbol.map(|symbol| symbols.name(symbol).to_external(func));
            if let (Some(spelling), GlobalValueData::Symbol { name, .. }) =
                (spelling, &mut func.global_values[global])
            {
                *name = spelling;
            }
        }
    }

    /// Whether it uses a numbered name that is missing from its table, as Cranelift's printer
    /// leaves them. That may be any symbol.
    pub(crate) fn has_lost_symbol(&self) -> bool {
        let globals = self.func.global_values.values().filter_map(|global| match global {
            GlobalValueData::Symbol { name, .. } => Some(name),
            _ => None,
        });
        let mut names = self.func.dfg.ext_funcs.values().map(|callee| &callee.name).chain(globals);
        let known = self.func.params.user_named_funcs();
        names.any(|name| matches!(name, ExternalName::User(entry) if !known.is_valid(*entry)))
    }

    /// The symbols that its declarations name, whether or not an instruction uses them.
    pub fn declared_symbols(&self) -> impl Iterator<Item = Symbol> {
        self.callees.values().copied().chain(self.globals.values().filter_map(|it| it.expand()))
    }

    /// The symbol that `inst` calls or takes the address of.
    pub(crate) fn symbol_named_by(&self, inst: Inst) -> Option<Symbol> {
        self.direct_callee(inst).or_else(|| Some(self.address_taken(inst)?.0))
    }

    /// The Cranelift function.
    pub fn func(&self) -> &Function {
        &self.func
    }

    /// What a profile says of it.
    pub fn counts(&self) -> &Counts {
        &self.counts
    }

    /// The class that pointer analysis has proved of `access`, or of the one that it is a copy of.
    pub fn proved_visibility(&self, access: Inst) -> Visibility {
        self.visibility[access]
    }

    /// Each value and its copy, in order, that no [hook](Edit::CopyValue) has been told of yet.
    pub fn recent_copies(&self) -> impl Iterator<Item = (Value, Value)> {
        self.log.iter().filter_map(|edit| match *edit {
            Edit::CopyValue { from: Item::Value(_, from), to: Item::Value(_, to) } => {
                Some((from, to))
            }
            _ => None,
        })
    }

    /// The instructions, in layout order.
    #[inline]
    pub fn insts(&self) -> impl Iterator<Item = Inst> {
        // Nearly every pass runs this, so it keeps less state than a `flat_map` over the blocks.
        let layout = &self.func.layout;
        let mut next_block = layout.entry_block();
        let mut next = None;
        std::iter::from_fn(move || {
            while next.is_none() {
                let block = next_block?;
                next_block = layout.next_block(block);
                next = layout.first_inst(block);
            }
            next.inspect(|&inst| next = layout.next_inst(inst))
        })
    }

    /// The function's parameters.
    pub fn params(&self) -> &[Value] {
        self.func.layout.entry_block().map_or(&[], |entry| self.func.dfg.block_params(entry))
    }

    /// The symbol that `callee` names.
    pub fn callee_symbol(&self, callee: FuncRef) -> Symbol {
        self.callees[callee]
    }

    /// The symbol that `global` names, if it is a `symbol` global value whose name is not lost.
    pub fn global_symbol(&self, global: GlobalValue) -> Option<Symbol> {
        self.globals[global].expand()
    }

    /// The symbol and offset whose address `inst` produces: `func_addr`, `symbol_value` or `tls_value`.
    ///
    /// There is none if a dump lost the name. The address is then an unknown value.
    #[inline]
    pub fn address_taken(&self, inst: Inst) -> Option<(Symbol, i64)> {
        match self.func.dfg.insts[inst] {
            InstructionData::FuncAddr { func_ref, .. } => Some((self.callees[func_ref], 0)),
            InstructionData::UnaryGlobalValue { global_value, .. } => {
                match self.func.global_values[global_value] {
                    GlobalValueData::Symbol { offset, .. } => {
                        Some((self.global_symbol(global_value)?, offset.bits()))
                    }
                    _ => None,
                }
            }
            _ => None,
        }
    }

    /// The symbol that the prologue's stack check starts from. No instruction shows this use.
    pub fn stack_limit_symbol(&self) -> Option<Symbol> {
        let mut global = stack_limit(&self.func)?;
        while let GlobalValueData::Load { base, .. } | GlobalValueData::IAddImm { base, .. } =
            self.func.global_values[global]
        {
            global = base;
        }
        self.global_symbol(global)
    }

    /// `inst` as a call of any form. `stack_switch` is not one.
    #[inline]
    pub fn call(&self, inst: Inst) -> Option<Call<'_>> {
        use InstructionData::{Call, CallIndirect, TryCall, TryCallIndirect};
        match self.func.dfg.insts[inst] {
            Call { .. } | TryCall { .. } | CallIndirect { .. } | TryCallIndirect { .. } => {
                self.decode_call(inst)
            }
            _ => None,
        }
    }

    /// The function that `inst` calls by name, in any form of call.
    #[inline]
    pub fn direct_callee(&self, inst: Inst) -> Option<Symbol> {
        match self.func.dfg.insts[inst] {
            InstructionData::Call { func_ref, .. } | InstructionData::TryCall { func_ref, .. } => {
                Some(self.callees[func_ref])
            }
            _ => None,
        }
    }

    fn decode_call(&self, inst: Inst) -> Option<Call<'_>> {
        let dfg = &self.func.dfg;
        let (func_ref, signature) = match dfg.insts[inst] {
            InstructionData::Call { func_ref, .. } => {
                (Some(func_ref), dfg.ext_funcs[func_ref].signature)
            }
            InstructionData::TryCall { func_ref, exception, .. } => {
                (Some(func_ref), dfg.exception_tables[exception].signature())
            }
            InstructionData::CallIndirect { sig_ref, .. } => (None, sig_ref),
            InstructionData::TryCallIndirect { exception, .. } => {
                (None, dfg.exception_tables[exception].signature())
            }
            _ => return None,
        };
        let operands = dfg.inst_args(inst);
        let (callee, args) = match func_ref {
            Some(func_ref) => (Callee::Direct(self.callees[func_ref]), operands),
            None => (Callee::Indirect(dfg.resolve_aliases(operands[0])), &operands[1..]),
        };
        let is_patchable = func_ref.is_some_and(|func_ref| dfg.ext_funcs[func_ref].patchable);
        Some(Call { callee, args, signature: &dfg.signatures[signature], is_patchable })
    }

    /// The type that the front end gave to `access`. Another kind of access, that a rewrite has
    /// put in its place, has none.
    pub fn type_tag(&self, access: Inst) -> Option<&TypeTag> {
        let (tag, opcode, ty) = self.type_tags.get(&access)?;
        let dfg = &self.func.dfg;
        (dfg.insts[access].opcode() == *opcode && dfg.ctrl_typevar(access) == *ty).then_some(tag)
    }

    /// Whether any access may have a type tag.
    pub fn has_type_tags(&self) -> bool {
        !self.type_tags.is_empty()
    }

    /// Tags `access`, and says whether it is a load, a store or an atomic instruction.
    pub(crate) fn set_type_tag(&mut self, access: Inst, tag: TypeTag) -> bool {
        let dfg = &self.func.dfg;
        let opcode = dfg.inst_is_valid(access).then(|| dfg.insts[access].opcode());
        let is_access = |opcode: &Opcode| {
            (opcode.can_load() || opcode.can_store()) && dfg.insts[access].memflags().is_some()
        };
        let Some(opcode) = opcode.filter(is_access) else { return false };
        self.type_tags.insert(access, (tag, opcode, dfg.ctrl_typevar(access)));
        true
    }

    /// What its source locations and value labels stand for, if inlining is traced.
    pub fn provenance(&self) -> Option<&Provenance> {
        self.provenance.as_deref()
    }

    /// Where `inst` was in the input. For `None` or a new instruction, where the function was.
    pub fn place(&self, inst: Option<Inst>) -> Option<Place> {
        let mut place = self.place.clone()?;
        if let Some(line) = inst.map(|inst| self.lines[inst]).filter(|&line| line != 0) {
            place.line = line;
        }
        Some(place)
    }
}

/// Makes 0 the base of the function's source locations. Returns the old base, if it had another.
///
/// Cranelift stores each as its distance from a base, and takes a distance of -1 for no location.
/// With any other base, code that is moved in from just before it would lose its place.
pub(crate) fn count_srclocs_from_zero(func: &mut Function) -> Option<SourceLoc> {
    let zero = SourceLoc::new(0);
    // A function with no locations needs a base too: a cursor would set one that drops all later ones.
    let base = Some(func.params.ensure_base_srcloc(zero)).filter(|&base| base != zero)?;
    let old = std::mem::replace(&mut func.params, FunctionParameters::new());
    func.params.ensure_base_srcloc(zero);
    // A name is entered under a stand-in first, since a table may hold it twice.
    for (entry, _) in old.user_named_funcs() {
        func.params.ensure_user_func_name(UserExternalName::new(u32::MAX, entry.as_u32()));
    }
    for (entry, name) in old.user_named_funcs() {
        func.params.reset_user_func_name(entry, name.clone());
    }
    for srcloc in func.srclocs.values_mut() {
        *srcloc = RelSourceLoc::from_base_offset(zero, srcloc.expand(base));
    }
    Some(base).filter(|base| !base.is_default())
}

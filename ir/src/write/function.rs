//! One function: its declarations and its blocks.
//!
//! A function that is as it was read keeps all its declarations and aliases. Any other keeps the
//! callees, signatures and global values that it uses, numbered without gaps, since the reader
//! would invent entities to fill those.

use cranelift_codegen::compat::stack_limit;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::entity::packed_option::PackedOption;
use cranelift_codegen::ir::{
    Block, ExternalName, GlobalValue, GlobalValueData, Inst, InstructionData, Type, Value,
};

use super::inst::{self, WIDE_INDENT};
use super::numbering::Numbering;
use super::printer::{Numbers, Printer, Shown, close_ranks, keep, put};
use super::spelling::Spelling;
use crate::limits::LOST_NAMES;
use crate::{Body, Module, Name, Symbol, Symbols};

/// A little over what a line of CLIF takes.
const BYTES_PER_INST: usize = 36;

pub(super) fn write(
    out: &mut String,
    module: &Module,
    symbol: Symbol,
    body: &Body,
    numbering: Numbering,
) {
    let func = body.func();
    let symbols = module.symbols();
    out.reserve(func.dfg.num_insts() * BYTES_PER_INST);
    let p = &mut Printer {
        out,
        func,
        keeps_aliases: body.is_as_read,
        callees: Numbers::new(),
        signatures: Numbers::new(),
        globals: Numbers::new(),
        blocks: Numbers::new(),
        values: Numbers::new(),
        slots: Numbers::new(),
    };
    choose_declarations(p, body, symbols);
    numbering.apply(p, body);

    match module.trivia.anonymous.get(&symbol) {
        Some(name) => put!(p, "function ", Shown(name)),
        None => put!(p, "function ", Shown(Spelling(symbols, symbol))),
    }
    put!(p, Shown(&func.signature), " {\n");
    let start = p.out.len();
    declarations(p, body, symbols);
    let mut code = Code::new(p);
    for block in &func.layout {
        if p.out.len() > start {
            put!(p, "\n");
        }
        code.block(p, body, block);
    }
    put!(p, "}\n");
}

fn choose_declarations(p: &mut Printer, body: &Body, symbols: &Symbols) {
    let dfg = &p.func.dfg;
    let mut globals: Vec<_> = stack_limit(p.func).into_iter().collect();
    globals.extend(dfg.dynamic_types.values().map(|ty| ty.dynamic_scale));
    if body.is_as_read && !body.declared_symbols().any(|symbol| symbols.is_deleted(symbol)) {
        dfg.ext_funcs.keys().for_each(|callee| keep(&mut p.callees, callee));
        dfg.signatures.keys().for_each(|signature| keep(&mut p.signatures, signature));
        globals.extend(p.func.global_values.keys());
    } else {
        for inst in body.insts() {
            let data = &dfg.insts[inst];
            match *data {
                InstructionData::Call { func_ref, .. }
                | InstructionData::TryCall { func_ref, .. }
                | InstructionData::FuncAddr { func_ref, .. } => {
                    keep(&mut p.callees, func_ref);
                    keep(&mut p.signatures, dfg.ext_funcs[func_ref].signature);
                }
                InstructionData::CallIndirect { sig_ref, .. } => keep(&mut p.signatures, sig_ref),
                InstructionData::UnaryGlobalValue { global_value, .. } => {
                    globals.push(global_value)
                }
                _ => {}
            }
            if let Some(table) = data.exception_table() {
                keep(&mut p.signatures, dfg.exception_tables[table].signature());
            }
        }
    }
    while let Some(global) = globals.pop() {
        if p.globals[global].is_none() {
            keep(&mut p.globals, global);
            if let GlobalValueData::Load { base, .. } | GlobalValueData::IAddImm { base, .. } =
                p.func.global_values[global]
            {
                globals.push(base);
            }
        }
    }
    close_ranks(&mut p.callees);
    close_ranks(&mut p.signatures);
    close_ranks(&mut p.globals);
}

fn declarations(p: &mut Printer, body: &Body, symbols: &Symbols) {
    let func = p.func;
    let dfg = &p.func.dfg;
    for (slot, data) in &func.sized_stack_slots {
        if p.slots[slot].is_some() {
            put!(p, "    ", slot, " = ", Shown(data), "\n");
        }
    }
    for (region, data) in dfg.alias_regions.iter() {
        let description = data.description.replace(|c: char| c == '"' || c.is_control(), "'");
        put!(p, "    ", Shown(region), " = ", Shown(data.user_id), " \"", &*description, "\"\n");
    }
    for global in func.global_values.keys() {
        if p.globals[global].is_some() {
            put!(p, "    ", global, " = ");
            global_value(p, global, body.global_symbol(global).map(|s| Spelling(symbols, s)));
            put!(p, "\n");
        }
    }
    for (ty, data) in &dfg.dynamic_types {
        put!(p, "    ", Shown(ty), " = ", data.base_vector_ty, "*", data.dynamic_scale, "\n");
    }
    for (slot, data) in &func.dynamic_stack_slots {
        put!(p, "    ", Shown(slot), " = ", Shown(data), "\n");
    }
    for (signature, data) in &dfg.signatures {
        if p.signatures[signature].is_some() {
            put!(p, "    ", signature, " = ", Shown(data), "\n");
        }
    }
    for (callee, data) in &dfg.ext_funcs {
        if p.callees[callee].is_some() {
            let name = Shown(Spelling(symbols, body.callee_symbol(callee)));
            put!(p, "    ", callee, " = ", flag(data.colocated, "colocated "));
            put!(p, flag(data.patchable, "patchable "));
            // Only while passes run does a call name an address.
            put!(
                p,
                flag(matches!(symbols.name(name.0.1), Name::Address(_)), "%"),
                name,
                " ",
                data.signature,
                "\n"
            );
        }
    }
    for (constant, data) in dfg.constants.iter() {
        put!(p, "    ", Shown(constant), " = ");
        match data.len() {
            // The reader takes no more than this as one number.
            ..=16 => put!(p, Shown(data), "\n"),
            length => {
                let lanes: Vec<_> = data.iter().map(|byte| format!("{byte:#x}")).collect();
                put!(p, "i8x", length, " [", &*lanes.join(" "), "]\n");
            }
        }
    }
    if let Some(limit) = stack_limit(func) {
        put!(p, "    stack_limit = ", limit, "\n");
    }
}

fn flag(is_set: bool, word: &str) -> &str {
    if is_set { word } else { "" }
}

fn global_value(p: &mut Printer, global: GlobalValue, symbol: Option<Spelling>) {
    match &p.func.global_values[global] {
        GlobalValueData::VMContext => put!(p, "vmctx"),
        GlobalValueData::Load { base, offset, global_type, flags } => {
            put!(p, "load.", global_type, flags, " ", base, offset);
        }
        GlobalValueData::IAddImm { base, offset, global_type } => {
            put!(p, "iadd_imm.", global_type, " ", base, ", ", Shown(offset));
        }
        GlobalValueData::DynScaleTargetConst { vector_type } => {
            put!(p, "dyn_scale_target_const.", vector_type);
        }
        GlobalValueData::Symbol { name, offset, colocated, tls } => {
            put!(p, "symbol ", flag(*colocated, "colocated "), flag(*tls, "tls "));
            match (symbol, name) {
                (Some(symbol), _) => put!(p, Shown(symbol)),
                (None, ExternalName::User(lost)) => {
                    put!(p, "userextname", (lost.as_u32() % LOST_NAMES) as usize);
                }
                (None, name) => put!(p, Shown(name.display(None))),
            }
            if offset.bits() != 0 {
                put!(p, flag(offset.bits() > 0, "+"), Shown(offset));
            }
        }
    }
}

/// Writes blocks, and follows what the reader will know of each value when it gets there.
struct Code {
    indent: usize,
    /// The block of each value that has been written.
    defined_in: SecondaryMap<Value, PackedOption<Block>>,
    /// Each value with one of its aliases, sorted.
    aliases: Vec<(Value, Value)>,
}

impl Code {
    fn new(p: &Printer) -> Self {
        let func = p.func;
        let dfg = &p.func.dfg;
        let mut aliases = Vec::new();
        if p.keeps_aliases {
            let is_alias = |&value: &Value| dfg.value_alias_dest_for_serialization(value).is_some();
            aliases.extend(dfg.values().filter(is_alias).map(|v| (dfg.resolve_aliases(v), v)));
            aliases.sort_unstable();
        }
        let has_margin = |inst| func.debug_tags.has(inst) || !func.srcloc(inst).is_default();
        let is_wide = !(func.srclocs.is_empty() && func.debug_tags.is_empty())
            && func
                .layout
                .blocks()
                .flat_map(|block| func.layout.block_insts(block))
                .any(has_margin);
        let mut defined_in = SecondaryMap::new();
        defined_in.resize(dfg.num_values());
        Self { indent: if is_wide { WIDE_INDENT } else { 4 }, defined_in, aliases }
    }

    fn block(&mut self, p: &mut Printer, body: &Body, block: Block) {
        let func = p.func;
        let dfg = &p.func.dfg;
        p.out.extend(std::iter::repeat_n(' ', self.indent - 4));
        put!(p, block);
        let params = dfg.block_params(block);
        for (index, &param) in params.iter().enumerate() {
            put!(p, if index == 0 { "(" } else { ", " }, param, ": ", dfg.value_type(param));
        }
        put!(p, flag(!params.is_empty(), ")"), flag(func.layout.is_cold(block), " cold"), ":\n");
        self.define(p, params, block);
        for inst in func.layout.block_insts(block) {
            inst::write(p, inst, self.indent, self.suffix(p, inst, block));
            if let Some(tag) = body.type_tag(inst) {
                put!(p, " ;! tag ", Shown(tag));
            }
            put!(p, "\n");
            self.define(p, dfg.inst_results(inst), block);
        }
    }

    fn define(&mut self, p: &mut Printer, values: &[Value], block: Block) {
        for &value in values {
            self.defined_in[value] = block.into();
            let first = self.aliases.partition_point(|&(original, _)| original < value);
            for (_, alias) in self.aliases[first..].iter().take_while(|pair| pair.0 == value) {
                p.out.extend(std::iter::repeat_n(' ', self.indent));
                put!(p, alias, " -> ", value, "\n");
            }
        }
    }

    /// The controlling type, unless an operand from the same block shows it.
    fn suffix(&self, p: &Printer, inst: Inst, block: Block) -> Option<Type> {
        let dfg = &p.func.dfg;
        let constraints = dfg.insts[inst].opcode().constraints();
        let is_shown = constraints.use_typevar_operand()
            && (dfg.insts[inst].typevar_operand(&dfg.value_lists))
                .is_some_and(|value| self.defined_in[dfg.resolve_aliases(value)] == block.into());
        (constraints.is_polymorphic() && !is_shown).then(|| dfg.ctrl_typevar(inst))
    }
}

//! Puts probes into a module: calls of `%clipo_probe(site, depth, operand)`.
//!
//! The probe at a function's entry returns the depth of the new activation, and the others pass it
//! back. That tells the tracer which activations an exception or a `longjmp` has ended.

use std::collections::HashSet;

use clipo::ir::{
    Attributes, Body, Call, Callee, DataObject, FunctionEditor, Module, Name, Position, Reloc,
    Symbol, Symbols,
};
use clipo::memory::{Access, Base, Pointer};
use clipo::td_dsa::Location;
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::dominator_tree::DominatorTree;
use cranelift_codegen::entity::{EntityRef, PrimaryMap, SecondaryMap};
use cranelift_codegen::flowgraph::ControlFlowGraph;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{
    AbiParam, ArgumentPurpose, Block, FuncRef, Function, Inst, InstBuilder, Signature, Value,
};

use super::{Site, SiteId};

pub(super) const PROBE: &str = "clipo_probe";

/// Unused bytes after each slot and data object, so that the end of one is not the start of another.
const GAP: u32 = 8;

pub(super) type Sites = PrimaryMap<SiteId, Site>;

/// What a probe reports, and what its operand is.
#[derive(Clone, Copy, Debug)]
pub(super) enum Probe {
    /// An activation begins, in a function with this many loop headers.
    Enter { headers: u32 },
    /// A stack slot or the copy that is a by-value parameter begins at the operand.
    Slot { size: u32, is_copy: bool },
    /// The operand is a parameter.
    Parameter,
    /// Control passes the loop header of this number.
    Header { index: u32 },
    /// The operand is the address. With `is_loaded`, it came straight from memory.
    Access { reads: bool, writes: bool, is_loaded: bool },
    /// A call of this function, or of the operand.
    Call { callee: Option<Symbol> },
    /// The call copies this many bytes at the operand.
    ByValue { size: u32 },
    /// The call gets the operand for a `nocapture` parameter.
    Lent,
    /// The operand is a parameter or a result that is promised to be `nonnull` or `dereferenceable`.
    Promised(Attributes),
    /// The operand is what a call returned.
    Result,
    /// The activation returns, or gives way to the callee of a tail call.
    Leave { is_tail_call: bool },
}

/// A data object that holds the address of each of `symbols`.
pub(super) struct AddressTable {
    pub(super) data: Symbol,
    pub(super) symbols: Vec<Symbol>,
}

/// Probes every function. Those that are not exact definitions in `own` are foreign.
pub(super) fn insert(module: &mut Module, own: &Symbols) -> (Sites, AddressTable) {
    let symbols: Vec<_> = module.symbols().iter().collect();
    let mut editor = module.edit();
    let mut table = DataObject::zeroed(8 * symbols.len() as u64, 8);
    for (offset, &target) in (0..).step_by(8).zip(&symbols) {
        table.add_reloc(Reloc { offset, target, addend: 0 });
        if let Some(mut data) = editor.module().symbols().data(target).cloned() {
            data.size += u64::from(GAP);
            data.align = data.align.max(8);
            editor.define_data(target, data);
        }
    }
    let data = editor.declare(Name::text("clipo_addresses"));
    editor.define_data(data, table);

    let probe = editor.declare(Name::text(PROBE));
    let mut sites = Sites::new();
    for mut function in editor.functions() {
        let is_foreign = is_foreign(own, function.symbol());
        insert_into(&mut function, probe, is_foreign, &mut sites);
    }
    (sites, AddressTable { data, symbols })
}

pub(super) fn is_foreign(own: &Symbols, symbol: Symbol) -> bool {
    symbol.index() >= own.capacity() || !own.is_exact(symbol)
}

/// Adds probes to one function.
struct Prober<'a> {
    cursor: FuncCursor<'a>,
    sites: &'a mut Sites,
    hook: FuncRef,
    symbols: &'a Symbols,
    /// What the next site has, apart from its probe and its location.
    template: Site,
    depth: Option<Value>,
}

fn insert_into(editor: &mut FunctionEditor<'_>, hook: Symbol, is_foreign: bool, sites: &mut Sites) {
    let mut signature = Signature::new(cranelift_codegen::isa::CallConv::SystemV);
    signature.params = vec![AbiParam::new(I64); 3];
    signature.returns = vec![AbiParam::new(I64)];
    let body = editor.body().clone();
    let function = editor.symbol();
    let symbols = editor.symbols();
    let func = body.func();
    let hook = editor.import_function(hook, &signature);
    let probe = Probe::Parameter;
    let template = Site { function, inst: None, location: None, probe, is_foreign, header: None };
    let mut prober = Prober {
        cursor: FuncCursor::new(editor.func_mut()),
        sites,
        hook,
        symbols,
        template,
        depth: None,
    };

    let cfg = ControlFlowGraph::with_function(func);
    let dominators = DominatorTree::with_function(func, &cfg);
    let blocks: Vec<_> = dominators.cfg_rpo().copied().collect();
    let headers = loop_headers(&blocks, &cfg, &dominators);
    let addresses = plain_addresses(&body, symbols);
    prober.enter(func, headers.len() as u32, &addresses);

    let mut nearest_header = SecondaryMap::<Block, Option<SiteId>>::new();
    let mut next_header = headers.iter().zip(0..).peekable();
    for block in blocks {
        nearest_header[block] = dominators.idom(block).and_then(|above| nearest_header[above]);
        if let Some((_, index)) = next_header.next_if(|&(&header, _)| header == block) {
            prober.cursor.goto_first_inst(block);
            prober.template.inst = None;
            prober.template.header = nearest_header[block];
            nearest_header[block] = Some(prober.sites.next_key());
            prober.probe(Probe::Header { index }, None);
        }
        for inst in func.layout.block_insts(block) {
            prober.cursor.goto_inst(inst);
            prober.template.inst = Some(inst);
            prober.template.header = nearest_header[block];
            if let Some(access) = Access::of(func, inst) {
                // An address stands until it is computed again, wherever the access is.
                let definition = func.dfg.value_def(access.address);
                let home = definition.inst().and_then(|inst| func.layout.inst_block(inst));
                prober.template.header =
                    nearest_header[home.unwrap_or_else(|| definition.unwrap_block())];
                let is_loaded =
                    definition.inst().is_some_and(|def| Access::of(func, def).is_some());
                let probe =
                    Probe::Access { reads: access.reads(), writes: access.writes(), is_loaded };
                prober.probe(probe, Some(access.into()));
            } else if let Some(call) = body.call(inst) {
                prober.call(func, inst, call, &addresses);
            } else if func.dfg.insts[inst].opcode().is_return() {
                prober.probe(Probe::Leave { is_tail_call: false }, None);
            }
        }
    }
}

/// The parameters and results that are probed: those that the function accesses, parameters that it hands
/// on, and results of imports. Any other may be an address in disguise, such as `p ^ 256`, which looks
/// like one in whichever object the allocator put next to `p`'s.
fn plain_addresses(body: &Body, symbols: &Symbols) -> HashSet<Value> {
    let base = |value| match Pointer::of(body, value).base {
        Base::Value(base) => Some(base),
        Base::Slot(_) | Base::Symbol(_) => None,
    };
    let mut addresses = HashSet::new();
    for inst in body.insts() {
        addresses.extend(Access::of(body.func(), inst).and_then(|access| base(access.address)));
        if let Some(call) = body.call(inst) {
            let handed_on = call.args.iter().filter_map(|&arg| base(arg));
            addresses.extend(handed_on.filter(|base| body.params().contains(base)));
            if matches!(call.callee, Callee::Direct(callee) if symbols.is_import(callee)) {
                addresses.extend(body.func().dfg.inst_results(inst));
            }
        }
    }
    addresses
}

/// The blocks, in `order`, of which control must pass one that dominates a value to compute it again.
fn loop_headers(order: &[Block], cfg: &ControlFlowGraph, dominators: &DominatorTree) -> Vec<Block> {
    let mut rank = SecondaryMap::<Block, usize>::new();
    order.iter().enumerate().for_each(|(index, &block)| rank[block] = index + 1);
    let rank = &rank;
    let latches = |block: Block| {
        cfg.pred_iter(block).map(|pred| pred.block).filter(move |&pred| rank[pred] >= rank[block])
    };
    let is_reducible = order
        .iter()
        .all(|&block| latches(block).all(|latch| dominators.block_dominates(block, latch)));
    let blocks = order[1..].iter().copied();
    blocks.filter(|&block| !is_reducible || latches(block).next().is_some()).collect()
}

fn by_value_size(param: &AbiParam) -> Option<u32> {
    if let ArgumentPurpose::StructArgument(size) = param.purpose { Some(size) } else { None }
}

impl Prober<'_> {
    fn probe(&mut self, probe: Probe, location: Option<Location>) -> Value {
        let site = self.sites.push(Site { probe, location, ..self.template.clone() });
        let site = self.cursor.ins().iconst(I64, i64::from(site.as_u32()));
        let operand = location.map_or(site, |location| location.address);
        let call = self.cursor.ins().call(self.hook, &[site, self.depth.unwrap_or(site), operand]);
        self.cursor.func.dfg.first_result(call)
    }

    fn watch(&mut self, probe: Probe, value: Value) {
        if self.cursor.func.dfg.value_type(value) == I64 {
            self.probe(probe, Some(Location::new(value, 1)));
        }
    }

    fn check_attributes(&mut self, function: Symbol, position: Position, value: Value) {
        let attributes = self.symbols.attributes(function, position);
        if attributes.nonnull || attributes.dereferenceable > 0 {
            self.watch(Probe::Promised(attributes), value);
        }
    }

    fn enter(&mut self, func: &Function, headers: u32, addresses: &HashSet<Value>) {
        let entry = func.layout.entry_block().expect("a body has a block");
        self.cursor.goto_first_inst(entry);
        self.depth = Some(self.probe(Probe::Enter { headers }, None));
        for (slot, data) in &func.sized_stack_slots {
            // Cranelift pads each slot to a whole word.
            let size = data.size.next_multiple_of(8);
            self.cursor.func.sized_stack_slots[slot].size = size + GAP;
            let address = self.cursor.ins().stack_addr(I64, slot, 0);
            self.watch(Probe::Slot { size, is_copy: false }, address);
        }
        for (index, &value) in (0..).zip(func.dfg.block_params(entry)) {
            self.check_attributes(self.template.function, Position::Param(index), value);
        }
        for (param, &value) in func.signature.params.iter().zip(func.dfg.block_params(entry)) {
            match by_value_size(param) {
                Some(size) => self.watch(Probe::Slot { size, is_copy: true }, value),
                None if addresses.contains(&value) => self.watch(Probe::Parameter, value),
                None => {}
            }
        }
    }

    fn call(&mut self, func: &Function, inst: Inst, call: Call<'_>, addresses: &HashSet<Value>) {
        match call.callee {
            Callee::Direct(callee) => _ = self.probe(Probe::Call { callee: Some(callee) }, None),
            Callee::Indirect(address) => self.watch(Probe::Call { callee: None }, address),
        }
        for (param, &value) in call.signature.params.iter().zip(call.args) {
            if let Some(size) = by_value_size(param) {
                self.watch(Probe::ByValue { size }, value);
            }
        }
        if let Callee::Direct(callee) = call.callee {
            for (index, &value) in (0..).zip(call.args) {
                if self.symbols.attributes(callee, Position::Param(index)).nocapture {
                    self.watch(Probe::Lent, value);
                }
            }
            for (index, &value) in (0..).zip(func.dfg.inst_results(inst)) {
                self.cursor.goto_after_inst(inst);
                self.check_attributes(callee, Position::Result(index), value);
            }
        }
        if func.dfg.insts[inst].opcode().is_return() {
            self.probe(Probe::Leave { is_tail_call: true }, None);
        } else if let &[result] = func.dfg.inst_results(inst)
            && addresses.contains(&result)
        {
            self.cursor.goto_after_inst(inst);
            self.watch(Probe::Result, result);
        }
    }
}

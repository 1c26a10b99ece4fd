//! What is counted in a function, and how a later run knows the function again.

use clipo_analysis::{destinations, int_constant};
use clipo_ir::{Body, Callee, Symbol, Symbols};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Inst, Opcode, Value};

use crate::format::Hash;

/// Larger constants may be addresses, which change from run to run of a JIT.
const MAX_HASHED_CONSTANT: u64 = 1 << 16;

/// The places that have counters, in the order of the layout.
pub(crate) struct Sites {
    /// Each `brif` and `br_table`, with its number of edges.
    pub(crate) branches: Vec<(Inst, usize)>,
    /// Each indirect call, with the address that it calls.
    pub(crate) calls: Vec<(Inst, Value)>,
}

impl Sites {
    pub(crate) fn of(body: &Body) -> Self {
        let func = body.func();
        let chooses =
            |&inst: &Inst| matches!(func.dfg.insts[inst].opcode(), Opcode::Brif | Opcode::BrTable);
        let address = |inst| match body.call(inst)?.callee {
            Callee::Indirect(address) => Some((inst, address)),
            _ => None,
        };
        Self {
            branches: body
                .insts()
                .filter(chooses)
                .map(|it| (it, destinations(func, it).len()))
                .collect(),
            calls: body.insts().filter_map(address).collect(),
        }
    }

    pub(crate) fn edge_count(&self) -> usize {
        self.branches.iter().map(|&(_, edges)| edges).sum()
    }
}

/// A hash of the name that the linker knows `function` by.
pub(crate) fn key(symbols: &Symbols, function: Symbol) -> u64 {
    match symbols.link_name(function) {
        Some(name) => Hash::START.text(name).0,
        None => Hash::START.text(&symbols.name(function).to_string()).0,
    }
}

/// A hash of the code, which does not depend on how its entities are numbered.
pub(crate) fn shape(body: &Body) -> u64 {
    let func = body.func();
    let mut positions = SecondaryMap::new();
    func.layout.blocks().zip(0..).for_each(|(block, position)| positions[block] = position);
    let add = |hash: Hash, inst| {
        let data = &func.dfg.insts[inst];
        let constants = func.dfg.inst_results(inst).iter().filter_map(|&it| int_constant(func, it));
        let constants = constants.map(i64::unsigned_abs).filter(|&it| it < MAX_HASHED_CONSTANT);
        let targets =
            destinations(func, inst).iter().map(|it| positions[it.block(&func.dfg.value_lists)]);
        let hash = hash
            .text(&data.opcode().to_string())
            .text(data.cond_code().map_or("", |it| it.to_static_str()));
        constants.chain(targets).fold(hash, Hash::word)
    };
    body.insts().fold(Hash::START, add).0
}

//! What a graph cannot settle yet: sums whose base is not known, and calls whose target is not.

use std::sync::Arc;

use clipo_ir::Symbol;
use cranelift_codegen::ir::Signature;
use smallvec::SmallVec;

use crate::{Cell, Flags, Graph};

/// One operand of a sum, which joins the result only if it may be the address that the sum is in.
///
/// A sum stays in the object of an operand that is surely an address and that nothing can cancel.
/// So `from` matters only if it has objects and its `rival` can be outweighed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Join {
    /// The operand.
    pub from: Cell,
    /// The sum.
    pub to: Cell,
    /// The other operand.
    pub rival: Cell,
}

impl Join {
    /// The same join with each cell mapped.
    pub fn map(self, mut map: impl FnMut(Cell) -> Cell) -> Self {
        Self { from: map(self.from), to: map(self.to), rival: map(self.rival) }
    }

    /// Joins the operand and the sum, at an unknown distance.
    fn fire(self, graph: &mut Graph) {
        graph.mark(self.from, Flags::FOLDED);
        graph.unify(self.from, self.to);
    }

    /// Fires every one of `joins`.
    pub fn fire_all(joins: Vec<Self>, graph: &mut Graph) {
        joins.iter().for_each(|join| join.fire(graph));
        // A chain of sums leaves a chain of merged nodes, which each later question would walk.
        joins.iter().for_each(|join| _ = join.map(|cell| graph.find(cell)));
    }

    /// Acts on what is known so far, and says whether that changed the graph.
    fn advance(self, graph: &mut Graph) -> bool {
        let [from, to, rival] = [self.from, self.to, self.rival].map(|cell| graph.flags(cell.node));
        if !rival.can_be_outweighed() {
            return false;
        }
        if from.contains(Flags::OBJECT) {
            self.fire(graph);
            return true;
        }
        let mut passed_on = from & rival & Flags::NUMBER;
        if rival.contains(Flags::NUMBER) && from.intersects(Flags::LITERAL | Flags::DISPLACED) {
            passed_on |= Flags::DISPLACED;
        }
        let is_news =
            graph.root(self.to.node) != graph.root(self.rival.node) && !to.contains(passed_on);
        if is_news {
            graph.mark(self.to, passed_on);
        }
        is_news
    }

    fn is_spent(self, graph: &Graph) -> bool {
        graph.root(self.from.node) == graph.root(self.to.node)
            && graph.flags(self.to.node).contains(Flags::FOLDED)
    }

    /// Fires all of `joins` that must fire, and drops those that have nothing left to say.
    pub fn settle(joins: &mut Vec<Self>, graph: &mut Graph) {
        /// Each round follows a chain of sums at least one step. Firing them all is always safe.
        const MAX_ROUNDS: usize = 24;
        for _ in 0..MAX_ROUNDS {
            let mut changed = false;
            joins.retain_mut(|join| {
                *join = join.map(|cell| graph.find(cell));
                changed |= !join.is_spent(graph) && join.advance(graph);
                !join.is_spent(graph)
            });
            if !changed {
                for join in joins.iter_mut() {
                    *join = join.map(|cell| graph.root(cell.node).into());
                }
                joins.sort_unstable();
                return joins.dedup();
            }
            joins.reverse();
        }
        Self::fire_all(std::mem::take(joins), graph);
    }
}

/// A call instruction: its function, and its position among that function's calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CallId {
    /// The caller.
    pub function: Symbol,
    /// The position.
    pub index: u32,
}

/// The cells of a function's parameters and results, or of a call's arguments and results.
/// `None` stands for a value whose content is of no use to the side that receives it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Interface {
    /// The parameters or arguments.
    pub inputs: SmallVec<[Option<Cell>; 4]>,
    /// The results.
    pub outputs: SmallVec<[Option<Cell>; 1]>,
}

impl Interface {
    /// Inputs, then outputs.
    pub fn positions(&self) -> impl Iterator<Item = Option<Cell>> {
        self.inputs.iter().chain(&self.outputs).copied()
    }

    /// All the cells.
    pub fn cells(&self) -> impl Iterator<Item = Cell> {
        self.positions().flatten()
    }

    /// The same interface with each cell mapped.
    pub fn map(&self, mut map: impl FnMut(Cell) -> Cell) -> Self {
        Self {
            inputs: self.inputs.iter().map(|cell| cell.map(&mut map)).collect(),
            outputs: self.outputs.iter().map(|cell| cell.map(&mut map)).collect(),
        }
    }

    /// Makes this a call of unknown code.
    pub fn call_outside(&self, graph: &mut Graph) {
        self.inputs.iter().flatten().for_each(|&cell| graph.mark(cell, Flags::ESCAPED));
        self.outputs.iter().flatten().for_each(|&cell| graph.mark(cell, Flags::FROM_OUTSIDE));
    }
}

/// A call through a pointer, by the program or by a library function.
#[derive(Clone, Debug, PartialEq)]
pub struct IndirectCall {
    /// The instructions that it stands for.
    pub sites: SmallVec<[CallId; 1]>,
    /// What is called.
    pub target: Cell,
    /// The arguments and results.
    pub operands: Interface,
    /// The call's signature. A library's callback has none.
    pub signature: Option<Arc<Signature>>,
}

impl IndirectCall {
    /// The same call with each cell mapped.
    pub fn map(&self, mut map: impl FnMut(Cell) -> Cell) -> Self {
        Self {
            sites: self.sites.clone(),
            target: map(self.target),
            operands: self.operands.map(map),
            signature: self.signature.clone(),
        }
    }
}

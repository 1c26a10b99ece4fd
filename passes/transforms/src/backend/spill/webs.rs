//! Webs: the values that the allocator gives one register, because block parameters tie them together
//! or one overwrites another. They share a slot too.
//!
//! Invariant: no two spans of a web overlap, so at each point it stands for at most one value.

use std::collections::BTreeMap;

use clipo_analysis::{Cfg, Edge, Frequencies, Liveness, Point, Span, constant_bits, is_word};
use clipo_ir::FunctionEditor;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Function, Inst, Opcode, Value, ValueDef, types};
use smallvec::SmallVec;

/// Up to this many spans, a new one is put in its place at once.
const FEW_SPANS: usize = 32;

/// A web's spans and the points at which it must be in a register, both in order.
#[derive(Default)]
pub(super) struct Web {
    pub(super) spans: SmallVec<[Span; 2]>,
    pub(super) uses: SmallVec<[Point; 4]>,
    /// Spans that are yet to join the others, by their ends. Each would cost a move of half of them.
    late: BTreeMap<Point, Span>,
}

impl Web {
    fn has_room_for(&self, span: &Span) -> bool {
        let next = self.spans.get(self.spans.partition_point(|it| it.to < span.from));
        let next_late = self.late.range(span.from..).next().map(|(_, span)| span);
        next.into_iter().chain(next_late).all(|next| next.from > span.to)
    }

    fn all_spans(&self) -> impl Iterator<Item = &Span> {
        self.spans.iter().chain(self.late.values())
    }

    pub(super) fn outlives_call(&self, live: &Liveness) -> bool {
        self.spans.iter().any(|span| live.has_call(span))
    }
}

pub(super) struct Webs {
    /// Some are empty, having been merged into others.
    pub(super) all: Vec<Web>,
    index_of: SecondaryMap<Value, Option<u32>>,
}

/// The position of `value` among its block's parameters, if it is one that only gets plain values.
pub(super) fn as_phi(func: &Function, cfg: &Cfg, value: Value) -> Option<usize> {
    let ValueDef::Param(block, position) = func.dfg.value_def(value) else { return None };
    let is_plain = |edge: &Edge| !edge.leaves_call(func);
    (!cfg.preds(block).is_empty() && cfg.preds(block).iter().all(is_plain)).then_some(position)
}

impl Webs {
    pub(super) fn new(
        editor: &FunctionEditor<'_>,
        cfg: &Cfg,
        frequencies: &Frequencies,
        live: &Liveness,
    ) -> Self {
        let func = editor.func();
        let mut this =
            Self { all: Vec::with_capacity(live.point_count()), index_of: SecondaryMap::new() };
        this.index_of.resize(func.dfg.num_values());
        for value in live.values() {
            this.index_of[value] = Some(this.all.len() as u32);
            let (spans, uses) =
                (SmallVec::from_slice(live.spans(value)), SmallVec::from_slice(live.uses(value)));
            this.all.push(Web { spans, uses, ..Web::default() });
        }
        let is_x86 = editor.symbols().target().is_x86_64();
        for inst in editor.body().insts().filter(|&inst| overwrites_operand(func, inst, is_x86)) {
            this.merge(
                func.dfg.resolve_aliases(func.dfg.inst_args(inst)[0]),
                func.dfg.first_result(inst),
            );
        }
        let mut moves = Vec::new();
        for &block in cfg.order() {
            let params = func.dfg.block_params(block);
            let is_phi = params.first().is_some_and(|&param| as_phi(func, cfg, param).is_some());
            for &edge in cfg.preds(block).iter().filter(|_| !params.is_empty()) {
                for (&param, arg) in params.iter().zip(edge.each_arg(func)) {
                    let arg = arg.as_value().map(|arg| func.dfg.resolve_aliases(arg));
                    moves.extend(arg.map(|arg| (edge, arg, is_phi.then_some(param))));
                }
            }
        }
        // Where not all can be merged, the moves that remain should be the rare ones.
        moves.sort_by(|a, b| frequencies.edge(b.0).total_cmp(&frequencies.edge(a.0)));
        moves.retain(|&(_, arg, param)| !param.is_some_and(|param| this.merge(arg, param)));
        for (edge, arg, _) in moves {
            let end = live.end(edge.from);
            if let Some(index) = this.index_of[arg] {
                this.all[index as usize].uses.push(end - u32::from(live.is_in_call(end)));
            }
        }
        for web in &mut this.all {
            if !web.late.is_empty() {
                web.spans.extend(std::mem::take(&mut web.late).into_values());
                web.spans.sort_by_key(|span| span.to);
            }
            web.uses.sort_unstable();
            web.uses.dedup();
        }
        this
    }

    pub(super) fn are_one(&self, a: Value, b: Value) -> bool {
        self.index_of[a].is_some() && self.index_of[a] == self.index_of[b]
    }

    /// The position of the web of `value` in `all`, if it is live anywhere.
    pub(super) fn index_of(&self, value: Value) -> Option<usize> {
        self.index_of[value].map(|index| index as usize)
    }

    /// Joins the webs of two values unless they overlap, and says whether they are now one.
    fn merge(&mut self, a: Value, b: Value) -> bool {
        let (Some(a), Some(b)) = (self.index_of[a], self.index_of[b]) else { return false };
        let mut pair = [a, b].map(|index| index as usize);
        pair.sort_by_key(|&index| self.all[index].spans.len() + self.all[index].late.len());
        let Ok([small, large]) = self.all.get_disjoint_mut(pair) else { return true };
        if !small.all_spans().all(|span| large.has_room_for(span)) {
            return false;
        }
        let small = std::mem::take(small);
        large.uses.extend_from_slice(&small.uses);
        for &span in small.all_spans() {
            self.index_of[span.value] = Some(pair[1] as u32);
            if large.spans.len() < FEW_SPANS {
                large.spans.insert(large.spans.partition_point(|it| it.to < span.from), span);
            } else {
                large.late.insert(span.to, span);
            }
        }
        true
    }
}

/// Whether the result of `inst` goes where its first operand was.
fn overwrites_operand(func: &Function, inst: Inst, is_x86: bool) -> bool {
    use Opcode::{
        Band, Bnot, Bor, Bswap, Bxor, Imul, Ineg, Ireduce, Ishl, Isub, Rotl, Rotr, Sshr, Ushr,
    };
    let is_word_operation = || is_word(func.dfg.value_type(func.dfg.inst_args(inst)[0]));
    match func.dfg.insts[inst].opcode() {
        Ireduce => is_word_operation(),
        // Most instructions on 32 bits clear the upper half, and then this is none either.
        Opcode::Uextend => {
            func.dfg.value_type(func.dfg.inst_args(inst)[0]) == types::I32
                && is_word(func.dfg.ctrl_typevar(inst))
        }
        Imul if constant_bits(func, func.dfg.inst_args(inst)[1]).is_some() => false,
        Band | Bor | Bxor | Bnot | Bswap | Isub | Ineg | Imul | Ishl | Ushr | Sshr | Rotl
        | Rotr => is_x86 && is_word_operation(),
        _ => false,
    }
}

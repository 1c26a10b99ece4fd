//! How much of its object may lie on either side of a pointer.
//!
//! This survives where a graph folds. If `p` is the start of a slot and `q + 8` is accessed, then even
//! in one object `q + 64` is at least 56 bytes past `p`, and so is none of the first seven words there.

use clipo_analysis::{Base, LibraryCall, Pointer, int_constant};
use clipo_bu_dsa::Graphs;
use clipo_ir::{Body, Callee, Symbol, Symbols};
use clipo_local_dsa::signatures_agree;
use clipo_manager::{Context, FunctionAnalysis};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{ArgumentPurpose, Value, ValueDef};
use smallvec::SmallVec;

/// More than any object's size, and small enough to add to.
const FAR: i64 = 1 << 50;

/// At most how many bytes of its object come before a pointer, and how many from there on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ObjectBounds {
    pub(crate) before: i64,
    pub(crate) after: i64,
}

impl ObjectBounds {
    pub(crate) const UNBOUNDED: Self = Self { before: FAR, after: FAR };
    /// For a pointer to no object.
    const NOWHERE: Self = Self { before: -FAR, after: -FAR };

    /// The bounds round a base that is the start of an object.
    pub(crate) fn of(base: Base, body: &Body, symbols: &Symbols) -> Self {
        let func = body.func();
        let word = symbols.target().pointer_type().bytes().into();
        let padded = |size: u64, align: u64| size.next_multiple_of(align.max(word)) as i64;
        let size = match base {
            Base::Slot(slot) => {
                let slot = &func.sized_stack_slots[slot];
                Some(padded(slot.size.into(), 1 << slot.align_shift))
            }
            Base::Symbol(data) => {
                let data = symbols.data(data).filter(|_| symbols.is_exact(data));
                data.map(|data| padded(data.size, data.align))
            }
            // An allocator may round a size up as far as it likes, and grow a block in place.
            Base::Value(value) => {
                let call = func.dfg.value_def(value).inst();
                let call = call.and_then(|call| LibraryCall::of(symbols, body, call));
                matches!(call, Some(LibraryCall::Allocate { .. })).then_some(FAR)
            }
        };
        size.filter(|size| (0..=FAR).contains(size))
            .map_or(Self::UNBOUNDED, |after| Self { before: 0, after })
    }

    fn moved(self, distance: i64) -> Self {
        match self {
            Self::NOWHERE => self,
            _ if distance.unsigned_abs() > 1 << 24 => Self::UNBOUNDED,
            _ => Self {
                before: (self.before + distance).min(FAR),
                after: (self.after - distance).min(FAR),
            },
        }
    }

    fn union(self, other: Self) -> Self {
        Self { before: self.before.max(other.before), after: self.after.max(other.after) }
    }
}

/// Where an argument comes from.
#[derive(Clone, Copy, Debug)]
enum Source {
    Known(ObjectBounds),
    /// The caller's parameter at this position, plus this distance.
    Parameter(usize, i64),
}

/// The arguments of one function's direct calls. A call that does not fit its callee has none.
struct Arguments(Vec<(Symbol, SmallVec<[Source; 4]>)>);

impl FunctionAnalysis for Arguments {
    const NAME: &'static str = "td-dsa.arguments";

    fn compute(cx: &Context<'_>, function: Symbol) -> Self {
        let body = cx.body(function);
        let symbols = cx.symbols();
        let entry = body.func().layout.entry_block();
        let source = |&arg: &Value| {
            if body.func().dfg.value_type(arg) != symbols.target().pointer_type() {
                return Source::Known(ObjectBounds::UNBOUNDED);
            }
            if int_constant(body.func(), arg) == Some(0) {
                return Source::Known(ObjectBounds::NOWHERE);
            }
            let Pointer { base, offset } = Pointer::of(body, arg);
            let definition = match base {
                Base::Value(value) => Some(body.func().dfg.value_def(value)),
                _ => None,
            };
            match definition {
                Some(ValueDef::Param(block, position)) if Some(block) == entry => {
                    Source::Parameter(position, offset)
                }
                _ => Source::Known(ObjectBounds::of(base, body, symbols).moved(offset)),
            }
        };
        let calls = body.insts().filter_map(|inst| body.call(inst)).filter_map(|call| {
            let Callee::Direct(callee) = call.callee else { return None };
            let fits = signatures_agree(symbols.signature(callee)?, call.signature);
            Some((callee, call.args.iter().filter(|_| fits).map(source).collect()))
        });
        Self(calls.collect())
    }
}

/// The bounds round each parameter of each function, over all its calls.
#[derive(Debug)]
pub(crate) struct ParameterBounds(SecondaryMap<Symbol, SmallVec<[(Value, ObjectBounds); 4]>>);

impl ParameterBounds {
    pub(crate) fn new(cx: &Context<'_>, graphs: &Graphs) -> Self {
        let module = cx.module();
        let arguments = cx.functions::<Arguments>();
        let sccs = graphs.sccs.condensation();
        let mut has_hidden_calls = graphs.globals.entry_points.clone();
        graphs
            .resolutions()
            .for_each(|found| has_hidden_calls.extend(found.callees.iter().copied()));
        let mut all = SecondaryMap::<Symbol, SmallVec<[(Value, ObjectBounds); 4]>>::new();
        for (function, body) in module.bodies() {
            let is_cyclic = sccs.scc_of(function).is_none_or(|scc| sccs.is_cyclic(scc));
            let is_unknown = is_cyclic || has_hidden_calls.contains(function);
            let start = |purpose| match purpose {
                ArgumentPurpose::StructArgument(_) => ObjectBounds::UNBOUNDED,
                _ if is_unknown => ObjectBounds::UNBOUNDED,
                _ => ObjectBounds::NOWHERE,
            };
            let purposes = body.func().signature.params.iter().map(|param| param.purpose);
            all[function] = body.params().iter().copied().zip(purposes.map(start)).collect();
        }
        for &caller in sccs.iter().rev().flat_map(|scc| sccs.members(scc)) {
            let own = all[caller].clone();
            for (callee, sources) in
                arguments.get(caller).into_iter().flat_map(|arguments| &arguments.0)
            {
                for (position, (_, bounds)) in all[*callee].iter_mut().enumerate() {
                    *bounds = bounds.union(match sources.get(position) {
                        Some(&Source::Known(known)) => known,
                        Some(&Source::Parameter(from, distance)) => own[from].1.moved(distance),
                        None => ObjectBounds::UNBOUNDED,
                    });
                }
            }
        }
        all.values_mut().for_each(|params| params.sort_unstable_by_key(|&(value, _)| value));
        Self(all)
    }

    pub(crate) fn of_parameter(&self, function: Symbol, param: Value) -> ObjectBounds {
        let params = &self.0[function];
        let known = params.binary_search_by_key(&param, |&(value, _)| value).map(|at| params[at].1);
        known.ok().filter(|&it| it != ObjectBounds::NOWHERE).unwrap_or(ObjectBounds::UNBOUNDED)
    }
}

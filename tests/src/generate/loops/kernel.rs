//! The loop of a kernel: its counters, its test at the top or the bottom, and its exits.

use cranelift_codegen::ir::types::{F32, F64, I8, I16, I32, I64};
use cranelift_codegen::ir::{Block, Type, Value};

use super::super::builder::{Builder, list};
use super::super::types::Kind;
use super::{ARRAYS, Counter, Design, Purpose};

/// What the statements of one iteration can use.
pub(super) struct Iteration {
    pub(super) design: Design,
    /// The kernel's parameters.
    pub(super) params: Vec<Value>,
    /// It loads them from the record at each use.
    pub(super) reloads: bool,
    /// From 0 to one less than `count`, in some order.
    pub(super) index: (Value, Type),
    pub(super) count: Value,
    /// The element of that index in each array, where a pointer walks through it.
    pub(super) cursors: [Option<Value>; ARRAYS],
    pub(super) totals: Vec<(Value, Type)>,
    /// Where a check that fails goes, with a number for the checksum.
    pub(super) failure: Block,
}

/// A parameter of the header, and what each iteration adds to it.
struct Variable {
    first: Value,
    ty: Type,
    step: i64,
}

impl Builder<'_> {
    pub(in super::super) fn write_kernel(&mut self, number: usize) {
        let design = self.world.designs[number].clone();
        if let Some(matrices) = design.nest {
            return self.write_nest(matrices);
        }
        let [entry, header, body, done, failure, nothing] = [(); 6].map(|()| self.new_block());
        let params = self.start(entry, &[I64; 7]);
        let iterations =
            design.fixed_iterations.map_or(params[3], |iterations| self.word(iterations));
        self.sum = params[5];
        for ty in [I8, I32, design.arrays[0].element] {
            let invariant = self.convert(params[5], I64, ty);
            self.hold(invariant, Kind::Number(ty));
        }
        let (variables, end) = self.variables(&design, &params, iterations);
        let total_types = self.total_types(&design);
        let mut firsts: Vec<_> = variables.iter().map(|it| it.first).collect();
        firsts.extend(total_types.iter().map(|&ty| self.number(ty)));
        let types: Vec<_> =
            variables.iter().map(|it| it.ty).chain(total_types.iter().copied()).collect();

        let tests_at_top = self.dice().chance(50);
        match tests_at_top || design.fixed_iterations.is_some() {
            true => emit!(self, "jump {header}({})", list(&firsts)),
            false => emit!(self, "brif {iterations}, {header}({}), {nothing}", list(&firsts)),
        }
        let current = self.start(header, &types);
        let Variable { ty, step, .. } = variables[0];
        if tests_at_top {
            self.branch_on_counter(&design, (current[0], ty, step), end, &body.to_string(), done);
            self.start(body, &[]);
        }
        let mut nexts: Vec<_> = (variables.iter().zip(&current))
            .map(|(variable, value)| self.advance(*value, variable.ty, variable.step))
            .collect();
        // What falls is used after its step, so that it starts one past the last element.
        let used = |at: usize| if variables[at].step < 0 { nexts[at] } else { current[at] };
        let index =
            usize::from(matches!(design.counter, Counter::Wrapping(_) | Counter::Pointer { .. }));
        let mut cursors = [None; ARRAYS];
        cursors[0] = matches!(design.counter, Counter::Pointer { .. }).then(|| used(0));
        cursors[1] = (variables.len() > index + 1).then(|| used(index + 1));
        if cursors[0].is_none() && self.dice().chance(40) {
            self.hold(current[0], Kind::Number(ty));
        }
        let mut iteration = Iteration {
            reloads: self.dice().chance(30),
            index: (used(index), variables[index].ty),
            count: if design.counter == Counter::Byte { self.word(256) } else { iterations },
            totals: current[variables.len()..].iter().copied().zip(total_types).collect(),
            design: design.clone(),
            params,
            cursors,
            failure,
        };
        self.write_iteration(&mut iteration);
        nexts.extend(iteration.totals.iter().map(|total| total.0));
        let again = format!("{header}({})", list(&nexts));
        match tests_at_top {
            true => emit!(self, "jump {again}"),
            false => self.branch_on_counter(&design, (nexts[0], ty, step), end, &again, done),
        }

        self.start(done, &[]);
        let lasts = if tests_at_top || self.dice().chance(10) { current } else { nexts };
        let is_address =
            |at: usize| at < variables.len() && at != index && !(at == 0 && cursors[0].is_none());
        for (at, (value, ty)) in lasts.into_iter().zip(types).enumerate() {
            if at >= variables.len() || self.dice().chance(50) {
                let value = if is_address(at) {
                    op!(self, "isub {value}, {}", variables[at].first)
                } else {
                    value
                };
                self.observe(value, ty);
            }
        }
        emit!(self, "return {}", self.sum);
        let code = self.start(failure, &[I64])[0];
        emit!(self, "return {code}");
        self.start(nothing, &[]);
        emit!(self, "return {iterations}");
    }

    /// The counter, an index if that is none, and perhaps a pointer into the second array. Also where the
    /// counter ends.
    fn variables(
        &mut self,
        design: &Design,
        params: &[Value],
        iterations: Value,
    ) -> (Vec<Variable>, Value) {
        let index = |this: &mut Self, ty, falls| match falls {
            true => Variable { first: this.convert(iterations, I64, ty), ty, step: -1 },
            false => Variable { first: this.constant(ty, 0), ty, step: 1 },
        };
        let pointer = |this: &mut Self, number: usize, falls| {
            let array = design.arrays[number];
            let step = array.stride * i64::from(array.element.bytes());
            let end = op!(
                this,
                "iadd {}, {}",
                params[number],
                op!(this, "imul {iterations}, {}", this.word(step))
            );
            Variable {
                first: if falls { end } else { params[number] },
                ty: I64,
                step: if falls { -step } else { step },
            }
        };
        let mut variables = match design.counter {
            Counter::Index { ty, falls } => vec![index(self, ty, falls)],
            Counter::Pointer { falls } => vec![pointer(self, 0, falls), index(self, I64, falls)],
            Counter::Byte => vec![Variable {
                first: self.near_an_edge(I8),
                ty: I8,
                step: self.dice().pick(&[1, 1, -1]),
            }],
            Counter::Wrapping(ty) => {
                let step = self.dice().pick(&[1, 1, -1, -1, 2, 3, -4]);
                vec![Variable { first: self.near_an_edge(ty), ty, step }, index(self, I64, false)]
            }
        };
        if design.counter != Counter::Byte && self.dice().chance(25) {
            let falls = (variables[variables.len() - 1].step < 0) != self.dice().chance(20);
            variables.push(pointer(self, 1, falls));
        }
        let Variable { first, ty, step } = variables[0];
        let end = match design.counter {
            Counter::Index { falls: true, .. } => self.constant(ty, 0),
            Counter::Index { .. } => self.convert(iterations, I64, ty),
            _ => {
                let iterations = self.convert(iterations, I64, ty);
                op!(
                    self,
                    "iadd {first}, {}",
                    op!(self, "imul {iterations}, {}", self.constant(ty, step))
                )
            }
        };
        (variables, end)
    }

    /// A number from which a few dozen steps may wrap, as a signed or an unsigned one.
    fn near_an_edge(&mut self, ty: Type) -> Value {
        let edge = self.dice().pick(&[0, i64::MIN >> (64 - ty.bits())]);
        let lowest = self.constant(ty, edge.wrapping_sub(40));
        let distance = self.index(80);
        op!(self, "iadd {lowest}, {}", self.convert(distance, I64, ty))
    }

    fn total_types(&mut self, design: &Design) -> Vec<Type> {
        let count = match design.purpose {
            Purpose::Fill | Purpose::Copy => 0,
            Purpose::Count => self.dice().between(1, 2),
            _ => self.dice().pick(&[0, 0, 1, 1, 2]),
        };
        let like_an_array = design.arrays[0].element;
        let types =
            [I8, I16, I32, I32, I64, I64, like_an_array, like_an_array, like_an_array, F32, F64];
        let choices = if design.purpose == Purpose::Count { &types[..6] } else { &types };
        (0..count).map(|_| self.dice().pick(choices)).collect()
    }

    fn advance(&mut self, value: Value, ty: Type, step: i64) -> Value {
        match self.dice().chance(25) {
            true => op!(self, "isub {value}, {}", self.constant(ty, -step)),
            false => op!(self, "iadd {value}, {}", self.constant(ty, step)),
        }
    }

    /// Goes to `again` unless the counter has come to `end`. An ordering may end the loop sooner.
    fn branch_on_counter(
        &mut self,
        design: &Design,
        counter: (Value, Type, i64),
        end: Value,
        again: &str,
        done: Block,
    ) {
        use cranelift_codegen::ir::condcodes::{CondCode, IntCC::*};
        let (counter, ty, step) = counter;
        let mut cond = self.dice().pick(&[NotEqual, SignedLessThan, UnsignedLessThan]);
        let mut end = end;
        if matches!(design.counter, Counter::Index { .. }) && self.dice().chance(20) {
            cond = SignedLessThanOrEqual;
            end = op!(self, "iadd {end}, {}", self.constant(ty, -step));
        }
        let cond = if step < 0 { cond.swap_args() } else { cond };
        let (cond, successors) = match self.dice().chance(70) {
            true => (cond, format!("{again}, {done}")),
            false => (cond.complement(), format!("{done}, {again}")),
        };
        let tested = match self.dice().chance(75) {
            true => op!(self, "icmp {cond} {counter}, {end}"),
            false => op!(self, "icmp {} {end}, {counter}", cond.swap_args()),
        };
        emit!(self, "brif {tested}, {successors}");
    }
}

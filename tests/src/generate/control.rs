//! Branches, loops and extents.

use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{Block, Value};

use super::builder::{Builder, list};
use super::dice::Feature;
use super::objects::Place;
use super::types::{Cell, Form, Habit, Kind, Life, Pointer};

/// A block where paths meet. Its parameters are the checksum and `cells`.
#[derive(Clone)]
pub(super) struct Join {
    block: Block,
    cells: Vec<Cell>,
}

impl Builder<'_> {
    /// A join that carries a few values like those in scope.
    pub(super) fn new_join(&mut self) -> Join {
        let mut cells = Vec::new();
        for _ in 0..self.dice().below(3) {
            let Some((_, mut kind)) = self.find(|held| Some(held.kind)) else { break };
            if let Kind::Pointer(pointer) = &mut kind {
                pointer.life = self.dice().pick(&[pointer.life, Life::Extent]);
            }
            let usual = Habit::Constant(self.dice().integer());
            let habit = self.dice().pick(&[Habit::Anything, Habit::Anything, usual]);
            cells.push(Cell { habit, ..Cell::plain(kind) });
        }
        self.join_of(cells)
    }

    fn join_of(&mut self, cells: Vec<Cell>) -> Join {
        Join { block: self.new_block(), cells }
    }

    /// The operand of a branch to `join`, which may take `extra` arguments first.
    pub(super) fn edge(&mut self, join: &Join, extra: &[Value]) -> String {
        let mut args = extra.to_vec();
        args.extend(join.cells.iter().map(|&cell| self.supply(cell)));
        args.push(self.sum);
        format!("{}({})", join.block, list(&args))
    }

    /// Starts the block of `join`, and gives its `extra` parameters.
    pub(super) fn arrive(&mut self, join: &Join, extra: usize) -> Vec<Value> {
        let mut types = vec![I64; extra];
        types.extend(join.cells.iter().map(|cell| cell.ty()).chain([I64]));
        let mut params = self.start(join.block, &types);
        self.sum = params[params.len() - 1];
        for (&cell, value) in join.cells.iter().zip(params.split_off(extra)) {
            self.receive(cell, value);
        }
        params
    }

    /// Writes one path to `join`, and goes back to the checksum that it started from.
    pub(super) fn arm(&mut self, join: &Join, write: impl FnOnce(&mut Self)) {
        let sum = self.sum;
        self.scoped(|this| {
            write(this);
            emit!(this, "jump {}", this.edge(join, &[]));
        });
        self.sum = sum;
    }

    /// Runs what `write` writes if `condition` is not zero.
    pub(super) fn when(&mut self, condition: Value, write: impl FnOnce(&mut Self)) {
        let (then, join) = (self.new_block(), self.new_join());
        emit!(self, "brif {condition}, {then}, {}", self.edge(&join, &[]));
        self.start(then, &[]);
        self.arm(&join, write);
        self.arrive(&join, 0);
    }

    /// Writes a cold block that makes a call and rejoins.
    pub(super) fn slow_path(&mut self) {
        let condition = self.condition();
        let (slow, join) = (self.new_block(), self.new_join());
        emit!(self, "brif {condition}, {slow}, {}", self.edge(&join, &[]));
        self.start_cold(slow);
        self.arm(&join, |this| {
            this.call();
            this.statements(1);
        });
        self.arrive(&join, 0);
    }

    /// Writes a stretch of code that no pointer leaves, and that is left only at its end or by a throw.
    pub(super) fn extent<T>(&mut self, write: impl FnOnce(&mut Self) -> T) -> T {
        self.scoped(|this| {
            this.context.extent += 1;
            this.context.exit = None;
            write(this)
        })
    }

    pub(super) fn branch(&mut self) {
        let condition = self.condition();
        if self.dice().chance(40) {
            return self.when(condition, |this| this.statements(3));
        }
        let (arms, join) = ([self.new_block(), self.new_block()], self.new_join());
        emit!(self, "brif {condition}, {}, {}", arms[0], arms[1]);
        self.write_arms(&arms, &join);
    }

    pub(super) fn switch(&mut self) {
        let arms: Vec<_> = (0..self.dice().between(2, 3)).map(|_| self.new_block()).collect();
        let join = self.new_join();
        let index = if self.dice().chance(50) {
            self.number(I32)
        } else {
            op!(self, "ireduce.i32 {}", self.index(5))
        };
        let mut targets: Vec<_> = arms.iter().map(Block::to_string).collect();
        targets.extend([self.edge(&join, &[]), arms[0].to_string()]);
        targets.rotate_left(self.dice().below(4) as usize);
        emit!(self, "br_table {index}, {}, [{}]", targets[0], targets[1..].join(", "));
        self.write_arms(&arms, &join);
    }

    fn write_arms(&mut self, arms: &[Block], join: &Join) {
        for &arm in arms {
            self.start(arm, &[]);
            self.arm(join, |this| this.statements(2));
        }
        self.arrive(join, 0);
    }

    /// Perhaps breaks out of a loop, throws or returns.
    pub(super) fn leave_early(&mut self) -> Option<()> {
        let throws = self.context.may_throw && self.dice().chance(80);
        if throws && self.dice().uses(Feature::Traps, 85) {
            self.risk_trap();
            return Some(());
        }
        if !throws && self.context.exit.is_none() && (self.context.extent > 0 || self.is_main()) {
            return None;
        }
        let (condition, leave, stay, sum) =
            (self.condition(), self.new_block(), self.new_block(), self.sum);
        emit!(self, "brif {condition}, {leave}, {stay}");
        self.start(leave, &[]);
        self.scoped(|this| match this.context.exit.clone() {
            _ if throws => this.throw(),
            Some(exit) => emit!(this, "jump {}", this.edge(&exit, &[])),
            None => this.leave(),
        });
        self.start(stay, &[]);
        self.sum = sum;
        Some(())
    }

    /// A loop of 1 to `trips` trips, from `from` by `step` until it comes to `to`.
    pub(super) fn count(
        &mut self,
        from: Value,
        to: Value,
        step: i64,
        trips: u32,
        write: impl FnOnce(&mut Self, Value),
    ) {
        let (header, exit) = (self.join_of(Vec::new()), self.join_of(Vec::new()));
        emit!(self, "jump {}", self.edge(&header, &[from]));
        self.scoped(|this| {
            this.context.loops.push(trips);
            let counter = this.arrive(&header, 1)[0];
            write(this, counter);
            let next = op!(this, "iadd {counter}, {}", this.word(step));
            let code = this.dice().pick(&["ne", if step > 0 { "ult" } else { "ugt" }]);
            let more = op!(this, "icmp {code} {next}, {to}");
            emit!(this, "brif {more}, {}, {}", this.edge(&header, &[next]), this.edge(&exit, &[]));
        });
        self.arrive(&exit, 0);
    }

    /// A loop that tests first, may never run, and carries values from trip to trip.
    pub(super) fn repeat(&mut self) {
        let (header, body, exit) = (self.new_join(), self.new_block(), self.new_join());
        let (zero, bound) = (self.word(0), self.dice().between(1, 4));
        let bound = if self.dice().chance(50) { self.word(bound) } else { self.index(5) };
        emit!(self, "jump {}", self.edge(&header, &[zero]));
        self.scoped(|this| {
            this.context.loops.push(5);
            let counter = this.arrive(&header, 1)[0];
            this.hold(counter, Kind::Number(I64));
            let more =
                op!(this, "icmp {} {counter}, {bound}", this.dice().pick(&["slt", "ult", "ne"]));
            emit!(this, "brif {more}, {body}, {}", this.edge(&exit, &[]));
            this.start(body, &[]);
            this.context.exit = Some(exit.clone());
            this.statements(4);
            let next = op!(this, "iadd {counter}, {}", this.word(1));
            emit!(this, "jump {}", this.edge(&header, &[next]));
        });
        self.arrive(&exit, 0);
    }

    /// A few blocks that branch to each other at random until a counter runs out. It may be irreducible.
    pub(super) fn tangle(&mut self) {
        let (states, exit) = ([self.new_join(), self.new_join(), self.new_join()], self.new_join());
        let (steps, condition) = (self.word(4), self.condition());
        let [first, second] = [0, 1].map(|state| self.edge(&states[state], &[steps]));
        emit!(self, "brif {condition}, {first}, {second}");
        for (index, state) in states.iter().enumerate() {
            self.scoped(|this| {
                this.context.loops.push(4);
                let steps = this.arrive(state, 1)[0];
                this.statements(2);
                let (left, go_on) =
                    (op!(this, "iadd {steps}, {}", this.word(-1)), this.new_block());
                emit!(this, "brif {left}, {go_on}, {}", this.edge(&exit, &[]));
                this.start(go_on, &[]);
                let (condition, other) = (this.condition(), this.dice().below(3) as usize);
                let [next, other] =
                    [(index + 1) % 3, other].map(|to| this.edge(&states[to], &[left]));
                emit!(this, "brif {condition}, {next}, {other}");
            });
        }
        self.arrive(&exit, 0);
    }

    /// Follows the links of a list, which may be a ring, for a few steps.
    pub(super) fn walk(&mut self) -> Option<()> {
        let (head, pointer) = self.find_pointer(|_| true)?;
        let Form::Record(fields) = self.shape(pointer.to).form else { return None };
        let (offset, link, next) = fields.into_iter().find_map(|(offset, field)| {
            let Form::Cell(link) = self.shape(field).form else { return None };
            let Kind::Pointer(next) = link.kind else { return None };
            (next.to == pointer.to).then_some((offset, link, next))
        })?;
        let readonly = pointer.readonly || next.readonly;
        let node = Pointer { readonly, ..Pointer::new(pointer.to, Life::Extent) };
        let (header, body, exit) = (self.new_join(), self.new_block(), self.new_join());
        let steps = self.word(4);
        emit!(
            self,
            "brif {head}, {}, {}",
            self.edge(&header, &[head, steps]),
            self.edge(&exit, &[])
        );
        self.scoped(|this| {
            this.context.loops.push(4);
            let params = this.arrive(&header, 2);
            this.hold(params[0], Kind::Pointer(node));
            this.statements(3);
            let place = Place::new(params[0], node).part(offset, pointer.to);
            let next = op!(this, "load.{} notrap {place}", link.ty());
            let next = this.take_off(link.disguise, next);
            let left = op!(this, "iadd {}, {}", params[1], this.word(-1));
            let done = this.edge(&exit, &[]);
            emit!(this, "brif {left}, {body}, {done}");
            this.start(body, &[]);
            emit!(this, "brif {next}, {}, {done}", this.edge(&header, &[next, left]));
        });
        self.arrive(&exit, 0);
        Some(())
    }
}

//! Functions from entry to return, and calls of every form.

use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{Type, Value};

use super::builder::{Builder, list};
use super::dice::Feature;
use super::objects::Place;
use super::types::{Cell, Kind, Life, Pointer, Signature, SignatureId, Types};
use super::world::{Role, World};
use crate::exceptions::THROW;

/// How many calls in one run may ignore the allowances.
const FUEL: u64 = 6;

/// Room for any machine's `jmp_buf`.
const JUMP_BUFFER: u32 = 512;

impl Role {
    pub(super) fn signature(self, world: &World) -> String {
        let types = &world.types;
        match self {
            Self::Ordinary(id) => types.spell(&types.signatures[id]),
            Self::Compare(_) => format!("(i64, i64) -> {} system_v", world.c_int()),
            Self::Kernel(_) => "(i64, i64, i64, i64, i64, i64, i64) -> i64 system_v".into(),
            Self::Allocate { .. } | Self::Arrays => "(i64) -> i64 system_v".into(),
            Self::Operator(_) | Self::Prepend => "(i64, i64) -> i64 system_v".into(),
            Self::Protect(id) => types.spell(&protector_of(id, types)),
        }
    }
}

/// The signature of a function that takes the arguments of `id` and a function to call with them.
fn protector_of(id: SignatureId, types: &Types) -> Signature {
    let Signature { mut params, has_depth, by_value, .. } = types.signatures[id].clone();
    params.extend(by_value.map(|_| Cell::plain(Kind::Number(I64))));
    params.push(Cell::plain(Kind::Function(id)));
    Signature { params, has_depth, has_sum: true, ..Signature::default() }
}

pub(super) fn param_types(signature: &Signature) -> Vec<Type> {
    let cells = signature.params.iter().map(|cell| cell.ty());
    let depth = signature.has_depth.then_some(I32);
    depth.into_iter().chain(cells).chain(signature.by_value.map(|_| I64)).collect()
}

pub(super) fn result_types(signature: &Signature) -> Vec<Type> {
    let cells = signature.results.iter().map(|cell| cell.ty());
    signature.has_sum.then_some(I64).into_iter().chain(cells).collect()
}

impl Builder<'_> {
    pub(super) fn is_main(&self) -> bool {
        self.function.role == Role::Ordinary(self.world.types.main_signature())
    }

    pub(super) fn write_ordinary(&mut self, id: SignatureId) {
        let signature = self.world.types.signatures[id].clone();
        let entry = self.new_block();
        let mut params = self.start(entry, &param_types(&signature)).into_iter();
        self.sum = self.word(id.as_u32());
        self.depth = params.by_ref().take(signature.has_depth.into()).next();
        for (&cell, value) in signature.params.iter().zip(&mut params) {
            self.receive(cell, value);
        }
        if let Some((value, record)) = params.next().zip(signature.by_value) {
            self.hold_new(value, Pointer::new(record, Life::Extent));
        }
        self.context.may_throw = signature.throws;
        self.signature = signature;

        if self.is_main() {
            self.write_main();
        } else {
            self.statements(4);
            if self.context.may_throw {
                self.leave_early();
            }
            if !self.dice().uses(Feature::TailCalls, 50) {
                self.recurse(Self::call_with);
            }
            self.statements(5);
        }
        self.leave();
    }

    /// Makes objects, calls much, and reads back what the calls did.
    fn write_main(&mut self) {
        self.declare_object();
        for _ in 0..self.dice().between(3, 6) {
            self.statements(3);
            self.call();
        }
        for _ in 0..3 {
            if let Some((address, pointer)) = self.find_pointer(|pointer| !pointer.nullable) {
                self.observe_all(Place::new(address, pointer));
            }
        }
        let total = self.world.word("%total", 0);
        let total = op!(self, "load.i64 notrap {}", self.data_address(total));
        self.observe(total, I64);
    }

    /// Adds the checksum to a data object that `%main` reads.
    pub(super) fn publish_sum(&mut self) {
        let total = self.world.word("%total", 0);
        let total = self.data_address(total);
        let sum = op!(self, "iadd {}, {}", op!(self, "load.i64 notrap {total}"), self.sum);
        emit!(self, "store notrap {sum}, {total}");
    }

    /// Returns, perhaps by a tail call.
    pub(super) fn leave(&mut self) {
        if self.signature.is_tail && self.dice().has(Feature::TailCalls) {
            self.recurse(|this, id, depth| {
                this.publish_sum();
                let (form, call) = this.prepare_call(id, depth, Life::Caller);
                emit!(this, "return_{form} {call}");
                // No path leads on from here: passes must bear unreachable code.
                let unreachable = this.new_block();
                this.start(unreachable, &[]);
            });
        }
        let mut results = Vec::from_iter(self.signature.has_sum.then_some(self.sum));
        if results.is_empty() && self.dice().chance(60) {
            self.publish_sum();
        }
        results.extend(self.signature.results.clone().into_iter().map(|cell| self.supply(cell)));
        emit!(self, "return {}", list(&results));
    }

    /// Has `call` call a function of this one's signature, while there is depth or fuel left.
    fn recurse(&mut self, call: impl FnOnce(&mut Self, SignatureId, Option<Value>)) {
        let Role::Ordinary(id) = self.function.role else { return };
        if let Some(depth) = self.depth.take() {
            let is_positive = op!(self, "icmp sgt {depth}, {}", self.constant(I32, 0));
            self.when(is_positive, |this| {
                let less = op!(this, "iadd {depth}, {}", this.constant(I32, -1));
                call(this, id, Some(less));
            });
        } else if self.signature.is_tail && self.dice().chance(40) {
            self.spend_fuel(|this| call(this, id, None));
        }
    }

    fn spend_fuel(&mut self, write: impl FnOnce(&mut Self)) {
        let fuel = self.world.word("%fuel", FUEL);
        let fuel = self.data_address(fuel);
        let left = op!(self, "load.i64 notrap {fuel}");
        self.when(left, |this| {
            emit!(this, "store notrap {}, {fuel}", op!(this, "iadd {left}, {}", this.word(-1)));
            write(this);
        });
    }

    /// Calls some function, if the allowance or the fuel lets it.
    pub(super) fn call(&mut self) -> Option<()> {
        let held =
            self.find(|held| if let Kind::Function(id) = held.kind { Some(id) } else { None });
        let id = match held {
            Some((_, id)) if self.dice().chance(60) => id,
            _ => self.world.types.any_signature(&mut self.world.dice),
        };
        let throws = self.world.types.signatures[id].throws;
        if throws && !self.context.may_throw && self.dice().has(Feature::Traps) {
            return None;
        }
        let trips: u32 = self.context.loops.iter().product();
        let cost = self.world.types.signatures[id].cost() * trips;
        if let Some(left) = self.signature.allowance.checked_sub(cost) {
            self.signature.allowance = left;
            self.call_with(id, None);
        } else if self.dice().uses(Feature::Recursion, 30) && self.context.nesting < 3 {
            self.spend_fuel(|this| this.call_with(id, None));
        } else {
            return None;
        }
        Some(())
    }

    pub(super) fn arguments(
        &mut self,
        id: SignatureId,
        depth: Option<Value>,
        life: Life,
    ) -> Vec<Value> {
        let signature = self.world.types.signatures[id].clone();
        let mut args = Vec::new();
        if signature.has_depth {
            args.push(depth.unwrap_or_else(|| op!(self, "ireduce.i32 {}", self.index(4))));
        }
        args.extend(signature.params.iter().map(|cell| self.supply(cell.borrowing(life))));
        if let Some(record) = signature.by_value {
            args.push(self.pointer(Pointer { readonly: true, ..Pointer::new(record, life) }));
        }
        args
    }

    /// The opcode and the operands of a call, whose pointers live at least for `life`.
    fn prepare_call(
        &mut self,
        id: SignatureId,
        depth: Option<Value>,
        life: Life,
    ) -> (&'static str, String) {
        let args = list(&self.arguments(id, depth, life));
        let held = self.find(|held| (held.kind == Kind::Function(id)).then_some(()));
        match held.filter(|_| self.dice().chance(80)) {
            Some((callee, ())) => {
                let signature = self.signature_ref(id);
                ("call_indirect", format!("{signature}, {callee}({args})"))
            }
            None => ("call", format!("{}({args})", self.reference(Role::Ordinary(id), false))),
        }
    }

    fn call_with(&mut self, id: SignatureId, depth: Option<Value>) {
        let signature = self.world.types.signatures[id].clone();
        let must_catch = signature.throws && !self.context.may_throw;
        if self.dice().has(Feature::Longjmp)
            && signature.throws
            && (must_catch || self.dice().chance(30))
        {
            let mut args = self.arguments(id, depth, Life::Extent);
            args.push(self.function_pointer(id, false));
            let sum = op!(
                self,
                "call {}({}){}",
                self.helper(Role::Protect(id)),
                list(&args),
                self.stack_map()
            );
            return self.observe(sum, I64);
        }
        if !must_catch
            && self.dice().uses(Feature::Misfits, 50)
            && self.misfit_call(id, depth).is_some()
        {
            return;
        }
        let (form, call) = self.prepare_call(id, depth, Life::Extent);
        if must_catch || self.dice().uses(Feature::Exceptions, 35) {
            return self.try_call(id, form, &call, must_catch);
        }
        let call = format!("{form} {call}{}", self.stack_map());
        let results = self.define_many(result_types(&signature).len(), &call);
        self.receive_results(&signature, &results);
    }

    pub(super) fn receive_results(&mut self, signature: &Signature, results: &[Value]) {
        let (sum, results) = results.split_at(results.len().min(signature.has_sum.into()));
        if let Some(&sum) = sum.first().filter(|_| self.dice().chance(90)) {
            self.observe(sum, I64);
        }
        for (cell, &value) in signature.results.iter().zip(results) {
            self.receive(cell.borrowing(Life::Extent), value);
        }
    }

    fn try_call(&mut self, id: SignatureId, form: &str, call: &str, must_catch: bool) {
        let signature = self.world.types.signatures[id].clone();
        let types = result_types(&signature);
        let (normal, handler, join) = (self.new_block(), self.new_block(), self.new_join());
        let returned: Vec<_> = (0..types.len()).map(|index| format!("ret{index}")).collect();
        let mut handlers = vec![format!("tag{}: {handler}(exn0)", self.dice().below(2))];
        if must_catch || self.dice().chance(40) {
            let straight_on = self.edge(&join, &[]);
            let target =
                if self.dice().chance(50) { straight_on } else { format!("{handler}(exn0)") };
            handlers.push(format!("default: {target}"));
        }
        // A `try_call` names its signature after the arguments.
        let call =
            call.strip_prefix("sig").and_then(|c| c.split_once(", ")).map_or(call, |(_, c)| c);
        let (reference, returned) = (self.signature_ref(id), returned.join(", "));
        emit!(
            self,
            "try_{form} {call}, {reference}, {normal}({returned}), [{}]{}",
            handlers.join(", "),
            self.stack_map()
        );

        let results = self.start(normal, &types);
        self.arm(&join, |this| this.receive_results(&signature, &results));
        let payload = self.start(handler, &[I64])[0];
        self.arm(&join, |this| {
            this.observe(payload, I64);
            this.statements(3);
        });
        self.arrive(&join, 0);
    }

    /// Traps now and then, by an instruction whose result nothing uses.
    pub(super) fn risk_trap(&mut self) {
        let divisor = self.index(5);
        match self.dice().below(5) {
            0 => emit!(self, "trapz {divisor}, user3"),
            1 => emit!(self, "trapnz {}, user4", op!(self, "icmp eq {divisor}, {}", self.word(3))),
            2 if let Some((pointer, _)) = self.find_pointer(|pointer| pointer.nullable) => {
                op!(self, "load.i8 {pointer}");
            }
            _ => {
                let opcode = self.dice().pick(&["udiv", "sdiv", "urem", "srem"]);
                op!(self, "{opcode} {}, {divisor}", self.number(I64));
            }
        }
    }

    /// Traps, throws the checksum, or jumps to the innermost protector.
    pub(super) fn throw(&mut self) {
        if self.dice().has(Feature::Exceptions) {
            let tag = self.dice().below(2);
            let args = [self.word(tag), self.sum];
            self.call_library(THROW, &args);
        } else if self.dice().has(Feature::Traps) {
            self.publish_sum();
        } else {
            self.publish_sum();
            let innermost = self.world.word("%innermost", 0);
            let buffer = op!(self, "load.i64 notrap {}", self.data_address(innermost));
            let code = self.constant(I32, 1);
            self.call_library("longjmp", &[buffer, code]);
        }
        emit!(self, "trap user2");
    }

    pub(super) fn write_protector(&mut self, id: SignatureId) {
        let [entry, run, done] = [(); 3].map(|()| self.new_block());
        let params = self.start(entry, &param_types(&protector_of(id, &self.world.types)));
        let (callee, args) = (params[params.len() - 1], &params[..params.len() - 1]);
        // Only memory is sure to survive the jump: the outer buffer, the outcome, then this buffer.
        let (state, innermost) =
            (self.new_slot(16 + JUMP_BUFFER), self.world.word("%innermost", 0));
        let innermost = self.data_address(innermost);
        let buffer = op!(self, "iadd {state}, {}", self.word(16));
        emit!(self, "store {}, {state}", op!(self, "load.i64 {innermost}"));
        emit!(self, "store {}, {state}+8", self.word(1));
        emit!(self, "store {buffer}, {innermost}");
        emit!(self, "brif {}, {done}, {run}", self.call_library("_setjmp", &[buffer])[0]);

        self.start(run, &[]);
        emit!(self, "store {}, {state}+8", self.word(2));
        let signature = self.world.types.signatures[id].clone();
        let call = format!("call_indirect {}, {callee}({})", self.signature_ref(id), list(args));
        let results = self.define_many(result_types(&signature).len(), &call);
        let outcome = if signature.has_sum { results[0] } else { self.word(3) };
        emit!(self, "store {outcome}, {state}+8");
        emit!(self, "jump {done}");

        self.start(done, &[]);
        emit!(self, "store {}, {innermost}", op!(self, "load.i64 {state}"));
        emit!(self, "return {}", op!(self, "load.i64 {state}+8"));
    }

    pub(super) fn function_pointer(&mut self, id: SignatureId, usual: bool) -> Value {
        match self.find(|held| (held.kind == Kind::Function(id)).then_some(())) {
            Some((value, ())) if !usual && self.dice().chance(50) => value,
            _ => op!(self, "func_addr.i64 {}", self.reference(Role::Ordinary(id), usual)),
        }
    }

    /// A reference to the one function that has `role`.
    pub(super) fn helper(&mut self, role: Role) -> String {
        self.reference(role, true)
    }

    fn reference(&mut self, role: Role, usual: bool) -> String {
        let name = self.world.function(role, self.home(), usual);
        self.function_ref(&name, &role.signature(self.world))
    }

    fn signature_ref(&mut self, id: SignatureId) -> String {
        self.entity("sig", Role::Ordinary(id).signature(self.world))
    }
}

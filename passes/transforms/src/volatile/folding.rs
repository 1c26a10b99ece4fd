//! What Cranelift's optimizer may come to find equal. Each answer errs towards `true`.

use clipo_analysis::{
    Access, AffineAddress, Base, Cfg, Pointer, Visibility, is_pure, visibility_of,
};
use clipo_ir::{Body, Symbols};
use cranelift_codegen::ir::{Opcode, Value, ValueDef};

/// How many instructions deep a stored value is followed.
const MAX_DEPTH: u32 = 4;

#[derive(Clone, Copy)]
pub(super) struct Address {
    parts: AffineAddress,
    /// It is a constant distance from something that nothing else will be found to equal.
    is_opaque: bool,
}

impl Address {
    pub(super) fn may_equal(&self, other: &Self) -> bool {
        let distance = self.parts.distance_to(other.parts);
        distance.map_or(!self.is_opaque || !other.is_opaque, |distance| distance == 0)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Folding<'a> {
    pub(super) symbols: &'a Symbols,
    pub(super) body: &'a Body,
    pub(super) cfg: &'a Cfg,
}

impl Folding<'_> {
    /// Takes the address of `access` apart, for comparing.
    pub(super) fn address_of(self, access: &Access) -> Address {
        let parts = AffineAddress::of(self.body, access.address, 0);
        let is_opaque = match parts.fixed_base() {
            Some(Base::Value(value)) => self.is_opaque(value),
            base => base.is_some(),
        };
        Address { parts, is_opaque }
    }

    /// Whether `stored` may turn out to be `held`, which an earlier access has loaded or stored.
    pub(super) fn may_write_back(self, stored: Value, held: Value) -> bool {
        let [stored, held] = [stored, held].map(|it| self.body.func().dfg.resolve_aliases(it));
        !self.is_opaque(held) || self.may_become(stored, held, MAX_DEPTH)
    }

    fn may_become(self, value: Value, opaque: Value, depth: u32) -> bool {
        let func = self.body.func();
        let Pointer { base: Base::Value(value), offset } = Pointer::of(self.body, value) else {
            return false;
        };
        let maker = func.dfg.value_def(value).inst().filter(|&it| is_pure(func, it));
        match (maker.map(|it| func.dfg.inst_args(it)), depth.checked_sub(1)) {
            _ if value == opaque => offset == 0,
            _ if self.is_opaque(value) => false,
            // It takes a constant, such as the zero of `x | 0`, for an operation to change nothing.
            (Some(&[x, y]), Some(depth)) => [(x, y), (y, x)].into_iter().any(|(own, other)| {
                self.may_become(own, opaque, depth) && !self.is_variable(other, opaque, depth)
            }),
            (Some(operands), Some(depth)) => {
                operands.iter().any(|&it| self.may_become(it, opaque, depth))
            }
            _ => true,
        }
    }

    /// Whether `value` surely stays something that is neither a constant nor `other`.
    fn is_variable(self, value: Value, other: Value, depth: u32) -> bool {
        let func = self.body.func();
        let Base::Value(value) = Pointer::of(self.body, value).base else { return true };
        let Some((maker, depth)) = func.dfg.value_def(value).inst().zip(depth.checked_sub(1))
        else {
            return value != other && self.is_opaque(value);
        };
        match (func.dfg.insts[maker].opcode(), func.dfg.inst_args(maker)) {
            (Opcode::Uextend | Opcode::Sextend, &[x]) => self.is_variable(x, other, depth),
            (Opcode::Imul, &[x, y]) => [x, y].iter().all(|&it| self.is_variable(it, other, depth)),
            _ => value != other && self.is_opaque(value),
        }
    }

    /// Whether Cranelift surely finds `value` equal to no value but itself.
    fn is_opaque(self, value: Value) -> bool {
        let func = self.body.func();
        match func.dfg.value_def(value) {
            ValueDef::Param(block, _) if func.layout.entry_block() == Some(block) => true,
            // It removes a parameter only if all the arguments are one value, and before it folds.
            ValueDef::Param(block, position) => {
                let args = self.cfg.preds(block).iter().map(|edge| edge.arg(func, position));
                let mut makers = args.take(4).filter_map(|arg| {
                    let arg = func.dfg.resolve_aliases(arg.as_value()?);
                    let is_parameter = matches!(func.dfg.value_def(arg), ValueDef::Param(home, _)
                        if func.layout.entry_block() != Some(home));
                    (!is_parameter).then_some(arg)
                });
                makers.next().is_some_and(|first| makers.any(|other| other != first))
            }
            def => {
                let maker = def.unwrap_inst();
                // This pass keeps such a load from being forwarded.
                let stays = |it| visibility_of(self.symbols, self.body, it) == Visibility::Unknown;
                func.dfg.insts[maker].opcode().is_call()
                    || Access::of(func, maker).is_some_and(stays)
            }
        }
    }
}

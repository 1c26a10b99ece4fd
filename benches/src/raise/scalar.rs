//! Operations on scalars, and those that a vector does in each lane by itself.

use cranelift_codegen::ir::condcodes::FloatCC;
use cranelift_codegen::ir::{Inst, InstructionData, Opcode, Type};

use super::function::Writer;
use super::{Typed, type_name, with_lanes};

/// What LLVM has that does just the same as an opcode.
enum Counterpart {
    Operator(&'static str),
    Cast(&'static str),
    Intrinsic(&'static str),
    /// An intrinsic with a last operand that says whether some input gives poison.
    Flagged(&'static str),
}

fn counterpart(opcode: Opcode) -> Option<Counterpart> {
    use Counterpart::{Cast, Flagged, Intrinsic, Operator};
    Some(match opcode {
        Opcode::Iadd => Operator("add"),
        Opcode::Isub => Operator("sub"),
        Opcode::Imul => Operator("mul"),
        Opcode::Fadd => Operator("fadd"),
        Opcode::Fsub => Operator("fsub"),
        Opcode::Fmul => Operator("fmul"),
        Opcode::Fdiv => Operator("fdiv"),
        Opcode::Uextend => Cast("zext"),
        Opcode::Sextend => Cast("sext"),
        Opcode::Ireduce => Cast("trunc"),
        Opcode::Fpromote => Cast("fpext"),
        Opcode::Fdemote => Cast("fptrunc"),
        Opcode::FcvtFromUint => Cast("uitofp"),
        Opcode::FcvtFromSint => Cast("sitofp"),
        Opcode::Bitcast => Cast("bitcast"),
        Opcode::Smin => Intrinsic("smin"),
        Opcode::Umin => Intrinsic("umin"),
        Opcode::Smax => Intrinsic("smax"),
        Opcode::Umax => Intrinsic("umax"),
        Opcode::UaddSat => Intrinsic("uadd.sat"),
        Opcode::SaddSat => Intrinsic("sadd.sat"),
        Opcode::UsubSat => Intrinsic("usub.sat"),
        Opcode::SsubSat => Intrinsic("ssub.sat"),
        Opcode::Bitrev => Intrinsic("bitreverse"),
        Opcode::Bswap => Intrinsic("bswap"),
        Opcode::Popcnt => Intrinsic("ctpop"),
        Opcode::Sqrt => Intrinsic("sqrt"),
        Opcode::Fma => Intrinsic("fma"),
        Opcode::Fabs => Intrinsic("fabs"),
        Opcode::Fcopysign => Intrinsic("copysign"),
        Opcode::Fmin => Intrinsic("minimum"),
        Opcode::Fmax => Intrinsic("maximum"),
        Opcode::Ceil => Intrinsic("ceil"),
        Opcode::Floor => Intrinsic("floor"),
        Opcode::Trunc => Intrinsic("trunc"),
        Opcode::Nearest => Intrinsic("nearbyint"),
        Opcode::FcvtToUintSat => Intrinsic("fptoui.sat"),
        Opcode::FcvtToSintSat => Intrinsic("fptosi.sat"),
        Opcode::Iabs => Flagged("abs"),
        Opcode::Clz => Flagged("ctlz"),
        Opcode::Ctz => Flagged("cttz"),
        _ => return None,
    })
}

fn float_predicate(cond: FloatCC) -> String {
    match cond {
        FloatCC::NotEqual => "une".into(),
        FloatCC::Equal
        | FloatCC::LessThan
        | FloatCC::LessThanOrEqual
        | FloatCC::GreaterThan
        | FloatCC::GreaterThanOrEqual => format!("o{cond}"),
        _ => cond.to_string(),
    }
}

impl Writer<'_> {
    /// The one result of `inst`, if it is such an operation.
    pub(super) fn scalar(&mut self, inst: Inst, args: &[Typed]) -> Option<Typed> {
        let dfg = &self.func.dfg;
        let ty = self.type_of(*dfg.inst_results(inst).first()?);
        let name = &type_name(ty);
        let opcode = dfg.insts[inst].opcode();
        if let Some(counterpart) = counterpart(opcode) {
            return Some(match counterpart {
                Counterpart::Operator(operator) => self.binary(operator, &args[0], &args[1]),
                Counterpart::Cast(operator) => self.cast(operator, &args[0], name),
                Counterpart::Intrinsic(intrinsic) => self.intrinsic(name, intrinsic, args),
                Counterpart::Flagged(intrinsic) => self.without_poison(intrinsic, &args[0]),
            });
        }
        let bits = match dfg.insts[inst] {
            InstructionData::UnaryImm { imm, .. } => (imm.bits() as u64).into(),
            InstructionData::UnaryIeee16 { imm, .. } => imm.bits().into(),
            InstructionData::UnaryIeee32 { imm, .. } => imm.bits().into(),
            InstructionData::UnaryIeee64 { imm, .. } => imm.bits().into(),
            InstructionData::UnaryConst { constant_handle, .. } => {
                let bytes = dfg.constants.get(constant_handle).as_slice().iter();
                bytes.rfold(0, |bits, &byte| bits << 8 | u128::from(byte))
            }
            InstructionData::IntCompare { cond, .. } => {
                return Some(self.verdict(&format!("icmp {cond}"), args, ty));
            }
            InstructionData::FloatCompare { cond, .. } => {
                return Some(self.verdict(&format!("fcmp {}", float_predicate(cond)), args, ty));
            }
            _ => return self.compound(inst, opcode, args, ty),
        };
        Some(self.cast("bitcast", &Typed::new(format!("i{}", ty.bits()), bits), name))
    }

    /// An operation that takes LLVM several steps.
    fn compound(&mut self, inst: Inst, opcode: Opcode, args: &[Typed], ty: Type) -> Option<Typed> {
        let name = &type_name(ty);
        let operand_type = |index| self.type_of(self.func.dfg.inst_args(inst)[index]);
        let first = args.first()?;
        Some(match opcode {
            Opcode::Ineg => self.binary("sub", &Typed::constant(ty, 0), first),
            Opcode::Fneg => self.emit(name, format!("fneg {first}")),
            Opcode::Band | Opcode::Bor | Opcode::Bxor | Opcode::Bnot | Opcode::Bitselect => {
                self.bitwise(opcode, args, ty)
            }
            Opcode::Ishl | Opcode::Ushr | Opcode::Sshr | Opcode::Rotl | Opcode::Rotr => {
                self.shift(opcode, args, ty, operand_type(1))
            }
            Opcode::Udiv | Opcode::Sdiv | Opcode::Urem | Opcode::Srem => {
                self.division(opcode, first, &args[1], ty)
            }
            Opcode::Select | Opcode::SelectSpectreGuard => {
                let test = self.is_nonzero(first);
                self.emit(name, format!("select {test}, {}, {}", args[1], args[2]))
            }
            Opcode::Bmask => {
                let test = self.is_nonzero(first);
                self.cast("sext", &test, name)
            }
            Opcode::Cls => {
                let sign = self.binary("ashr", first, &Typed::constant(ty, ty.bits() - 1));
                let differing = self.binary("xor", first, &sign);
                let count = self.without_poison("ctlz", &differing);
                self.binary("sub", &count, &Typed::constant(ty, 1))
            }
            Opcode::Umulhi | Opcode::Smulhi => {
                let wide = ty.double_width()?;
                let extension = if opcode == Opcode::Umulhi { "zext" } else { "sext" };
                let [a, b] =
                    [0, 1].map(|index| self.cast(extension, &args[index], &type_name(wide)));
                let product = self.binary("mul", &a, &b);
                self.high_half(&product, wide)?
            }
            Opcode::Iconcat => {
                let [low, high] = [0, 1].map(|index| self.cast("zext", &args[index], name));
                let high = self.binary("shl", &high, &Typed::constant(ty, ty.bits() / 2));
                self.binary("or", &low, &high)
            }
            Opcode::UaddOverflowTrap => {
                let [sum, overflows] = self.with_overflow("uadd", args);
                self.trap_if(&overflows);
                sum
            }
            Opcode::FcvtToUint | Opcode::FcvtToSint => {
                self.checked_conversion(first, ty, opcode == Opcode::FcvtToSint)
            }
            _ => return None,
        })
    }

    /// The results of `inst`, if it is an operation that has two.
    pub(super) fn with_two_results(&mut self, inst: Inst, args: &[Typed]) -> Option<[Typed; 2]> {
        let dfg = &self.func.dfg;
        let &[low, _] = dfg.inst_results(inst) else { return None };
        let opcode = dfg.insts[inst].opcode();
        if opcode == Opcode::Isplit {
            let half = self.type_of(low);
            let low = self.cast("trunc", &args[0], &type_name(half));
            return Some([low, self.high_half(&args[0], half.double_width()?)?]);
        }
        let [result, overflows] =
            self.with_overflow(opcode.to_string().strip_suffix("_overflow")?, args);
        Some([result, self.cast("zext", &overflows, "i8")])
    }

    fn with_overflow(&mut self, operation: &str, args: &[Typed]) -> [Typed; 2] {
        let ty = &args[0].ty;
        let pair =
            self.intrinsic(&format!("{{{ty}, i1}}"), &format!("{operation}.with.overflow"), args);
        [self.field(&pair, 0, ty), self.field(&pair, 1, "i1")]
    }

    fn high_half(&mut self, value: &Typed, ty: Type) -> Option<Typed> {
        let shifted = self.binary("lshr", value, &Typed::constant(ty, ty.lane_bits() / 2));
        Some(self.cast("trunc", &shifted, &type_name(ty.half_width()?)))
    }

    fn without_poison(&mut self, intrinsic: &str, value: &Typed) -> Typed {
        self.intrinsic(&value.ty, intrinsic, &[value.clone(), Typed::new("i1", false)])
    }

    /// A comparison gives 1 in a byte, or all ones in a lane.
    fn verdict(&mut self, comparison: &str, args: &[Typed], ty: Type) -> Typed {
        let truth =
            self.emit(&with_lanes(ty, "i1"), format!("{comparison} {}, {}", args[0], args[1].text));
        self.cast(if ty.is_vector() { "sext" } else { "zext" }, &truth, &type_name(ty))
    }

    /// CLIF has these for floats too.
    fn bitwise(&mut self, opcode: Opcode, args: &[Typed], ty: Type) -> Typed {
        let int = ty.as_int();
        let args: Vec<_> =
            args.iter().map(|arg| self.cast("bitcast", arg, &type_name(int))).collect();
        let bits = match opcode {
            Opcode::Bnot => self.binary("xor", &args[0], &Typed::constant(int, -1)),
            Opcode::Bitselect => {
                let differing = self.binary("xor", &args[1], &args[2]);
                let chosen = self.binary("and", &args[0], &differing);
                self.binary("xor", &chosen, &args[2])
            }
            _ => self.binary(&opcode.to_string()[1..], &args[0], &args[1]),
        };
        self.cast("bitcast", &bits, &type_name(ty))
    }

    /// CLIF takes the amount modulo the width, where LLVM gives poison.
    fn shift(&mut self, opcode: Opcode, args: &[Typed], ty: Type, amount_type: Type) -> Typed {
        let lane = ty.lane_type();
        let resize = if amount_type.bits() < lane.bits() { "zext" } else { "trunc" };
        let amount = self.cast(resize, &args[1], &type_name(lane));
        let amount = self.binary("and", &amount, &Typed::constant(lane, lane.bits() - 1));
        let amount = if ty.is_vector() { self.splat(&amount, ty) } else { amount };
        let value = &args[0];
        match opcode {
            Opcode::Ishl => self.binary("shl", value, &amount),
            Opcode::Ushr => self.binary("lshr", value, &amount),
            Opcode::Sshr => self.binary("ashr", value, &amount),
            _ => {
                let funnel = if opcode == Opcode::Rotl { "fshl" } else { "fshr" };
                self.intrinsic(&value.ty, funnel, &[value.clone(), value.clone(), amount])
            }
        }
    }

    /// What traps in CLIF is undefined in LLVM, so it is tested for.
    fn division(&mut self, opcode: Opcode, a: &Typed, b: &Typed, ty: Type) -> Typed {
        let equals = |this: &mut Self, value: &Typed, number: i128| {
            this.emit("i1", format!("icmp eq {value}, {number}"))
        };
        let is_zero = equals(self, b, 0);
        self.trap_if(&is_zero);
        let mut divisor = b.clone();
        if opcode == Opcode::Sdiv {
            let is_least = equals(self, a, -1 << (ty.bits() - 1));
            let negates = equals(self, b, -1);
            let overflows = self.binary("and", &is_least, &negates);
            self.trap_if(&overflows);
        } else if opcode == Opcode::Srem {
            // The remainder by 1 is 0 too, and cannot overflow.
            let negates = equals(self, b, -1);
            divisor =
                self.emit(&b.ty, format!("select {negates}, {}, {b}", Typed::constant(ty, 1)));
        }
        self.binary(&opcode.to_string(), a, &divisor)
    }

    /// Traps unless the whole part of `value` fits in `ty`.
    fn checked_conversion(&mut self, value: &Typed, ty: Type, is_signed: bool) -> Typed {
        let end = f64::from(ty.bits() - u32::from(is_signed)).exp2();
        // Below -2^53, no float lies between the least integer and the one before it.
        let before = if is_signed { (-end - 1.0).min((-end).next_down()) } else { -1.0 };
        let wide = self.cast("fpext", value, "double");
        for (cond, bound) in [("ule", before), ("uge", end)] {
            let is_outside =
                self.emit("i1", format!("fcmp {cond} {wide}, {:#018x}", bound.to_bits()));
            self.trap_if(&is_outside);
        }
        self.cast(if is_signed { "fptosi" } else { "fptoui" }, value, &type_name(ty))
    }
}

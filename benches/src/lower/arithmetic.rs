//! Instructions that only compute: operators, comparisons and conversions.

use anyhow::{Result, anyhow, bail, ensure};
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::I32;
use cranelift_codegen::ir::{InstBuilder, MemFlagsData, Opcode, Value};

use super::function::Lowering;
use super::tokens::Tokens;
use super::types::Ty;

impl<'t> Lowering<'_, 't> {
    pub(super) fn arithmetic(&mut self, opcode: &str, tokens: &mut Tokens<'t>) -> Result<Value> {
        Ok(match opcode {
            "icmp" => {
                let predicate = tokens.next();
                let condition: IntCC = predicate.parse().map_err(|()| anyhow!("no such test"))?;
                let (ty, a, b) = self.pair(tokens)?;
                ensure!(ty != Ty::Bool || !predicate.starts_with('s'), "`i1` has no sign here");
                self.cursor.ins().icmp(condition, a, b)
            }
            "fcmp" => {
                let condition = float_condition(tokens.next())?;
                let (_, a, b) = self.pair(tokens)?;
                self.cursor.ins().fcmp(condition, a, b)
            }
            "select" => {
                let mut next = || self.next_typed(tokens).inspect(|_| _ = tokens.eat(","));
                let (_, condition) = next()?;
                let (_, a) = next()?;
                let (_, b) = next()?;
                self.cursor.ins().select(condition, a, b)
            }
            "freeze" => self.next_typed(tokens)?.1,
            "fneg" => {
                let (_, value) = self.next_typed(tokens)?;
                self.cursor.ins().fneg(value)
            }
            "zext" | "sext" | "trunc" | "ptrtoint" | "inttoptr" | "bitcast" | "fpext"
            | "fptrunc" | "sitofp" | "uitofp" | "fptosi" | "fptoui" => {
                let (from, value) = self.next_typed(tokens)?;
                tokens.expect("to")?;
                self.convert(opcode, value, &from, &self.program.types.parse(tokens)?)?
            }
            _ => {
                let operator = operator(opcode)?;
                let (ty, a, b) = self.pair(tokens)?;
                let is_logic = matches!(opcode, "and" | "or" | "xor");
                ensure!(ty != Ty::Bool || is_logic, "arithmetic on `i1` is not supported");
                let (inst, dfg) = self.cursor.ins().Binary(operator, ty.clif()?, a, b);
                dfg.first_result(inst)
            }
        })
    }

    fn pair(&mut self, tokens: &mut Tokens<'t>) -> Result<(Ty, Value, Value)> {
        let (ty, a) = self.next_typed(tokens)?;
        tokens.expect(",")?;
        let b = self.next_value(tokens, &ty)?;
        Ok((ty, a, b))
    }

    fn convert(&mut self, opcode: &str, value: Value, from: &Ty, to: &Ty) -> Result<Value> {
        let ty = to.clif()?;
        // Back ends convert floats only to and from full words.
        let word = if ty.bits() < 32 { I32 } else { ty };
        let ins = self.cursor.ins();
        let converted = match opcode {
            "sext" if *from == Ty::Bool => ins.bmask(ty, value),
            "sext" => ins.sextend(ty, value),
            "fpext" => ins.fpromote(ty, value),
            "fptrunc" => ins.fdemote(ty, value),
            "sitofp" if *from == Ty::Bool => bail!("`i1` has no sign here"),
            "sitofp" => ins.fcvt_from_sint(ty, value),
            "uitofp" => ins.fcvt_from_uint(ty, value),
            "fptosi" => ins.fcvt_to_sint_sat(word, value),
            "fptoui" => ins.fcvt_to_uint_sat(word, value),
            "bitcast" if from != to => ins.bitcast(ty, MemFlagsData::new(), value),
            _ => value,
        };
        let resized = match self.cursor.func.dfg.value_type(converted).bits().cmp(&ty.bits()) {
            std::cmp::Ordering::Less => self.cursor.ins().uextend(ty, converted),
            std::cmp::Ordering::Equal => converted,
            std::cmp::Ordering::Greater => self.cursor.ins().ireduce(ty, converted),
        };
        Ok(if *to == Ty::Bool { self.cursor.ins().band_imm_u(resized, 1) } else { resized })
    }
}

fn operator(opcode: &str) -> Result<Opcode> {
    Ok(match opcode {
        "add" => Opcode::Iadd,
        "sub" => Opcode::Isub,
        "mul" => Opcode::Imul,
        "sdiv" => Opcode::Sdiv,
        "udiv" => Opcode::Udiv,
        "srem" => Opcode::Srem,
        "urem" => Opcode::Urem,
        "and" => Opcode::Band,
        "or" => Opcode::Bor,
        "xor" => Opcode::Bxor,
        "shl" => Opcode::Ishl,
        "lshr" => Opcode::Ushr,
        "ashr" => Opcode::Sshr,
        "fadd" => Opcode::Fadd,
        "fsub" => Opcode::Fsub,
        "fmul" => Opcode::Fmul,
        "fdiv" => Opcode::Fdiv,
        _ => bail!("the instruction `{opcode}` is not supported"),
    })
}

fn float_condition(predicate: &str) -> Result<FloatCC> {
    let in_clif = match predicate {
        "une" => "ne",
        "oeq" | "olt" | "ole" | "ogt" | "oge" => &predicate[1..],
        same => same,
    };
    in_clif.parse().map_err(|()| anyhow!("`{predicate}` is not supported"))
}

//! Addresses and accesses.
//!
//! CLIF's addresses are integers, and LLVM can say little of a pointer that it gets from one. So a sum
//! that serves as an address becomes a `getelementptr` on the operand that looks more like a base.

use clipo::analysis::{Access, definition};
use cranelift_codegen::ir::{AtomicRmwOp, Endianness, Inst, InstructionData, Opcode, Value};

use super::function::Writer;
use super::{Typed, global, type_name};

/// How many additions are looked through for a base.
const MAX_SUMS: usize = 6;

impl Writer<'_> {
    /// The results of `inst`, if it makes an address or touches memory.
    pub(super) fn memory(&mut self, inst: Inst, args: &[Typed]) -> Option<Vec<Typed>> {
        let func = self.func;
        let data = func.dfg.insts[inst];
        if let Some(access) = Access::of(func, inst) {
            return Some(self.access(data, &access, args).into_iter().collect());
        }
        let address = match data {
            InstructionData::NullAry { opcode: Opcode::Fence } => {
                self.line("fence seq_cst");
                return Some(Vec::new());
            }
            InstructionData::StackAddr { stack_slot, offset, .. } => {
                let slot = Typed::new("ptr", format!("%{stack_slot}"));
                self.displaced(&slot, &Typed::new("i64", i32::from(offset)))
            }
            InstructionData::Binary { opcode: Opcode::Iadd, args }
                if args.iter().any(|&arg| self.is_within_object(arg)) =>
            {
                self.pointer(func.dfg.first_result(inst))
            }
            _ => {
                let (symbol, offset) = self.body.address_taken(inst)?;
                let mut start = Typed::new("ptr", global(self.symbols, symbol));
                if data.opcode() == Opcode::TlsValue {
                    self.symbols.data(symbol)?;
                    start = self.intrinsic("ptr", "threadlocal.address", &[start]);
                }
                self.displaced(&start, &Typed::new("i64", offset))
            }
        };
        self.within_object.insert(func.dfg.first_result(inst));
        Some(vec![self.cast("ptrtoint", &address, "i64")])
    }

    fn access(&mut self, data: InstructionData, access: &Access, args: &[Typed]) -> Option<Typed> {
        let base = self.pointer(access.address);
        let at = self.displaced(&base, &Typed::new("i64", access.offset));
        let ty = type_name(access.ty);
        let align = if access.is_atomic { access.size } else { 1 };
        let (atomic, order) = if access.is_atomic { ("atomic ", " seq_cst") } else { ("", "") };
        match (data, access.loaded) {
            (InstructionData::AtomicRmw { op, .. }, _) => {
                let name = if op == AtomicRmwOp::Smin || op == AtomicRmwOp::Smax {
                    op.to_string()[1..].to_owned()
                } else {
                    op.to_string()
                };
                Some(self.emit(&ty, format!("atomicrmw {name} {at}, {} seq_cst", args[1])))
            }
            (InstructionData::AtomicCas { .. }, _) => {
                let text = format!("cmpxchg {at}, {}, {} seq_cst seq_cst", args[1], args[2]);
                let outcome = self.emit(&format!("{{{ty}, i1}}"), text);
                Some(self.field(&outcome, 0, &ty))
            }
            (_, Some(result)) => {
                let raw = self.emit(&ty, format!("load {atomic}{ty}, {at}{order}, align {align}"));
                let loaded = self.in_byte_order(access, raw);
                let extension =
                    if data.opcode().to_string().starts_with('s') { "sext" } else { "zext" };
                Some(self.cast(extension, &loaded, &type_name(self.type_of(result))))
            }
            (_, None) => {
                let narrow = self.cast("trunc", &args[0], &ty);
                let raw = self.in_byte_order(access, narrow);
                self.line(format!("store {atomic}{raw}, {at}{order}, align {align}"));
                None
            }
        }
    }

    fn in_byte_order(&mut self, access: &Access, value: Typed) -> Typed {
        if access.flags.explicit_endianness() != Some(Endianness::Big) || access.ty.lane_bits() == 8
        {
            return value;
        }
        let bits = self.cast("bitcast", &value, &type_name(access.ty.as_int()));
        let swapped = self.intrinsic(&bits.ty.clone(), "bswap", &[bits]);
        self.cast("bitcast", &swapped, &value.ty)
    }

    /// The address `value`, as a pointer.
    pub(super) fn pointer(&mut self, mut value: Value) -> Typed {
        let mut offsets = Vec::new();
        while let Some(&InstructionData::Binary { opcode: Opcode::Iadd, args: [a, b] }) =
            definition(self.func, value).filter(|_| offsets.len() < MAX_SUMS)
        {
            let (base, offset) = if self.rank(b) > self.rank(a) { (b, a) } else { (a, b) };
            offsets.push(self.value(offset));
            value = base;
        }
        let base = self.cast("inttoptr", &self.value(value), "ptr");
        offsets.iter().rev().fold(base, |base, offset| self.displaced(&base, offset))
    }

    /// How much `value` looks like the base of an address.
    fn rank(&self, value: Value) -> u8 {
        use Opcode::{Band, Iconst, Imul, Ishl, Sextend, Uextend};
        match definition(self.func, value).map(InstructionData::opcode) {
            _ if self.is_within_object(value) => 2,
            Some(Band | Iconst | Imul | Ishl | Sextend | Uextend) => 0,
            _ => 1,
        }
    }

    fn is_within_object(&self, value: Value) -> bool {
        self.within_object.contains(self.func.dfg.resolve_aliases(value))
    }

    fn displaced(&mut self, base: &Typed, offset: &Typed) -> Typed {
        self.emit("ptr", format!("getelementptr i8, {base}, {offset}"))
    }
}

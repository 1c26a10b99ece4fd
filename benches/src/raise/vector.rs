//! Operations that move data between the lanes of vectors.

use cranelift_codegen::ir::{Inst, InstructionData, Opcode, Type};

use super::function::Writer;
use super::{Typed, list, type_name, with_lanes};

impl Writer<'_> {
    /// The result of `inst`, if it is such an operation.
    pub(super) fn vector(&mut self, inst: Inst, args: &[Typed]) -> Option<Typed> {
        let dfg = &self.func.dfg;
        let ty = self.type_of(*dfg.inst_results(inst).first()?);
        let from = self.type_of(*dfg.inst_args(inst).first()?);
        let (name, lanes, first) = (&type_name(ty), ty.lane_count(), &args[0]);
        let opcode = dfg.insts[inst].opcode();
        Some(match (dfg.insts[inst], opcode) {
            (InstructionData::BinaryImm8 { imm, .. }, Opcode::Extractlane) => {
                self.emit(name, format!("extractelement {first}, i32 {imm}"))
            }
            (InstructionData::TernaryImm8 { imm, .. }, _) => {
                self.emit(name, format!("insertelement {first}, {}, i32 {imm}", args[1]))
            }
            (InstructionData::Shuffle { imm, .. }, _) => {
                let picks = dfg.immediates[imm].iter().map(|&lane| lane.into());
                self.shuffle(first, &args[1], from, picks)
            }
            (_, Opcode::Splat) => self.splat(first, ty),
            (_, Opcode::ScalarToVector) => {
                self.emit(name, format!("insertelement {name} zeroinitializer, {first}, i32 0"))
            }
            (_, Opcode::UwidenLow | Opcode::SwidenLow | Opcode::FvpromoteLow) => {
                let half = self.shuffle(first, first, from, 0..lanes);
                self.cast(extension(opcode), &half, name)
            }
            (_, Opcode::UwidenHigh | Opcode::SwidenHigh) => {
                let half = self.shuffle(first, first, from, lanes..2 * lanes);
                self.cast(extension(opcode), &half, name)
            }
            (_, Opcode::Fvdemote) => {
                let low = self.cast("fptrunc", first, "<2 x float>");
                self.shuffle(&low, &Typed::new(&low.ty, "zeroinitializer"), ty, 0..lanes)
            }
            (_, Opcode::Snarrow | Opcode::Unarrow | Opcode::Uunarrow) => {
                let [low, high] = [0, 1].map(|index| self.clamp(opcode, &args[index], from));
                let both = self.shuffle(&low, &high, from, 0..lanes);
                self.cast("trunc", &both, name)
            }
            (_, Opcode::IaddPairwise) => {
                let [even, odd] = [0, 1]
                    .map(|start| self.shuffle(first, &args[1], ty, (start..2 * lanes).step_by(2)));
                self.binary("add", &even, &odd)
            }
            (_, Opcode::AvgRound) => {
                let either = self.binary("or", first, &args[1]);
                let differing = self.binary("xor", first, &args[1]);
                let half = self.binary("lshr", &differing, &Typed::constant(ty, 1));
                self.binary("sub", &either, &half)
            }
            (_, Opcode::VhighBits) => {
                let signs = self.lane_mask("slt", first, from);
                self.cast(
                    if from.lane_count() < ty.bits() { "zext" } else { "trunc" },
                    &signs,
                    name,
                )
            }
            (_, Opcode::VanyTrue | Opcode::VallTrue) => {
                let mask = self.lane_mask("ne", first, from);
                let (cond, bits) = if opcode == Opcode::VanyTrue { ("ne", 0) } else { ("eq", -1) };
                let verdict = self.emit("i1", format!("icmp {cond} {mask}, {bits}"));
                self.cast("zext", &verdict, name)
            }
            _ => return None,
        })
    }

    pub(super) fn splat(&mut self, lane: &Typed, ty: Type) -> Typed {
        let name = type_name(ty);
        let one = self.emit(&name, format!("insertelement {name} poison, {lane}, i32 0"));
        self.shuffle(&one, &one, ty, (0..ty.lane_count()).map(|_| 0))
    }

    /// Picks among the lanes of `a` and then `b`, which are like those of `like`.
    fn shuffle(
        &mut self,
        a: &Typed,
        b: &Typed,
        like: Type,
        picks: impl Iterator<Item = u32>,
    ) -> Typed {
        let picks: Vec<_> = picks.map(|lane| Typed::new("i32", lane)).collect();
        let count = picks.len();
        let ty = format!("<{count} x {}>", type_name(like.lane_type()));
        self.emit(&ty, format!("shufflevector {a}, {b}, <{count} x i32> <{}>", list(picks)))
    }

    /// An integer with a bit for each lane that compares so with zero.
    fn lane_mask(&mut self, cond: &str, vector: &Typed, ty: Type) -> Typed {
        let bits = self.cast("bitcast", vector, &type_name(ty.as_int()));
        let truths =
            self.emit(&with_lanes(ty, "i1"), format!("icmp {cond} {bits}, zeroinitializer"));
        self.cast("bitcast", &truths, &format!("i{}", ty.lane_count()))
    }

    /// Brings each lane into the range that the narrowing `opcode` gives.
    fn clamp(&mut self, opcode: Opcode, vector: &Typed, ty: Type) -> Typed {
        let span = 1_i64 << (ty.lane_bits() / 2);
        let bounds = match opcode {
            Opcode::Snarrow => &[("smax", -span / 2), ("smin", span / 2 - 1)][..],
            Opcode::Unarrow => &[("smax", 0), ("smin", span - 1)],
            _ => &[("umin", span - 1)],
        };
        bounds.iter().fold(vector.clone(), |value, &(intrinsic, bound)| {
            self.intrinsic(&vector.ty, intrinsic, &[value, Typed::constant(ty, bound)])
        })
    }
}

fn extension(opcode: Opcode) -> &'static str {
    match opcode {
        Opcode::UwidenLow | Opcode::UwidenHigh => "zext",
        Opcode::FvpromoteLow => "fpext",
        _ => "sext",
    }
}

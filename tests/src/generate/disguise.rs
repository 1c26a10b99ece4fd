//! Ways to make a pointer look like something else, all of which keep the data flow from its object.

use cranelift_codegen::ir::types::{F64, I64, I64X2, I128};
use cranelift_codegen::ir::{Type, Value};

use super::builder::Builder;
use super::dice::Dice;
use super::world::Role;

/// The form in which a cell holds a pointer to a record, which is aligned to 8.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Disguise {
    None,
    /// The address of a part, or of the end. Taking it off is `container_of`.
    Interior(u32),
    Tagged(u32),
    FloatBits,
    FloatValue,
    Shifted,
    Scaled,
    Negated,
    Swapped,
    Lane,
    HighHalf,
}

impl Disguise {
    pub(super) fn any(dice: &mut Dice, size: u32) -> Self {
        use Disguise::*;
        let (interior, tagged) =
            (Interior(4 * dice.between(1, size / 4)), Tagged(dice.between(1, 7)));
        let rare = dice.pick(&[FloatValue, Shifted, Scaled, Negated, Swapped, Lane, HighHalf]);
        dice.pick(&[interior, interior, tagged, FloatBits, rare, rare])
    }

    pub(super) fn ty(self) -> Type {
        match self {
            Self::FloatBits | Self::FloatValue => F64,
            Self::Lane => I64X2,
            Self::HighHalf => I128,
            _ => I64,
        }
    }

    /// What it adds to the address, if a relocation can express it. All others leave null as zeros.
    pub(super) fn addend(self) -> Option<i64> {
        match self {
            Self::None | Self::FloatBits => Some(0),
            Self::Interior(addend) | Self::Tagged(addend) => Some(addend.into()),
            _ => None,
        }
    }
}

impl Builder<'_> {
    pub(super) fn put_on(&mut self, disguise: Disguise, p: Value) -> Value {
        match disguise {
            Disguise::None => p,
            Disguise::Interior(offset) => op!(self, "iadd {p}, {}", self.word(offset)),
            Disguise::Tagged(tag) => op!(self, "bor {p}, {}", self.word(tag)),
            Disguise::FloatBits => op!(self, "bitcast.f64 {p}"),
            Disguise::FloatValue => op!(self, "fcvt_from_sint.f64 {p}"),
            Disguise::Shifted => op!(self, "ushr {p}, {}", self.word(3)),
            Disguise::Scaled => op!(self, "imul {p}, {}", self.word(3)),
            Disguise::Negated => op!(self, "ineg {p}"),
            Disguise::Swapped => op!(self, "bswap {p}"),
            Disguise::Lane => op!(self, "splat.i64x2 {p}"),
            Disguise::HighHalf => op!(self, "iconcat {}, {p}", self.word(0)),
        }
    }

    pub(super) fn take_off(&mut self, disguise: Disguise, x: Value) -> Value {
        let either_way = disguise != Disguise::None && self.dice().chance(50);
        match disguise {
            Disguise::None => x,
            Disguise::Tagged(_) if either_way => op!(self, "band {x}, {}", self.word(-8)),
            Disguise::Interior(k) | Disguise::Tagged(k) => op!(self, "isub {x}, {}", self.word(k)),
            Disguise::FloatBits => op!(self, "bitcast.i64 {x}"),
            Disguise::FloatValue => op!(self, "fcvt_to_sint_sat.i64 {x}"),
            Disguise::Shifted if either_way => op!(self, "imul {x}, {}", self.word(8)),
            Disguise::Shifted => op!(self, "ishl {x}, {}", self.word(3)),
            Disguise::Scaled => op!(self, "udiv {x}, {}", self.word(3)),
            Disguise::Negated => op!(self, "ineg {x}"),
            Disguise::Swapped => op!(self, "bswap {x}"),
            Disguise::Lane => op!(self, "extractlane {x}, {}", u8::from(either_way)),
            Disguise::HighHalf => self.define_many(2, &format!("isplit {x}"))[1],
        }
    }

    /// Brings a pointer into scope again, after a round trip that hides it.
    pub(super) fn launder(&mut self) -> Option<()> {
        let (q, pointer) = self.find_pointer(|_| true)?;
        let (p, _) = self.find_pointer(|_| true)?;
        let result = match self.dice().below(11) {
            0 | 1 => {
                let distance = self.operate("isub", q, p);
                let distance = self.pass_through_memory(distance);
                self.operate("iadd", p, distance)
            }
            2 => {
                let both = self.operate("bxor", p, q);
                let both = self.pass_through_memory(both);
                self.operate("bxor", both, p)
            }
            3 => {
                // The distance as a scaled index and a remainder.
                let distance = op!(self, "isub {q}, {p}");
                let index = op!(self, "sshr {distance}, {}", self.word(3));
                let rest = op!(self, "band {distance}, {}", self.word(7));
                let near = op!(self, "iadd {p}, {}", op!(self, "imul {index}, {}", self.word(8)));
                op!(self, "iadd {near}, {rest}")
            }
            4 => {
                let low = op!(self, "uextend.i64 {}", op!(self, "ireduce.i32 {q}"));
                let high = op!(self, "ireduce.i32 {}", op!(self, "ushr {q}, {}", self.word(32)));
                let high = op!(self, "ishl {}, {}", op!(self, "uextend.i64 {high}"), self.word(32));
                op!(self, "bor {high}, {low}")
            }
            5 => {
                let slot = self.new_slot(8);
                let [low, high] = if self.world.is_big_endian() { [4, 0] } else { [0, 4] };
                emit!(self, "istore32 {q}, {slot}+{low}");
                emit!(self, "istore32 {}, {slot}+{high}", op!(self, "ushr {q}, {}", self.word(32)));
                op!(self, "load.i64 {slot}")
            }
            6 => {
                let (from, to) = (self.new_slot(8), self.new_slot(8));
                emit!(self, "store {q}, {from}");
                self.copy_by_pieces(to, from, 8);
                op!(self, "load.i64 {to}")
            }
            7 => {
                let lanes = op!(self, "insertlane {}, {q}, 1", op!(self, "splat.i64x2 {p}"));
                let slot = self.new_slot(16);
                emit!(self, "store {lanes}, {slot}");
                op!(self, "load.i64 {slot}+8")
            }
            8 => {
                let key = self.number(I64);
                let hidden = self.operate("bxor", q, key);
                self.operate("bxor", key, hidden)
            }
            9 => op!(self, "bitselect {}, {q}, {p}", self.word(-1)),
            _ => self.pass_through_text(q),
        };
        self.hold(result, super::types::Kind::Pointer(pointer));
        Some(())
    }

    fn pass_through_memory(&mut self, value: Value) -> Value {
        if self.dice().chance(60) {
            return value;
        }
        let slot = self.new_slot(8);
        emit!(self, "store {value}, {slot}");
        op!(self, "load.i64 {slot}")
    }

    /// `opcode x, y`, here or in a function that others call with other kinds of values.
    pub(super) fn operate(&mut self, opcode: &'static str, x: Value, y: Value) -> Value {
        if self.dice().chance(60) {
            return op!(self, "{opcode} {x}, {y}");
        }
        op!(self, "call {}({x}, {y})", self.helper(Role::Operator(opcode)))
    }

    pub(super) fn write_operator(&mut self, opcode: &str) {
        let entry = self.new_block();
        let params = self.start(entry, &[I64, I64]);
        emit!(self, "return {}", op!(self, "{opcode} {}, {}", params[0], params[1]));
    }
}

//! What JITs emit and C compilers do not: calls of `math.h` and `string.h` as they were written, tagged
//! pairs, runs of narrow stores, and helpers of the host that have bodies.

use cranelift_codegen::ir::Value;
use cranelift_codegen::ir::types::{F32, F64, I8, I16, I32, I64, I128};

use super::builder::{Builder, list};
use super::dice::Feature;
use super::types::Kind;
use super::world::Home;

const UNARY: [&str; 12] =
    ["fabs", "floor", "ceil", "trunc", "round", "rint", "sqrt", "sqrt", "exp", "exp", "log", "sin"];
const BINARY: [&str; 7] = ["fmin", "fmax", "fmin", "fmax", "copysign", "pow", "fmod"];

/// "abcab", "abd", and then "%m", the format that prints what `errno` means.
const TEXT: &str = "
;! data %text size=24 align=1 readonly
;! bytes %text+0 61626361620061626400256d00ff80
;! linkage %text local
";
const ERRNO_FORMAT: i64 = 10;

/// It adds small numbers itself, and leaves the others to the host.
const HELPER_BODY: &str = "
;! body %host_add %host_add_body
;! attribute %host_add inline(always)
function %host_add_body(i64, i64) -> i64 system_v {
    fn0 = %host_add(i64, i64) -> i64 system_v
block0(v0: i64, v1: i64):
    v2 = iconst.i64 8
    v3 = icmp ult v1, v2
    brif v3, block1, block2
block1:
    v4 = load.i64 notrap v0
    v5 = iadd v4, v1
    return v5
block2 cold:
    v6 = call fn0(v0, v1)
    return v6
}
";
/// The host's own, whose slow path writes.
const HELPER: &str = "
function %host_add(i64, i64) -> i64 system_v {
block0(v0: i64, v1: i64):
    v2 = iconst.i64 8
    v3 = icmp ult v1, v2
    v4 = load.i64 notrap v0
    v5 = iadd v4, v1
    brif v3, block2, block1
block1:
    store notrap v5, v0
    jump block2
block2:
    return v5
}
";

impl Builder<'_> {
    pub(super) fn hosted_statement(&mut self, may_loop: bool) -> Option<()> {
        if self.home() == Home::Outside {
            return None;
        }
        self.world.define_once(TEXT, "");
        if self.dice().has(Feature::Promises) {
            let faults = self.dice().has(Feature::Traps);
            self.world.define_once(";! assume relaxed-math no-volatile\n", "");
            self.world.define_once(if faults { "" } else { ";! assume no-faults\n" }, "");
        }
        match self.dice().below(13) {
            0..4 => self.math(may_loop),
            4 => self.search_text(),
            5 => self.compare_bytes(),
            6 => self.tagged_pair(),
            7 | 8 => self.run_of_stores(),
            9 | 10 => self.compound_check(),
            11 if may_loop => self.table_loop(),
            _ => self.call_helper(),
        }
        Some(())
    }

    fn call_as(&mut self, name: &str, signature: &str, args: &[Value]) -> Value {
        let signature = format!("{} system_v", signature.replace("int", self.world.c_int()));
        let callee = self.function_ref(&format!("%{name}"), &signature);
        op!(self, "call {callee}({})", list(args))
    }

    fn text(&mut self, offset: i64) -> Value {
        op!(self, "iadd {}, {}", self.data_address("%text"), self.word(offset))
    }

    /// One call, made again or in a loop, with `errno` set before it and read after it.
    fn math(&mut self, may_loop: bool) {
        let is_relaxed = self.dice().has(Feature::Promises);
        let ty = self.dice().pick(&[F64, F64, F32]);
        let is_unary = self.dice().chance(55);
        let name = self.dice().pick(if is_unary { &UNARY[..] } else { &BINARY });
        let mut args = vec![self.number(ty)];
        args.extend((!is_unary).then(|| self.number(ty)));
        if name == "copysign" {
            // The sign of a NaN is the machine's choice.
            args[1] = op!(self, "fcvt_from_sint.{ty} {}", self.number(I32));
        } else if name == "pow" && is_relaxed {
            // These powers are exact, and so the same in any order.
            let root = op!(self, "fcvt_from_sint.{ty} {}", self.index(8));
            let halves = self.dice().pick(&[0, 1, 2, 4, 6]);
            args = vec![op!(self, "fmul {root}, {root}"), self.constant(ty, halves)];
        } else if is_relaxed {
            // A sum is no signalling NaN, and no negative zero.
            let zero = self.constant(ty, 0);
            let is_constant = self.dice().chance(30);
            args[0] = op!(self, "fadd {}, {zero}", args[0]);
            args.iter_mut().skip(1).for_each(|arg| {
                *arg = if is_constant { zero } else { op!(self, "fadd {arg}, {zero}") };
            });
        }
        let name = format!("{name}{}", if ty == F32 { "f" } else { "" });
        let signature = format!("({}) -> {ty}", list(&vec![ty; args.len()]));
        let call = |this: &mut Self| {
            let watches_errno = !is_relaxed && this.dice().chance(50);
            if watches_errno {
                this.spoil_errno();
            }
            let result = this.call_as(&name, &signature, &args);
            this.observe(result, ty);
            if watches_errno {
                this.observe_errno();
            }
        };
        match self.dice().below(4) {
            0 => (0..2).for_each(|_| call(self)),
            1 if may_loop => {
                let (from, to) =
                    (self.word(0), op!(self, "iadd {}, {}", self.index(3), self.word(1)));
                self.count(from, to, 1, 3, |this, counter| match this.dice().chance(50) {
                    true => call(this),
                    false => this.when(counter, call),
                });
            }
            _ => call(self),
        }
    }

    /// There is no base 1, so this sets `errno` to a code that no math function does.
    fn spoil_errno(&mut self) {
        let args = [self.text(0), self.word(0), self.constant(I32, 1)];
        self.call_library("strtoull", &args);
    }

    /// The messages for the three codes differ in length.
    fn observe_errno(&mut self) {
        let args = [self.word(0), self.word(0), self.text(ERRNO_FORMAT), self.word(0)];
        let length = self.call_library("snprintf", &args)[0];
        self.observe(length, I32);
    }

    fn search_text(&mut self) {
        let offset = self.dice().below(14);
        let text = self.text(offset.into());
        let letter = self.dice().pick(&[0, 0x62, 0x64, 0x7a, 0x161, 0xff]);
        let (letter, limit) = (self.constant(I32, letter), self.dice().below(8));
        let limit = self.word(limit);
        let found = match self.dice().below(4) {
            0 => self.call_as("strlen", "(i64) -> i64", &[text]),
            1 => self.call_as("strnlen", "(i64, i64) -> i64", &[text, limit]),
            kind => {
                let place = match kind {
                    2 => self.call_as("strchr", "(i64, int) -> i64", &[text, letter]),
                    _ => self.call_as("memchr", "(i64, int, i64) -> i64", &[text, letter, limit]),
                };
                op!(
                    self,
                    "select {place}, {}, {}",
                    op!(self, "isub {place}, {text}"),
                    self.word(-1)
                )
            }
        };
        self.observe(found, I64);
    }

    /// Compares the text with a part of itself, or with a copy in which one byte may differ.
    fn compare_bytes(&mut self) {
        let (copy, start) = (self.new_slot(24), self.text(0));
        self.copy(copy, start, 24, true);
        let (byte, offset) = (self.number(I8), self.dice().below(20));
        emit!(self, "store notrap {byte}, {copy}+{offset}");
        let [first, second] = [(); 2].map(|()| self.dice().pick(&[0, 0, 3, 5, 6]));
        let other = if self.dice().chance(70) { copy } else { self.text(second) };
        let mut args = vec![self.text(first), other];
        args.rotate_left(self.dice().below(2) as usize);
        let name = self.dice().pick(&["memcmp", "memcmp", "strncmp", "strcmp"]);
        let length = self.dice().pick(&[0, 1, 1, 2, 3, 4, 7, 8, 12, 16]);
        args.extend((name != "strcmp").then(|| self.word(length)));
        let order =
            self.call_as(name, &format!("({}) -> int", list(&vec![I64; args.len()])), &args);
        let code = self.dice().pick(&["eq", "ne", "slt", "sgt", "sge"]);
        let verdict = op!(self, "icmp {code} {order}, {}", self.constant(I32, 0));
        self.observe(verdict, I8);
    }

    /// A tag and a payload that go through a join, some operations and perhaps a slot.
    fn tagged_pair(&mut self) {
        let mut pairs = [(); 2].map(|()| {
            let tag = self.dice().pick(&[3, 3, 4]);
            op!(self, "iconcat {}, {}", self.word(tag), self.number(I64))
        });
        let (join, condition) = (self.new_block(), self.condition());
        emit!(self, "brif {condition}, {join}({}), {join}({})", pairs[0], pairs[1]);
        let mut pair = self.start(join, &[I128])[0];
        pairs[1] = self.number(I128);
        for _ in 0..self.dice().below(4) {
            let other = self.dice().pick(&pairs);
            pair = match self.dice().below(4) {
                0 => op!(self, "{} {pair}, {other}", self.dice().pick(&["band", "bor", "bxor"])),
                1 => op!(self, "select {condition}, {other}, {pair}"),
                2 => {
                    let slot = self.new_slot(16);
                    emit!(self, "store notrap {pair}, {slot}");
                    op!(self, "load.i128 notrap {slot}")
                }
                _ => {
                    let amount = self.dice().pick(&[0, 1, 63, 64, 64, 65, 127, 192]);
                    let opcode = self.dice().pick(&["ishl", "ushr", "sshr"]);
                    op!(self, "{opcode} {pair}, {}", self.constant(I32, amount))
                }
            };
        }
        let is_same = op!(self, "icmp eq {pair}, {}", pairs[0]);
        self.observe(is_same, I8);
        self.observe(pair, I128);
        self.hold(pair, Kind::Number(I128));
    }

    /// Stores that mostly follow each other in memory, with other accesses now and then between them.
    fn run_of_stores(&mut self) {
        const SIZE: u32 = 48;
        let record = self.new_slot(SIZE);
        self.clear(record, SIZE);
        // A variable index keeps the slot in memory.
        let somewhere = op!(self, "iadd {record}, {}", self.index(SIZE));
        let is_clearing = self.dice().chance(40);
        let (mut offset, mut ty) = (self.dice().below(8), self.dice().pick(&[I8, I16, I32, I64]));
        while offset + 8 <= SIZE && self.dice().chance(90) {
            let number = if is_clearing { 0 } else { self.dice().integer() };
            let value =
                if self.dice().chance(90) { self.constant(ty, number) } else { self.number(ty) };
            emit!(self, "store notrap {value}, {record}+{offset}");
            offset =
                if self.dice().chance(90) { offset + ty.bytes() } else { self.dice().below(SIZE) };
            match self.dice().below(16) {
                0 => emit!(self, "store notrap {}, {somewhere}", self.number(I8)),
                1 => {
                    let byte = op!(self, "load.i8 notrap {somewhere}");
                    self.observe(byte, I8);
                }
                2 | 3 => ty = self.dice().pick(&[I8, I16, I32, I64]),
                _ => {}
            }
        }
        let byte = op!(self, "load.i8 notrap {somewhere}");
        self.observe(byte, I8);
        for offset in (0..SIZE).step_by(8) {
            let word = op!(self, "load.i64 notrap {record}+{offset}");
            self.observe(word, I64);
        }
    }

    /// A branch to a cold block, on conditions that are joined as numbers.
    fn compound_check(&mut self) {
        let condition = self.joined_condition(3);
        let [cold, join] = [(); 2].map(|()| self.new_block());
        let [first, second] = [self.number(I64), self.sum];
        match self.dice().chance(50) {
            true => emit!(self, "brif {condition}, {cold}, {join}({first})"),
            false => emit!(self, "brif {condition}, {join}({first}), {cold}"),
        }
        self.start_cold(cold);
        emit!(self, "jump {join}({second})");
        let chosen = self.start(join, &[I64])[0];
        self.observe(chosen, I64);
    }

    fn joined_condition(&mut self, depth: u32) -> Value {
        if depth == 0 || depth < 3 && self.dice().chance(50) {
            let code = self.dice().pick(&["ult", "slt", "ne", "uge"]);
            let amount = self.dice().below(10);
            return match self.dice().below(5) {
                0 => self.number(I8),
                1 => op!(self, "ushr {}, {}", self.number(I8), self.constant(I32, amount.into())),
                _ => op!(self, "icmp {code} {}, {}", self.number(I32), self.number(I32)),
            };
        }
        let [a, b] = [(); 2].map(|()| self.joined_condition(depth - 1));
        let joined = op!(self, "{} {a}, {b}", self.dice().pick(&["band", "bor"]));
        match self.dice().below(4) {
            0 => op!(self, "icmp eq {joined}, {}", self.constant(I8, 0)),
            1 => op!(self, "band {joined}, {}", self.constant(I8, 1)),
            _ => joined,
        }
    }

    /// A loop of floats over a table, whose index is computed in 32 bits.
    fn table_loop(&mut self) {
        const WORDS: u32 = 64;
        let table = self.new_slot(8 * WORDS);
        self.clear(table, 8 * WORDS);
        let (stride, first) = (self.dice().between(1, 3), self.dice().below(4));
        let (start, head, exit) = (self.constant(I32, 0), self.new_block(), self.new_block());
        emit!(self, "jump {head}({start})");
        let counter = self.start(head, &[I32])[0];
        let scaled = op!(self, "imul {counter}, {}", self.constant(I32, stride.into()));
        let index = op!(self, "iadd {scaled}, {}", self.constant(I32, first.into()));
        let index = op!(self, "{}.i64 {index}", self.dice().pick(&["sextend", "uextend"]));
        let offset =
            op!(self, "imul {}, {}", op!(self, "iadd {index}, {}", self.word(1)), self.word(8));
        let place = op!(self, "iadd {table}, {offset}");
        let number = op!(self, "load.f64 notrap {place}");
        let number = op!(self, "fsub {}, {number}", self.constant(F64, 3));
        emit!(self, "store notrap {number}, {place}+{}", 8 * stride);
        let next = op!(self, "iadd {counter}, {}", self.constant(I32, 1));
        let goes_on = op!(self, "icmp slt {next}, {}", self.constant(I32, 16));
        emit!(self, "brif {goes_on}, {head}({next}), {exit}");
        self.start(exit, &[]);
        self.observe(number, F64);
    }

    fn call_helper(&mut self) {
        self.world.define_once(HELPER_BODY, HELPER);
        let (cell, first) = (self.new_slot(8), self.number(I64));
        emit!(self, "store notrap {first}, {cell}");
        for _ in 0..self.dice().between(1, 6) {
            let step = self.index(12);
            let sum = self.call_as("host_add", "(i64, i64) -> i64", &[cell, step]);
            self.observe(sum, I64);
        }
        let last = op!(self, "load.i64 notrap {cell}");
        self.observe(last, I64);
    }
}

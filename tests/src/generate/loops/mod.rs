//! Programs of loops over arrays.
//!
//! `%main` owns a few regions of one page each, with unmapped pages on both sides. It runs each kernel for
//! lengths round every vector width, with arrays that end or start at an unmapped page, or that overlap.
//! Last it runs one so that a check or an access fails in mid-loop. The next call hashes what that left.
//!
//! A kernel is `(a, b, c, n, length, k, record) -> checksum`. It makes at most `n` iterations. The record holds
//! the first five again, for a kernel that loads them on each iteration, and then a total. Some kernels
//! are nests, which `nest` writes and runs.

mod body;
mod kernel;
mod nest;

use cranelift_codegen::ir::types::{F32, F64, I8, I16, I32, I64};
use cranelift_codegen::ir::{Type, Value};

use self::nest::Matrices;
use super::builder::{Builder, list};
use super::dice::Dice;
use super::world::{Home, Role};

const REGION: i64 = 4096;
const ARRAYS: usize = 3;
const LENGTHS: [u8; 24] =
    [0, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 24, 31, 32, 33, 48, 63, 64, 65, 81, 127, 128, 133];
/// The offset of the total in the record.
const TOTAL: usize = 40;

/// How a kernel's counter runs.
#[derive(Clone, Copy, PartialEq)]
enum Counter {
    /// It is the index, upward or downward.
    Index { ty: Type, falls: bool },
    /// From near the edge of its type by some step, beside an index.
    Wrapping(Type),
    /// An `i8` that wraps, and is the index all the same. The arrays have 256 elements.
    Byte,
    /// An address in the first array.
    Pointer { falls: bool },
}

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Anything,
    /// Mostly what has a vector form.
    Vectors,
    Fill,
    Copy,
    Count,
}

#[derive(Clone, Copy)]
struct Array {
    element: Type,
    /// Elements from one index to the next.
    stride: i64,
    /// How many elements past an index may be used.
    reach: i64,
}

/// What a kernel and its caller must agree on.
#[derive(Clone)]
pub(super) struct Design {
    counter: Counter,
    purpose: Purpose,
    arrays: [Array; ARRAYS],
    /// It ignores `n`, and makes this many iterations.
    fixed_iterations: Option<i64>,
    /// Its accesses are not `notrap`, so it may be run off the end of an array.
    may_fault: bool,
    /// Its checks trap, and do not just leave the loop.
    traps: bool,
    /// It is a nest, and the rest of this means nothing.
    nest: Option<Matrices>,
}

impl Design {
    fn new(dice: &mut Dice) -> Self {
        use Purpose::*;
        let purpose = dice.pick(&[
            Anything, Anything, Vectors, Vectors, Vectors, Vectors, Vectors, Fill, Copy, Count,
        ]);
        let falls = dice.chance(25);
        let counter = match dice.below(12) {
            0 => Counter::Byte,
            1 | 2 => Counter::Wrapping(dice.pick(&[I8, I16, I32, I64])),
            3 | 4 => Counter::Pointer { falls },
            _ => Counter::Index { ty: dice.pick(&[I16, I32, I32, I64, I64]), falls },
        };
        let elements = [I8, I8, I16, I16, I32, I32, I64, F32, F64];
        let usual = dice.pick(&elements);
        let has_records = purpose == Vectors && counter != Counter::Byte && dice.chance(25);
        let mut arrays = [(); ARRAYS].map(|()| Array {
            element: if purpose == Copy || dice.chance(65) { usual } else { dice.pick(&elements) },
            stride: if purpose == Anything && counter != Counter::Byte {
                dice.pick(&[1, 1, 2, 3])
            } else {
                1
            },
            reach: dice.pick(&[0, 0, 0, 1, 1, 2, 4, 17]),
        });
        for array in arrays.iter_mut().filter(|_| has_records) {
            array.stride = dice.pick(&[1, 2, 2, 3, 4, 5]);
            array.reach = dice.pick(&[array.stride - 1, array.stride - 1, 0, array.stride]);
            // The longest array must fit its region.
            array.element =
                if array.stride > 3 && array.element.bytes() == 8 { I32 } else { array.element };
        }
        let fixed_iterations = dice.chance(15).then(|| dice.pick(&LENGTHS[1..20]).into());
        Self {
            counter,
            purpose,
            arrays,
            fixed_iterations,
            may_fault: dice.chance(15),
            traps: dice.chance(50),
            nest: dice.chance(30).then(|| Matrices::new(dice)),
        }
    }
}

impl Builder<'_> {
    pub(super) fn write_array_main(&mut self) {
        let entry = self.new_block();
        let argument = self.start(entry, &[I64])[0];
        self.sum = argument;
        let regions = self.regions();
        regions.into_iter().for_each(|region| self.hash_and_stir(region));

        let count = self.dice().between(2, 4) as usize;
        self.world.designs = (0..count).map(|_| Design::new(&mut self.world.dice)).collect();
        let digits: String = LENGTHS.iter().map(|length| format!("{length:02x}")).collect();
        let table = format!(
            ";! data %lengths size={} align=1 readonly\n;! bytes %lengths+0 {digits}\n",
            LENGTHS.len()
        );
        self.world.define("%lengths", Home::Local, &table);
        for number in 0..count {
            let [from, to] = [0, LENGTHS.len() as i64].map(|it| self.word(it));
            self.count(from, to, 1, LENGTHS.len() as u32, |this, round| {
                let place = op!(this, "iadd {}, {round}", this.data_address("%lengths"));
                let iterations = op!(this, "uload8.i64 notrap {place}");
                this.run_kernel(number, regions, iterations, false);
                regions.into_iter().for_each(|region| this.hash_and_stir(region));
            });
        }
        let total = self.world.word("%total", 0);
        let total = self.data_address(total);
        let earlier = op!(self, "load.i64 notrap {total}");
        self.observe(earlier, I64);
        emit!(self, "store notrap {}, {total}", self.sum);
        // A run that traps shows its checksum in the next one.
        let number = self.dice().below(count as u32) as usize;
        let is_last = op!(self, "icmp eq {argument}, {}", self.word(2));
        let goes_wrong = op!(self, "bxor {is_last}, {}", self.constant(I8, 1));
        self.when(goes_wrong, |this| {
            let iterations = this.dice().pick(&LENGTHS[9..]);
            let iterations = this.word(iterations);
            this.run_kernel(number, regions, iterations, true);
        });
        emit!(self, "return {}", self.sum);
    }

    /// The regions, which the first call maps. Pointer analysis may or may not be told that they are apart.
    fn regions(&mut self) -> [Value; ARRAYS] {
        if self.dice().chance(70) {
            self.world.declare_model("%guarded", "allocates(zeroed) size(0)");
            self.world.declare_model("%hash_and_stir", "reads(0) writes(0) returns(number)");
        }
        // No other thread and no device sees them, whether or not pointer analysis can tell.
        if self.dice().chance(25) {
            self.world.assume("no-volatile");
        }
        // A module that never calls the C library gets no idioms.
        if self.dice().chance(80) {
            let null = self.word(0);
            self.call_library("free", &[null]);
        }
        ["%first", "%second", "%third"].map(|name| {
            let cell = self.world.word(name, 0);
            let cell = self.data_address(cell);
            let is_new =
                op!(self, "icmp eq {}, {}", op!(self, "load.i64 notrap {cell}"), self.word(0));
            self.when(is_new, |this| {
                let callee = this.function_ref("%guarded", "(i64) -> i64 system_v");
                emit!(
                    this,
                    "store notrap {}, {cell}",
                    op!(this, "call {callee}({})", this.word(REGION))
                );
            });
            op!(self, "load.i64 notrap {cell}")
        })
    }

    /// Adds a region to the checksum, and fills it with new bytes, many of them small or at an edge.
    fn hash_and_stir(&mut self, region: Value) {
        let callee = self.function_ref("%hash_and_stir", "(i64, i64, i64) -> i64 system_v");
        let size = self.word(REGION);
        self.sum = op!(self, "call {callee}({region}, {size}, {})", self.sum);
    }

    fn run_kernel(
        &mut self,
        number: usize,
        regions: [Value; ARRAYS],
        iterations: Value,
        goes_wrong: bool,
    ) {
        let design = self.world.designs[number].clone();
        if let Some(matrices) = design.nest {
            return self.run_nest((number, matrices), regions, iterations, goes_wrong);
        }
        let iterations =
            design.fixed_iterations.map_or(iterations, |iterations| self.word(iterations));
        let elements = if design.counter == Counter::Byte { self.word(256) } else { iterations };
        let overlaps = self.dice().chance(35);
        let mut args = Vec::new();
        for (array, region) in design.arrays.into_iter().zip(regions) {
            let size = i64::from(array.element.bytes());
            let bytes = op!(self, "imul {elements}, {}", self.word(array.stride * size));
            let bytes =
                op!(self, "iadd {bytes}, {}", self.word((array.reach + 1 - array.stride) * size));
            let room = op!(self, "isub {}, {bytes}", self.word(REGION));
            let (region, offset) = match self.dice().below(4) {
                0..3 if overlaps => {
                    // Within 64 bytes of each other, and mostly at whole elements.
                    let noise = self.dice().between(8, 40);
                    let noise = self.word(noise);
                    let noise = op!(self, "ushr {}, {noise}", self.sum);
                    let mask = if self.dice().chance(80) { 63 & -size } else { 63 };
                    (regions[0], op!(self, "band {noise}, {}", self.word(mask)))
                }
                0 => (region, self.word(0)),
                _ if goes_wrong && design.may_fault => {
                    let excess = self.dice().between(1, 12);
                    (region, op!(self, "iadd {room}, {}", self.word(i64::from(excess) * size)))
                }
                _ => (region, room),
            };
            args.push(op!(self, "iadd {region}, {offset}"));
        }
        // The length that checks compare indices with is sometimes too short.
        let ample =
            op!(self, "iadd {}, {}", op!(self, "imul {elements}, {}", self.word(5)), self.word(17));
        let scarce = self.index(40);
        let length = match (goes_wrong, design.traps) {
            (true, _) => scarce,
            (false, true) => ample,
            (false, false) => {
                let bits = self.word(0x30);
                op!(self, "select {}, {ample}, {scarce}", op!(self, "band {}, {bits}", self.sum))
            }
        };
        args.extend([iterations, length]);
        let record = self.new_slot(TOTAL as u32 + 8);
        for (index, arg) in args.iter().chain([&self.sum.clone()]).enumerate() {
            emit!(self, "store notrap {arg}, {record}+{}", 8 * index);
        }
        args.extend([self.sum, record]);
        let result = op!(self, "call {}({})", self.helper(Role::Kernel(number)), list(&args));
        self.observe(result, I64);
        let total = op!(self, "load.i64 notrap {record}+{TOTAL}");
        self.observe(total, I64);
    }
}

/// The imports. The runner replaces `%guarded`, which here leaves room for an overrun and so never faults.
pub(super) const OUTSIDE: &str = "
function %guarded(i64) -> i64 system_v {
    fn0 = %calloc(i64, i64) -> i64 system_v
block0(v0: i64):
    v1 = iconst.i64 2
    v2 = call fn0(v1, v0)
    return v2
}
function %hash_and_stir(i64, i64, i64) -> i64 system_v {
block0(v0: i64, v1: i64, v2: i64):
    v3 = iadd v0, v1
    jump block1(v0, v2)
block1(v4: i64, v5: i64):
    v6 = load.i64 notrap v4
    v7 = bxor v5, v6
    v8 = iconst.i64 0x9e3779b97f4a7c15
    v9 = imul v7, v8
    v10 = iconst.i64 29
    v11 = rotl v9, v10
    v12 = iadd v11, v8
    v13 = iconst.i64 0x8383838383838383
    v14 = band v9, v13
    v15 = iconst.i64 3
    v16 = band v12, v15
    v17 = select v16, v9, v14
    store notrap v17, v4
    v18 = iconst.i64 8
    v19 = iadd v4, v18
    v20 = icmp ne v19, v3
    brif v20, block1(v19, v12), block2
block2:
    return v12
}
";

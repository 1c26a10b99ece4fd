//! Compares what two builds of a program do to a device, whose memory is of unknown origin.
//!
//! Optimized code may make no access that stock Cranelift would not at `opt_level=none`, and must make
//! each that stock Cranelift makes at the program's own level.
//!
//! | part of the device | what is compared |
//! | --- | --- |
//! | registers | the accesses in order, with their addresses and sizes |
//! | buffers | how often each byte is read and written, since elements may become vectors or a `memcpy` |

use std::fmt;
use std::ops::{Range, RangeInclusive};
use std::str::FromStr;

use clipo::ir::Module;

use crate::machine::{Arch, Fallible, Machine};

/// Where `runner.c` maps the device, which is one page.
pub(crate) const DEVICE: i64 = 0x7000_0000;
/// The offsets of its buffers. The registers come before.
pub(crate) const BUFFERS: Range<usize> = 2048..4096;
/// The data object that `runner.c` keeps among the registers, for a signal handler to touch.
pub(crate) const HANDLERS_DATA: &str = "handlers_data";

/// The most bytes that one of Cranelift's instructions touches.
const VECTOR: usize = 16;
/// How many accesses a complaint shows on each side of the first wrong one.
const CONTEXT: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Direction {
    Read,
    Write,
}

/// One access of the machine code, or one range that `memcpy` or `memset` was given.
#[derive(Clone, Debug)]
pub(crate) struct Access {
    direction: Direction,
    offset: usize,
    /// It is exact, unless the instruction is one for vectors or floats.
    size: RangeInclusive<usize>,
    is_call: bool,
}

/// A line of `runner.c`: `read` or `write`, with `-call` for the C library; the offset; the size or 0.
impl FromStr for Access {
    type Err = String;

    fn from_str(line: &str) -> Result<Self, String> {
        let malformed = || format!("`{line}` is no access");
        let [kind, offset, size] = line.split(' ').collect::<Vec<_>>()[..] else {
            return Err(malformed());
        };
        let (offset, size) = offset.parse().ok().zip(size.parse().ok()).ok_or_else(malformed)?;
        Ok(Self {
            direction: if kind.starts_with("read") { Direction::Read } else { Direction::Write },
            offset,
            size: if size == 0 { 1..=VECTOR } else { size..=size },
            is_call: kind.ends_with("-call"),
        })
    }
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}({}", self.direction, self.offset)?;
        match self.size.start() == self.size.end() {
            true => write!(f, ":{})", self.size.start()),
            false => write!(f, ")"),
        }
    }
}

impl Access {
    fn may_be(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.size, &other.size);
        let sizes_agree = ours.start() <= theirs.end() && theirs.start() <= ours.end();
        (self.direction, self.offset) == (other.direction, other.offset) && sizes_agree
    }
}

/// What stock Cranelift makes of a program.
pub(crate) struct Bounds {
    /// The accesses at `opt_level=none`.
    pub(crate) most: Vec<Access>,
    /// Those at the program's own level, which may have forwarded loads and deleted stores.
    pub(crate) least: Vec<Access>,
}

impl Bounds {
    /// Says how `accesses` are out of bounds, if they are.
    pub(crate) fn check(&self, accesses: &[Access]) -> Result<(), String> {
        within(accesses, &self.most).map_err(|what| format!("it adds {what}"))?;
        within(&self.least, accesses).map_err(|what| format!("it drops or merges {what}"))
    }
}

/// Runs both modules, whose `%main(i64, i64)` gets a number and the device, and says if the accesses of
/// `optimized` are out of the bounds that `original` sets.
pub fn compare_accesses(original: &Module, optimized: &Module) -> Fallible<()> {
    let machine = Machine::new(Arch::host())?;
    let (_, bounds) = machine.bounds(original)?;
    Ok(bounds.check(&machine.watch(optimized)?.accesses)?)
}

/// Describes the first of `part` that `whole` lacks.
fn within(part: &[Access], whole: &[Access]) -> Result<(), String> {
    let [part_registers, whole_registers] = [part, whole].map(|accesses| {
        accesses.iter().filter(|access| !BUFFERS.contains(&access.offset)).collect::<Vec<_>>()
    });
    let mut rest = whole_registers.iter();
    if !part_registers.iter().all(|access| rest.any(|other| other.may_be(access))) {
        let pairs = part_registers.iter().zip(&whole_registers);
        let same = pairs.take_while(|(ours, theirs)| ours.may_be(theirs)).count();
        let [ours, theirs] = [&part_registers, &whole_registers].map(|accesses| {
            let near = accesses.iter().skip(same.saturating_sub(CONTEXT)).take(2 * CONTEXT);
            near.map(ToString::to_string).collect::<Vec<_>>().join(" ")
        });
        return Err(format!(
            "an access to a register: after {same}, [{ours}] is not within [{theirs}]"
        ));
    }
    for direction in [Direction::Read, Direction::Write] {
        let certain = touches(part, direction, |access| (*access.size.start(), 1));
        // A small copy may be done in pieces that overlap, by the C library too.
        let possible = touches(whole, direction, |it| (*it.size.end(), 1 + u32::from(it.is_call)));
        if let Some(byte) = BUFFERS.into_iter().find(|&byte| certain[byte] > possible[byte]) {
            let (ours, theirs) = (certain[byte], possible[byte]);
            return Err(format!(
                "a {direction:?} of byte {byte} in a buffer: {ours} against {theirs}"
            ));
        }
    }
    Ok(())
}

/// How often each byte is touched, if `extent` gives the size of an access and how often it counts.
fn touches(
    accesses: &[Access],
    direction: Direction,
    extent: fn(&Access) -> (usize, u32),
) -> Vec<u32> {
    let mut counts = vec![0; BUFFERS.end];
    for access in accesses.iter().filter(|access| access.direction == direction) {
        let (size, times) = extent(access);
        counts.iter_mut().skip(access.offset).take(size).for_each(|count| *count += times);
    }
    counts
}

#[cfg(all(test, target_os = "linux", target_arch = "x86_64"))]
mod tests {
    use super::*;

    /// `%main` gets the device as `v1`, and the constant 1 is `v2`.
    fn program(code: &str) -> Module {
        let text = format!(
            "target x86_64\nfunction %relax() {{\nblock0:\nreturn\n}}\n\
             function %main(i64, i64) -> i64 system_v {{\nfn0 = %relax()\n\
             fn1 = %memset(i64, i32, i64) -> i64 system_v\n\
             block0(v0: i64, v1: i64):\nv2 = iconst.i32 1\n{}\nreturn v0\n}}",
            code.replace(';', "\n")
        );
        Module::parse("test", &text).unwrap()
    }

    #[test]
    fn a_wrong_rewrite_is_caught_and_a_right_one_is_not() {
        let machine = Machine::new(Arch::host()).unwrap();
        let verdict = |before: &str, after: &str| {
            let (_, bounds) = machine.bounds(&program(before)).unwrap();
            bounds
                .check(&machine.watch(&program(after)).unwrap().accesses)
                .err()
                .unwrap_or_default()
        };
        let twice = "v3 = uload8.i32 notrap v1; call fn0(); v4 = uload8.i32 notrap v1";
        let once = "v3 = uload8.i32 notrap v1";
        let both = "store notrap v2, v1; store notrap v2, v1+32";
        let fill = "store notrap v2, v1+2048; store notrap v2, v1+2052";
        let update = "v3 = load.i32 notrap v1; v4 = iadd v3, v2; store notrap v4, v1";
        for (before, after, complaint) in [
            // Without the call, Cranelift merges what it had to keep apart.
            (twice, &*twice.replace("call fn0();", ""), "it drops or merges"),
            (once, "", "it drops or merges"),
            (once, twice, "it adds"),
            (once, "v3 = load.i32 notrap v1", "it adds"),
            (both, "store notrap v2, v1+32; store notrap v2, v1", "it adds"),
            (update, "store notrap v2, v1", "it drops or merges"),
            (fill, "store notrap v2, v1+2048", "it drops or merges a Write of byte 2052"),
            (fill, &format!("{fill}; v3 = load.i8 notrap v1+2050"), "it adds a Read of byte 2050"),
        ] {
            let verdict = verdict(before, after);
            assert!(verdict.starts_with(complaint), "`{before}` to `{after}`: {verdict}");
        }
        for (before, after) in [
            (&*twice.replace("call fn0();", ""), once),
            (&twice.replace("call fn0();", ""), twice),
            // One instruction that reads and writes stands for two.
            (&update.replace("store", "call fn0(); store"), update),
            (fill, "store notrap v0, v1+2048"),
            (fill, "v3 = iconst.i64 0x70000800; v4 = iconst.i64 8; v5 = call fn1(v3, v2, v4)"),
        ] {
            assert_eq!(verdict(before, after), "", "`{before}` to `{after}`");
        }
    }
}

//! The counts of all the processes of one run, in memory that `fork` does not copy.
//!
//! The totals are laid out as the counters are, with zeros in place of all that is no count. A process
//! moves its counts there before it forks, so that the child starts from none, and again when it ends.
//! Only that is atomic, so counting stays cheap.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{AtomicRmwOp, InstBuilder, MemFlagsData, Type, Value};

use super::code::Code;
use super::{Runtime, TOTALS};
use crate::format::{CALL, CALLS, EDGES, ENTRIES, HEADER, RECORD_HEADER, TARGETS, WORD};
use crate::instrument::count_flags;

const READ_AND_WRITE: i64 = 3;
/// `MAP_SHARED | MAP_ANONYMOUS` on Linux, and on macOS and the BSDs. Each refuses the other's.
const SHARED_ANONYMOUS: [i64; 2] = [0x21, 0x1001];

/// The size of the totals for counters of `size` bytes. One more word counts the processes that have ended.
pub(super) fn size(size: u64) -> u64 {
    size + WORD as u64
}

fn bytes(words: usize) -> i64 {
    (words * WORD) as i64
}

impl Runtime {
    /// The address of the totals.
    pub(super) fn totals(&self, code: &mut Code<'_>) -> Value {
        let (pointer, state) = (code.pointer(), code.address(self.state));
        code.at().ins().load(pointer, MemFlagsData::trusted(), state, TOTALS)
    }

    /// Maps the totals. If that fails they stay in the object `spare`, which each process has for itself.
    pub(super) fn share_totals(&self, code: &mut Code<'_>, state: Value) {
        let pointer = code.pointer();
        let null = code.int(pointer, 0);
        let length = code.int(pointer, size(self.size) as i64);
        let [protection, no_file] = [READ_AND_WRITE, -1].map(|it| code.int(I32, it));
        let spare = self.totals(code);
        for flags in SHARED_ANONYMOUS {
            let totals = self.totals(code);
            let is_unmapped = code.at().ins().icmp(IntCC::Equal, totals, spare);
            code.when(is_unmapped, |code| {
                let args = [null, length, protection, code.int(I32, flags), no_file, null];
                let mapped = code.call(self.library.get("mmap"), &args, pointer);
                let has_failed = code.equals(mapped, -1);
                let totals = code.at().ins().select(has_failed, spare, mapped);
                code.at().ins().store(MemFlagsData::trusted(), totals, state, TOTALS);
            });
        }
        let before_fork = code.function_address(self.merge, &[]);
        code.call(self.library.get("pthread_atfork"), &[before_fork, null, null], I32);
    }

    /// `merge()` moves this process's counts to the totals.
    pub(super) fn merge(&self, code: &mut Code<'_>) {
        let (totals, counters) = (self.totals(code), code.address(self.counters));
        let tables = Tables { counters, totals };
        let [first, end] = [bytes(HEADER), self.size as i64].map(|it| code.int(code.pointer(), it));
        code.until(end, [first], |code, [record]| [tables.move_record(code, record)]);
        code.at().ins().return_(&[]);
    }
}

/// The addresses of both. A place in either is an offset in bytes.
#[derive(Clone, Copy)]
struct Tables {
    counters: Value,
    totals: Value,
}

impl Tables {
    /// Gives the place of the next record.
    fn move_record(self, code: &mut Code<'_>, record: Value) -> Value {
        let pointer = code.pointer();
        let header = code.at().ins().iadd(self.counters, record);
        let [edges, calls] = [(EDGES, 1), (CALLS, CALL)].map(|(word, words_each)| {
            let count = code.at().ins().load(I64, count_flags(), header, bytes(word) as i32);
            let (count, each) = (code.resize(count, pointer), code.int(pointer, bytes(words_each)));
            code.at().ins().imul(count, each)
        });
        let first_edge = code.plus(record, bytes(RECORD_HEADER));
        let first_call = code.at().ins().iadd(first_edge, edges);
        let end = code.at().ins().iadd(first_call, calls);

        // The count of entries comes just before those of the edges.
        let entries = code.plus(record, bytes(ENTRIES));
        code.until(first_call, [entries], |code, [place]| {
            self.move_count(code, place);
            [code.plus(place, bytes(1))]
        });
        code.until(end, [first_call], |code, [call]| {
            self.move_count(code, call);
            let [first_pair, next] = [1, CALL].map(|words| code.plus(call, bytes(words)));
            code.until(next, [first_pair], |code, [pair]| {
                self.move_target(code, pair, first_pair);
                [code.plus(pair, bytes(2))]
            });
            [next]
        });
        end
    }

    fn move_count(self, code: &mut Code<'_>, place: Value) {
        let [own, total] = [self.counters, self.totals].map(|it| code.at().ins().iadd(it, place));
        let count = take(code, own, I64, count_flags());
        code.when(count, |code| add(code, total, count));
    }

    /// Processes may have met a call's targets in different orders. So the count of `pair` goes to the
    /// first of the call's pairs in the totals that has its target or none.
    fn move_target(self, code: &mut Code<'_>, pair: Value, first_pair: Value) {
        let (pointer, flags) = (code.pointer(), MemFlagsData::trusted());
        let own = code.at().ins().iadd(self.counters, pair);
        let target = take(code, own, pointer, flags);
        let own = code.plus(own, bytes(1));
        let count = take(code, own, I64, count_flags());
        code.when(count, |code| {
            let first = code.at().ins().iadd(self.totals, first_pair);
            let end = code.plus(first, bytes(2 * TARGETS));
            code.until(end, [first], |code, [entry]| {
                let none = code.int(pointer, 0);
                let known = code.at().ins().atomic_cas(flags, entry, none, target);
                let known = code.at().ins().select(known, known, target);
                let is_hit = code.at().ins().icmp(IntCC::Equal, known, target);
                let [total, next] = [1, 2].map(|words| code.plus(entry, bytes(words)));
                code.when(is_hit, |code| add(code, total, count));
                [code.at().ins().select(is_hit, end, next)]
            });
        });
    }
}

/// Loads from `address`, and leaves zero there.
fn take(code: &mut Code<'_>, address: Value, ty: Type, flags: MemFlagsData) -> Value {
    let value = code.at().ins().load(ty, flags, address, 0);
    let zero = code.int(ty, 0);
    code.at().ins().store(flags, zero, address, 0);
    value
}

pub(super) fn add(code: &mut Code<'_>, address: Value, count: Value) {
    code.at().ins().atomic_rmw(I64, count_flags(), AtomicRmwOp::Add, address, count);
}

//! Writes the profile to a draft beside its file, and renames that. So the file is always whole.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I32, I64};
use cranelift_codegen::ir::{InstBuilder, MemFlagsData, Value};

use super::code::Code;
use super::{Runtime, totals};
use crate::format::{Hash, WORD};
use crate::instrument::count_flags;

/// How often a process writes at most. If others still end meanwhile, one of those writes later.
const MAX_WRITES: i64 = 8;
/// The letters at the end of a draft's name, which tell apart the processes that write.
const SUFFIX: &[u8; 16] = b"................";

/// Where the strings are in the object `state`.
pub(super) struct Texts {
    mode: i64,
    path: i64,
    complaint: i64,
    /// The draft's path and the [`SUFFIX`] in it. A device has no draft, which would replace it.
    draft: Option<(i64, i64)>,
}

impl Texts {
    pub(super) fn append_to(bytes: &mut Vec<u8>, path: &[u8]) -> Self {
        let mut append = |parts: &[&[u8]]| {
            let start = bytes.len() as i64;
            bytes.extend(parts.concat().into_iter().chain([0]));
            start
        };
        let is_device = path.starts_with(b"/proc/")
            || path.starts_with(b"/dev/") && !path.starts_with(b"/dev/shm/");
        let draft = (!is_device).then(|| append(&[path, b".", SUFFIX]));
        Self {
            mode: append(&[b"wb"]),
            path: append(&[path]),
            complaint: append(&[b"clipo: cannot write the profile ", path]),
            draft: draft.map(|draft| (draft, draft + path.len() as i64 + 1)),
        }
    }
}

impl Runtime {
    /// `write(state)` adds this process's counts to the totals, and writes those.
    pub(super) fn write(&self, code: &mut Code<'_>) {
        let state = code.param();
        code.run(self.merge, &[]);
        let totals = self.totals(code);
        let path = code.plus(state, self.texts.path);
        let Some((draft, suffix)) = self.texts.draft else {
            let is_written = self.write_to(code, path, totals);
            code.leave_unless(is_written, &[], |code| self.complain(code));
            code.at().ins().return_(&[]);
            return;
        };
        let [draft, suffix] = [draft, suffix].map(|offset| code.plus(state, offset));
        self.name_draft(code, suffix, totals);

        // A process that ends later may rename its draft sooner. This one then writes again.
        let ended = code.plus(totals, self.size as i64);
        let [zero, one, most] = [0, 1, MAX_WRITES].map(|it| code.int(I64, it));
        totals::add(code, ended, one);
        code.until(most, [zero], |code, [writes]| {
            let before = code.at().ins().atomic_load(I64, count_flags(), ended);
            let give_up = |code: &mut Code<'_>| {
                self.complain(code);
                code.call(self.library.get("unlink"), &[draft], I32);
            };
            let is_written = self.write_to(code, draft, totals);
            code.leave_unless(is_written, &[], give_up);
            let status = code.call(self.library.get("rename"), &[draft, path], I32);
            let is_renamed = code.equals(status, 0);
            code.leave_unless(is_renamed, &[], give_up);
            let after = code.at().ins().atomic_load(I64, count_flags(), ended);
            let is_stale = code.at().ins().icmp(IntCC::NotEqual, before, after);
            code.return_unless(is_stale, &[]);
            [code.plus(writes, 1)]
        });
        code.at().ins().return_(&[]);
    }

    /// Spells the process's id at `suffix`, mixed with an address: two containers may use the same id.
    fn name_draft(&self, code: &mut Code<'_>, suffix: Value, totals: Value) {
        let id = code.call(self.library.get("getpid"), &[], I32);
        let [id, address] = [id, totals].map(|it| code.resize(it, I64));
        let prime = code.int(I64, Hash::PRIME as i64);
        let id = code.at().ins().imul(id, prime);
        let bits = code.at().ins().bxor(id, address);
        let low_halves = code.int(I64, i64::from_ne_bytes([0x0f; 8]));
        for (shift, offset) in [(0, 0), (4, 8)] {
            let shift = code.int(I64, shift);
            let digits = code.at().ins().ushr(bits, shift);
            let digits = code.at().ins().band(digits, low_halves);
            let letters = code.plus(digits, i64::from_ne_bytes([b'a'; 8]));
            code.at().ins().store(MemFlagsData::new(), letters, suffix, offset);
        }
    }

    /// Says whether all was written. It goes word by word, so that the checksum holds even if others
    /// still count.
    fn write_to(&self, code: &mut Code<'_>, path: Value, totals: Value) -> Value {
        let pointer = code.pointer();
        let mode = code.plus(code.param(), self.texts.mode);
        let file = code.call(self.library.get("fopen"), &[path, mode], pointer);
        code.leave_unless(file, &[], |code| self.complain(code));

        let (counters, buffer) = (code.address(self.counters), code.slot());
        let put = |code: &mut Code<'_>, word: Value, is_whole: Value| {
            code.at().ins().store(count_flags(), word, buffer, 0);
            let [size, count] = [WORD as i64, 1].map(|it| code.int(pointer, it));
            let written =
                code.call(self.library.get("fwrite"), &[buffer, size, count, file], pointer);
            let is_written = code.equals(written, 1);
            code.at().ins().band(is_whole, is_written)
        };
        let [first, end] = [0, self.size as i64].map(|it| code.int(pointer, it));
        let [seed, prime] = [Hash::START.0, Hash::PRIME].map(|it| code.int(I64, it as i64));
        let start = [first, seed, code.int(I8, 1)];
        let [_, hash, is_whole] = code.until(end, start, |code, [place, hash, is_whole]| {
            // The counters are left with the names and sizes, and the totals have the counts.
            let [own, total] = [counters, totals].map(|table| {
                let address = code.at().ins().iadd(table, place);
                code.at().ins().load(I64, count_flags(), address, 0)
            });
            let word = code.at().ins().iadd(own, total);
            let hash = code.at().ins().bxor(hash, word);
            let hash = code.at().ins().imul(hash, prime);
            [code.plus(place, WORD as i64), hash, put(code, word, is_whole)]
        });
        let is_whole = put(code, hash, is_whole);
        let status = code.call(self.library.get("fclose"), &[file], I32);
        let is_closed = code.equals(status, 0);
        code.at().ins().band(is_whole, is_closed)
    }

    /// Prints the path and the cause on standard error.
    fn complain(&self, code: &mut Code<'_>) {
        let complaint = code.plus(code.param(), self.texts.complaint);
        code.run(self.library.get("perror"), &[complaint]);
    }
}

//! Makes a module count. No branch or call is added, so any function can be counted.
//!
//! ```text
//!                                  v7 = select v1, 0, 8
//! brif v1, block1, block2    =>    counters[v7] += 1
//!                                  brif v1, block1, block2
//! ```
//!
//! The counters are not atomic. Threads may lose counts, which are only hints.

use clipo_ir::{DataObject, FunctionEditor, Module, Reloc, Symbol};
use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{
    Endianness, Inst, InstBuilder, MemFlagsData, Opcode, Type, Value, types,
};

use crate::format::{ADDRESS, CALL, ENTRIES, HEADER, MAGIC, RECORD_HEADER, TARGETS, VERSION, WORD};
use crate::sites::{Sites, key, shape};

/// Defines `counters`, and makes every function of `module` count into it. Its bytes, at any later
/// time, are what [`Profile::from_counters`](crate::Profile::from_counters) reads.
pub fn instrument(module: &mut Module, counters: Symbol) {
    let mut words = vec![MAGIC, VERSION, 0];
    let mut addresses = Vec::new();
    let mut has_indirect_calls = false;
    let mut editor = module.edit();
    for mut function in editor.functions() {
        let sites = Sites::of(function.body());
        let start = words.len();
        words.extend([key(function.symbols(), function.symbol()), shape(function.body()), 0]);
        words.extend([sites.edge_count(), sites.calls.len()].map(|count| count as u64));
        words.resize(start + RECORD_HEADER + sites.edge_count() + CALL * sites.calls.len(), 0);
        addresses.push(Reloc {
            offset: ((start + ADDRESS) * WORD) as u64,
            target: function.symbol(),
            addend: 0,
        });
        has_indirect_calls |= !sites.calls.is_empty();
        count(&mut function, &sites, counters, start);
    }
    words[HEADER - 1] = words.len() as u64;
    let mut data = DataObject::zeroed((words.len() * WORD) as u64, WORD as u64);
    data.set_bytes(
        0,
        words.iter().map(|word| word.to_le_bytes()).collect::<Vec<_>>().as_flattened(),
    );
    addresses.into_iter().filter(|_| has_indirect_calls).for_each(|reloc| data.add_reloc(reloc));
    editor.define_data(counters, data);
}

/// The flags of an access to a count, which is little-endian on every target.
pub(crate) fn count_flags() -> MemFlagsData {
    MemFlagsData::trusted().with_endianness(Endianness::Little)
}

fn count(editor: &mut FunctionEditor<'_>, sites: &Sites, counters: Symbol, record: usize) {
    let first = editor.body().insts().next().expect("a function has instructions");
    Counter::before(editor, first, counters, record + ENTRIES).add_one();
    let mut next = record + RECORD_HEADER;
    for &(branch, edges) in &sites.branches {
        Counter::before(editor, branch, counters, next).of_edge(branch, edges).add_one();
        next += edges;
    }
    for &(call, address) in &sites.calls {
        let mut counter = Counter::before(editor, call, counters, next);
        counter.add_one();
        counter.add_target(address);
        next += CALL;
    }
}

/// The address of a counter, at the place where it is changed.
struct Counter<'f> {
    cursor: FuncCursor<'f>,
    address: Value,
    pointer: Type,
}

impl<'f> Counter<'f> {
    fn before(
        editor: &'f mut FunctionEditor<'_>,
        inst: Inst,
        counters: Symbol,
        word: usize,
    ) -> Self {
        let pointer = editor.symbols().target().pointer_type();
        let global = editor.import_symbol(counters);
        let mut cursor = editor.before(inst);
        let base = cursor.ins().symbol_value(pointer, global);
        let offset = cursor.ins().iconst(pointer, (word * WORD) as i64);
        Self { address: cursor.ins().iadd(base, offset), cursor, pointer }
    }

    /// Of the counters from here on, that of the edge which `branch` is about to take.
    fn of_edge(mut self, branch: Inst, edges: usize) -> Self {
        let cursor = &mut self.cursor;
        let tested = cursor.func.dfg.inst_args(branch)[0];
        let [zero, one, cases] =
            [0, 1, edges - 1].map(|it| cursor.ins().iconst(types::I32, it as i64));
        let index = if cursor.func.dfg.insts[branch].opcode() == Opcode::Brif {
            cursor.ins().select(tested, zero, one)
        } else {
            // The default is the first edge.
            let is_listed = cursor.ins().icmp(IntCC::UnsignedLessThan, tested, cases);
            let listed = cursor.ins().iadd(tested, one);
            cursor.ins().select(is_listed, listed, zero)
        };
        let index = if self.pointer == types::I32 {
            index
        } else {
            cursor.ins().uextend(self.pointer, index)
        };
        let size = cursor.ins().iconst(self.pointer, WORD as i64);
        let offset = cursor.ins().imul(index, size);
        self.address = cursor.ins().iadd(self.address, offset);
        self
    }

    fn add_one(&mut self) {
        let old = self.cursor.ins().load(types::I64, count_flags(), self.address, 0);
        let one = self.cursor.ins().iconst(types::I64, 1);
        let new = self.cursor.ins().iadd(old, one);
        self.cursor.ins().store(count_flags(), new, self.address, 0);
    }

    /// Counts `target` in the first of the following entries that has it or is empty. If none does, the
    /// last loses a count, so that a frequent target takes it over in the end.
    fn add_target(&mut self, target: Value) {
        let Self { cursor, address, pointer } = self;
        let zero = cursor.ins().iconst(types::I64, 0);
        let mut left = cursor.ins().iconst(types::I64, 1);
        for entry in 0..TARGETS {
            let [at_target, at_count] = [1, 2].map(|word| ((2 * entry + word) * WORD) as i32);
            let known = cursor.ins().load(*pointer, MemFlagsData::trusted(), *address, at_target);
            let count = cursor.ins().load(types::I64, count_flags(), *address, at_count);
            let known = cursor.ins().select(count, known, target);
            let is_hit = cursor.ins().icmp(IntCC::Equal, known, target);
            let missed = if entry + 1 < TARGETS { zero } else { cursor.ins().ineg(left) };
            let change = cursor.ins().select(is_hit, left, missed);
            let count = cursor.ins().iadd(count, change);
            cursor.ins().store(MemFlagsData::trusted(), known, *address, at_target);
            cursor.ins().store(count_flags(), count, *address, at_count);
            left = cursor.ins().select(is_hit, zero, left);
        }
    }
}

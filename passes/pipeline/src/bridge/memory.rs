//! The small functions and constants of earlier batches, for later ones to inline and fold.
//!
//! It holds about [`MAX_BYTES`]. What has not been used for the longest is forgotten first, which costs
//! only speed.

use std::collections::VecDeque;

use clipo_ir::Provenance;
use cranelift_codegen::ir::Function;
use cranelift_module::DataDescription;
use rustc_hash::FxHashMap;

use super::ledger::Id;

const MAX_BYTES: usize = 8 << 20;
/// The most that one definition may take.
const MAX_BYTES_EACH: usize = 64 << 10;
/// The inliner seldom takes a larger function at more than one call.
pub(super) const MAX_INSTS: usize = 64;
pub(super) const MAX_DATA_BYTES: u64 = 1024;

/// A definition as it went to the wrapped module, with that one's ids for names.
pub(super) enum Definition {
    Function(Box<Function>, Option<Provenance>),
    Constant(DataDescription),
}

#[derive(Default)]
pub(super) struct Memory {
    /// Each with whether it was used since it last came to the front of the queue.
    definitions: FxHashMap<Id, (Definition, bool)>,
    queue: VecDeque<Id>,
    bytes: usize,
}

impl Definition {
    /// An estimate from above, by the lengths of its tables.
    fn bytes(&self) -> usize {
        match self {
            Self::Function(func, provenance) => {
                let dfg = &func.dfg;
                let entities = dfg.num_insts() + dfg.num_values() + dfg.num_blocks();
                let declarations =
                    dfg.signatures.len() + dfg.ext_funcs.len() + func.global_values.len();
                let rows = provenance.as_ref().map_or(0, Provenance::rows);
                2 * size_of::<Function>() + 64 * (entities + rows) + 128 * declarations
            }
            Self::Constant(data) => 512 + data.init.size() + 64 * data.data_relocs.len(),
        }
    }
}

impl Memory {
    pub(super) fn remember(&mut self, id: Id, definition: Definition) {
        if definition.bytes() > MAX_BYTES_EACH {
            return;
        }
        self.bytes += definition.bytes();
        self.definitions.insert(id, (definition, false));
        self.queue.push_back(id);
        while self.bytes > MAX_BYTES
            && let Some(oldest) = self.queue.pop_front()
        {
            let (definition, was_used) = self.definitions.get_mut(&oldest).expect("it is queued");
            if std::mem::take(was_used) {
                self.queue.push_back(oldest);
            } else {
                self.bytes -= definition.bytes();
                self.definitions.remove(&oldest);
            }
        }
    }

    pub(super) fn recall(&mut self, id: Id) -> Option<&Definition> {
        let (definition, was_used) = self.definitions.get_mut(&id)?;
        *was_used = true;
        Some(definition)
    }
}

#[cfg(test)]
mod tests {
    use cranelift_module::DataId;

    use super::*;

    #[test]
    fn it_stays_within_its_bound_and_keeps_what_is_used() {
        let id = |number| Id::Data(DataId::from_u32(number));
        let mut constant = DataDescription::new();
        constant.define_zeroinit(1024);
        let mut memory = Memory::default();
        for number in 0..20_000 {
            memory.remember(id(number), Definition::Constant(constant.clone()));
            assert!(memory.recall(id(0)).is_some());
        }
        assert!(memory.definitions.len() * 1024 < MAX_BYTES);
        assert!(memory.recall(id(1)).is_none() && memory.recall(id(19_999)).is_some());
    }
}

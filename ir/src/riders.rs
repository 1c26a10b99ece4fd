//! What rides on an instruction besides its operands. A new side table belongs here, so that no pass
//! can copy an instruction and lose part of it.

use cranelift_codegen::ir::{DebugTag, Inst, Opcode, SourceLoc, Type, UserStackMapEntry};
use smallvec::SmallVec;

use crate::{Body, Symbol, TypeTag, Visibility};

/// The entries of one instruction in all the side tables of its body.
#[derive(Default)]
pub(crate) struct Riders {
    visibility: Visibility,
    type_tag: Option<(TypeTag, Opcode, Type)>,
    edge_counts: Option<SmallVec<[u64; 2]>>,
    callee_counts: Option<SmallVec<[(Symbol, f32); 2]>>,
    srcloc: SourceLoc,
    line: u32,
    stack_map: Vec<UserStackMapEntry>,
    debug_tags: Vec<DebugTag>,
}

impl Riders {
    /// Those that mean the same in any function.
    #[inline]
    pub(crate) fn portable(body: &Body, inst: Inst, with_tag: bool) -> Self {
        Self {
            visibility: body.visibility[inst],
            type_tag: body.type_tags.get(&inst).filter(|_| with_tag).cloned(),
            edge_counts: body.counts.edges.get(&inst).cloned(),
            callee_counts: body.counts.callees.get(&inst).cloned(),
            ..Self::default()
        }
    }

    pub(crate) fn of(body: &Body, inst: Inst) -> Self {
        let func = &body.func;
        Self {
            srcloc: func.srcloc(inst),
            line: body.lines[inst],
            stack_map: func.dfg.user_stack_map_entries(inst).unwrap_or_default().to_vec(),
            debug_tags: func.debug_tags.get(inst).to_vec(),
            ..Self::portable(body, inst, true)
        }
    }

    #[inline]
    pub(crate) fn give_to(self, body: &mut Body, inst: Inst) {
        if self.visibility != Visibility::Unknown {
            body.visibility[inst] = self.visibility;
        }
        // A tag holds only for the opcode and type that it was given with, which it remembers.
        if let Some(tag) = self.type_tag {
            body.type_tags.insert(inst, tag);
        }
        if let Some(counts) = self.edge_counts {
            body.counts.edges.insert(inst, counts);
        }
        if let Some(counts) = self.callee_counts {
            body.counts.callees.insert(inst, counts);
        }
        // The default location would become the base of all later ones, and void them.
        if !self.srcloc.is_default() {
            body.func.set_srcloc(inst, self.srcloc);
        }
        if self.line != 0 {
            body.lines[inst] = self.line;
        }
        for entry in self.stack_map {
            body.func.dfg.append_user_stack_map_entry(inst, entry);
        }
        if !self.debug_tags.is_empty() {
            body.func.debug_tags.set(inst, self.debug_tags);
        }
    }
}

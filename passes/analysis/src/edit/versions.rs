//! SSA form for values that have been given more definitions, anywhere in their blocks.

use clipo_ir::FunctionEditor;
use cranelift_codegen::entity::packed_option::PackedOption;
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Block, Inst, Value};

use super::SsaBuilder;
use crate::control::Cfg;
use crate::operands::{for_each_resolved_operand, map_operands};

/// New values, each of which stands for an older one from its definition on.
#[derive(Debug, Default)]
pub struct Versions {
    original_of: SecondaryMap<Value, PackedOption<Value>>,
    originals: EntitySet<Value>,
}

impl Versions {
    /// Says that `version` stands for `original`, which need not be defined any more.
    pub fn add(&mut self, original: Value, version: Value) {
        self.original_of[version] = original.into();
        self.original_of[original] = original.into();
        self.originals.insert(original);
    }

    /// Makes each use of an original a use of the version that was defined last. One must have been,
    /// on every path.
    pub fn rename_uses(self, editor: &mut FunctionEditor<'_>) {
        let cfg = Cfg::of(editor.body());
        let func = editor.func_mut();
        // The versions of each original at the ends of blocks, and its uses that need one from before.
        let mut last = SecondaryMap::<Value, Vec<(Block, Value)>>::new();
        let mut exposed = SecondaryMap::<Value, Vec<(Block, Inst)>>::new();
        for &block in cfg.order() {
            let define = |last: &mut SecondaryMap<Value, Vec<_>>, values: &[Value]| {
                for &value in values {
                    if let Some(original) = self.original_of[value].expand() {
                        last[original].push((block, value));
                    }
                }
            };
            define(&mut last, func.dfg.block_params(block));
            let mut next = func.layout.first_inst(block);
            while let Some(inst) = next {
                next = func.layout.next_inst(inst);
                let mut is_user = false;
                for_each_resolved_operand(func, inst, |it| is_user |= self.originals.contains(it));
                if is_user {
                    map_operands(func, inst, |value| match last[value].last() {
                        _ if !self.originals.contains(value) => value,
                        Some(&(home, version)) if home == block => version,
                        _ => {
                            // A table may pass it on thousands of edges.
                            if exposed[value].last() != Some(&(block, inst)) {
                                exposed[value].push((block, inst));
                            }
                            value
                        }
                    });
                }
                define(&mut last, func.dfg.inst_results(inst));
            }
        }
        let mut ssa = SsaBuilder::new(&cfg);
        let mut new_params = Vec::new();
        for original in self.originals.iter().filter(|&original| !exposed[original].is_empty()) {
            ssa.start(last[original].iter().copied());
            for &(block, inst) in &exposed[original] {
                let version = ssa.value_before(func, block, original);
                map_operands(func, inst, |value| if value == original { version } else { value });
            }
            new_params.extend(ssa.finish(func, original).into_iter().map(|it| (original, it)));
        }
        let versions =
            self.original_of.iter().filter_map(|(it, original)| Some((original.expand()?, it)));
        for (original, version) in versions.chain(new_params).filter(|(a, b)| a != b) {
            editor.copy_value(original, version);
        }
    }
}

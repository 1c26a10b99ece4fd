//! `library-calls`: a call of a known function of the C library is done with less, or not at all.
//!
//! ```text
//! v1 = call %fabs(v0)                 v1 = fabs v0
//! v2 = call %sqrt(v1)                 v3 = sqrt v1
//! v4 = call %strlen(%"four")   =>     brif (fcmp ord v3, v3), block2(v3), block1
//!                                 block1 cold:
//!                                     jump block2(call %sqrt(v1))
//!                                 block2(v2):
//!                                     v4 = iconst.i64 4
//! ```
//!
//! Results and `errno` stay exactly as they were. Where C leaves either to the library, the call stays
//! as a *fallback* for the rare operands that are in doubt. `relaxed-math` does away with those.

mod fallback;
mod math;
mod repeats;
mod strings;

use clipo_analysis::{
    BodySummary, Cfg, Changes, Features, has_foreign_regions, library_function,
    library_function_called, set_of,
};
use clipo_ir::{FunctionEditor, Symbol};
use clipo_manager::{FunctionPass, FunctionRewrite, Notes, PassContext};
use cranelift_codegen::ir::{Inst, Opcode};

use crate::scalar::simplify;

/// The pass `library-calls`.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct LibraryCalls;

impl FunctionPass for LibraryCalls {
    fn prepare(&self, cx: &mut PassContext<'_>) -> Option<FunctionRewrite> {
        let symbols = cx.module().symbols();
        let is_candidate = |&symbol: &Symbol| {
            library_function(symbols, symbol)
                .is_some_and(|it| it.is_math || strings::NAMES.contains(&it.name))
        };
        let candidates =
            set_of(symbols.iter().filter(|&it| symbols.is_import(it)).filter(is_candidate));
        candidates.iter().next()?;
        Some(Box::new(move |editor, notes| {
            // A front end's alias regions may rely on a call as a fence.
            if BodySummary::of(editor.body()).calls_any(&candidates)
                && !has_foreign_regions(editor.func())
            {
                rewrite_calls(editor, notes);
            }
        }))
    }

    fn needs(&self) -> Features {
        Features::CALL
    }

    fn changes(&self) -> Changes {
        Changes::CONTROL_FLOW | Changes::VALUES | Changes::ACCESSES
    }
}

/// A plain call of a function of the library, whose result is taken.
#[derive(Clone, Copy)]
struct KnownCall {
    inst: Inst,
    name: &'static str,
    is_math: bool,
}

fn rewrite_calls(editor: &mut FunctionEditor<'_>, notes: &mut Notes) {
    let (of_math, of_strings): (Vec<_>, Vec<_>) =
        known_calls(editor).into_iter().partition(|it| it.is_math);
    let mut changed = strings::fold(editor, &of_strings, notes);
    let (fallbacks, remaining) = math::replace(editor, &of_math, notes);
    changed |= remaining.len() < of_math.len();
    fallback::install(editor, fallbacks);
    changed |= repeats::share(editor, &remaining, notes);
    changed |= repeats::leave_loops(editor, &remaining, notes);
    if changed {
        simplify(editor, 1, notes);
    }
}

/// In an order in which a result comes before its uses, so that constants fold through several calls.
fn known_calls(editor: &FunctionEditor<'_>) -> Vec<KnownCall> {
    let (symbols, body, func) = (editor.symbols(), editor.body(), editor.func());
    let cfg = Cfg::of(body);
    // A cold block is not worth more code, and may be a fallback already.
    let blocks = cfg.order().iter().filter(|&&block| !func.layout.is_cold(block));
    let known = |inst| {
        let is_plain = func.dfg.insts[inst].opcode() == Opcode::Call;
        let function = (is_plain && func.dfg.inst_results(inst).len() == 1)
            .then(|| library_function_called(symbols, body, inst))??;
        Some(KnownCall { inst, name: function.name, is_math: function.is_math })
    };
    let insts = blocks.flat_map(|&block| func.layout.block_insts(block));
    insts.filter_map(known).collect()
}

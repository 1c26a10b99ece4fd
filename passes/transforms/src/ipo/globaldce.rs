//! `globaldce`: the `local` functions and data that nothing visible from outside can reach are deleted.
//!
//! ```text
//! function %main: call %f           function %main: call %f
//! local function %f            =>   local function %f
//! local function %g: call %g
//! ```

use clipo_analysis::{BodySummary, set_of};
use clipo_ir::{Module, Symbol};
use clipo_manager::{Condensation, PassContext, Transform, map_bodies};
use cranelift_codegen::entity::SecondaryMap;

/// The pass `globaldce`.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct GlobalDce;

impl Transform for GlobalDce {
    fn run(&self, cx: &mut PassContext<'_>) {
        let dead = dead_groups(cx.module());
        let (mut editor, notes) = cx.edit();
        // Users go before what they use, and a cycle goes whole, so bisection may stop anywhere.
        for members in dead.iter().rev().map(|group| dead.members(group)) {
            let describe = || match members.len() - 1 {
                0 => "deleted, since nothing reaches it".to_owned(),
                others => format!("deleted with {others} more in a cycle that nothing reaches"),
            };
            if notes.rewrite("groups deleted", members[0], None, describe) {
                notes.count("definitions deleted", members.len() as u64);
                members.iter().for_each(|&member| editor.delete(member));
            }
        }
    }
}

fn dead_groups(module: &Module) -> Condensation {
    let symbols = module.symbols();
    let mut in_code = SecondaryMap::new();
    for (function, named) in map_bodies(module, symbols.functions(), |_, it| BodySummary::of(it)) {
        in_code[function] = Some(named);
    }
    let used_by = |user: Symbol| {
        let named = in_code[user].iter().flat_map(|it| it.callees.iter().chain(&it.addresses));
        let stack_limit = module.body(user).and_then(|body| body.stack_limit_symbol());
        let relocs = symbols.data(user).into_iter().flat_map(|data| data.relocs());
        named.copied().chain(stack_limit).chain(relocs.map(|reloc| reloc.target))
    };
    let mut pending: Vec<_> = symbols.iter().filter(|&s| symbols.is_visible_outside(s)).collect();
    let mut live = set_of(pending.iter().copied());
    while let Some(user) = pending.pop() {
        pending.extend(used_by(user).filter(|&used| live.insert(used)));
    }
    Condensation::new(symbols.iter().filter(|&symbol| !live.contains(symbol)), used_by)
}

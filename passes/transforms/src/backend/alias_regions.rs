//! `alias-regions`: accesses get regions from pointer analysis, so that Cranelift sees which are disjoint.
//!
//! ```text
//! v3 = load.i32 v0        v3 = load.i32 region1 v0
//! store v2, v1       =>   store region0 v2, v1
//! v4 = load.i32 v0        v4 = load.i32 region1 v0
//! ```
//!
//! Cranelift trusts that no location is reached under two regions, and that an untagged load does not
//! read what a tagged store wrote. So a function has a tag on every access, atomics included, or none
//! of ours. One that has regions from its front end keeps exactly those.

use clipo_analysis::{
    Access, AliasSource, Aliasing, Features, Location, drop_own_regions, has_foreign_regions,
    own_region,
};
use clipo_ir::{FunctionEditor, memflags_mut};
use clipo_manager::{FunctionPass, FunctionRewrite, Notes, PassContext};
use cranelift_codegen::ir::Inst;
use rustc_hash::FxHashMap;

/// Cranelift's cost for each block grows with the number of regions. Further classes share these.
const MAX_REGIONS: u32 = 24;

/// The pass `alias-regions`.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct AliasRegions;

impl FunctionPass for AliasRegions {
    fn prepare(&self, cx: &mut PassContext<'_>) -> Option<FunctionRewrite> {
        let source = cx.aliasing();
        Some(Box::new(move |editor, notes| tag(editor, notes, &*source)))
    }

    fn needs(&self) -> Features {
        Features::ACCESS
    }
}

fn tag(editor: &mut FunctionEditor<'_>, notes: &mut Notes, source: &dyn AliasSource) {
    let function = editor.symbol();
    let func = editor.func();
    if has_foreign_regions(func) {
        return notes.missed(function, None, || "it has alias regions of its own".to_owned());
    }
    let accesses: Vec<(Inst, Access)> =
        editor.body().insts().filter_map(|inst| Some((inst, Access::of(func, inst)?))).collect();
    if accesses.len() < 3 || !accesses.iter().any(|(_, access)| access.writes()) {
        return;
    }
    let locations: Vec<Location> = accesses.iter().map(|&(_, access)| access.into()).collect();
    let regions = regions(&accesses, &Aliasing::of(source, editor).partition(&locations));
    let count = regions.iter().max().map_or(0, |last| last + 1);
    let is_tagged_so = |((_, access), &number): (&(Inst, Access), &u32)| {
        let region = access.flags.alias_region();
        region.is_some_and(|region| func.dfg.alias_regions[region] == own_region(number))
    };
    if count < 2 || accesses.iter().zip(&regions).all(is_tagged_so) {
        return;
    }
    let describe = || format!("put {} accesses in {count} regions", accesses.len());
    if !notes.rewrite("functions tagged", function, None, describe) {
        return;
    }
    notes.count("regions", count.into());
    drop_own_regions(editor);
    let dfg = &mut editor.func_mut().dfg;
    let tagged = accesses.iter().zip(regions).map(|((_, access), number)| {
        let region = dfg.alias_regions.insert(own_region(number));
        dfg.mem_flags.insert(access.flags.with_alias_region(Some(region))).ok()
    });
    // Cranelift's table of flags is finite, and tags on only some accesses would be wrong.
    let Some(tagged) = tagged.collect::<Option<Vec<_>>>() else { return };
    for ((inst, _), flags) in accesses.into_iter().zip(tagged) {
        *memflags_mut(&mut dfg.insts[inst]).expect("an access has flags") = flags;
    }
}

/// A region for each access, numbered in order of appearance. Classes that the function only reads
/// share one, since nothing is gained by keeping loads apart.
fn regions(accesses: &[(Inst, Access)], classes: &[u32]) -> Vec<u32> {
    let mut written = FxHashMap::default();
    for (_, &class) in accesses.iter().zip(classes).filter(|((_, access), _)| access.writes()) {
        let next = written.len() as u32 % (MAX_REGIONS - 1);
        written.entry(class).or_insert(next);
    }
    let read_only = (written.len() as u32).min(MAX_REGIONS - 1);
    classes.iter().map(|class| written.get(class).copied().unwrap_or(read_only)).collect()
}

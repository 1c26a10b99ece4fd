//! Writes what pointer analysis knows of each access into the bodies, where copies inherit it. It
//! then outlasts the analysis, and passes that use none still see it.

use clipo_analysis::{Access, AliasSource, Visibility};
use clipo_ir::{Assumption, Body, Module};

use crate::map_bodies;

pub(crate) fn classify_accesses(module: &mut Module, source: &dyn AliasSource) {
    if module.symbols().assumes(Assumption::NoVolatile) {
        return;
    }
    let classify = |function, body: &Body| -> Vec<_> {
        let open = body.insts().filter(|&inst| body.proved_visibility(inst) != Visibility::Private);
        open.filter_map(|inst| Access::of(body.func(), inst))
            .map(|access| (access.inst, source.visibility(function, body, access.address)))
            .filter(|&(_, class)| class != Visibility::Unknown)
            .collect()
    };
    for (function, classes) in map_bodies(module, module.symbols().functions(), classify) {
        module.edit().prove_visibility(function, &classes);
    }
}

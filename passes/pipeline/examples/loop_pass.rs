//! A loop pass, written with nothing but the crate `clipo`: loads that no iteration changes leave their loop.
//! `docs/writing-a-pass.md` explains it.
//!
//! ```text
//! cargo run --example loop_pass
//! ```

use std::error::Error;

use clipo::analysis::{Access, Aliasing, Cfg, Changes, Effects, Footprint, Loop, defining_block};
use clipo::codegen::ir::{Block, Inst};
use clipo::ir::{FunctionEditor, Module};
use clipo::manager::{PassContext, PassManager, Pipeline, Transform};

struct HoistLoads;

impl Transform for HoistLoads {
    fn run(&self, cx: &mut PassContext<'_>) {
        let source = cx.aliasing();
        cx.edit_functions(|editor, notes| {
            let aliasing = Aliasing::of(&*source, editor);
            let cfg = Cfg::of(editor.body());
            for id in cfg.loops().iter() {
                // A load goes before the jump that enters the loop, so it runs only if the loop does.
                let Some(entrance) = cfg.only_entrance(cfg.loops().header(id)) else { continue };
                if !entrance.is_jump(editor.func()) {
                    continue;
                }
                for load in invariant_loads(editor, &cfg, id, &aliasing) {
                    if notes.rewrite("loads", editor.symbol(), Some(load), || "hoisted".into()) {
                        editor.func_mut().layout.remove_inst(load);
                        editor.func_mut().layout.insert_inst(load, entrance.branch);
                    }
                }
            }
        });
    }

    fn changes(&self) -> Changes {
        Changes::CONTROL_FLOW | Changes::VALUES
    }
}

fn invariant_loads(editor: &FunctionEditor, cfg: &Cfg, id: Loop, aliasing: &Aliasing) -> Vec<Inst> {
    let body = editor.body();
    let func = editor.func();
    let is_inside = |block: Block| cfg.loops().contains(id, block);
    let blocks = cfg.order().iter().copied().filter(|&block| is_inside(block));
    let insts: Vec<_> = blocks.flat_map(|block| func.layout.block_insts(block)).collect();
    let back_edges = cfg.preds(cfg.loops().header(id)).iter().filter(|edge| is_inside(edge.from));
    let can_leave = |load: Inst| {
        let block = func.layout.inst_block(load)?;
        let access = Access::of(func, load)?;
        let at = Footprint::of(editor.symbols(), body, access);
        // Inside a slot or a data object it cannot fault, even if the first iteration would not reach it.
        let is_safe = Effects::of(func, load) == Effects::READS && at.object.is_some();
        let is_invariant = !is_inside(defining_block(func, access.address))
            && !aliasing.may_be_volatile(func, cfg, block, &at)
            && !insts.iter().any(|&inst| aliasing.may_write(body, inst, &at));
        let pays = back_edges.clone().all(|edge| cfg.dominators().dominates(block, edge.from));
        (is_safe && is_invariant && pays).then_some(load)
    };
    insts.iter().copied().filter_map(can_leave).collect()
}

/// The loop reads `%step`, which it leaves alone, and `%total`, which it writes through a pointer.
const PROGRAM: &str = "
;! data %step size=8 align=8
;! data %total size=8 align=8
;! linkage %step local
;! linkage %total local
;! linkage %add local

function %add(i64, i64) {
    gv0 = symbol colocated %step
    gv1 = symbol colocated %total
block0(v0: i64, v1: i64):
    v2 = symbol_value.i64 gv0
    v3 = symbol_value.i64 gv1
    jump block1(v1)
block1(v4: i64):
    v5 = load.i64 notrap v2
    v6 = load.i64 notrap v3
    v7 = iadd v5, v6
    store notrap v7, v0
    v8 = isub v4, v5
    brif v8, block1(v8), block2
block2:
    return
}

function %main(i64) {
    gv0 = symbol colocated %total
    fn0 = colocated %add(i64, i64)
block0(v0: i64):
    v1 = symbol_value.i64 gv0
    call fn0(v1, v0)
    return
}
";

fn optimize(program: &str) -> Result<String, Box<dyn Error>> {
    let mut registry = clipo::registry();
    registry.add_transform("hoist-loads", "moves loads out of loops", &[], |_| HoistLoads);
    let mut manager = PassManager::new(Module::parse("example.clif", program)?);
    manager.run(&Pipeline::parse("hoist-loads", &registry)?)?;
    manager.module().verify()?;
    Ok(manager.module().to_text())
}

fn main() -> Result<(), Box<dyn Error>> {
    print!("{}", optimize(PROGRAM)?);
    Ok(())
}

#[test]
fn only_the_load_that_no_trip_changes_leaves() {
    let is_hoisted = |program: &str, load| {
        let text = optimize(program).unwrap();
        text.find(load).unwrap() < text.find("jump block1").unwrap()
    };
    assert!(is_hoisted(PROGRAM, "v5 = load"));
    assert!(!is_hoisted(PROGRAM, "v6 = load"));
    // Another thread could write an exported `%step`.
    assert!(!is_hoisted(&PROGRAM.replace(";! linkage %step local", ""), "v5 = load"));
    // The manager keeps the pass from a function that calls `setjmp`.
    let twice = PROGRAM
        .replace("    gv1 = symbol", "    fn0 = %vfork()\n    gv1 = symbol")
        .replace("    jump block1(v1)", "    call fn0()\n    jump block1(v1)");
    assert!(!is_hoisted(&twice, "v5 = load"));
}

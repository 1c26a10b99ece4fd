//! Every opcode that loads or stores goes through every rewrite, in a loop, on each kind of memory.

use cranelift_codegen::ir::Opcode;
use rayon::prelude::*;

use crate::{every_pipeline, optimize, read, read_back, survives};

/// Where the 32 bytes are that a loop accesses: on the heap, in a slot, in data, or at a parameter.
const MEMORY: [&str; 4] =
    ["call fn0(v2)", "stack_addr.i64 ss0", "symbol_value.i64 gv0", "parameter"];

/// Code that accesses `v10` with `opcode`, may use the word `v11`, and gives the word `v20`.
fn sample(opcode: Opcode) -> String {
    use Opcode::*;
    let lane = |ty| match ty {
        "i64" => format!("v12 = {opcode} notrap v10\nv20 = extractlane v12, 1"),
        _ => format!("v12 = {opcode} notrap v10\nv13 = extractlane v12, 1\nv20 = sextend.i64 v13"),
    };
    match opcode {
        Load | Uload8 | Sload8 | Uload16 | Sload16 => format!("v20 = {opcode}.i64 notrap v10"),
        Uload32 | Sload32 => format!("v20 = {opcode} notrap v10"),
        Uload8x8 | Sload8x8 => lane("i16"),
        Uload16x4 | Sload16x4 => lane("i32"),
        Uload32x2 | Sload32x2 => lane("i64"),
        Store | Istore8 | Istore16 | Istore32 | AtomicStore => {
            format!("v20 = load.i64 notrap v10\n{opcode} notrap v11, v10")
        }
        AtomicLoad => "v20 = atomic_load.i64 notrap v10".into(),
        AtomicRmw => "v20 = atomic_rmw.i64 notrap add v10, v11".into(),
        AtomicCas => "v12 = load.i64 notrap v10\nv20 = atomic_cas notrap v10, v12, v11".into(),
        Debugtrap => "debugtrap\nv20 = load.i64 notrap v10".into(),
        StackSwitch => "v20 = stack_switch v10, v10, v11".into(),
        _ => panic!("{opcode} accesses memory, and has no sample"),
    }
}

/// `%main(n)` fills the memory, loops n times over it, and gives a checksum of all that it saw.
fn program(opcode: Opcode, memory: &str, moves: bool) -> String {
    let start = if memory == "parameter" { "iadd v30, v4" } else { memory };
    let address = if moves { "iadd v1, v5" } else { "iadd v1, v4" };
    format!(
        ";! data %data size=32 align=8
;! linkage %data local
;! linkage %loop local
function %main(i64) -> i64 system_v {{
    ss0 = explicit_slot 32, align = 8
    fn0 = colocated %loop(i64, i64) -> i64 system_v
block0(v0: i64):
    v1 = stack_addr.i64 ss0
    v2 = call fn0(v0, v1)
    return v2
}}
function %loop(i64, i64) -> i64 system_v {{
    ss0 = explicit_slot 32, align = 8
    gv0 = symbol colocated %data
    fn0 = %malloc(i64) -> i64 system_v
block0(v0: i64, v30: i64):
    v2 = iconst.i64 32
    v4 = iconst.i64 0
    v1 = {start}
    v3 = iconst.i64 0x8182838485868788
    store notrap v3, v1
    store notrap v0, v1+8
    store notrap v3, v1+16
    store notrap v0, v1+24
    jump block1(v4, v3)
block1(v5: i64, v11: i64):
    v10 = {address}
    {}
    v21 = imul v11, v3
    v22 = iadd v21, v20
    v6 = iconst.i64 8
    v7 = iadd v5, v6
    v8 = imul v0, v6
    v9 = icmp ult v7, v8
    brif v9, block1(v7, v22), block2
block2:
    v23 = load.i64 notrap v1
    v24 = load.i64 notrap v1+16
    v25 = iadd v22, v23
    v26 = bxor v25, v24
    return v26
}}
",
        sample(opcode)
    )
}

fn check(opcode: Opcode, memory: &str, moves: bool) -> Result<(), String> {
    let mut text = program(opcode, memory, moves);
    if matches!(opcode, Opcode::Debugtrap | Opcode::StackSwitch) {
        // These cannot run here, and no pass may drop them.
        let module = read("sample", &text)?;
        return every_pipeline().iter().try_for_each(|pipeline| {
            let output = read_back(optimize(module.clone(), pipeline)?.module())?;
            let is_kept = crate::expect::measure(&output, "*", &format!("op.{opcode}"))? > 0;
            is_kept.then_some(()).ok_or(format!("[{pipeline}] it is gone"))
        });
    }
    let printing = read("sample", &format!("{text}; print: %main(1)\n; print: %main(4)\n"))?;
    clipo_driver::run_lines(&printing, |line| {
        text += &format!("; run: {}\n", line.replace("->", "=="))
    })
    .map_err(|error| error.to_string())?;
    let module = read("sample", &text)?;
    assert_eq!(module.run_lines().len(), 2);
    every_pipeline().iter().try_for_each(|pipeline| survives(&module, pipeline))
}

#[test]
fn every_access_survives_every_rewrite() {
    let accesses = Opcode::all().iter().filter(|opcode| opcode.can_load() || opcode.can_store());
    let cases: Vec<_> = accesses
        .flat_map(|&opcode| MEMORY.map(|memory| [false, true].map(|moves| (opcode, memory, moves))))
        .flatten()
        .collect();
    let faults: String = (cases.par_iter())
        .filter_map(|&(opcode, memory, moves)| {
            let fault = check(opcode, memory, moves).err()?;
            Some(format!("{opcode} of {memory}, moving: {moves}: {fault}\n"))
        })
        .collect();
    assert!(faults.is_empty(), "{faults}");
}

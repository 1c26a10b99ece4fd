//! Random edits of generated programs, after which kept and recomputed results must agree with fresh ones.

use std::sync::Mutex;

use clipo::ir::{Callee, Editor, FunctionEditor, Module, Symbol};
use clipo::manager::{
    CallGraph, Format, PassContext, PassManager, Pipeline, ReportRequest, Settings, Transform,
};
use clipo::td_dsa::TdDsa;
use clipo::trouts::{Site, Trouts, UseKind};
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::{
    Function, GlobalValueData, Inst, InstBuilder, InstructionData, Opcode, TrapCode,
};
use fastrand::Rng;

use crate::checker::Trace;
use crate::generate::Program;
use crate::machine::Machine;

const ANALYSES: [&str; 4] = ["trouts", "local-dsa", "bu-dsa", "td-dsa"];
const SEEDS: u64 = 10;

/// One random edit that keeps what the program does, logged as a pass would log it.
struct Shuffle(Mutex<Rng>);

impl Transform for Shuffle {
    fn run(&self, cx: &mut PassContext<'_>) {
        let rng = &mut *self.0.lock().unwrap();
        let (trouts, calls) = (cx.analysis::<Trouts>(), cx.analysis::<CallGraph>());
        let function = pick_function(rng, cx.module(), &calls);
        let (mut editor, notes) = cx.edit();
        let done = match rng.u8(..5) {
            0 => copy_function(rng, &mut editor, &trouts, function, false),
            1 => copy_function(rng, &mut editor, &trouts, function, true),
            2 => move_data(rng, &mut editor, &trouts),
            // A function that is left alone has no editor.
            kind => {
                editor.function(function).and_then(|mut it| copy_value(rng, &mut it, kind == 4))
            }
        };
        if let Some(kind) = done {
            notes.count(kind, 1);
            let sccs = calls.call_sccs();
            let is_cyclic = sccs.scc_of(function).is_some_and(|scc| sccs.is_cyclic(scc));
            notes.count("in a cycle", u64::from(is_cyclic && kind != "data moved"));
        }
    }
}

/// Half of the time, one that is in a cycle of calls.
fn pick_function(rng: &mut Rng, module: &Module, calls: &CallGraph) -> Symbol {
    let (sccs, all) = (calls.call_sccs(), module.symbols().functions().collect::<Vec<_>>());
    let cyclic = sccs.iter().filter(|&scc| sccs.is_cyclic(scc)).flat_map(|scc| sccs.members(scc));
    let chosen = rng.choice(cyclic.collect::<Vec<_>>()).filter(|_| rng.bool());
    *chosen.or_else(|| rng.choice(&all)).unwrap()
}

/// Sends some direct calls to a copy. With `replaces` it sends all, and deletes the original if it can.
fn copy_function(
    rng: &mut Rng,
    editor: &mut Editor<'_>,
    trouts: &Trouts,
    original: Symbol,
    replaces: bool,
) -> Option<&'static str> {
    let users = trouts.users(original);
    if !editor.module().symbols().is_exact(original) {
        return None;
    }
    let copy = editor.copy(original);
    let calls = users.accesses().iter().filter(|call| call.kind == UseKind::Call);
    let own_calls = calls.clone().filter(|call| call.function == original).map(|c| (copy, c.inst));
    for (caller, inst) in calls.map(|call| (call.function, call.inst)).chain(own_calls) {
        if replaces || rng.bool() {
            let mut editor = editor.function(caller)?;
            let signature = editor.body().call(inst)?.signature.clone();
            let new = editor.import_function(copy, &signature);
            let dfg = &mut editor.func_mut().dfg;
            if let InstructionData::Call { func_ref, .. }
            | InstructionData::TryCall { func_ref, .. } = &mut dfg.insts[inst]
            {
                *func_ref = new;
            }
        }
    }
    if replaces && users.is_only_called() {
        editor.delete(original);
        return Some("function moved");
    }
    Some("function copied")
}

/// Puts a copy in the place of a data object that only instructions name.
fn move_data(rng: &mut Rng, editor: &mut Editor<'_>, trouts: &Trouts) -> Option<&'static str> {
    let symbols = editor.module().symbols();
    let movable = symbols.data_objects().filter(|&(data, _)| {
        let mut references = trouts.users(data).references().iter();
        !symbols.is_visible_outside(data) && references.all(|site| matches!(site, Site::Inst(..)))
    });
    let (original, _) = rng.choice(movable.collect::<Vec<_>>())?;
    let copy = editor.copy(original);
    for &site in trouts.users(original).references() {
        let Site::Inst(function, inst) = site else { continue };
        let mut editor = editor.function(function)?;
        if let InstructionData::UnaryGlobalValue { opcode, global_value } =
            editor.func().dfg.insts[inst]
            && let GlobalValueData::Symbol { offset, colocated, tls, .. } =
                editor.func().global_values[global_value]
        {
            let global_value = editor.import_symbol_as(copy, offset.bits(), colocated, tls);
            editor.func_mut().dfg.insts[inst] =
                InstructionData::UnaryGlobalValue { opcode, global_value };
        }
    }
    editor.delete(original);
    Some("data moved")
}

/// Repeats a load or an address. With `replaces` the original goes; otherwise the next user takes the copy.
fn copy_value(
    rng: &mut Rng,
    editor: &mut FunctionEditor<'_>,
    replaces: bool,
) -> Option<&'static str> {
    let opcodes =
        [Opcode::Load, Opcode::Iadd, Opcode::StackAddr, Opcode::SymbolValue, Opcode::FuncAddr];
    let repeatable = |&inst: &Inst| opcodes.contains(&editor.func().dfg.insts[inst].opcode());
    let original = rng.choice(editor.body().insts().filter(repeatable).collect::<Vec<_>>())?;
    let func = editor.func_mut();
    let copy = func.dfg.clone_inst(original);
    func.layout.insert_inst(copy, original);
    let [from, to] = [original, copy].map(|inst| func.dfg.first_result(inst));
    editor.copy_value(from, to);
    if replaces {
        editor.replace_inst_with(original, &[to]);
        return Some("value moved");
    }
    let func = editor.func_mut();
    let next = func.layout.next_inst(original)?;
    func.dfg.map_inst_values(next, |value| if value == from { to } else { value });
    Some("value copied")
}

fn parse(seed: u64, program: &Program) -> Module {
    Module::parse(&format!("seed-{seed}.clif"), &program.module).unwrap()
}

#[test]
fn kept_results_stay_true_through_random_edits() {
    let mut counters = Vec::new();
    for seed in 0..SEEDS {
        let program = Program::generate(seed);
        let module = parse(seed, &program);
        let expected = Machine::Jit.checksums(&module, &program.outside).unwrap();
        let mut registry = clipo::registry();
        let rng = Mutex::new(Rng::with_seed(seed));
        let make = move |_: &_| Shuffle(Mutex::new(rng.lock().unwrap().fork()));
        registry.add_transform("shuffle", "makes a random edit", &[], make);
        let passes = format!("{}{}", ANALYSES.join(","), ",shuffle".repeat(8));

        let mut settings = Settings::default();
        (settings.verify_each, settings.verify_analyses) = (true, true);
        let mut manager = PassManager::with_settings(module, settings);
        let outcome = manager.run(&Pipeline::parse(&passes, &registry).unwrap());
        outcome.unwrap_or_else(|error| panic!("seed {seed}: {error}"));

        let stats = manager.stats();
        // Calls of stand-ins go back to their imports when a pipeline ends, which no result outlasts.
        let is_kept = manager.module().symbols().stand_ins().next().is_none();
        for row in stats.analyses.iter().filter(|row| is_kept && ANALYSES.contains(&row.name)) {
            assert!(row.updated > 0, "seed {seed}: {} was not kept", row.name);
        }
        counters.extend(stats.passes.into_iter().flat_map(|pass| pass.counters));
        // A fresh result may be coarse too, so execution has the last word.
        let (kept, module) = manager.analysis::<TdDsa>();
        let trace = Trace::of_generated(module, &program.outside).unwrap();
        assert_eq!(trace.results, expected, "seed {seed}");
        assert_eq!(trace.judge_dsa(module, kept), Vec::<String>::new(), "seed {seed}");
    }
    for kind in [
        "function copied",
        "function moved",
        "data moved",
        "value copied",
        "value moved",
        "in a cycle",
    ] {
        assert!(counters.iter().any(|&(name, count)| name == kind && count > 0), "never: {kind}");
    }
}

/// A new body for `function`, which need not do the same: it lacks a store or a call, or only traps.
fn mutate(rng: &mut Rng, module: &Module, function: Symbol) -> Function {
    let body = module.body(function).unwrap();
    let mut func = body.func().clone();
    let is_optional = |&inst: &Inst| {
        let is_direct =
            body.call(inst).is_some_and(|call| matches!(call.callee, Callee::Direct(_)));
        let opcode = func.dfg.insts[inst].opcode();
        (is_direct || opcode.can_store()) && !opcode.is_terminator() && !func.dfg.has_results(inst)
    };
    match rng
        .choice(body.insts().filter(is_optional).collect::<Vec<_>>())
        .filter(|_| rng.u8(..4) > 0)
    {
        Some(inst) => func.layout.remove_inst(inst),
        None => {
            func = Function::with_name_signature(func.name.clone(), func.signature.clone());
            let entry = func.dfg.make_block();
            func.layout.append_block(entry);
            for param in &body.func().signature.params {
                func.dfg.append_block_param(entry, param.value_type);
            }
            FuncCursor::new(&mut func).at_bottom(entry).ins().trap(TrapCode::unwrap_user(1));
        }
    }
    func
}

#[test]
fn recomputed_results_equal_fresh_ones_after_functions_are_replaced() {
    let registry = clipo::registry();
    let reports = |manager: &PassManager| {
        let request = ReportRequest::new(Format::Text, None);
        ANALYSES.map(|name| manager.report(&registry, name, &request).expect(name))
    };
    let mut changed = [false; ANALYSES.len()];
    for seed in 0..SEEDS {
        let mut rng = Rng::with_seed(seed);
        let module = parse(seed, &Program::generate(seed));
        let originals = module.clone();
        let mut manager = PassManager::new(module);
        let mut before = reports(&manager);
        for step in 0..6 {
            let (calls, module) = manager.analysis::<CallGraph>();
            let function = pick_function(&mut rng, module, calls);
            // Putting a body back adds edges, which may join SCCs.
            let func = match rng.u8(..3) {
                0 => originals.body(function).unwrap().func().clone(),
                _ => mutate(&mut rng, module, function),
            };
            manager.edit(|editor| editor.define_function(function, func));
            let (after, fresh) =
                (reports(&manager), reports(&PassManager::new(manager.module().clone())));
            for (index, name) in ANALYSES.iter().enumerate() {
                assert!(after[index] == fresh[index], "{name} differs at seed {seed}, step {step}");
                changed[index] |= after[index] != before[index];
            }
            before = after;
        }
        let reused: u64 = manager.stats().analyses.iter().map(|row| row.reused).sum();
        assert!(reused > 0, "seed {seed}: everything was computed again");
    }
    assert_eq!(changed, [true; ANALYSES.len()], "some report never changed");
}

#[test]
fn the_manual_quotes_the_example_as_it_is() {
    let example = concat!(
        include_str!("../../passes/pipeline/examples/custom_pass.rs"),
        include_str!("../../passes/pipeline/examples/loop_pass.rs")
    );
    let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let quotes: Vec<_> =
        include_str!("../../docs/writing-a-pass.md").split("```rust\n").skip(1).collect();
    assert!(!quotes.is_empty());
    for quote in quotes.iter().filter_map(|rest| rest.split("```").next()) {
        assert!(words(example).contains(&words(quote)), "the example lacks:\n{quote}");
    }
}

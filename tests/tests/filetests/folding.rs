//! How much IPSCCP folds: Cranelift's run lines as constant calls, and the branches of the corpus.

use std::fs;
use std::process::Command;

use clipo::ipsccp::literal;
use cranelift_codegen::data_value::DataValue;
use cranelift_codegen::ir::{Function, UserFuncName};
use cranelift_reader::{ParseOptions, RunCommand, parse_run_command, parse_test};
use rayon::prelude::*;

use crate::cranelift::{runnable, shared_folder, unpack};
use crate::evaluator::{may_be_flushed, to_bits};
use crate::{expect, optimize, read};

/// Whether `func` is plain arithmetic on scalars of up to 64 bits.
fn is_self_contained(func: &Function) -> bool {
    let mut types =
        func.signature.params.iter().chain(&func.signature.returns).map(|p| p.value_type);
    types.all(|ty| ty.is_int() && ty.bits() <= 64 || ty.is_float() && matches!(ty.bits(), 32 | 64))
        && func.dfg.signatures.is_empty()
        && func.sized_stack_slots.is_empty()
        && func.dynamic_stack_slots.is_empty()
        && func.global_values.is_empty()
}

/// The results of a call of `func` with `args`, if IPSCCP makes constants of them all.
fn fold(func: &Function, args: &[DataValue]) -> Option<Vec<u128>> {
    let mut copy = func.clone();
    copy.name = UserFuncName::testcase("copy");
    let list = |items: Vec<String>| items.join(", ");
    let define = |(index, arg): (usize, &DataValue)| match arg.ty().is_int() {
        true => format!(" v{index} = iconst.{} {:#x}\n", arg.ty(), to_bits(arg)),
        false => format!(" v{index} = {}const {arg}\n", arg.ty()),
    };
    let returns = &func.signature.returns;
    let results = list((0..returns.len()).map(|index| format!("v{}", 1000 + index)).collect());
    let text = format!(
        ";! linkage %copy local\n{copy}\nfunction %main() -> {} {{\n fn0 = colocated %copy{}\nblock0:\n{} \
         {results} = call fn0({})\n return {results}\n}}\n",
        list(returns.iter().map(|result| result.value_type.to_string()).collect()),
        func.signature,
        args.iter().enumerate().map(define).collect::<String>(),
        list((0..args.len()).map(|index| format!("v{index}")).collect()),
    );
    let module = optimize(read("call", &text).unwrap(), "ipsccp").unwrap().into_module();
    let main = module.bodies().last()?.1;
    let dfg = &main.func().dfg;
    let returned = dfg.inst_args(main.insts().last()?);
    let bits = returned.iter().map(|&value| literal(main.func(), dfg.value_def(value).inst()?));
    bits.collect::<Option<Vec<_>>>().filter(|bits| bits.len() == returns.len())
}

/// For each run line of the file's plain functions, whether it folds. A wrong constant panics.
fn folded_lines(text: &str) -> Vec<bool> {
    let file = parse_test(text, ParseOptions::default()).unwrap();
    let plain = || file.functions.iter().filter(|(func, _)| is_self_contained(func));
    let mut outcomes = Vec::new();
    for (holder, details) in &file.functions {
        for comment in &details.comments {
            let Ok(Some(RunCommand::Run(call, comparison, expected))) =
                parse_run_command(comment.text, &holder.signature)
            else {
                continue;
            };
            let name = if call.func == "default" {
                holder.name.clone()
            } else {
                UserFuncName::testcase(&call.func)
            };
            let Some((func, _)) = plain().find(|(func, _)| func.name == name) else { continue };
            if expected.is_empty() {
                continue;
            }
            let folded = fold(func, &call.args);
            if let Some(bits) = &folded {
                let is_equal = expected.iter().map(to_bits).eq(bits.iter().copied());
                assert_eq!(
                    is_equal,
                    comparison.to_string() == "==",
                    "{} gave {bits:x?}",
                    comment.text
                );
            }
            // What flush-to-zero would change must not fold.
            if folded.is_some() || !call.args.iter().chain(&expected).any(may_be_flushed) {
                outcomes.push(folded.is_some());
            }
        }
    }
    outcomes
}

#[test]
#[ignore = "needs the shared folder"]
fn nearly_every_run_line_folds_to_its_value() {
    let root = unpack("filetests/filetests.tar.xz");
    let version = root.path().join("cranelift-0.135");
    let outcomes: Vec<bool> = (runnable(root.path()).par_iter())
        .flat_map_iter(|name| folded_lines(&fs::read_to_string(version.join(name)).unwrap()))
        .collect();
    let (folded, all) = (outcomes.iter().filter(|&&is| is).count(), outcomes.len());
    println!("{folded} of {all} run lines fold");
    assert!(all > 8000 && folded * 100 >= all * 97, "only {folded} of {all} fold");
}

/// The `brif` and `br_table` instructions that LLVM 22's `ipsccp<no-func-spec>` removes.
const REMOVED_BY_LLVM: [(&str, usize); 4] =
    [("shapes", 3), ("zlib", 48), ("lua", 157), ("sqlite", 120)];

#[test]
#[ignore = "needs the shared folder"]
fn more_branches_go_than_under_llvm() {
    let branches = |module: &_| -> usize {
        ["op.brif", "op.br_table"]
            .iter()
            .map(|key| expect::measure(module, "*", key).unwrap())
            .sum()
    };
    let mut gained_by_dsa = 0;
    for (name, by_llvm) in REMOVED_BY_LLVM {
        let module = read(name, &corpus_text(name)).unwrap();
        let [plain, with_dsa] = ["ipsccp", "bu-dsa,ipsccp"].map(|passes| {
            branches(&module) - branches(optimize(module.clone(), passes).unwrap().module())
        });
        println!("{name}: {plain} branches go, {with_dsa} with DSA, {by_llvm} under LLVM");
        assert!(with_dsa >= plain && plain >= by_llvm, "{name}: only {plain} and {with_dsa}");
        gained_by_dsa += with_dsa - plain;
    }
    assert!(gained_by_dsa >= 40, "pointer analysis removes only {gained_by_dsa} more");
}

fn corpus_text(name: &str) -> String {
    let archive = shared_folder().join(format!("corpus/{name}.clif.xz"));
    let output = Command::new("xz").arg("-dc").arg(&archive).output().unwrap();
    assert!(output.status.success(), "cannot unpack {}: set CLIPO_SHARED", archive.display());
    String::from_utf8(output.stdout).unwrap()
}

//! What the passes find, beside LLVM's. These are counts, and the same in every run.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use clipo::Optimizer;
use clipo::ir::Module;
use cranelift_codegen::ir::Opcode;

use super::jobs::{Absent, Figure};
use super::table::{Table, percent, show};
use super::{LLVM_IPSCCP, Run};
use crate::lower::lower;
use crate::programs::{Program, read_module, read_text};
use crate::tools::run;

impl Run<'_> {
    pub(super) fn precision(&mut self) -> Result<()> {
        let columns = ["program", "branches", "LLVM's ipsccp", "`ipsccp`", "`bu-dsa,ipsccp`"];
        let mut removed = Table::new("`brif` and `br_table` instructions removed", &columns);
        let columns = [
            "program",
            "LLVM's basic-aa, tbaa and globals-aa",
            "`td-dsa`",
            "mean over functions",
            "with `whole-pointers`",
            "mean over functions",
        ];
        let mut apart = Table::new("Load-store and store-store pairs shown not to alias", &columns);
        for program in self.programs {
            let module = read_module(&program.clif)?;
            let before = branches(&module);
            let by = |passes| {
                anyhow::Ok(before - branches(&Optimizer::new(passes)?.run(module.clone())?))
            };
            let counts = [
                Ok(Ok(before)),
                self.branches_removed_by_llvm(program),
                by("ipsccp").map(Ok),
                by("bu-dsa,ipsccp").map(Ok),
            ];
            let counts = counts.map(|count| self.unless_failed(count));
            removed.row([program.name.clone()].into_iter().chain(counts.map(|n| show(n, 0, ""))));
            let [[total, mean], [whole_total, whole_mean]] = [
                self.no_alias_shares(&program.clif, &[])?,
                self.no_alias_shares(&program.clif, &["--assume=whole-pointers"])?,
            ]
            .map(|shares| shares.map(|share| Ok(Ok(share))));
            let shares = [self.llvm_no_alias_share(program), total, mean, whole_total, whole_mean];
            let shares = shares.map(|share| self.unless_failed(share));
            apart.row([program.name.clone()].into_iter().chain(shares.map(percent)));
        }
        self.print(&removed)?;
        self.print(&apart)
    }

    /// Counted after lowering both the input and the output, since a `switch` may be many branches.
    fn branches_removed_by_llvm(&self, program: &Program) -> Result<Figure> {
        let (Some(mut opt), Some(input)) =
            (self.opt(program, &[LLVM_IPSCCP, "-S"]), program.llvm_ir())
        else {
            return Ok(Err(Absent::Missing));
        };
        let output = String::from_utf8(run(&mut opt)?.stdout)?;
        Ok(match (lower(&read_text(&input)?), lower(&output)) {
            (Ok(before), Ok(after)) => Ok(branches(&before) - branches(&after)),
            _ => Err(Absent::Refused),
        })
    }

    /// `aa-eval` always compares pairs of pointers, and on request adds the pairs of accesses.
    fn llvm_no_alias_share(&self, program: &Program) -> Result<Figure> {
        let mut counts = Vec::new();
        for with_accesses in ["-evaluate-aa-metadata=false", "-evaluate-aa-metadata=true"] {
            let passes = "-passes=require<globals-aa>,function(aa-eval)";
            let args =
                [passes, "-aa-pipeline=basic-aa,tbaa,globals-aa", with_accesses, "-disable-output"];
            let Some(mut opt) = self.opt(program, &args) else { return Ok(Err(Absent::Missing)) };
            let report = String::from_utf8(run(&mut opt)?.stderr)?;
            let count = |words| {
                let mut lines = report.lines().filter_map(|line| line.split_once(words));
                lines.next().map_or(Ok(0.0), |(number, _)| number.trim().parse::<f64>())
            };
            counts.push((count("no alias responses")?, count("Total Alias Queries")?));
        }
        Ok(Ok((counts[1].0 - counts[0].0) / (counts[1].1 - counts[0].1)))
    }

    /// The share of all pairs, and the mean of the shares of the functions that have any.
    fn no_alias_shares(&self, clif: &Path, flags: &[&str]) -> Result<[f64; 2]> {
        let mut driver = Command::new(&self.driver);
        driver.args(flags).args(["--passes=td-dsa", "--print=alias-eval"]).arg(clif);
        let report = String::from_utf8(run(&mut driver)?.stdout)?;
        // Each line ends with `no=N may=N must=N`, and the last is the total.
        let share = |line: &str| {
            let counts =
                line.rsplit(' ').take(3).map(|it| it.split_once('=')?.1.parse::<f64>().ok());
            let counts = counts.collect::<Option<Vec<_>>>()?;
            Some(counts.get(2)? / counts.iter().sum::<f64>())
        };
        let shares = report.lines().map(share).collect::<Option<Vec<_>>>();
        let (total, functions) = (shares.as_deref().and_then(<[f64]>::split_last))
            .context("`--print=alias-eval` did not give its counts")?;
        Ok([*total, functions.iter().sum::<f64>() / functions.len() as f64])
    }
}

fn branches(module: &Module) -> f64 {
    let opcodes = (module.bodies())
        .flat_map(|(_, body)| body.insts().map(|inst| body.func().dfg.insts[inst].opcode()));
    opcodes.filter(|opcode| matches!(opcode, Opcode::Brif | Opcode::BrTable)).count() as f64
}

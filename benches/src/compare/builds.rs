//! The ways in which a program is compiled for the comparison of run times.

use std::borrow::Cow;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use clipo::analysis::{Changes, ModuleConstraints};
use clipo::ir::{Body, Module};
use cranelift_codegen::Context;
use cranelift_codegen::inline::{Inline, InlineCommand};
use cranelift_codegen::ir::{FuncRef, Function, Inst, Opcode, Value};

use super::Run;
use crate::programs::{Program, read_module};
use crate::tools::{build_executable, run};

/// The argument of a training run. A timed run has a larger one.
pub(super) const TRAINING_SCALE: u32 = 1;
/// Cranelift's inliner has no policy, so it gets this one: callees of up to this many instructions,
const SMALL_CALLEE: usize = 50;
/// up to this deep.
const INLINING_ROUNDS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Build {
    Plain,
    CraneliftInliner,
    Small,
    Quick,
    Optimized,
    Thorough,
    Profiled,
    Clang,
    ClangProfiled,
}

impl Build {
    pub(super) const ALL: [Self; 9] = [
        Self::Plain,
        Self::CraneliftInliner,
        Self::Small,
        Self::Quick,
        Self::Optimized,
        Self::Thorough,
        Self::Profiled,
        Self::Clang,
        Self::ClangProfiled,
    ];

    pub(super) fn title(self) -> &'static str {
        match self {
            Self::Plain => "Cranelift alone",
            Self::CraneliftInliner => "its own inliner",
            Self::Small => "`-Os`",
            Self::Quick => "`-O1`",
            Self::Optimized => "`-O`",
            Self::Thorough => "`-O3`",
            Self::Profiled => "`-O`, profile",
            Self::Clang => "`clang -O2`",
            Self::ClangProfiled => "clang, profile",
        }
    }

    /// The driver's flag, if this is one of its levels.
    pub(super) fn level(self) -> Option<&'static str> {
        matches!(self, Self::Small | Self::Quick | Self::Optimized | Self::Thorough)
            .then(|| self.title().trim_matches('`'))
    }
}

impl Run<'_> {
    /// Makes `executable`, with its object file beside it, and says whether the tools were there.
    pub(super) fn build(&self, build: Build, program: &Program, executable: &Path) -> Result<bool> {
        let drive = |flags: &[&str], clif| build_executable(&self.driver, flags, clif, executable);
        let [raw, merged, inlined] =
            ["raw", "profile", "clif"].map(|it| executable.with_added_extension(it));
        let flag = |name: &str, path: &Path| format!("{name}={}", path.display());
        let mut training = Command::new(executable);
        training.arg(TRAINING_SCALE.to_string()).env("LLVM_PROFILE_FILE", &raw);
        match (build, program.llvm_ir().filter(|_| self.has_llvm)) {
            (
                Build::Plain | Build::Small | Build::Quick | Build::Optimized | Build::Thorough,
                _,
            ) => drive(build.level().as_slice(), &program.clif)?,
            (Build::CraneliftInliner, _) => {
                let module = (0..INLINING_ROUNDS)
                    .try_fold(read_module(&program.clif)?, |it, _| inline(&it))?;
                std::fs::write(&inlined, module.to_text())?;
                drive(&[], &inlined)?;
            }
            (Build::Profiled, _) => {
                drive(&[&flag("--profile-generate", &raw)], &program.clif)?;
                run(&mut training)?;
                drive(&["-O", &flag("--profile-use", &raw)], &program.clif)?;
            }
            (_, None) => return Ok(false),
            (Build::Clang, Some(source)) => self.clang(&[], &source, executable)?,
            (Build::ClangProfiled, Some(source)) => {
                self.clang(&["-fprofile-generate"], &source, executable)?;
                run(&mut training)?;
                run(self
                    .args
                    .tools
                    .llvm("llvm-profdata")
                    .args(["merge", "-o"])
                    .args([&merged, &raw]))?;
                self.clang(&[&flag("-fprofile-use", &merged)], &source, executable)?;
            }
        }
        Ok(true)
    }

    /// The command from text to an object file on one thread, for a build that takes only one.
    pub(super) fn compile_command(&self, build: Build, program: &Program) -> Option<Command> {
        let mut command;
        if build == Build::Clang {
            command = self.args.tools.llvm("clang");
            command.args(["-O2", "-fPIC", "-c"]).arg(program.llvm_ir().filter(|_| self.has_llvm)?);
        } else if build == Build::Plain || build.level().is_some() {
            command = Command::new(&self.driver);
            command.args(build.level()).args(["--threads=1", "--emit=obj"]).arg(&program.clif);
        } else {
            return None;
        }
        command.arg("-o").arg(self.scratch.path().join("timed.o"));
        Some(command)
    }

    fn clang(&self, flags: &[&str], source: &Path, executable: &Path) -> Result<()> {
        let object = executable.with_added_extension("o");
        let clang = || self.args.tools.llvm("clang");
        run(clang().args(["-O2", "-fPIC", "-c"]).args(flags).arg(source).arg("-o").arg(&object))?;
        run(clang().args(flags).arg(&object).args(["-lm", "-o"]).arg(executable)).map(drop)
    }
}

/// `module` after one round of Cranelift's own inliner.
fn inline(module: &Module) -> Result<Module> {
    let constraints = ModuleConstraints::of(module);
    let mut inlined = module.clone();
    for (symbol, caller) in module.bodies() {
        let mut context = Context::for_function(caller.func().clone());
        if context.inline(SmallCallees { module, constraints: &constraints, caller })? {
            inlined.edit().define_function(symbol, context.func);
        }
    }
    Ok(inlined)
}

struct SmallCallees<'a> {
    module: &'a Module,
    constraints: &'a ModuleConstraints,
    caller: &'a Body,
}

impl Inline for SmallCallees<'_> {
    fn inline(
        &mut self,
        caller: &Function,
        _: Inst,
        _: Opcode,
        callee: FuncRef,
        _: &[Value],
    ) -> InlineCommand<'_> {
        let dfg = &caller.dfg;
        let fits = |body: &&Body| {
            body.insts().nth(SMALL_CALLEE).is_none()
                && body.func().signature == dfg.signatures[dfg.ext_funcs[callee].signature]
                && self.constraints.obstacle(body, Changes::FRAME).is_none()
        };
        self.module.body(self.caller.callee_symbol(callee)).filter(fits).map_or(
            InlineCommand::KeepCall,
            |body| InlineCommand::Inline {
                callee: Cow::Borrowed(body.func()),
                visit_callee: false,
            },
        )
    }
}

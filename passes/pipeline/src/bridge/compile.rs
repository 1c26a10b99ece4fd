//! Compiles the functions of a batch, in parallel where the wrapped module takes machine code.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::fmt;
use std::sync::{Mutex, PoisonError};

use clipo_ir::{Provenance, Variable};
use cranelift_codegen::Context;
use cranelift_codegen::compat::alignment;
use cranelift_codegen::ir::{Function, SourceLoc, ValueLabel};
use cranelift_codegen::isa::TargetIsa;
use cranelift_module::{FuncId, Module, ModuleError, ModuleReloc};

use super::batch::CompileOptions;
use super::ledger::Id;
use crate::threads::{Threads, Work};

/// How many functions are compiled ahead at a time. Each holds all of Cranelift's tables meanwhile.
pub(super) const WINDOW: usize = 256;
/// Fewer instructions than this are compiled sooner than threads are woken.
const MIN_PARALLEL_INSTS: usize = 1000;

/// A function that a flush has just compiled and defined.
#[non_exhaustive]
pub struct Compiled<'a> {
    /// Its id in the wrapped module.
    pub id: FuncId,
    /// The function that it was made from. That is `id`, except for a specialized copy or a function
    /// whose signature changed, which are declared anew.
    pub original: FuncId,
    /// The context as the wrapped module's `define_function` leaves it, with the compiled code.
    pub context: &'a Context,
    provenance: Option<&'a Provenance>,
}

impl Compiled<'_> {
    /// The functions and source locations behind a `location` of the compiled code: the instruction's
    /// own, then each call that was inlined, from the inside out.
    ///
    /// Without [`trace_inlining`](crate::OptimizingModule::trace_inlining) there is no chain.
    pub fn frames(&self, location: SourceLoc) -> Vec<(FuncId, SourceLoc)> {
        let Some(provenance) = self.provenance else { return vec![(self.original, location)] };
        let frames = provenance.frames(location).map(|frame| match Id::of_name(&frame.function) {
            Some(Id::Function(id)) => (id, frame.location),
            _ => unreachable!("every function of a batch has an id"),
        });
        frames.collect()
    }

    /// The front end's variable behind a `label` of the compiled code, if inlining is traced.
    pub fn variable(&self, label: ValueLabel) -> Option<Variable> {
        self.provenance?.variable(label)
    }
}

impl fmt::Debug for Compiled<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Compiled"))
            .field("id", &self.id)
            .field("original", &self.original)
            .finish_non_exhaustive()
    }
}

/// One function on its way into the wrapped module.
pub(super) struct Job {
    pub(super) id: FuncId,
    pub(super) original: FuncId,
    pub(super) options: CompileOptions,
    pub(super) provenance: Option<Provenance>,
    pub(super) code: Code,
}

pub(super) enum Code {
    Source(Box<Function>),
    Compiled(Box<Context>),
    Failed(Box<ModuleError>),
}

/// Compiles the next window of `jobs`, the largest first, so that no thread is left alone at the end.
/// For the same reason the first window takes in the largest of all.
pub(super) fn compile_ahead(
    jobs: &mut VecDeque<Job>,
    is_first: bool,
    isa: &dyn TargetIsa,
    threads: &Threads,
) {
    let total = is_first.then(|| jobs.iter().map(Job::size).sum::<usize>());
    let mut rest = jobs.iter_mut();
    let mut ahead: Vec<_> = rest.by_ref().take(WINDOW).collect();
    if let Some(total) = total {
        ahead.extend(rest.filter(|job| job.size() > total / WINDOW));
    }
    if ahead.len() > 1 && ahead.iter().map(|job| job.size()).sum::<usize>() >= MIN_PARALLEL_INSTS {
        ahead.sort_by_key(|job| Reverse(job.size()));
        // Whichever thread is free takes the next in that order.
        let (count, queue) = (ahead.len(), Mutex::new(ahead.into_iter()));
        let compile_next = |_| {
            let next = queue.lock().unwrap_or_else(PoisonError::into_inner).next();
            next.expect("there is a job for each turn").compile(isa);
        };
        threads.run(Work::Large, || clipo_ir::parallel::for_each_index(count, 1, &compile_next));
    }
}

impl Job {
    fn size(&self) -> usize {
        match &self.code {
            Code::Source(func) => func.dfg.num_insts(),
            _ => 0,
        }
    }

    fn compile(&mut self, isa: &dyn TargetIsa) {
        let Code::Source(func) = &mut self.code else { return };
        // A JIT records handlers only for what it compiles itself.
        if !func.dfg.exception_tables.is_empty() {
            return;
        }
        let mut context = Box::new(Context::for_function(std::mem::replace(func, Function::new())));
        context.want_disasm = self.options.want_disasm;
        self.code = match context.compile(isa, &mut self.options.control_plane) {
            Ok(_) => Code::Compiled(context),
            Err(error) => Code::Failed(Box::new(error.into())),
        };
    }

    /// Defines it in `module`, compiling it in `scratch` unless that is done.
    pub(super) fn define<M: Module>(
        mut self,
        module: &mut M,
        scratch: &mut Context,
        on_compiled: &mut dyn FnMut(&mut M, Compiled<'_>),
    ) -> Result<(), Box<ModuleError>> {
        let id = self.id;
        let ahead;
        let context = match self.code {
            Code::Failed(error) => return Err(error),
            Code::Source(func) => {
                scratch.clear();
                scratch.func = *func;
                scratch.want_disasm = self.options.want_disasm;
                module.define_function_with_control_plane(
                    id,
                    scratch,
                    &mut self.options.control_plane,
                )?;
                &*scratch
            }
            Code::Compiled(context) => {
                ahead = context;
                let code = ahead.compiled_code().expect("it was compiled");
                let buffer = &code.buffer;
                let reloc = |reloc| ModuleReloc::from_mach_reloc(reloc, &ahead.func, id);
                let relocs: Vec<_> = buffer.relocs().iter().map(reloc).collect();
                module.define_function_bytes(id, alignment(code).into(), buffer.data(), &relocs)?;
                &ahead
            }
        };
        let provenance = self.provenance.as_ref();
        on_compiled(module, Compiled { id, original: self.original, context, provenance });
        Ok(())
    }
}

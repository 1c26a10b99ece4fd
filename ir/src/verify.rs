//! Cranelift's verifier, over a whole module.

use std::fmt::Display;
use std::sync::OnceLock;

use cranelift_codegen::compat::stack_limit;
use cranelift_codegen::ir::entities::AnyEntity;
use cranelift_codegen::ir::{DebugTag, Function, GlobalValueData, types};
use cranelift_codegen::isa::{self, OwnedTargetIsa};
use cranelift_codegen::settings::{self, Configurable, Flags};
use cranelift_codegen::verifier::verify_function;
use target_lexicon::Triple;

use crate::{Body, Definition, FUNCTIONS_PER_TASK, Module, Name, Place, Symbol, Target};

/// A function or a data object that is not valid.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{function} is invalid: {cause}")]
#[non_exhaustive]
pub struct VerifyError {
    /// The function, or the data object.
    pub function: Name,
    /// Where the fault is in the input.
    pub place: Option<Place>,
    /// What the verifier says.
    pub cause: String,
}

impl Module {
    /// Checks every function and relocation, and reports the first that is invalid.
    pub fn verify(&self) -> Result<(), VerifyError> {
        let verifier = Verifier::new(self.symbols.target());
        let bodies: Vec<_> = self.bodies().collect();
        let fault_in = |&(symbol, body): &(Symbol, &Body)| {
            // What is as it was read was verified then.
            let checked = if body.is_as_read { Ok(()) } else { verifier.check(body.func()) };
            let checked = checked.and_then(|()| self.check_uses(symbol, body));
            let (entity, cause) = checked.err()?;
            let inst = if let AnyEntity::Inst(inst) = entity { Some(inst) } else { None };
            Some((symbol, body.place(inst), cause))
        };
        let fault = match bodies.len() <= FUNCTIONS_PER_TASK {
            true => bodies.iter().find_map(fault_in),
            false => {
                crate::parallel::map(&bodies, FUNCTIONS_PER_TASK, |it| fault_in(it).map(Box::new))
                    .into_iter()
                    .find_map(|fault| Some(*fault?))
            }
        };
        let fault = fault.or_else(|| {
            self.symbols.data_objects().find_map(|(symbol, data)| {
                let cause = data.relocs().iter().find_map(|r| self.check_use(r.target).err())?;
                Some((symbol, None, cause))
            })
        });
        fault.map_or(Ok(()), |(symbol, place, cause)| {
            Err(VerifyError { function: self.symbols.name(symbol).clone(), place, cause })
        })
    }

    /// Checks the module's own invariants, of which Cranelift knows nothing.
    fn check_uses(&self, symbol: Symbol, body: &Body) -> Result<(), Fault> {
        let func = body.func();
        if func.layout.entry_block().is_none() {
            return Err((AnyEntity::Function, "it has no blocks".into()));
        }
        if body.callees.len() != func.dfg.ext_funcs.len()
            || body.globals.len() != func.global_values.len()
            || self.symbols.signature(symbol) != Some(&func.signature)
        {
            let cause = "its declarations or its signature changed without the editor";
            return Err((AnyEntity::Function, cause.into()));
        }
        body.insts().try_for_each(|inst| match body.symbol_named_by(inst) {
            Some(used) => self.check_use(used).map_err(|cause| (inst.into(), cause)),
            None => Ok(()),
        })
    }

    fn check_use(&self, symbol: Symbol) -> Result<(), String> {
        match self.symbols[symbol].definition {
            Definition::Deleted => {
                Err(format!("it uses the deleted {}", self.symbols.name(symbol)))
            }
            _ => Ok(()),
        }
    }
}

/// What is at fault in a function, and why.
type Fault = (AnyEntity, String);

/// Cranelift's verifier, set up for one target.
pub(crate) struct Verifier<'t> {
    target: &'t Target,
    flags: Flags,
    /// The target's back end, if it has one here.
    isa: Option<OwnedTargetIsa>,
    /// Without that, another back end, for the instructions that cannot be checked with none.
    stand_in: OnceLock<Option<OwnedTargetIsa>>,
}

impl<'t> Verifier<'t> {
    pub(crate) fn new(target: &'t Target) -> Self {
        let mut builder = settings::builder();
        // As in Cranelift's filetests, code for several targets is held to none of them.
        let isa = target.sole_triple().and_then(|triple| isa::lookup(triple.clone()).ok());
        if isa.is_none() || target.settings().is_none() {
            // Whoever compiles the module will choose the settings.
            for setting in ["preserve_frame_pointers", "enable_pinned_reg"] {
                builder.enable(setting).expect("Cranelift has this setting");
            }
        }
        target.apply_settings(&mut builder);
        let flags = Flags::new(builder);
        let isa = isa.and_then(|isa| isa.finish(flags.clone()).ok());
        Self { target, flags, isa, stand_in: OnceLock::new() }
    }

    pub(crate) fn check(&self, func: &Function) -> Result<(), Fault> {
        check_declared(func)?;
        let checked = match &self.isa {
            Some(isa) => verify_function(func, &**isa),
            None => verify_function(func, &self.flags).or_else(|errors| match self.stand_in() {
                Some(isa) if errors.0.iter().any(|error| error.message.contains("ISA")) => {
                    verify_function(func, &**isa)
                }
                _ => Err(errors),
            }),
        };
        match checked.err().and_then(|errors| errors.0.into_iter().next()) {
            Some(error) => Err(match error.context {
                Some(code) => (error.location, format!("{} (in `{}`)", error.message, code.trim())),
                None => (error.location, error.message),
            }),
            None => Ok(()),
        }
    }

    fn stand_in(&self) -> &Option<OwnedTargetIsa> {
        self.stand_in.get_or_init(|| {
            let builder = match self.target.pointer_type() {
                types::I32 => isa::lookup_by_name("pulley32"),
                _ => isa::lookup(Triple::host()),
            };
            builder.ok()?.finish(self.flags.clone()).ok()
        })
    }
}

/// Checks the uses of global values, types and slots that Cranelift's verifier takes on trust.
fn check_declared(func: &Function) -> Result<(), Fault> {
    let undefined = |user: AnyEntity, used: &dyn Display| Err((user, format!("undefined {used}")));
    let bases = func.global_values.iter().filter_map(|(global, data)| match *data {
        GlobalValueData::Load { base, .. } | GlobalValueData::IAddImm { base, .. } => {
            Some((global.into(), base))
        }
        _ => None,
    });
    let scales = func.dfg.dynamic_types.iter().map(|(ty, data)| (ty.into(), data.dynamic_scale));
    let limit = stack_limit(func).map(|global| (AnyEntity::StackLimit, global));
    for (user, global) in bases.chain(scales).chain(limit) {
        if !func.global_values.is_valid(global) {
            return undefined(user, &global);
        }
    }
    for (slot, data) in &func.dynamic_stack_slots {
        if !func.dfg.dynamic_types.is_valid(data.dyn_ty) {
            return undefined(slot.into(), &data.dyn_ty);
        }
    }
    for inst in func.layout.blocks().flat_map(|block| func.layout.block_insts(block)) {
        let mapped = func.dfg.user_stack_map_entries(inst).unwrap_or_default().iter();
        let tagged = func.debug_tags.get(inst).iter().filter_map(|tag| match tag {
            DebugTag::StackSlot(slot) => Some(*slot),
            DebugTag::User(_) => None,
        });
        let mut slots = mapped.map(|entry| entry.slot).chain(tagged);
        if let Some(slot) = slots.find(|&slot| !func.sized_stack_slots.is_valid(slot)) {
            return undefined(inst.into(), &slot);
        }
    }
    Ok(())
}

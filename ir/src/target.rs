//! What passes need to know of the machine.

use cranelift_codegen::ir::{Endianness, Type, types};
use cranelift_codegen::settings::Configurable;
use cranelift_reader::{Location, parse_option};
use target_lexicon::{PointerWidth, Triple};

/// The machine that a module is for. The default has 64-bit pointers and is little-endian.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Target {
    pub(crate) triple: Option<Triple>,
    /// The header names other targets too.
    pub(crate) is_one_of_several: bool,
    /// The words of the `set` lines, if the module was read from text.
    pub(crate) settings: Option<Vec<String>>,
    /// The words after the triple on the `target` line.
    pub(crate) features: Vec<String>,
}

impl Target {
    /// The machine that `triple` names.
    pub fn new(triple: Triple) -> Self {
        Self { triple: Some(triple), ..Self::default() }
    }

    /// The triple, if the module names one.
    pub fn triple(&self) -> Option<&Triple> {
        self.triple.as_ref()
    }

    /// Applies the `set` lines of the module's header to a builder of shared settings.
    pub fn apply_settings(&self, builder: &mut dyn Configurable) {
        apply(self.settings.as_deref().unwrap_or_default(), builder);
    }

    /// Applies the rest of the `target` line to a builder for the target's back end.
    pub fn apply_features(&self, builder: &mut dyn Configurable) {
        apply(&self.features, builder);
    }

    /// The integer type of an address.
    pub fn pointer_type(&self) -> Type {
        match self.triple.as_ref().map(Triple::pointer_width) {
            Some(Ok(PointerWidth::U16)) => types::I16,
            Some(Ok(PointerWidth::U32)) => types::I32,
            _ => types::I64,
        }
    }

    /// The byte order of an access that states none.
    pub fn endianness(&self) -> Endianness {
        match self.triple.as_ref().map(Triple::endianness) {
            Some(Ok(target_lexicon::Endianness::Big)) => Endianness::Big,
            _ => Endianness::Little,
        }
    }
}

fn apply(options: &[String], builder: &mut dyn Configurable) {
    for option in options {
        // Each was checked on reading, so only a builder of another kind can refuse it.
        _ = parse_option(option, builder, Location::default());
    }
}

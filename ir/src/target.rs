//! What passes need to know of the machine.

use std::sync::Arc;

use cranelift_codegen::ir::{Endianness, Type, types};
use cranelift_codegen::isa::{self, TargetIsa};
use cranelift_codegen::settings::{self, Configurable, Flags, SetResult};
use target_lexicon::{Architecture, BinaryFormat, OperatingSystem, PointerWidth, Triple};

use crate::DataObject;

/// The machine that a module is for, and the settings that its code will be compiled with.
///
/// The default has 64-bit pointers, is little-endian, and has no features.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Target {
    triple: Option<Triple>,
    /// The header names other targets too.
    is_one_of_several: bool,
    /// The words of the `set` lines. There are none if whoever compiles the code will choose.
    settings: Option<Arc<[String]>>,
    /// The words after the triple on the `target` line.
    features: Arc<[String]>,
    /// The back end's flags that are on, with presets expanded.
    enabled: Arc<[&'static str]>,
}

impl Target {
    /// The machine that `triple` names, with its baseline features and Cranelift's default settings.
    pub fn new(triple: Triple) -> Self {
        Self { settings: None, ..Self::of_header(Some(triple), false, Vec::new(), Vec::new()) }
    }

    /// The machine, the features and the settings of `isa`.
    pub fn for_isa(isa: &dyn TargetIsa) -> Self {
        Self {
            triple: Some(isa.triple().clone()),
            is_one_of_several: false,
            // Those at their defaults too, since whoever compiles the code may have other defaults.
            settings: Some(isa.flags().iter().map(|value| value.to_string()).collect()),
            features: differences(isa.isa_flags(), isa_flags(isa.triple(), &[])),
            enabled: names_of_enabled(isa.isa_flags()),
        }
    }

    pub(crate) fn of_header(
        triple: Option<Triple>,
        is_one_of_several: bool,
        settings: Vec<String>,
        features: Vec<String>,
    ) -> Self {
        // Code for several machines may count on the features of none.
        let only = triple.as_ref().filter(|_| !is_one_of_several);
        let flags = only.map(|triple| isa_flags(triple, &features)).unwrap_or_default();
        Self {
            triple,
            is_one_of_several,
            settings: Some(settings.into()),
            features: features.into(),
            enabled: names_of_enabled(flags),
        }
    }

    /// The triple, if the module names one. Of several, it is the one most like this machine.
    pub fn triple(&self) -> Option<&Triple> {
        self.triple.as_ref()
    }

    /// The triple, if the code will be compiled for that one alone.
    pub fn sole_triple(&self) -> Option<&Triple> {
        self.triple().filter(|_| !self.is_one_of_several)
    }

    /// The architecture, if the code will be compiled for that one alone.
    pub fn architecture(&self) -> Option<Architecture> {
        self.sole_triple().map(|triple| triple.architecture)
    }

    /// Whether that is x86-64, whose registers are few and whose instructions need particular ones.
    pub fn is_x86_64(&self) -> bool {
        self.architecture() == Some(Architecture::X86_64)
    }

    /// Whether the triple says that there is no operating system. Such code may run where there is no
    /// C library, and where the vector registers are off or are not saved.
    pub fn is_bare_metal(&self) -> bool {
        self.triple().is_some_and(|triple| triple.operating_system == OperatingSystem::None_)
    }

    /// The shared settings, such as `enable_probestack`. One that nobody stated has its default.
    pub fn flags(&self) -> Flags {
        let mut builder = settings::builder();
        self.apply_settings(&mut builder);
        Flags::new(builder)
    }

    /// Whether Cranelift's own optimizer is known to run.
    pub fn is_optimized(&self) -> bool {
        let mut levels =
            self.settings().into_iter().flatten().filter_map(|it| it.strip_prefix("opt_level="));
        levels.next_back().is_some_and(|level| level != "none")
    }

    /// Whether a flag of the back end, such as `has_sse41`, is known to be on.
    pub fn has_feature(&self, name: &str) -> bool {
        self.enabled.contains(&name)
    }

    /// Applies the `set` lines of the module's header to a builder of shared settings.
    pub fn apply_settings(&self, builder: &mut dyn Configurable) {
        apply_all(self.settings().unwrap_or_default(), builder);
    }

    /// Applies the rest of the `target` line to a builder for the target's back end.
    pub fn apply_features(&self, builder: &mut dyn Configurable) {
        apply_all(&self.features, builder);
    }

    pub(crate) fn settings(&self) -> Option<&[String]> {
        self.settings.as_deref()
    }

    pub(crate) fn features(&self) -> &[String] {
        &self.features
    }

    /// Whether an object file has no place for `data` but among those whose bytes it holds. COFF has
    /// no section for thread-local zeros.
    pub fn lacks_section_for(&self, data: &DataObject) -> bool {
        data.tls && self.triple().is_some_and(|triple| triple.binary_format == BinaryFormat::Coff)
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

/// Applies one word of a header: `name=value`, or the name of a flag or a preset.
pub(crate) fn apply(option: &str, builder: &mut dyn Configurable) -> SetResult<()> {
    match option.split_once('=') {
        Some((name, value)) => builder.set(name, value),
        None => builder.enable(option),
    }
}

fn apply_all(options: &[String], builder: &mut dyn Configurable) {
    for option in options {
        // Each was checked on reading, so only a builder of another kind can refuse it.
        _ = apply(option, builder);
    }
}

/// The flags of the back end for `triple` under `features`. There are none without that back end.
fn isa_flags(triple: &Triple, features: &[String]) -> Vec<settings::Value> {
    let Ok(mut builder) = isa::lookup(triple.clone()) else { return Vec::new() };
    apply_all(features, &mut builder);
    builder.finish(Flags::new(settings::builder())).map(|isa| isa.isa_flags()).unwrap_or_default()
}

fn names_of_enabled(flags: Vec<settings::Value>) -> Arc<[&'static str]> {
    flags.iter().filter(|flag| flag.as_bool() == Some(true)).map(|flag| flag.name).collect()
}

/// The words that turn `defaults` into `values`, which are the same settings in the same order.
fn differences(
    values: impl IntoIterator<Item = settings::Value>,
    defaults: impl IntoIterator<Item = settings::Value>,
) -> Arc<[String]> {
    let mut defaults = defaults.into_iter().map(|default| default.to_string());
    let words = values.into_iter().map(|value| value.to_string());
    words.filter(|word| defaults.next().as_ref() != Some(word)).collect()
}

//! `cranelift-module`, in the version that a feature of `clipo` chooses.

cfg_select! {
    feature = "0-139" => {
        pub use v139::*;
        #[cfg(any(unix, windows))]
        use jit139::JITModule;
    }
    feature = "0-138" => {
        pub use v138::*;
        #[cfg(any(unix, windows))]
        use jit138::JITModule;
    }
    feature = "0-137" => {
        pub use v137::*;
        #[cfg(any(unix, windows))]
        use jit137::JITModule;
    }
    feature = "0-136" => {
        pub use v136::*;
        #[cfg(any(unix, windows))]
        use jit136::JITModule;
    }
    feature = "0-135" => {
        pub use v135::*;
        #[cfg(any(unix, windows))]
        use jit135::JITModule;
    }
    feature = "0-134" => {
        pub use v134::*;
        #[cfg(any(unix, windows))]
        use jit134::JITModule;
    }
    _ => {
        compile_error!("choose a version of Cranelift with a feature of clipo, such as `cranelift-0-135`");
    }
}

/// What clipo needs, and Cranelift spells in more than one way.
pub mod compat {
    /// Whether `M` is Cranelift's own `JITModule`, or a reference to one.
    pub fn is_jit_module<M>() -> bool {
        cfg_select! {
            any(unix, windows) => {
                use super::JITModule;
                [typeid::of::<JITModule>(), typeid::of::<&mut JITModule>()].contains(&typeid::of::<M>())
            }
            _ => false,
        }
    }

    /// Whether `data` goes into a section that its description names.
    pub fn has_custom_section(data: &super::DataDescription) -> bool {
        cfg_select! {
            feature = "0-134" => data.custom_segment_section.is_some(),
            _ => data.custom_section.is_some(),
        }
    }
}

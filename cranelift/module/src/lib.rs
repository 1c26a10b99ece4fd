//! `cranelift-module`, in the version that a feature of `clipo` chooses.

// The default comes last, so that a choice wins even where the default is left on.
cfg_select! {
    feature = "0-139" => {
        pub use v139::*;
    }
    feature = "0-138" => {
        pub use v138::*;
    }
    feature = "0-137" => {
        pub use v137::*;
    }
    feature = "0-136" => {
        pub use v136::*;
    }
    feature = "0-134" => {
        pub use v134::*;
    }
    feature = "0-135" => {
        pub use v135::*;
    }
    _ => {
        compile_error!("choose a version of Cranelift with a feature of clipo, such as `cranelift-0-135`");
    }
}

/// What clipo needs, and Cranelift spells in more than one way.
pub mod compat {
    /// Whether `data` goes into a section that its description names.
    pub fn has_custom_section(data: &super::DataDescription) -> bool {
        cfg_select! {
            feature = "0-134" => data.custom_segment_section.is_some(),
            _ => data.custom_section.is_some(),
        }
    }
}

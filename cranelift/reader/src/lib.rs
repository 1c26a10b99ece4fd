//! `cranelift-reader`, in the version that a feature of `clipo` chooses.

cfg_select! {
    feature = "0-137" => {
        pub use v137::*;
    }
    feature = "0-136" => {
        pub use v136::*;
    }
    feature = "0-135" => {
        pub use v135::*;
    }
    feature = "0-134" => {
        pub use v134::*;
    }
    _ => {
        compile_error!("clipo's feature `text` needs one of its features `cranelift-0-134` to `cranelift-0-137`");
    }
}

//! What passes are told of the machine and of Cranelift's settings.

use clipo_ir::{Module, Target};
use cranelift_codegen::isa;
use cranelift_codegen::settings::{self, Configurable, Flags};

use crate::{parse, written};

fn target(header: &str) -> Target {
    parse(header).symbols().target().clone()
}

#[test]
fn a_header_gives_settings_and_features() {
    let haswell = target("set enable_probestack probestack_size_log2=14\ntarget x86_64 haswell");
    assert!(haswell.flags().enable_probestack());
    assert_eq!(haswell.flags().probestack_size_log2(), 14);
    assert!(haswell.has_feature("has_avx2") && !haswell.has_feature("has_avx512f"));
    assert!(!target("target x86_64").has_feature("has_avx2"));
    assert!(!target("").flags().enable_probestack());
}

#[test]
fn code_for_several_machines_counts_on_none() {
    let several = target("target x86_64 haswell\ntarget x86_64");
    assert!(!several.has_feature("has_avx2"));
    assert_eq!(several.architecture(), None);
}

#[test]
fn an_isa_is_written_as_a_header() {
    let mut shared = settings::builder();
    shared.enable("enable_probestack").unwrap();
    let mut builder = isa::lookup_by_name("x86_64").unwrap();
    builder.enable("has_sse41").unwrap();
    let ours = Target::for_isa(&*builder.finish(Flags::new(shared)).unwrap());
    assert!(ours.flags().enable_probestack() && ours.has_feature("has_sse41"));
    let text = written(&Module::new(ours.clone()));
    assert!(text.contains("set opt_level=none") && !text.contains("is_pic"), "{text}");
    let read = target(&text);
    assert_eq!(read.flags().to_string(), ours.flags().to_string());
    assert!(read.has_feature("has_sse41") && read.triple() == ours.triple());
}

//! Real programs, defined through `OptimizingModule` as a compiler would.

use std::process::Command;

use clipo::manager::Settings;
use clipo::{Optimizer, OptimizingModule, ir};
use clipo_benches::replay::{declare, object_module};
use cranelift_codegen::Context;

#[test]
#[ignore = "needs the shared corpus and `xz`, and takes a while"]
fn programs_print_the_same_in_one_batch_and_in_several() {
    let corpus = crate::shared().join("corpus");
    for name in ["shapes", "zlib", "collections", "lua"] {
        let text =
            output_of(Command::new("xz").arg("-dc").arg(corpus.join(format!("{name}.clif.xz"))));
        let program = ir::Module::parse(name, &text).unwrap();
        let expected =
            std::fs::read_to_string(corpus.join(format!("{name}.quick.expected"))).unwrap();
        for batches in [1, 3] {
            let folder = tempfile::tempdir().unwrap();
            std::fs::write(folder.path().join("program.o"), compile(&program, batches)).unwrap();
            output_of(Command::new("cc").args(["program.o", "-lm"]).current_dir(&folder));
            let printed = output_of(Command::new(folder.path().join("a.out")).arg("1"));
            assert_eq!(printed, expected, "{name} in {batches} batches");
        }
    }
}

/// Deals the definitions out in turn, so that each batch uses both earlier and later ones.
fn compile(program: &ir::Module, batches: usize) -> Vec<u8> {
    let mut settings = Settings::default();
    settings.verify_each = true;
    let mut module = OptimizingModule::for_object(object_module().unwrap());
    module.set_optimizer(Optimizer::default().with_settings(settings));
    let mut dealt: Vec<_> = declare(program, &mut module).unwrap().into_iter().map(Some).collect();
    for batch in 0..batches {
        module.flush().unwrap();
        for definition in dealt.iter_mut().skip(batch).step_by(batches).filter_map(Option::take) {
            definition.define(&mut module, &mut Context::new()).unwrap();
        }
    }
    module.finish().unwrap().finish().emit().unwrap()
}

fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

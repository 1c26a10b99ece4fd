//! Output reads back, whatever numbers the passes have left.

use clipo_ir::{FunctionEditor, Module};
use cranelift_codegen::ir::{InstBuilder, StackSlotData, StackSlotKind, types};

use crate::{assert_holds, parse, symbol};

/// The text of `%f` after `edit`, which gets its last instruction. It is known to read back.
fn edited(
    text: &str,
    edit: impl FnOnce(&mut FunctionEditor, cranelift_codegen::ir::Inst),
) -> String {
    let mut module = parse(text);
    let f = symbol(&module, "%f");
    let mut editor = module.edit();
    let mut editor = editor.function(f).unwrap();
    let last = editor.body().insts().last().unwrap();
    edit(&mut editor, last);
    let text = module.to_text();
    parse(&text);
    text
}

#[test]
fn values_past_the_last_number_are_renumbered() {
    let text = "function %f(i8) -> i8 {\nblock0(v16777215: i8):\nreturn v16777215\n}";
    assert_holds(&edited(text, |_, _| {}), "return v16777215");
    let grown = edited(text, |editor, last| _ = editor.before(last).ins().iconst(types::I8, 1));
    assert_holds(&grown, "v1 = iconst.i8 1\n    return v0");
}

#[test]
fn so_are_blocks() {
    let text = "function %f() {\nblock99999:\nreturn\n}";
    assert_holds(&edited(text, |editor, _| _ = editor.func_mut().dfg.make_block()), "block0:");
}

#[test]
fn so_are_slots_wherever_they_are_named() {
    let text = "function %f() {\nss1048575 = explicit_slot 8\nfn0 = %g()\nblock0:\n\
                call fn0(), stack_map=[i64 @ ss1048575+0]\nreturn\n}";
    let grown = edited(text, |editor, last| {
        let slot = StackSlotData::new(StackSlotKind::ExplicitSlot, 4, 0);
        let slot = editor.func_mut().create_sized_stack_slot(slot);
        editor.before(last).ins().stack_addr(types::I64, slot, 0);
    });
    assert_holds(&grown, "stack_map=[i64 @ ss0+0]");
    assert_holds(&grown, "stack_addr.i64 ss1");
}

#[test]
fn copies_do_not_take_the_gaps_past_their_limit() {
    let mut module = parse("function %f(i8) {\nblock0(v12000000: i8):\nreturn\n}");
    let f = symbol(&module, "%f");
    module.edit().copy(f);
    module.edit().copy(f);
    let copy = Module::parse("a.clif", &module.to_text()).unwrap();
    assert_eq!(copy.symbols().functions().count(), 3);
}

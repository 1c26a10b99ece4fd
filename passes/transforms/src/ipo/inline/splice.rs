//! Puts a callee's blocks in the place of a call.
//!
//! What the call site carried goes to every call in the copy: its stack map, its debug tags, which
//! come first, and its handlers, which come last. A tail call in the copy stays one only if the site was one.

use clipo_analysis::{
    Args, Pieces, Source, copy_srcloc, edges_of, pieces, split_after, write_pieces,
};
use clipo_ir::{Body, FunctionEditor, InlinedCall};
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::instructions::InstructionMapper;
use cranelift_codegen::ir::{
    ArgumentPurpose, Block, BlockArg, BlockCall, DebugTag, ExceptionTable, ExceptionTableData,
    Function, Inst, InstBuilder, InstructionData, Opcode, SourceLoc, StackSlotData, StackSlotKind,
    UserStackMapEntry, Value,
};
use smallvec::SmallVec;

use super::import::Importer;
use super::slots::has_objects_in_frame;
use super::summary::Extent;

type Values = SmallVec<[Value; 8]>;

/// What the call hands on to the code that replaces it.
struct Inherited {
    srcloc: SourceLoc,
    stack_map: Vec<UserStackMapEntry>,
    debug_tags: Vec<DebugTag>,
    handlers: Option<ExceptionTable>,
    /// Where a return goes, with the results as parameters. A tail call has no such place.
    continuation: Option<Block>,
    /// The callee has no object in its frame. One that it had would share its place with others.
    keeps_type_tags: bool,
}

/// Inlines `blocks` of `callee`, which are in reverse postorder, at `call`.
pub(super) fn splice(
    editor: &mut FunctionEditor<'_>,
    call: Inst,
    callee: &Body,
    blocks: &[Block],
    extent: Extent,
) {
    let keeps_type_tags = callee.has_type_tags()
        && ![editor.func(), callee.func()].into_iter().any(has_objects_in_frame);
    let args = arguments(editor, call, callee);
    let continuation = continuation(editor, call);
    let func = editor.func_mut();
    let site = Inherited {
        srcloc: func.srcloc(call),
        stack_map: func.dfg.user_stack_map_entries(call).unwrap_or_default().to_vec(),
        debug_tags: func.debug_tags.get(call).to_vec(),
        handlers: func.dfg.insts[call].exception_table(),
        continuation,
        keeps_type_tags,
    };
    let call_block = func.layout.inst_block(call).expect("the call is in the layout");
    func.layout.remove_inst(call);
    let fallback = (extent == Extent::FastPath).then(|| keep_call(func, call, call_block, &site));

    let mut importer = Importer::new(editor, callee, fallback);
    let entry = declare_blocks(&mut importer, blocks, call_block, &args);
    site.cursor_at_end(importer.editor.func_mut(), call_block).ins().jump(entry, &[]);
    let mut calls = Vec::new();
    let mut debug = InlinedCall::new(callee, site.srcloc);
    for &block in blocks {
        let copy = importer.blocks[block].unwrap();
        for inst in callee.func().layout.block_insts(block) {
            let srcloc = debug.location(importer.editor, inst);
            calls.extend(site.copy_inst(&mut importer, inst, copy, srcloc));
        }
    }
    debug.copy_labels(importer.editor, |value| importer.values[value].expand());
    if let Some(handlers) = site.handlers {
        calls.into_iter().rev().for_each(|inner| add_handlers(editor.func_mut(), inner, handlers));
    }
}

/// The call's arguments. A struct that is passed by value is copied to a new slot.
fn arguments(editor: &mut FunctionEditor<'_>, call: Inst, callee: &Body) -> Values {
    let mut args = Values::from_slice(editor.func().dfg.inst_args(call));
    for (arg, param) in args.iter_mut().zip(&callee.func().signature.params) {
        if let ArgumentPurpose::StructArgument(size) = param.purpose {
            let mut cursor = editor.before(call);
            let slot = cursor.func.create_sized_stack_slot(StackSlotData::new(
                StackSlotKind::ExplicitSlot,
                size,
                4,
            ));
            let copy = cursor.ins().stack_addr(param.value_type, slot, 0);
            let pieces: Pieces = pieces(size, param.value_type).collect();
            write_pieces(&mut cursor, copy, Source::Memory(*arg), &pieces);
            *arg = copy;
        }
    }
    args
}

/// Makes a block that takes the call's results as parameters, and goes on as the call did.
fn continuation(editor: &mut FunctionEditor<'_>, call: Inst) -> Option<Block> {
    let func = editor.func_mut();
    match func.dfg.insts[call].opcode() {
        Opcode::ReturnCall => None,
        Opcode::Call => {
            let rest = split_after(func, call);
            results_to_params(func, call, rest);
            Some(rest)
        }
        _ => {
            let from = func.layout.inst_block(call)?;
            let normal = edges_of(func, from).last()?;
            let landing = func.dfg.make_block();
            func.layout.insert_block_after(landing, from);
            for result in func.dfg.signatures[func.dfg.call_signature(call)?].returns.clone() {
                func.dfg.append_block_param(landing, result.value_type);
            }
            let pass_on = |arg| match arg {
                BlockArg::TryCallRet(index) => {
                    func.dfg.block_params(landing)[index as usize].into()
                }
                arg => arg,
            };
            let (to, args): (_, Args) =
                (normal.to(func), normal.args(func).into_iter().map(pass_on).collect());
            FuncCursor::new(func).at_bottom(landing).ins().jump(to, &args);
            Some(landing)
        }
    }
}

/// Makes the results of `call` the parameters of `block`. They keep their numbers, and so their facts.
fn results_to_params(func: &mut Function, call: Inst, block: Block) {
    let results = Values::from_slice(func.dfg.inst_results(call));
    func.dfg.detach_inst_results(call);
    results.into_iter().for_each(|result| func.dfg.attach_block_param(block, result));
}

/// Puts the call in a block of its own, for the paths that are not inlined.
fn keep_call(func: &mut Function, call: Inst, after: Block, site: &Inherited) -> Block {
    let block = func.dfg.make_block();
    func.layout.insert_block_after(block, after);
    func.layout.append_inst(call, block);
    site.return_results(func, call, block);
    block
}

/// Makes the copies of `blocks`, as yet empty, and gives that of the entry.
fn declare_blocks(
    importer: &mut Importer<'_, '_>,
    blocks: &[Block],
    call_block: Block,
    args: &[Value],
) -> Block {
    let (from, to) = (importer.callee.func(), importer.editor.func_mut());
    let mut previous = call_block;
    for (position, &block) in blocks.iter().enumerate() {
        let copy = to.dfg.make_block();
        to.layout.insert_block_after(copy, previous);
        if from.layout.is_cold(block) || to.layout.is_cold(call_block) {
            to.layout.set_cold(copy);
        }
        for (index, &param) in from.dfg.block_params(block).iter().enumerate() {
            importer.values[param] = match position {
                0 => args[index].into(),
                _ => to.dfg.append_block_param(copy, from.dfg.value_type(param)).into(),
            };
        }
        (importer.blocks[block], previous) = (copy.into(), copy);
    }
    importer.blocks[blocks[0]].unwrap()
}

impl Inherited {
    fn cursor_at_end<'f>(&self, func: &'f mut Function, block: Block) -> FuncCursor<'f> {
        FuncCursor::new(func).with_srcloc(self.srcloc).at_bottom(block)
    }

    /// Gives a plain call at the end of `block` its results, and sends them to the continuation.
    fn return_results(&self, func: &mut Function, call: Inst, block: Block) {
        func.dfg.make_inst_results(call, Default::default());
        let results: Args =
            func.dfg.inst_results(call).iter().map(|&result| result.into()).collect();
        let continuation = self.continuation.expect("only a tail call has none");
        self.cursor_at_end(func, block).ins().jump(continuation, &results);
    }

    /// Copies `inst` to the end of `block`, and gives the copy if it is a call that returns to this frame.
    fn copy_inst(
        &self,
        importer: &mut Importer<'_, '_>,
        inst: Inst,
        block: Block,
        srcloc: SourceLoc,
    ) -> Option<Inst> {
        let from = importer.callee.func();
        let mut data = from.dfg.insts[inst].map(&mut *importer);
        let func = importer.editor.func_mut();
        let leaves = self.continuation.filter(|_| data.opcode().is_return());
        match (&mut data, leaves) {
            (InstructionData::Call { opcode, .. }, Some(_)) => *opcode = Opcode::Call,
            (InstructionData::CallIndirect { opcode, .. }, Some(_)) => {
                *opcode = Opcode::CallIndirect
            }
            (_, Some(continuation)) => {
                let results: Args =
                    data.arguments(&func.dfg.value_lists).iter().map(|&it| it.into()).collect();
                let destination = func.dfg.block_call(continuation, &results);
                data = InstructionData::Jump { opcode: Opcode::Jump, destination };
            }
            _ => {}
        }
        let copy = func.dfg.make_inst(data);
        func.layout.append_inst(copy, block);
        copy_srcloc(srcloc, func, copy);
        importer.editor.stand_in_for_callee(copy, importer.callee, inst, self.keeps_type_tags);
        let func = importer.editor.func_mut();
        if leaves.is_some() && data.opcode().is_call() {
            self.return_results(func, copy, block);
        } else if from.dfg.has_results(inst) {
            func.dfg.make_inst_results(copy, from.dfg.ctrl_typevar(inst));
            for (&old, &new) in from.dfg.inst_results(inst).iter().zip(func.dfg.inst_results(copy))
            {
                importer.values[old] = new.into();
            }
        }
        if data.opcode().is_call() || data.opcode() == Opcode::SequencePoint {
            self.copy_debug_tags(importer, inst, copy);
        }
        data.opcode().is_safepoint().then(|| {
            let own = from.dfg.user_stack_map_entries(inst).unwrap_or_default().iter();
            let mut entries = self.stack_map.clone();
            entries.extend(
                own.map(|it| UserStackMapEntry { slot: importer.map_stack_slot(it.slot), ..*it }),
            );
            let dfg = &mut importer.editor.func_mut().dfg;
            entries.into_iter().for_each(|entry| dfg.append_user_stack_map_entry(copy, entry));
            copy
        })
    }

    fn copy_debug_tags(&self, importer: &mut Importer<'_, '_>, inst: Inst, copy: Inst) {
        let mut tags = self.debug_tags.clone();
        tags.extend(importer.callee.func().debug_tags.get(inst).iter().map(|tag| match *tag {
            DebugTag::StackSlot(slot) => DebugTag::StackSlot(importer.map_stack_slot(slot)),
            DebugTag::User(number) => DebugTag::User(number),
        }));
        if !tags.is_empty() {
            importer.editor.func_mut().debug_tags.set(copy, tags);
        }
    }
}

/// Makes `call` a `try_call` if it is not one, with the `outer` handlers after its own.
fn add_handlers(func: &mut Function, call: Inst, outer: ExceptionTable) {
    let signature = func.dfg.call_signature(call).expect("it is a call");
    let own = func.dfg.insts[call]
        .exception_table()
        .map(|table| func.dfg.exception_tables[table].clone());
    let normal = own.as_ref().map(|table| *table.normal_return()).unwrap_or_else(|| {
        let rest = split_after(func, call);
        results_to_params(func, call, rest);
        let results = (0..func.dfg.num_block_params(rest) as u32).map(BlockArg::TryCallRet);
        BlockCall::new(rest, results, &mut func.dfg.value_lists)
    });
    let dfg = &mut func.stencil.dfg;
    let outer = dfg.exception_tables[outer].deep_clone(&mut dfg.value_lists);
    let items = own.iter().flat_map(|table| table.items()).chain(outer.items());
    let exception = dfg.exception_tables.push(ExceptionTableData::new(signature, normal, items));
    dfg.insts[call] = match dfg.insts[call] {
        InstructionData::Call { args, func_ref, .. }
        | InstructionData::TryCall { args, func_ref, .. } => {
            InstructionData::TryCall { opcode: Opcode::TryCall, args, func_ref, exception }
        }
        InstructionData::CallIndirect { args, .. }
        | InstructionData::TryCallIndirect { args, .. } => {
            InstructionData::TryCallIndirect { opcode: Opcode::TryCallIndirect, args, exception }
        }
        _ => unreachable!("these are the forms of call"),
    };
}

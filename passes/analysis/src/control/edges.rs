//! Edges of the control-flow graph, with the arguments that they pass.

use clipo_ir::FunctionEditor;
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::{
    Block, BlockArg, BlockCall, Function, Inst, InstBuilder, InstructionData, Opcode,
};
use smallvec::SmallVec;

/// The arguments of an edge.
pub type Args = SmallVec<[BlockArg; 8]>;

/// One destination of a branch. Two edges may join the same pair of blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edge {
    /// The block that the branch ends.
    pub from: Block,
    /// The terminator.
    pub branch: Inst,
    /// The position among the branch's destinations. A `br_table`'s default is first.
    pub index: u32,
}

/// The last instruction of `block`.
#[inline]
pub fn terminator(func: &Function, block: Block) -> Inst {
    func.layout.last_inst(block).expect("a block ends in a terminator")
}

/// The edges that leave `block`.
pub fn edges_of(func: &Function, from: Block) -> impl Iterator<Item = Edge> + use<> {
    let branch = terminator(func, from);
    (0..destinations(func, branch).len() as u32).map(move |index| Edge { from, branch, index })
}

/// Where `branch` may go, in the order of [`Edge::index`].
#[inline]
pub fn destinations(func: &Function, branch: Inst) -> &[BlockCall] {
    match &func.dfg.insts[branch] {
        InstructionData::Jump { destination, .. } => std::slice::from_ref(destination),
        InstructionData::Brif { blocks, .. } => blocks,
        rare => rare.branch_destination(&func.dfg.jump_tables, &func.dfg.exception_tables),
    }
}

impl Edge {
    fn call(self, func: &Function) -> BlockCall {
        destinations(func, self.branch)[self.index as usize]
    }

    /// The block that it enters.
    pub fn to(self, func: &Function) -> Block {
        self.call(func).block(&func.dfg.value_lists)
    }

    /// The arguments, which may be aliases.
    pub fn each_arg(self, func: &Function) -> impl Iterator<Item = BlockArg> {
        destinations(func, self.branch)[self.index as usize].args(&func.dfg.value_lists)
    }

    /// A copy of them, which outlasts edits.
    pub fn args(self, func: &Function) -> Args {
        self.each_arg(func).collect()
    }

    /// The argument for the parameter at `position`, with aliases resolved.
    pub fn arg(self, func: &Function, position: usize) -> BlockArg {
        let arg = self.each_arg(func).nth(position);
        arg.expect("an edge has an argument for each parameter")
            .map_value(|value| func.dfg.resolve_aliases(value))
    }

    /// Whether it is the only way out of its block.
    pub fn is_jump(self, func: &Function) -> bool {
        func.dfg.insts[self.branch].opcode() == Opcode::Jump
    }

    /// Whether it leaves a `try_call`, normally or by an exception.
    pub fn leaves_call(self, func: &Function) -> bool {
        func.dfg.insts[self.branch].opcode().is_call()
    }

    /// Sends the edge to `block` with `args`.
    pub fn redirect(self, func: &mut Function, block: Block, args: &[BlockArg]) {
        let dfg = &mut func.stencil.dfg;
        let call = BlockCall::new(block, args.iter().copied(), &mut dfg.value_lists);
        dfg.insts[self.branch]
            .branch_destination_mut(&mut dfg.jump_tables, &mut dfg.exception_tables)
            [self.index as usize] = call;
    }

    /// Adds an argument, for a parameter that the destination has gained.
    pub fn push_arg(self, func: &mut Function, arg: impl Into<BlockArg>) {
        let dfg = &mut func.stencil.dfg;
        dfg.insts[self.branch]
            .branch_destination_mut(&mut dfg.jump_tables, &mut dfg.exception_tables)
            [self.index as usize]
            .append_argument(arg, &mut dfg.value_lists);
    }

    /// Keeps the arguments at the positions that `keep` marks.
    pub fn retain_args(self, func: &mut Function, keep: &[bool]) {
        let args = self.args(func).into_iter().zip(keep);
        let kept: Args = args.filter_map(|(arg, &keep)| keep.then_some(arg)).collect();
        self.redirect(func, self.to(func), &kept);
    }
}

/// Makes a `brif` or `br_table` a jump along one of its edges.
pub fn replace_with_jump(func: &mut Function, taken: Edge) {
    debug_assert!(!taken.leaves_call(func), "the call would be lost");
    let destination = taken.call(func);
    func.dfg.insts[taken.branch] = InstructionData::Jump { opcode: Opcode::Jump, destination };
}

/// Moves all that follows `inst` to a new block, and leaves the old one without a terminator.
///
/// It takes time for each instruction moved, so split a block from its end to its start.
pub fn split_after(func: &mut Function, inst: Inst) -> Block {
    let next = func.layout.next_inst(inst).expect("a terminator follows");
    let is_cold = func.layout.inst_block(inst).is_some_and(|block| func.layout.is_cold(block));
    let rest = func.dfg.make_block();
    func.layout.split_block(rest, next);
    if is_cold {
        func.layout.set_cold(rest);
    }
    rest
}

/// Puts a new block on `edge`, which only jumps on, and gives that jump.
pub fn split_edge(editor: &mut FunctionEditor<'_>, edge: Edge) -> Inst {
    let func = editor.func_mut();
    let to = edge.to(func);
    let args = edge.args(func);
    let middle = func.dfg.make_block();
    func.layout.insert_block_after(middle, edge.from);
    if func.layout.is_cold(edge.from) || func.layout.is_cold(to) {
        func.layout.set_cold(middle);
    }
    // A call's results and payloads exist only on its own edges, so parameters hand them on.
    let mut outer = Args::new();
    let mut inner = Args::new();
    for (position, arg) in args.into_iter().enumerate() {
        inner.push(match arg {
            BlockArg::Value(_) => arg,
            _ => {
                outer.push(arg);
                let ty = func.dfg.value_type(func.dfg.block_params(to)[position]);
                func.dfg.append_block_param(middle, ty).into()
            }
        });
    }
    edge.redirect(func, middle, &outer);
    let srcloc = func.srcloc(edge.branch);
    FuncCursor::new(func).with_srcloc(srcloc).at_bottom(middle).ins().jump(to, &inner)
}

/// Makes a block that takes what `block` takes and only jumps to it. Nothing leads there yet.
pub fn block_before(editor: &mut FunctionEditor<'_>, block: Block) -> Block {
    let new = editor.func_mut().dfg.make_block();
    editor.func_mut().layout.insert_block(new, block);
    let mut args = Args::new();
    for param in editor.func().dfg.block_params(block).to_vec() {
        let dfg = &mut editor.func_mut().dfg;
        let copy = dfg.append_block_param(new, dfg.value_type(param));
        editor.copy_value(param, copy);
        args.push(copy.into());
    }
    FuncCursor::new(editor.func_mut()).at_bottom(new).ins().jump(block, &args);
    new
}

//! The blocks and branches of one function.

use std::fmt::{Display, Write};

use anyhow::{Result, bail};
use clipo::analysis::Cfg;
use clipo::ir::{Body, Symbol, Symbols};
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{
    Block, BlockArg, BlockCall, Function, Inst, InstructionData, Opcode, Type, Value,
};

use super::{Typed, attributes, call, global, linkage, list, type_name};

/// How much likelier LLVM is told that a branch avoids a `cold` block. `__builtin_expect` says the same.
const COLD_ODDS: u32 = 2000;

/// Writes one function. Blocks go in reverse postorder, so only a `phi` names a later value.
pub(super) struct Writer<'m> {
    pub(super) symbols: &'m Symbols,
    pub(super) body: &'m Body,
    pub(super) func: &'m Function,
    values: SecondaryMap<Value, Typed>,
    /// The addresses that are computed from that of a slot or a symbol.
    pub(super) within_object: EntitySet<Value>,
    /// What each edge passes to a block parameter.
    incoming: SecondaryMap<Value, Vec<String>>,
    /// The lines of the current block.
    text: String,
    names: u32,
}

impl<'m> Writer<'m> {
    pub(super) fn new(symbols: &'m Symbols, body: &'m Body) -> Self {
        Self {
            symbols,
            body,
            func: body.func(),
            values: SecondaryMap::new(),
            within_object: EntitySet::new(),
            incoming: SecondaryMap::new(),
            text: String::new(),
            names: 0,
        }
    }

    pub(super) fn define(mut self, symbol: Symbol) -> Result<String> {
        let func = self.func;
        let cfg = Cfg::of(self.body);
        let mut blocks = Vec::new();
        for &block in cfg.order() {
            for &param in func.dfg.block_params(block) {
                self.values[param] =
                    Typed::new(type_name(self.type_of(param)), format!("%{param}"));
            }
            for inst in func.layout.block_insts(block) {
                let results = self.translate(inst)?;
                self.bind(inst, results);
            }
            blocks.push((block, std::mem::take(&mut self.text)));
        }

        let mut out = format!(
            "define {} {}{} {}({}){} #0 {{\n",
            linkage(self.symbols, symbol),
            call::convention(&func.signature),
            call::result_type(&func.signature),
            global(self.symbols, symbol),
            list(self.body.params().iter().map(|&param| self.value(param))),
            attributes(self.symbols, symbol),
        );
        for (slot, data) in &func.sized_stack_slots {
            // Cranelift gives each slot whole words.
            let (size, align) = (data.size.next_multiple_of(8), 1 << data.align_shift.max(3));
            writeln!(out, "  %{slot} = alloca [{size} x i8], align {align}")?;
        }
        for (index, (block, text)) in blocks.into_iter().enumerate() {
            if index > 0 {
                writeln!(out, "{block}:")?;
                for &param in func.dfg.block_params(block) {
                    let ty = &self.values[param].ty;
                    writeln!(out, "  %{param} = phi {ty} {}", list(&self.incoming[param]))?;
                }
            }
            out += &text;
        }
        Ok(out + "}\n")
    }

    fn bind(&mut self, inst: Inst, results: Vec<Typed>) {
        for (&value, result) in self.func.dfg.inst_results(inst).iter().zip(results) {
            self.values[value] = result;
        }
    }

    /// Writes `inst`, and gives its results.
    fn translate(&mut self, inst: Inst) -> Result<Vec<Typed>> {
        let dfg = &self.func.dfg;
        let opcode = dfg.insts[inst].opcode();
        let args: Vec<_> = dfg.inst_args(inst).iter().map(|&arg| self.value(arg)).collect();
        if opcode.is_call() && self.body.call(inst).is_some() {
            return self.call(inst);
        }
        let results = (self.control(inst, &args).then(Vec::new))
            .or_else(|| self.memory(inst, &args))
            .or_else(|| self.with_two_results(inst, &args).map(Vec::from))
            .or_else(|| Some(vec![self.scalar(inst, &args).or_else(|| self.vector(inst, &args))?]));
        match results {
            Some(results) => Ok(results),
            None => bail!("`{}` has no translation", dfg.display_inst(inst)),
        }
    }

    /// Writes `inst` if it is a branch, a trap or a return, and says whether it is.
    fn control(&mut self, inst: Inst, args: &[Typed]) -> bool {
        let dfg = &self.func.dfg;
        match dfg.insts[inst] {
            InstructionData::Jump { destination, .. } => self.jump(destination, &[]),
            InstructionData::Brif { blocks, .. } => {
                let test = self.is_nonzero(&args[0]);
                let is_cold =
                    |call: BlockCall| self.func.layout.is_cold(call.block(&dfg.value_lists));
                let weights = match blocks.map(is_cold) {
                    [true, false] => weights(1, COLD_ODDS),
                    [false, true] => weights(COLD_ODDS, 1),
                    _ => String::new(),
                };
                let [yes, no] = [self.new_name(), self.new_name()];
                self.line(format!("br {test}, label %{yes}, label %{no}{weights}"));
                self.edge(&yes, blocks[0], &[]);
                self.edge(&no, blocks[1], &[]);
            }
            InstructionData::BranchTable { table, .. } => {
                let calls = dfg.jump_tables[table].all_branches();
                let labels: Vec<_> = calls.iter().map(|_| self.new_name()).collect();
                let case = |(index, label)| format!(" i32 {index}, label %{label}");
                let cases: String = labels[1..].iter().enumerate().map(case).collect();
                self.line(format!("switch {}, label %{} [{cases} ]", args[0], labels[0]));
                labels.iter().zip(calls).for_each(|(label, &call)| self.edge(label, call, &[]));
            }
            InstructionData::Trap { .. } => self.trap(),
            InstructionData::CondTrap { opcode, .. } => {
                let cond = if opcode == Opcode::Trapz { "eq" } else { "ne" };
                let test = self.emit("i1", format!("icmp {cond} {}, 0", args[0]));
                self.trap_if(&test);
            }
            data if data.opcode() == Opcode::Return => self.return_values(args),
            data => return matches!(data.opcode(), Opcode::Nop | Opcode::SequencePoint),
        }
        true
    }

    /// Ends the block with a jump. `returned` are the results of a `try_call` that the edge leaves.
    pub(super) fn jump(&mut self, call: BlockCall, returned: &[Typed]) {
        let label = self.new_name();
        self.line(format!("br label %{label}"));
        self.edge(&label, call, returned);
    }

    /// Each edge has a block of its own, so that a `phi` can tell two edges of one branch apart.
    fn edge(&mut self, label: &str, call: BlockCall, returned: &[Typed]) {
        let dfg = &self.func.dfg;
        let target: Block = call.block(&dfg.value_lists);
        for (&param, arg) in dfg.block_params(target).iter().zip(call.args(&dfg.value_lists)) {
            let passed = match arg {
                BlockArg::Value(value) => self.value(value).text,
                BlockArg::TryCallRet(index) => returned[index as usize].text.clone(),
                BlockArg::TryCallExn(_) => "poison".to_owned(),
            };
            self.incoming[param].push(format!("[{passed}, %{label}]"));
        }
        self.label(label);
        self.line(format!("br label %{target}"));
    }

    /// Starts a block that nothing jumps to, for edges that LLVM must see but that never run.
    pub(super) fn dead_edge(&mut self, call: BlockCall) {
        let label = self.new_name();
        self.edge(&label, call, &[]);
    }

    fn trap(&mut self) {
        self.line("call void @llvm.trap()");
        self.line("unreachable");
    }

    pub(super) fn trap_if(&mut self, test: &Typed) {
        let [trap, rest] = [self.new_name(), self.new_name()];
        self.line(format!("br {test}, label %{trap}, label %{rest}"));
        self.label(&trap);
        self.trap();
        self.label(&rest);
    }

    pub(super) fn is_nonzero(&mut self, value: &Typed) -> Typed {
        self.emit("i1", format!("icmp ne {value}, 0"))
    }

    pub(super) fn value(&self, value: Value) -> Typed {
        self.values[self.func.dfg.resolve_aliases(value)].clone()
    }

    pub(super) fn type_of(&self, value: Value) -> Type {
        self.func.dfg.value_type(value)
    }

    /// Writes an instruction whose result has the type `ty`.
    pub(super) fn emit(&mut self, ty: &str, instruction: impl Display) -> Typed {
        let name = self.new_name();
        self.line(format_args!("%{name} = {instruction}"));
        Typed::new(ty, format!("%{name}"))
    }

    pub(super) fn binary(&mut self, operator: &str, left: &Typed, right: &Typed) -> Typed {
        self.emit(&left.ty, format!("{operator} {left}, {}", right.text))
    }

    /// A conversion, which is left out if `value` has the type already.
    pub(super) fn cast(&mut self, operator: &str, value: &Typed, to: &str) -> Typed {
        if value.ty == to {
            value.clone()
        } else {
            self.emit(to, format!("{operator} {value} to {to}"))
        }
    }

    pub(super) fn intrinsic(&mut self, ty: &str, name: &str, args: &[Typed]) -> Typed {
        self.emit(ty, format!("call {ty} @llvm.{name}({})", list(args)))
    }

    pub(super) fn line(&mut self, line: impl Display) {
        self.text += &format!("  {line}\n");
    }

    fn label(&mut self, label: &str) {
        self.text += &format!("{label}:\n");
    }

    fn new_name(&mut self) -> String {
        self.names += 1;
        format!("t{}", self.names)
    }
}

fn weights(taken: u32, other: u32) -> String {
    format!(", !prof !{{!\"branch_weights\", i32 {taken}, i32 {other}}}")
}

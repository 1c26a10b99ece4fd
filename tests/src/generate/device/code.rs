//! The text of one function. It carries a checksum through its branches and loops, and returns that.

use std::fmt::Write;

use cranelift_codegen::ir::{Block, FuncRef, Value};

pub(super) struct Code {
    head: String,
    preamble: Vec<String>,
    body: String,
    values: u32,
    blocks: u32,
    sum: Value,
}

impl Code {
    /// A function from `N` numbers to a number, with its parameters.
    pub(super) fn new<const N: usize>(name: &str) -> (Self, [Value; N]) {
        let head = format!("function %{name}({}) -> i64 system_v {{\n", ["i64"; N].join(", "));
        let sum = Value::from_u32(0);
        let mut code =
            Self { head, preamble: Vec::new(), body: String::new(), values: 0, blocks: 0, sum };
        let entry = code.block();
        let params = code.enter(entry);
        (code, params)
    }

    pub(super) fn finish(mut self) -> String {
        emit!(self, "return {}", self.sum);
        let preamble: String = self.preamble.iter().map(|line| format!("    {line}\n")).collect();
        format!("{}{preamble}{}}}\n", self.head, self.body)
    }

    pub(super) fn line(&mut self, text: &str) {
        _ = writeln!(self.body, "    {text}");
    }

    pub(super) fn define(&mut self, text: &str) -> Value {
        let value = self.value();
        emit!(self, "{value} = {text}");
        value
    }

    pub(super) fn constant(&mut self, number: i64) -> Value {
        op!(self, "iconst.i64 {number}")
    }

    pub(super) fn callee(&mut self, declaration: &str) -> FuncRef {
        FuncRef::from_u32(self.declare("fn", declaration, true))
    }

    /// The address of a data object.
    pub(super) fn symbol(&mut self, name: &str) -> Value {
        let number = self.declare("gv", &format!("symbol colocated %{name}"), true);
        op!(self, "symbol_value.i64 gv{number}")
    }

    /// The address of a new slot of one word.
    pub(super) fn slot(&mut self) -> Value {
        let number = self.declare("ss", "explicit_slot 8, align = 8", false);
        op!(self, "stack_addr.i64 ss{number}")
    }

    pub(super) fn sum(&self) -> Value {
        self.sum
    }

    pub(super) fn set_sum(&mut self, value: Value) {
        self.sum = value;
    }

    pub(super) fn mix(&mut self, value: Value) {
        let doubled = op!(self, "iadd {0}, {0}", self.sum);
        self.sum = op!(self, "bxor {doubled}, {value}");
    }

    /// `arm` writes the code for where `condition` holds, and then for where it does not.
    pub(super) fn choose(&mut self, condition: Value, mut arm: impl FnMut(&mut Self, bool)) {
        let ([then, otherwise, join], before) = ([(); 3].map(|()| self.block()), self.sum);
        emit!(self, "brif {condition}, {then}, {otherwise}");
        for (block, is_then) in [(then, true), (otherwise, false)] {
            let [] = self.enter(block);
            self.sum = before;
            arm(self, is_then);
            emit!(self, "jump {join}({})", self.sum);
        }
        [self.sum] = self.enter(join);
    }

    /// Runs `body` for each index below `count`, which is at least 1.
    pub(super) fn repeat(
        &mut self,
        count: Value,
        tests_first: bool,
        body: impl FnOnce(&mut Self, Value),
    ) {
        self.repeat_until(count, tests_first, |code, index| {
            body(code, index);
            None
        });
    }

    /// The same, and leaves early if `body` gives a condition that holds.
    pub(super) fn repeat_until(
        &mut self,
        count: Value,
        tests_first: bool,
        body: impl FnOnce(&mut Self, Value) -> Option<Value>,
    ) {
        let [header, exit] = [(); 2].map(|()| self.block());
        let [zero, one] = [0, 1].map(|it| self.constant(it));
        emit!(self, "jump {header}({zero}, {})", self.sum);
        let [index, sum] = self.enter(header);
        self.sum = sum;
        let leave_if = |code: &mut Self, condition: Value| {
            let rest = code.block();
            emit!(code, "brif {condition}, {exit}({}), {rest}", code.sum);
            let [] = code.enter(rest);
        };
        if tests_first {
            let is_done = op!(self, "icmp uge {index}, {count}");
            leave_if(self, is_done);
        }
        if let Some(is_done) = body(self, index) {
            leave_if(self, is_done);
        }
        let (next, sum) = (op!(self, "iadd {index}, {one}"), self.sum);
        if tests_first {
            emit!(self, "jump {header}({next}, {sum})");
        } else {
            let goes_on = op!(self, "icmp ult {next}, {count}");
            emit!(self, "brif {goes_on}, {header}({next}, {sum}), {exit}({sum})");
        }
        [self.sum] = self.enter(exit);
    }

    /// The number of an entity of the preamble.
    fn declare(&mut self, prefix: &str, text: &str, is_shared: bool) -> u32 {
        let kin = || self.preamble.iter().filter(|line| line.starts_with(prefix));
        let known = kin().position(|line| is_shared && line.ends_with(&format!("= {text}")));
        let number = known.unwrap_or(kin().count());
        if known.is_none() {
            self.preamble.push(format!("{prefix}{number} = {text}"));
        }
        number as u32
    }

    fn value(&mut self) -> Value {
        self.values += 1;
        Value::from_u32(self.values - 1)
    }

    fn block(&mut self) -> Block {
        self.blocks += 1;
        Block::from_u32(self.blocks - 1)
    }

    fn enter<const N: usize>(&mut self, block: Block) -> [Value; N] {
        let params = [(); N].map(|()| self.value());
        _ = match params.map(|param| format!("{param}: i64")).join(", ") {
            none if none.is_empty() => writeln!(self.body, "{block}:"),
            params => writeln!(self.body, "{block}({params}):"),
        };
        params
    }
}

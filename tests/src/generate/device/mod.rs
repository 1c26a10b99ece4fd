//! Small programs that drive a device, for [`watch`](crate::watch) to compare their accesses.
//!
//! `%main(number, device)` finds a bank of registers in each way that leaves its origin unknown: as its
//! parameter, from `mmap`, at a constant address, and as data that a signal handler touches. It then
//! does what invites a pass to add, drop or merge an access. Every loop is bounded by a counter.

mod buffers;
mod code;
mod registers;

use std::collections::BTreeMap;

use cranelift_codegen::ir::Value;

use super::Program;
use super::dice::Dice;
use crate::watch::{DEVICE, HANDLERS_DATA};
use code::Code;

/// The offset of the bank that is used by its address. `device.c` has those of the others.
const CONSTANT_BANK: i64 = 1024;
const BANK_SIZE: i64 = 512;
/// How deep loops, branches and calls nest.
const MAX_DEPTH: u32 = 2;
const SIGUSR1: i64 = 10;

pub(super) fn program(seed: u64) -> Program {
    let mut writer = Writer { dice: Dice::new(seed, None), definitions: BTreeMap::new() };
    let main = writer.main();
    let is_closed = writer.dice.chance(70);
    let mut module = String::new();
    for (name, text) in &writer.definitions {
        if is_closed {
            module += &format!(";! linkage %{name} local\n");
        }
        module += text;
    }
    Program { module: module + &main, outside: String::new() }
}

struct Writer {
    dice: Dice,
    /// The text of each function and data object but `%main`.
    definitions: BTreeMap<String, String>,
}

/// What a statement may use.
#[derive(Clone)]
struct Scope {
    /// The address of a bank of registers.
    bank: Value,
    /// That of the whole device, for its buffers.
    device: Value,
    /// A number from the caller, which may be a constant there.
    number: Value,
    depth: u32,
}

impl Scope {
    fn inner(&self) -> Self {
        Self { depth: self.depth + 1, ..self.clone() }
    }
}

impl Writer {
    fn main(&mut self) -> String {
        let (mut code, [number, device]) = Code::new("main");
        for _ in 0..self.dice.between(1, 2) {
            let bank = self.find_bank(&mut code, device);
            let bank = self.launder(&mut code, bank);
            self.statements(&mut code, &Scope { bank, device, number, depth: 0 });
        }
        code.finish()
    }

    fn find_bank(&mut self, code: &mut Code, device: Value) -> Value {
        match self.dice.below(6) {
            0 => {
                let [null, size] = [0, BANK_SIZE].map(|it| code.constant(it));
                let [access, flags, file] = [3, 1, 3].map(|it| op!(code, "iconst.i32 {it}"));
                let mmap = code.callee("%mmap(i64, i64, i32, i32, i32, i64) -> i64 system_v");
                op!(code, "call {mmap}({null}, {size}, {access}, {flags}, {file}, {null})")
            }
            1 => code.constant(DEVICE + CONSTANT_BANK),
            2 => self.install_handler(code),
            _ => device,
        }
    }

    /// Gives the data that the handler touches, all of it. The signal never comes.
    fn install_handler(&mut self, code: &mut Code) -> Value {
        let data = format!(";! data %{HANDLERS_DATA} size={BANK_SIZE} align=8\n");
        self.definitions.insert(HANDLERS_DATA.into(), data);
        let handler = format!(
            "function %handler(i32) system_v {{\n    gv0 = symbol colocated %{HANDLERS_DATA}\n\
             block0(v0: i32):\n    v1 = symbol_value.i64 gv0\n    v2 = uextend.i64 v0\n    v3 = iadd v1, v2\n    \
             v4 = load.i8 notrap v3\n    v5 = bnot v4\n    store notrap v5, v3\n    return\n}}\n"
        );
        self.definitions.insert("handler".into(), handler);
        let handler = code.callee("colocated %handler(i32) system_v");
        let handler = op!(code, "func_addr.i64 {handler}");
        let number = op!(code, "iconst.i32 {SIGUSR1}");
        let signal = code.callee("%signal(i32, i64) -> i64 system_v");
        op!(code, "call {signal}({number}, {handler})");
        code.symbol(HANDLERS_DATA)
    }

    /// The same address, perhaps after a stay in memory that is private.
    fn launder(&mut self, code: &mut Code, address: Value) -> Value {
        let place = match self.dice.below(8) {
            0 => code.slot(),
            1 => self.variable(code, "current"),
            2 => {
                let (malloc, size) =
                    (code.callee("%malloc(i64) -> i64 system_v"), code.constant(8));
                op!(code, "call {malloc}({size})")
            }
            _ => return address,
        };
        emit!(code, "store notrap {address}, {place}");
        self.relax(code);
        op!(code, "load.i64 notrap {place}")
    }

    fn variable(&mut self, code: &mut Code, name: &str) -> Value {
        self.definitions.insert(name.into(), format!(";! data %{name} size=8 align=8\n"));
        code.symbol(name)
    }

    /// Calls a function that does nothing.
    fn relax(&mut self, code: &mut Code) {
        let text = "function %relax() system_v {\nblock0:\n    return\n}\n";
        self.definitions.insert("relax".into(), text.into());
        let relax = code.callee("colocated %relax() system_v");
        emit!(code, "call {relax}()");
    }

    fn statements(&mut self, code: &mut Code, scope: &Scope) {
        for _ in 0..self.dice.between(1, if scope.depth == 0 { 3 } else { 2 }) {
            match self.dice.below(if scope.depth < MAX_DEPTH { 20 } else { 10 }) {
                0..10 => self.use_register(code, scope),
                10..12 => self.poll(code, scope),
                12..14 => {
                    let count = self.count(code, scope);
                    code.repeat(count, self.dice.chance(50), |code, index| {
                        let inner = self.stride(code, scope, index);
                        self.statements(code, &inner);
                    });
                }
                14..16 => {
                    let condition = self.condition(code, scope);
                    let has_else = self.dice.chance(60);
                    code.choose(condition, |code, is_then| {
                        if is_then || has_else {
                            self.statements(code, &scope.inner());
                        }
                    });
                }
                16..18 => self.call(code, scope),
                _ if scope.depth == 0 => self.use_buffers(code, scope),
                _ => self.use_register(code, scope),
            }
        }
    }

    /// The scope of a loop's body, whose registers may move on with each iteration.
    fn stride(&mut self, code: &mut Code, scope: &Scope, index: Value) -> Scope {
        let mut inner = scope.inner();
        if self.dice.chance(30) {
            let stride = code.constant(registers::SPACING);
            let distance = op!(code, "imul {index}, {stride}");
            inner.bank = op!(code, "iadd {}, {distance}", scope.bank);
        }
        inner
    }

    /// A trip count from 1 to 4. A loop with a constant one may be unrolled whole.
    fn count(&mut self, code: &mut Code, scope: &Scope) -> Value {
        if self.dice.chance(50) {
            return code.constant(self.dice.between(1, 4).into());
        }
        let [mask, one] = [3, 1].map(|it| code.constant(it));
        let low = op!(code, "band {}, {mask}", scope.number);
        op!(code, "iadd {low}, {one}")
    }

    fn condition(&mut self, code: &mut Code, scope: &Scope) -> Value {
        let value = match self.dice.below(5) {
            0 => return code.constant(self.dice.below(2).into()),
            // Nothing writes it, which only a whole-program pass can tell.
            1 => {
                let flag = self.variable(code, "unwritten");
                op!(code, "load.i64 notrap {flag}")
            }
            2 => scope.number,
            3 => code.sum(),
            _ => {
                let register = self.register();
                self.read(code, scope, register)
            }
        };
        let bit = code.constant(1 << self.dice.below(3));
        op!(code, "band {value}, {bit}")
    }

    /// Calls a new function, which may call itself. Its result may be ignored.
    fn call(&mut self, code: &mut Code, scope: &Scope) {
        let name = format!("part{}", self.definitions.len());
        self.definitions.insert(name.clone(), String::new());
        let declaration = format!("colocated %{name}(i64, i64, i64) -> i64 system_v");
        let (mut callee, [number, bank, device]) = Code::new(&name);
        self.statements(&mut callee, &Scope { bank, device, number, depth: scope.depth + 1 });
        let is_recursive = self.dice.chance(20);
        if is_recursive {
            let (itself, one) = (callee.callee(&declaration), callee.constant(1));
            let left = op!(callee, "isub {number}, {one}");
            let is_tail = self.dice.chance(50);
            callee.choose(left, |callee, goes_on| {
                if goes_on {
                    let result = op!(callee, "call {itself}({left}, {bank}, {device})");
                    if is_tail { callee.set_sum(result) } else { callee.mix(result) }
                }
            });
        }
        let attribute = match self.dice.chance(25) {
            true => format!(";! attribute %{name} inline(never)\n"),
            false => String::new(),
        };
        self.definitions.insert(name, attribute + &callee.finish());

        let callee = code.callee(&declaration);
        for _ in 0..if is_recursive { 1 } else { self.dice.between(1, 2) } {
            let number = self.count(code, scope);
            let result = op!(code, "call {callee}({number}, {}, {})", scope.bank, scope.device);
            if self.dice.chance(60) {
                code.mix(result);
            }
        }
    }
}

//! The functions and data objects of a program, which come into being when code first needs them.

use std::fmt::Write;

use super::Program;
use super::dice::{Dice, Feature};
use super::loops::Design;
use super::numbers::bits_of;
use super::types::{Form, Habit, Kind, Pointer, ShapeId, SignatureId, Types};
use crate::Arch;

/// Past this many functions, no signature gets a second one.
const FUNCTIONS: usize = 8;

/// Where a definition is, and so who may name it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Home {
    Local,
    Export,
    Outside,
}

impl Home {
    fn is_visible_from(self, user: Self) -> bool {
        user != Self::Outside || self != Self::Local
    }
}

/// What a function is for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    /// Random statements.
    Ordinary(SignatureId),
    /// Orders two elements for `qsort`.
    Compare(ShapeId),
    /// Calls a function pointer under `setjmp`.
    Protect(SignatureId),
    /// Gives a block of a size: from `malloc`, or with `arena` from a data object while that lasts.
    Allocate { arena: bool },
    /// Applies one opcode, to numbers and addresses alike.
    Operator(&'static str),
    /// Puts a new managed object before another.
    Prepend,
    /// A `%main` that runs kernels over arrays of many lengths.
    Arrays,
    /// A loop over arrays, after the design with this number.
    Kernel(usize),
}

#[derive(Clone)]
pub(super) struct Function {
    pub(super) name: String,
    pub(super) role: Role,
    pub(super) home: Home,
}

#[derive(Clone)]
pub(super) struct Global {
    pub(super) name: String,
    pub(super) shape: ShapeId,
    pub(super) readonly: bool,
    home: Home,
}

pub(super) struct World {
    pub(super) dice: Dice,
    pub(super) types: Types,
    pub(super) needs_collector: bool,
    pub(super) designs: Vec<Design>,
    arch: Option<Arch>,
    functions: Vec<Function>,
    written: usize,
    globals: Vec<Global>,
    words: Vec<&'static str>,
    /// The outside is in the module too, as `preemptible` definitions.
    is_one_file: bool,
    program: Program,
}

impl World {
    pub(super) fn new(seed: u64, arch: Option<Arch>) -> Self {
        let mut dice = Dice::new(seed, arch);
        let types = Types::new(&mut dice);
        let role = Role::Ordinary(types.main_signature());
        Self {
            is_one_file: dice.chance(25),
            dice,
            types,
            needs_collector: false,
            designs: Vec::new(),
            arch,
            functions: vec![Function { name: "%main".into(), role, home: Home::Export }],
            written: 0,
            globals: Vec::new(),
            words: Vec::new(),
            program: Program { module: String::new(), outside: String::new() },
        }
    }

    /// Gives `%main` another role.
    pub(super) fn start_with(&mut self, role: Role) {
        self.functions[0].role = role;
    }

    pub(super) fn next_unwritten(&mut self) -> Option<Function> {
        let function = self.functions.get(self.written)?.clone();
        self.written += 1;
        Some(function)
    }

    pub(super) fn finish(mut self) -> Program {
        let has_kernels = !self.designs.is_empty();
        if self.dice.has(Feature::Exceptions) || self.dice.has(Feature::Traps) || has_kernels {
            self.program.outside += crate::exceptions::RUNTIME;
        }
        if has_kernels {
            self.program.outside += super::loops::OUTSIDE;
        }
        if self.needs_collector {
            self.program.outside += super::managed::NO_COLLECTOR;
        }
        self.program
    }

    pub(super) fn is_big_endian(&self) -> bool {
        self.arch == Some(Arch::S390x)
    }

    /// Whether Cranelift lacks the overflow forms, and `iabs` of an `i128`.
    pub(super) fn is_riscv(&self) -> bool {
        self.arch == Some(Arch::Riscv64)
    }

    /// C's `int` in a signature.
    pub(super) fn c_int(&self) -> &'static str {
        if self.arch.is_some_and(Arch::extends_arguments) { "i32 sext" } else { "i32" }
    }

    /// The low `size` bytes of `bits` in the order of memory, as hexadecimal digits.
    fn digits(&self, bits: i128, size: u32) -> String {
        let mut bytes = bits.to_le_bytes()[..size.min(16) as usize].to_vec();
        if self.is_big_endian() {
            bytes.reverse();
        }
        bytes.iter().map(|byte| format!("{byte:02x}")).collect()
    }

    /// Adds the text of a definition.
    pub(super) fn define(&mut self, name: &str, home: Home, text: &str) {
        let Program { module, outside } = &mut self.program;
        let (file, linkage) = match home {
            Home::Local => (module, "local"),
            Home::Export => (module, "export"),
            Home::Outside if self.is_one_file => (module, "preemptible"),
            Home::Outside => (outside, "export"),
        };
        *file += &format!("\n;! linkage {name} {linkage}\n{text}");
        if linkage == "local" && text.starts_with("function") && text.len().is_multiple_of(16) {
            *file += &format!("\n;! attribute {name} cold\n");
        }
    }

    pub(super) fn assume(&mut self, promise: &str) {
        self.program.module += &format!("\n;! assume {promise}\n");
    }

    /// Adds text to the module and to its outside, unless that was done before.
    pub(super) fn define_once(&mut self, inside: &'static str, outside: &str) {
        if !self.words.contains(&inside) {
            self.words.push(inside);
            self.program.module += inside;
            self.program.outside += outside;
        }
    }

    pub(super) fn declare_model(&mut self, name: &str, clauses: &str) {
        self.program.module += &format!("\n;! model {name} {clauses}\n");
    }

    /// A function that `user` can name. With `usual`, always the same one.
    pub(super) fn function(&mut self, role: Role, user: Home, usual: bool) -> String {
        let mut known =
            self.functions.iter().filter(|f| f.role == role && f.home.is_visible_from(user));
        let found = if usual {
            known.next()
        } else if self.functions.len() < FUNCTIONS && self.dice.chance(45) {
            None
        } else {
            self.dice.recent(known)
        };
        if let Some(function) = found {
            return function.name.clone();
        }
        let home = self.any_home(user);
        let stem = if home == Home::Outside { "outside_f" } else { "f" };
        let name = format!("%{stem}{}", self.functions.len());
        self.functions.push(Function { name: name.clone(), role, home });
        name
    }

    /// A data object that `user` can name, and that a pointer like `wanted` can point to.
    pub(super) fn global(&mut self, wanted: Pointer, user: Home) -> Global {
        let known = self.globals.iter().filter(|global| {
            global.shape == wanted.to
                && global.readonly <= wanted.readonly
                && global.home.is_visible_from(user)
        });
        let is_crowded = self.globals.len() > 8;
        if let Some(global) = self.dice.recent(known).filter(|_| is_crowded || self.dice.chance(65))
        {
            return global.clone();
        }
        let home = self.any_home(user);
        let stem = if home == Home::Outside { "outside_g" } else { "g" };
        let name = format!("%{stem}{}", self.globals.len());
        let global = Global { name, shape: wanted.to, readonly: wanted.readonly, home };
        self.globals.push(global.clone());

        let (name, size) = (&global.name, self.types.shapes[wanted.to].size);
        let readonly = if global.readonly && self.dice.chance(70) { " readonly" } else { "" };
        let mut text = format!(";! data {name} size={size} align=8{readonly}\n");
        self.initialize(&global, 0, wanted.to, &mut text);
        self.define(name, home, &text);
        global
    }

    /// A data object of its own for the generator's bookkeeping, which starts as `number`.
    pub(super) fn word(&mut self, name: &'static str, number: u64) -> &'static str {
        if !self.words.contains(&name) {
            self.words.push(name);
            let home = if self.dice.has(Feature::Outside) { Home::Export } else { Home::Local };
            let bytes = self.digits(number.into(), 8);
            let text = format!(";! data {name} size=8 align=8\n;! bytes {name}+0 {bytes}\n");
            self.define(name, home, &text);
        }
        name
    }

    fn any_home(&mut self, user: Home) -> Home {
        if user == Home::Outside {
            self.dice.pick(&[Home::Outside, Home::Outside, Home::Export])
        } else if self.dice.uses(Feature::Outside, 22) {
            Home::Outside
        } else if self.dice.uses(Feature::Exports, 25) {
            Home::Export
        } else {
            Home::Local
        }
    }

    fn initialize(&mut self, global: &Global, at: u32, shape: ShapeId, text: &mut String) {
        let (name, shape) = (&global.name, self.types.shapes[shape].clone());
        let mut reloc = |target: &str, addend: i64| {
            let _ = writeln!(text, ";! reloc {name}+{at} {target}{addend:+}");
        };
        let bits = match shape.form {
            Form::Record(fields) => {
                for (offset, field) in fields {
                    self.initialize(global, at + offset, field, text);
                }
                return;
            }
            Form::Array(element, count) => {
                for index in 0..count {
                    self.initialize(global, at + index * (shape.size / count), element, text);
                }
                return;
            }
            Form::Union => self.dice.integer().into(),
            Form::Cell(cell) => match (cell.kind, cell.disguise.addend()) {
                (Kind::Number(ty), _) => match cell.habit {
                    Habit::Constant(usual) if !self.dice.uses(Feature::Deviations, 10) => {
                        bits_of(ty, usual)
                    }
                    Habit::Below(bound) => bits_of(ty, self.dice.below(bound).into()),
                    _ => bits_of(ty, self.dice.integer()),
                },
                (Kind::Function(signature), _) => {
                    let usual = matches!(cell.habit, Habit::Constant(_));
                    return reloc(&self.function(Role::Ordinary(signature), global.home, usual), 0);
                }
                (Kind::Pointer(to), Some(addend)) if !to.nullable || self.dice.chance(50) => {
                    return reloc(&self.global(to, global.home).name, addend);
                }
                (Kind::Pointer(_), addend) => addend.unwrap_or(0).into(),
            },
        };
        if bits != 0 {
            let digits = self.digits(bits, shape.size);
            let _ = writeln!(text, ";! bytes {name}+{at} {digits}");
        }
    }
}

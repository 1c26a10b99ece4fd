//! The code that writes the counters to a file, in CLIF that needs only the C library.
//!
//! The first entry into the module registers the writer with `__cxa_atexit`. If that entry was `main`,
//! its return runs the writer at once by `__cxa_finalize`, which also takes it off the list: a JIT may
//! free the code long before the process exits. Otherwise it runs on exit, or when the shared library
//! that holds the module is unloaded.
//!
//! Each process counts on its own, and adds its counts to [`totals`] that it shares with those that it
//! forks. The [`file`](mod@file) holds the totals.

mod code;
mod file;
mod totals;

use clipo_ir::{Body, Callee, DataObject, Editor, Linkage, Module, Name, Reloc, Symbol};
use cranelift_codegen::ir::{Inst, InstBuilder, MemFlagsData, types};
use cranelift_codegen::isa::CallConv;

use crate::format::WORD;
use crate::instrument::instrument;
use code::{Abi, Code};
use file::Texts;

const PREFIX: &str = "__clipo_profile_";

/// These end a process, or replace its memory, and run no handler first.
const SUDDEN_ENDS: [&str; 9] =
    ["_exit", "_Exit", "quick_exit", "execl", "execle", "execlp", "execv", "execve", "execvp"];

// The object `state` holds the address of the totals, two flags, and then the file's `Texts`.
const TOTALS: i32 = 0;
const IS_REGISTERED: i32 = WORD as i32;
const IS_SHARED: i32 = IS_REGISTERED + 1;
const TEXTS: usize = IS_SHARED as usize + 1;

/// A module cannot be instrumented, because it defines a name that the added code needs.
#[derive(Clone, Debug, thiserror::Error)]
#[error("it defines {0}, and the code that writes a profile needs that name")]
pub struct NameTaken(Name);

/// Makes `module` count, and write the profile to `path` when `main` or the function of a run line
/// returns, or else when the process exits. A relative path starts from where the program is then.
pub fn instrument_for_file(module: &mut Module, path: &[u8]) -> Result<(), NameTaken> {
    check_names(module)?;
    let entries = entries(module);
    let sudden_ends = sudden_ends(module);
    let target = module.symbols().target();
    let abi = Abi {
        pointer: target.pointer_type(),
        convention: target.triple().map_or(CallConv::SystemV, CallConv::triple_default),
    };
    let own = OWN.map(|name| module.edit().declare(own_name(name)));
    let [counters, spare, state, start, finish, merge, write] = own;
    instrument(module, counters);
    let size = module.symbols().data(counters).map_or(0, |data| data.size);

    let mut editor = module.edit();
    let library = Library(LIBRARY.map(|name| import(&mut editor, name)));
    let mut bytes = vec![0; TEXTS];
    let texts = Texts::append_to(&mut bytes, path);
    let mut data = DataObject::zeroed(bytes.len() as u64, WORD as u64);
    data.set_bytes(0, &bytes);
    data.add_reloc(Reloc { offset: TOTALS as u64, target: spare, addend: 0 });
    editor.define_data(state, data);
    editor.define_data(spare, DataObject::zeroed(totals::size(size), WORD as u64));

    let runtime = Runtime { library, counters, size, state, merge, write, texts };
    abi.define(&mut editor, start, &[abi.pointer], &[types::I8], |code| runtime.start(code));
    abi.define(&mut editor, finish, &[types::I8], &[], |code| runtime.finish(code));
    abi.define(&mut editor, merge, &[], &[], |code| runtime.merge(code));
    abi.define(&mut editor, write, &[abi.pointer], &[], |code| runtime.write(code));
    own.into_iter().for_each(|symbol| editor.set_linkage(symbol, Linkage::Local));
    for (function, entry) in entries {
        runtime.enter(&mut editor, abi, function, entry, [start, finish]);
    }
    for (function, call) in sudden_ends {
        if let Some(mut editor) = editor.function(function) {
            let merge = editor.import_function(merge, &abi.signature(&[], &[]));
            editor.before(call).ins().call(merge, &[]);
        }
    }
    Ok(())
}

const OWN: [&str; 7] = ["counters", "spare", "state", "start", "finish", "merge", "write"];

const LIBRARY: [&str; 12] = [
    "__cxa_atexit",
    "__cxa_finalize",
    "__dso_handle",
    "fclose",
    "fopen",
    "fwrite",
    "getpid",
    "mmap",
    "perror",
    "pthread_atfork",
    "rename",
    "unlink",
];

/// The imports of [`LIBRARY`].
struct Library([Symbol; LIBRARY.len()]);

impl Library {
    fn get(&self, name: &str) -> Symbol {
        self.0[LIBRARY.iter().position(|&known| known == name).expect("it is listed")]
    }
}

fn own_name(name: &str) -> Name {
    Name::text(&format!("{PREFIX}{name}"))
}

fn check_names(module: &Module) -> Result<(), NameTaken> {
    let symbols = module.symbols();
    let defined = |name: &Name| symbols.find(name).filter(|&it| !symbols.is_import(it));
    let own = OWN.map(own_name).into_iter().find(|name| defined(name).is_some());
    let is_linked =
        |name: &Name| defined(name).is_some_and(|it| symbols[it].linkage != Linkage::Local);
    own.or(LIBRARY.map(Name::text).into_iter().find(is_linked))
        .map_or(Ok(()), |it| Err(NameTaken(it)))
}

/// The C library's `name`, even if the module has a `local` definition that is called so.
fn import(editor: &mut Editor<'_>, name: &str) -> Symbol {
    let symbol = editor.declare(Name::text(name));
    if editor.module().symbols().is_import(symbol) {
        return symbol;
    }
    let symbol = editor.declare(own_name(name));
    editor.set_link_name(symbol, name);
    symbol
}

/// A function by which a run may begin.
#[derive(Clone, Copy, PartialEq)]
enum Entry {
    /// The run ends when it returns.
    Main,
    Other,
}

fn entries(module: &Module) -> Vec<(Symbol, Entry)> {
    let symbols = module.symbols();
    let has_run_line = |function| module.run_lines().iter().any(|line| line.function == function);
    let entry = |function| match symbols.is_main(function) || has_run_line(function) {
        true => Some((function, Entry::Main)),
        false => symbols.is_visible_outside(function).then_some((function, Entry::Other)),
    };
    let mut entries: Vec<_> = symbols.functions().filter_map(entry).collect();
    // Such a function writes before its tail call, and the callee must not register the writer anew.
    let leaves_early = |function| module.body(function).is_some_and(has_tail_call);
    if entries.iter().any(|&(function, entry)| entry == Entry::Main && leaves_early(function)) {
        entries.retain(|&(_, entry)| entry == Entry::Main);
    }
    entries
}

fn has_tail_call(body: &Body) -> bool {
    let mut opcodes = body.insts().map(|inst| body.func().dfg.insts[inst].opcode());
    opcodes.any(|opcode| opcode.is_call() && opcode.is_return())
}

/// The calls of [`SUDDEN_ENDS`]. A forked worker often leaves by one.
fn sudden_ends(module: &Module) -> Vec<(Symbol, Inst)> {
    let symbols = module.symbols();
    let is_sudden = |callee| match callee {
        Callee::Direct(it) => symbols.link_name(it).is_some_and(|name| SUDDEN_ENDS.contains(&name)),
        _ => false,
    };
    let mut calls = Vec::new();
    for (function, body) in module.bodies() {
        let ends = |&inst: &Inst| body.call(inst).is_some_and(|call| is_sudden(call.callee));
        calls.extend(body.insts().filter(ends).map(|call| (function, call)));
    }
    calls
}

/// What the added functions refer to.
struct Runtime {
    library: Library,
    counters: Symbol,
    /// That of the counters, in bytes.
    size: u64,
    state: Symbol,
    merge: Symbol,
    write: Symbol,
    texts: Texts,
}

impl Runtime {
    /// Makes `function` call `start` first. A main one hands the result to `finish` before it returns.
    fn enter(
        &self,
        editor: &mut Editor<'_>,
        abi: Abi,
        function: Symbol,
        entry: Entry,
        [start, finish]: [Symbol; 2],
    ) {
        let Some(mut editor) = editor.function(function) else { return };
        let insts: Vec<Inst> = editor.body().insts().collect();
        // `__cxa_finalize` runs the handlers of one owner. The C runtime calls it for `__dso_handle`.
        let owner = editor.import_symbol(match entry {
            Entry::Main => self.state,
            Entry::Other => self.library.get("__dso_handle"),
        });
        let start = editor.import_function(start, &abi.signature(&[abi.pointer], &[types::I8]));
        let owner = editor.before(insts[0]).ins().symbol_value(abi.pointer, owner);
        let call = editor.before(insts[0]).ins().call(start, &[owner]);
        if entry == Entry::Other {
            return;
        }
        let is_first = editor.func().dfg.first_result(call);
        let finish = editor.import_function(finish, &abi.signature(&[types::I8], &[]));
        for inst in insts {
            if editor.func().dfg.insts[inst].opcode().is_return() {
                editor.before(inst).ins().call(finish, &[is_first]);
            }
        }
    }

    /// `start(owner) -> i8` registers the writer unless it is registered, and says whether it did.
    fn start(&self, code: &mut Code<'_>) {
        let (owner, state) = (code.param(), code.address(self.state));
        let [no, yes] = [0, 1].map(|it| code.at().ins().iconst(types::I8, it));
        let is_first = code.raise_flag(state, IS_REGISTERED);
        code.return_unless(is_first, &[no]);
        let write = code.function_address(self.write, &[code.pointer()]);
        code.call(self.library.get("__cxa_atexit"), &[write, state, owner], types::I32);
        let is_unshared = code.raise_flag(state, IS_SHARED);
        code.return_unless(is_unshared, &[yes]);
        self.share_totals(code, state);
        code.at().ins().return_(&[yes]);
    }

    /// `finish(is_first)` runs the writer, if this entry has registered it.
    fn finish(&self, code: &mut Code<'_>) {
        code.return_unless(code.param(), &[]);
        let state = code.address(self.state);
        code.run(self.library.get("__cxa_finalize"), &[state]);
        let no = code.at().ins().iconst(types::I8, 0);
        code.at().ins().store(MemFlagsData::trusted(), no, state, IS_REGISTERED);
        code.at().ins().return_(&[]);
    }
}

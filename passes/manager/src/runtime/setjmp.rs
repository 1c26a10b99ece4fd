//! Finds the calls that may be a runtime's own `setjmp`, by their shape.
//!
//! ```text
//! v1 = call_indirect sig0, v9(v0)      unknown code gets a buffer, and at most one flag
//! brif v1, block2, block1              its result decides a branch, and is no address
//! ```
//!
//! A wrong guess costs the function most rewrites. So the less is known of the buffer and of the
//! callee, the more the rest of the shape must fit.

use clipo_analysis::{
    Access, Base, BodySummary, Cfg, Pointer, constant_bits, definition, edges_of, find_insts,
    is_unknown_call, returns_twice, set_of,
};
use clipo_ir::{Assumption, Body, Call, Callee, FunctionAttribute, Module, Symbol, Symbols};
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{BlockArg, Inst, InstructionData, Opcode, Signature, Value, types};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::map_bodies;

/// The smallest buffer, in words: a frame pointer, a stack pointer and a return address.
const MIN_WORDS: u64 = 3;
/// A buffer for all of x86-64's preserved registers. Only one so large counts if the result is ignored.
const FULL_WORDS: u64 = 8;
/// No buffer lies at a lower address.
const NULL_PAGE: u64 = 4096;
/// With one of these words in its name, a function whose result is tested needs no buffer.
const HINTS: [&str; 7] = ["try", "catch", "checkpoint", "jmp", "jump", "context", "fork"];

/// What the whole module tells of each call.
pub(super) struct Search<'m> {
    module: &'m Module,
    /// The functions that implement `setjmp` in CLIF, or pass their caller's frame on to one.
    own: EntitySet<Symbol>,
    /// Those that end in a tail call of unknown code, and so may be wrappers too.
    forwarding: EntitySet<Symbol>,
    /// The signatures of the module's own functions that a pointer may lead to.
    callbacks: FxHashSet<&'m Signature>,
}

/// What the first argument of a call points to.
#[derive(Clone, Copy, PartialEq)]
enum Buffer {
    /// It does not matter, since the callee's name is a hint.
    Any,
    /// A slot or data, with so many words from there on.
    Object(Pointer, u64),
    /// Memory of which nothing is known.
    Computed(Pointer),
}

/// A call whose operands fit, with what is done with its result.
struct Suspect {
    buffer: Buffer,
    is_used: bool,
    is_tested: bool,
    /// It is an address, or some other value than a code.
    is_ruled_out: bool,
}

impl<'m> Search<'m> {
    pub(super) fn new(module: &'m Module) -> Self {
        let symbols = module.symbols();
        let named = map_bodies(module, symbols.functions(), |_, body| BodySummary::of(body));
        let in_data = symbols.data_objects().flat_map(|(_, data)| data.relocs());
        let in_code = named.iter().flat_map(|(_, named)| &named.addresses).copied();
        let taken = in_data.map(|reloc| reloc.target).chain(in_code);
        let callbacks = taken.filter_map(|it| symbols.signature(it)).collect();
        let (mut own, mut forwarding) = (EntitySet::new(), EntitySet::new());
        for (function, body) in module.bodies() {
            if !has_setjmp_signature(&body.func().signature, symbols) {
                continue;
            }
            let tail_calls = find_insts(body.func(), |it| it.opcode() == Opcode::ReturnCall);
            for (call, callee) in tail_calls.filter_map(|it| Some((it, body.direct_callee(it)?))) {
                if returns_twice(symbols, callee) {
                    own.insert(function);
                } else if is_unknown_call(symbols, body, call) {
                    forwarding.insert(function);
                }
            }
            own.extend(saves_its_caller(body).then_some(function));
        }
        Self { module, own, forwarding, callbacks }
    }

    /// The definitions from which nothing may be concluded, since they do not show their second return.
    pub(super) fn own_setjmps(&self) -> impl Iterator<Item = Symbol> {
        let symbols = self.module.symbols();
        self.own.iter().filter(|&it| !symbols.has_attribute(it, FunctionAttribute::LeaveAlone))
    }

    /// The functions that have such a call.
    pub(super) fn callers(&self) -> Vec<Symbol> {
        let symbols = self.module.symbols();
        let goes_by_shape = !symbols.assumes(Assumption::NamedSetjmp);
        let found = map_bodies(self.module, symbols.functions(), |_, body| {
            BodySummary::of(body).callees.iter().any(|&callee| self.own.contains(callee))
                || goes_by_shape && self.has_shape(body)
        });
        found.into_iter().filter_map(|(function, does)| does.then_some(function)).collect()
    }

    fn has_shape(&self, body: &Body) -> bool {
        let calls = find_insts(body.func(), |it| it.opcode().is_call() && !it.opcode().is_return());
        let (calls, mut suspects): (Vec<_>, Vec<_>) = calls
            .filter_map(|inst| {
                let buffer = self.buffer_of(body, inst)?;
                Some((
                    inst,
                    Suspect { buffer, is_used: false, is_tested: false, is_ruled_out: false },
                ))
            })
            .unzip();
        if suspects.is_empty() {
            return false;
        }
        let accessed = follow_results(body, &calls, &mut suspects);
        // A program leaves the saved registers alone, and a method's receiver is read for the method.
        let word = i64::from(self.module.symbols().target().pointer_type().bytes());
        let is_opaque = |buffer: Pointer, words: u64| {
            (0..words as i64).all(|index| !accessed.contains(&buffer.plus(index * word)))
        };
        suspects.iter().filter(|it| !it.is_ruled_out).any(|it| match it.buffer {
            Buffer::Computed(buffer) => it.is_tested && is_opaque(buffer, MIN_WORDS),
            // After `getcontext`, a flag in memory tells the returns apart.
            Buffer::Object(buffer, words) if !it.is_used => {
                words >= FULL_WORDS && is_opaque(buffer, FULL_WORDS)
            }
            Buffer::Any | Buffer::Object(..) => it.is_tested,
        })
    }

    /// The buffer of `inst`, if its callee and operands could be those of `setjmp`.
    fn buffer_of(&self, body: &Body, inst: Inst) -> Option<Buffer> {
        let symbols = self.module.symbols();
        let func = body.func();
        let call @ Call { callee, args, signature, .. } = body.call(inst)?;
        let is_forwarded = matches!(callee, Callee::Direct(it) if self.forwarding.contains(it));
        if signature.returns.len() != 1 || !is_forwarded && !is_unknown_call(symbols, body, inst) {
            return None;
        } else if has_hint(symbols, call) {
            return Some(Buffer::Any);
        }
        // `sigsetjmp` is told whether to save the signal mask, and Windows' `_setjmp` gets the frame.
        let is_flag = |&arg: &Value| {
            use Opcode::{GetFramePointer, GetStackPointer, Iconst};
            let opcode = definition(func, arg).map(InstructionData::opcode);
            matches!(opcode, Some(Iconst | GetFramePointer | GetStackPointer))
        };
        if !has_setjmp_signature(signature, symbols) || !args[1..].iter().all(is_flag) {
            return None;
        }
        let buffer = Pointer::of(body, args[0]);
        let size = match buffer.base {
            Base::Slot(slot) => u64::from(func.sized_stack_slots[slot].size),
            Base::Symbol(data) if symbols.is_import(data) => u64::MAX >> 1,
            Base::Symbol(data) => symbols.data(data).filter(|it| !it.readonly)?.size,
            Base::Value(value) => {
                let is_callback = matches!(callee, Callee::Indirect(it)
                    if matches!(Pointer::of(body, it).base, Base::Value(_))
                        && body.called_address(inst).is_none()
                        && self.callbacks.contains(signature));
                // Nothing unwinds out of `setjmp`.
                let is_plain = func.dfg.insts[inst].exception_table().is_none();
                return (is_plain && !is_callback && may_be_address(body, value))
                    .then_some(Buffer::Computed(buffer));
            }
        };
        let word = u64::from(symbols.target().pointer_type().bytes());
        let words = size.checked_sub(buffer.offset.try_into().ok()?)? / word;
        (words >= MIN_WORDS).then_some(Buffer::Object(buffer, words))
    }
}

fn has_setjmp_signature(signature: &Signature, symbols: &Symbols) -> bool {
    matches!(&signature.params[..], [buffer] | [buffer, _]
        if buffer.value_type == symbols.target().pointer_type())
        && matches!(signature.returns[..], [it] if matches!(it.value_type, types::I32 | types::I64))
}

fn has_hint(symbols: &Symbols, call: Call<'_>) -> bool {
    let Callee::Direct(callee) = call.callee else { return false };
    let mut words = symbols.link_name(callee).unwrap_or("").split(|c: char| !c.is_alphabetic());
    words.any(|word| HINTS.iter().any(|hint| word.eq_ignore_ascii_case(hint)))
}

fn may_be_address(body: &Body, value: Value) -> bool {
    use Opcode::{Band, GetPinnedReg, Iadd, Isub, Load, Select};
    match constant_bits(body.func(), value) {
        Some(address) => address >= NULL_PAGE,
        None => definition(body.func(), value).map(InstructionData::opcode).is_none_or(|opcode| {
            opcode.is_call() || matches!(opcode, Load | Iadd | Isub | Band | Select | GetPinnedReg)
        }),
    }
}

/// Whether `body` reads where it will return to, and always returns zero.
fn saves_its_caller(body: &Body) -> bool {
    use Opcode::{GetFramePointer, GetReturnAddress, Return};
    let func = body.func();
    let returns_zero = |inst| constant_bits(func, func.dfg.inst_args(inst)[0]) == Some(0);
    find_insts(func, |it| matches!(it.opcode(), GetReturnAddress | GetFramePointer)).count() > 0
        && find_insts(func, |it| it.opcode().is_call()).count() == 0
        && find_insts(func, |it| it.opcode() == Return).all(returns_zero)
}

/// Notes what becomes of the result of each of `calls`, also by way of a variable in memory. Gives
/// the addresses that the function accesses.
fn follow_results(body: &Body, calls: &[Inst], suspects: &mut [Suspect]) -> FxHashSet<Pointer> {
    use Opcode::{BrTable, Brif, Iadd, Icmp, Ireduce, Isub, Sextend, Store, Uextend};
    let func = body.func();
    let dfg = &func.dfg;
    let is_suspect = set_of(calls.iter().copied());
    let mut source = SecondaryMap::<Value, Option<usize>>::new();
    let mut variables = FxHashMap::default();
    let mut accessed = FxHashSet::default();
    for &block in Cfg::of(body).order() {
        for inst in func.layout.block_insts(block) {
            let of = |value| source[dfg.resolve_aliases(value)];
            dfg.inst_values(inst).filter_map(of).for_each(|it| suspects[it].is_used = true);
            let args = dfg.inst_args(inst);
            let mut result = None;
            match (dfg.insts[inst].opcode(), Access::of(func, inst)) {
                (_, Some(access)) => {
                    let at = Pointer::of(body, access.address).plus(access.offset);
                    accessed.insert(at);
                    of(access.address).inspect(|&it| suspects[it].is_ruled_out = true);
                    variables.extend(access.stored.and_then(of).map(|it| (at, it)));
                    result = variables.get(&at).copied();
                }
                (Brif | BrTable, _) => _ = of(args[0]).inspect(|&it| suspects[it].is_tested = true),
                (Uextend | Sextend | Ireduce, _) => result = of(args[0]),
                (Icmp | Iadd | Isub, _) => {
                    let mut sides = [(args[0], args[1]), (args[1], args[0])].into_iter();
                    result = sides.find_map(|(it, other)| constant_bits(func, other).and(of(it)));
                }
                // `find_insts` gave the calls in order.
                _ if is_suspect.contains(inst) => result = calls.binary_search(&inst).ok(),
                _ => {}
            }
            // A word that comes of a word and goes on to other work is far more likely a language's value.
            if result.is_none() && !matches!(dfg.insts[inst].opcode(), Brif | BrTable | Store) {
                for index in args.iter().filter_map(|&arg| of(arg)) {
                    suspects[index].is_ruled_out |=
                        matches!(suspects[index].buffer, Buffer::Computed(_))
                            && dfg.value_type(dfg.first_result(calls[index])) == types::I64;
                }
            }
            dfg.inst_results(inst).iter().for_each(|&value| source[value] = result);
            if !dfg.insts[inst].opcode().is_branch() {
                continue;
            }
            for edge in edges_of(func, block) {
                for (arg, &param) in edge.each_arg(func).zip(dfg.block_params(edge.to(func))) {
                    let passed = match arg {
                        BlockArg::Value(value) => source[dfg.resolve_aliases(value)],
                        BlockArg::TryCallRet(_) => result,
                        BlockArg::TryCallExn(_) => None,
                    };
                    source[param] = source[param].or(passed);
                }
            }
        }
    }
    accessed
}

//! The statements that are worth a trial.

use clipo_analysis::{
    Access, Base, Frequencies, Pointer, has_model, int_constant, is_library_name, returns_twice,
};
use clipo_ir::{Assumption, Body, Callee, Model, Module, Name, Symbol, Symbols};
use cranelift_codegen::ir::{AbiParam, Inst, Signature, Type, Value, types};
use cranelift_codegen::settings::{self, Configurable, Flags, OptLevel};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Suggestion;
use super::estimate::CALL;
use super::trial::Laboratory;

/// How many of the busiest imports get a trial. Each costs a run of the passes.
const MAX_MODELS: usize = 6;

pub(super) fn of(laboratory: &Laboratory<'_>) -> Vec<Suggestion> {
    let symbols = laboratory.module.symbols();
    let promises = Assumption::all().filter(|&promise| !symbols.assumes(promise));
    let level = laboratory.is_below_o2().then_some(Suggestion::Level);
    let others = [export_only(laboratory), library_models(symbols), level].into_iter().flatten();
    others.chain(promises.map(Suggestion::Promise)).chain(models(laboratory)).collect()
}

/// It is advised where the module says `opt_level=none`, and not where it says nothing.
pub(super) fn opt_level(module: &Module) -> Option<Suggestion> {
    let mut builder = settings::builder();
    builder.set("opt_level", "speed").expect("Cranelift has this setting");
    module.symbols().target().apply_settings(&mut builder);
    (Flags::new(builder).opt_level() == OptLevel::None).then_some(Suggestion::OptLevel)
}

/// The name that the front end knows `symbol` by.
fn known_name(symbols: &Symbols, symbol: Symbol) -> Name {
    symbols.link_name(symbol).map_or_else(|| symbols.name(symbol).clone(), Name::text)
}

/// The symbol of a name that a suggestion holds.
pub(super) fn symbol_of(symbols: &Symbols, name: &Name) -> Option<Symbol> {
    symbols.iter().find(|&symbol| known_name(symbols, symbol) == *name)
}

fn export_only(laboratory: &Laboratory<'_>) -> Option<Suggestion> {
    let (symbols, entries) = (laboratory.module.symbols(), &laboratory.workload.entries);
    let is_other = |&it: &Symbol| symbols.is_visible_outside(it) && !entries.contains(&it);
    let own = symbols.functions().filter(|&it| symbols[it].stands_for.is_none());
    let others = own.filter(is_other).count();
    let has_data = symbols.data_objects().any(|(data, _)| is_other(&data));
    let entries = entries.iter().map(|&entry| known_name(symbols, entry)).collect();
    (others > 0 || has_data).then_some(Suggestion::ExportOnly { entries, others })
}

fn library_models(symbols: &Symbols) -> Option<Suggestion> {
    let imports = symbols.iter().filter(|&it| symbols.is_import(it) && !has_model(symbols, it));
    let named = imports.filter(|&it| has_library_name(symbols, it));
    let functions: Vec<_> = named.map(|import| known_name(symbols, import)).collect();
    let is_open = !functions.is_empty() && !symbols.uses_library_models();
    is_open.then_some(Suggestion::LibraryModels { functions })
}

fn has_library_name(symbols: &Symbols, symbol: Symbol) -> bool {
    symbols.link_name(symbol).is_some_and(is_library_name)
}

/// What the calls of one unknown function show.
struct Calls<'m> {
    signature: &'m Signature,
    count: usize,
    frequency: f64,
    /// How many have a result that is written through at once, as a new object's address is.
    filled: usize,
    /// An argument that some call gives as a constant, which may be a size.
    constant: Option<usize>,
}

/// The unknown functions that the module calls, the busiest first.
fn unknown_calls<'m>(laboratory: &Laboratory<'m>) -> Vec<(Name, Calls<'m>)> {
    let module = laboratory.module;
    let mut all = FxHashMap::<Name, Calls<'_>>::default();
    for (function, body) in module.bodies() {
        let (frequencies, filled) = (Frequencies::of(body), filled_addresses(body));
        for inst in body.insts() {
            let Some((call, name)) = body.call(inst).zip(unknown_callee(module, body, inst)) else {
                continue;
            };
            let (func, signature) = (body.func(), call.signature);
            let block = func.layout.inst_block(inst).expect("it is in the layout");
            let none = Calls { signature, count: 0, frequency: 0.0, filled: 0, constant: None };
            let calls = all.entry(name).or_insert(none);
            calls.count += 1;
            calls.frequency +=
                laboratory.workload.frequency[function] * f64::from(frequencies.block(block));
            calls.filled +=
                usize::from(func.dfg.inst_results(inst).iter().any(|it| filled.contains(it)));
            let is_size = |&arg: &Value| int_constant(func, arg).is_some_and(|size| size > 0);
            calls.constant = calls.constant.or(call.args.iter().position(is_size));
        }
    }
    for (_, import) in module.symbols().stand_ins() {
        all.remove(&known_name(module.symbols(), import));
    }
    let mut all: Vec<_> = all.into_iter().collect();
    all.sort_by_cached_key(|(name, _)| name.to_string());
    all.sort_by(|(_, a), (_, b)| b.frequency.total_cmp(&a.frequency));
    all
}

/// Bodies for the busiest helpers that give a result, with the time that their calls themselves take.
/// No trial can tell more, since only the runtime's author has the code.
pub(super) fn bodies(laboratory: &Laboratory<'_>) -> (Suggestion, f64) {
    let mut helpers = unknown_calls(laboratory);
    helpers.retain(|(_, calls)| !calls.signature.returns.is_empty());
    helpers.truncate(MAX_MODELS);
    let time = helpers.iter().map(|(_, calls)| calls.frequency * CALL).sum();
    (Suggestion::Bodies { functions: helpers.into_iter().map(|(name, _)| name).collect() }, time)
}

fn models(laboratory: &Laboratory<'_>) -> Vec<Suggestion> {
    let pointer = laboratory.module.symbols().target().pointer_type();
    let suggest = |(function, calls): (Name, Calls<'_>)| {
        let model = guess(&function, &calls, pointer)?;
        Some(Suggestion::Model { function, model, calls: calls.count })
    };
    unknown_calls(laboratory).into_iter().filter_map(suggest).take(MAX_MODELS).collect()
}

/// The name or the address of what `call` calls, if that could have a model and has none.
fn unknown_callee(module: &Module, body: &Body, call: Inst) -> Option<Name> {
    let symbols = module.symbols();
    match body.call(call)?.callee {
        Callee::Direct(callee) => {
            let is_known = has_model(symbols, callee)
                || has_library_name(symbols, callee)
                || returns_twice(symbols, callee);
            (symbols.is_import(callee) && !is_known).then(|| known_name(symbols, callee))
        }
        Callee::Indirect(_) => {
            let name = Name::Address(body.called_address(call)?);
            symbols.find(&name).is_none_or(|it| !has_model(symbols, it)).then_some(name)
        }
    }
}

/// The values that `body` stores through, at a constant offset.
fn filled_addresses(body: &Body) -> FxHashSet<Value> {
    let stores = body.insts().filter_map(|it| Access::of(body.func(), it)).filter(Access::writes);
    let bases = stores.filter_map(|store| match Pointer::of(body, store.address).base {
        Base::Value(value) => Some(value),
        _ => None,
    });
    bases.collect()
}

/// A model that a function which is called so might well have. Only arithmetic on floats is taken to
/// have no effect, since a trial would gain by deleting the other calls.
fn guess(function: &Name, calls: &Calls<'_>, pointer: Type) -> Option<Model> {
    let Signature { params, returns, .. } = calls.signature;
    let name = function.to_string().to_lowercase();
    let is_named = |words: &[&str]| words.iter().any(|word| name.contains(word));
    let is_address = |param: &AbiParam| param.value_type == pointer;
    let addresses = params.iter().zip(0..).filter(|(param, _)| is_address(param));
    let addresses =
        addresses.map(|(_, position)| format!("{position}")).collect::<Vec<_>>().join(",");

    let gives_address = matches!(&returns[..], [result] if is_address(result));
    let is_allocator = 2 * calls.filled > calls.count || is_named(&["alloc"]);
    let clauses = if gives_address && is_allocator && !params.is_empty() && !is_named(&["realloc"])
    {
        let collected = if is_named(&["gc"]) { " collected" } else { "" };
        let size = calls.constant.unwrap_or(params.len() - 1);
        let contents = if is_named(&["gc", "calloc", "zero"]) { "zeroed" } else { "uninitialized" };
        format!("allocates({contents}) size({size}){collected}")
    } else if returns.is_empty() && addresses.starts_with('0') && is_named(&["free", "dealloc"]) {
        "frees(0)".into()
    } else if !returns.is_empty()
        && !params.is_empty()
        && params.iter().all(|it| it.value_type.is_float())
    {
        // A runtime often has its own name for a function of `math.h`, such as `rt_pow`.
        let is_single = returns[0].value_type == types::F32;
        let words = name.rsplit(|c: char| !c.is_ascii_alphanumeric());
        let mut words = words.map(|word| format!("{word}{}", if is_single { "f" } else { "" }));
        words.find(|word| is_library_name(word)).map_or("pure".into(), |word| format!("is({word})"))
    } else if addresses.is_empty() {
        "writes(library)".into()
    } else {
        format!("reads({addresses}) writes({addresses},library)")
    };
    clauses.parse().ok()
}

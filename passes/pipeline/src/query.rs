//! Questions as text, for the command line and for tests.

use clipo_ir::{Module, Name, Symbol};
use clipo_manager::PassManager;
use clipo_td_dsa::{Location, TdDsa};
use clipo_trouts::Trouts;
use cranelift_codegen::ir::{Value, ValueDef};

const FORMS: &str = "`alias %f v1[:SIZE] v2[:SIZE]`, `callees %f v1`, `modref %f %data`, \
                     `modref %f v1`, `escapes %f v1`, `escapes %name` or `users %name`";

/// A query cannot be answered as it is written.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum QueryError {
    /// It has none of the known forms.
    #[error("`{0}` is not a query; write {FORMS}")]
    Malformed(String),
    /// It names something that the module does not have.
    #[error("the module has no {kind} `{name}`")]
    #[non_exhaustive]
    Missing {
        /// What was looked for.
        kind: &'static str,
        /// The name as written.
        name: String,
    },
    /// It names a value that its function does not have, or no longer has.
    #[error("{function} has no value `{value}`")]
    #[non_exhaustive]
    MissingValue {
        /// The function.
        function: Name,
        /// The value as written.
        value: String,
    },
}

/// Answers one question about the manager's module, computing whatever that needs.
///
/// | query | answer |
/// | --- | --- |
/// | `alias %f v1:8 v2` | `no`, `may` or `must`; a size defaults to 1 |
/// | `callees %f v1` | sorted names, and `?` last if it may be outside code or an exported function |
/// | `modref %f %data`, `modref %f v1` | `none`, `ref`, `mod` or `modref` |
/// | `escapes %f v1`, `escapes %name` | `yes` or `no` |
/// | `users %name` | `accesses=N references=N` |
pub fn query(manager: &mut PassManager, text: &str) -> Result<String, QueryError> {
    let words: Vec<_> = text.split_whitespace().collect();
    let malformed = || QueryError::Malformed(text.to_owned());
    if let ["users", name] = words[..] {
        let (trouts, module) = manager.exact_analysis::<Trouts>();
        let users = trouts.users(symbol(module, "function or data object", name, |_| true)?);
        return Ok(format!(
            "accesses={} references={}",
            users.accesses().len(),
            users.references().len()
        ));
    }
    let (["alias" | "callees" | "modref" | "escapes", name, ..], true) =
        (&words[..], words.len() <= 4)
    else {
        return Err(malformed());
    };
    let (dsa, module) = manager.exact_analysis::<TdDsa>();
    let dsa =
        &if matches!(words[0], "alias" | "callees") { dsa.refined(module) } else { dsa.clone() };
    let yes_or_no = |is_so| if is_so { "yes" } else { "no" }.to_owned();
    if words[..] == ["escapes", name] {
        return Ok(yes_or_no(dsa.symbol_escapes(symbol(
            module,
            "function or data object",
            name,
            |_| true,
        )?)));
    }
    let function = symbol(module, "defined function", name, |found| module.body(found).is_some())?;
    let view = || {
        module
            .body(function)
            .map(|body| dsa.function(module.symbols(), function, body))
            .ok_or_else(malformed)
    };
    let value = |text| value(module, function, text);
    let location = |text: &str| {
        let (address, size) = text.split_once(':').unwrap_or((text, "1"));
        Ok(Location::new(
            self::value(module, function, address)?,
            size.parse().map_err(|_| malformed())?,
        ))
    };
    Ok(match (words[0], &words[2..]) {
        ("alias", [a, b]) => view()?.alias(location(a)?, location(b)?).to_string(),
        ("callees", [target]) => callees(dsa, module, function, value(target)?),
        ("escapes", [address]) => yes_or_no(view()?.escapes(value(address)?)),
        ("modref", [address]) if address.starts_with('v') => {
            dsa.modref_pointee(function, value(address)?).to_string()
        }
        ("modref", [data]) => {
            let data = symbol(module, "data object", data, |found| module.body(found).is_none())?;
            dsa.modref_data(function, data).to_string()
        }
        _ => return Err(malformed()),
    })
}

fn callees(dsa: &TdDsa, module: &Module, function: Symbol, value: Value) -> String {
    let symbols = module.symbols();
    let found = dsa.callees(function, value);
    let mut known = found.known.to_vec();
    if !found.is_complete {
        // The `?` stands for exported functions, but not for local ones that have escaped.
        let has_escaped = |&f: &Symbol| !symbols.is_visible_outside(f) && dsa.symbol_escapes(f);
        known.extend(symbols.functions().filter(has_escaped));
    }
    let mut names: Vec<_> = known.iter().map(|&callee| symbols.name(callee).to_string()).collect();
    names.sort_unstable();
    names.dedup();
    names.extend((!found.is_complete).then(|| "?".to_owned()));
    names.join(" ")
}

fn symbol(
    module: &Module,
    kind: &'static str,
    name: &str,
    fits: impl Fn(Symbol) -> bool,
) -> Result<Symbol, QueryError> {
    let found = Name::parse(name).and_then(|name| module.symbols().find(&name));
    found
        .filter(|&found| fits(found))
        .ok_or_else(|| QueryError::Missing { kind, name: name.to_owned() })
}

fn value(module: &Module, function: Symbol, text: &str) -> Result<Value, QueryError> {
    let find = || {
        let func = module.body(function)?.func();
        let value = Value::with_number(text.strip_prefix('v')?.parse().ok()?)?;
        let value =
            func.dfg.value_is_valid_for_parser(value).then(|| func.dfg.resolve_aliases(value))?;
        let is_live = match func.dfg.value_def(value) {
            ValueDef::Result(inst, _) => func.layout.inst_block(inst).is_some(),
            ValueDef::Param(block, _) => func.layout.is_block_inserted(block),
            ValueDef::Union(..) => false,
        };
        (is_live && func.dfg.value_is_attached(value)).then_some(value)
    };
    find().ok_or_else(|| QueryError::MissingValue {
        function: module.symbols().name(function).clone(),
        value: text.to_owned(),
    })
}

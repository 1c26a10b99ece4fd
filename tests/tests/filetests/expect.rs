//! The `; expect:`, `; absent:`, `; remark:` and `; query:` lines.

use clipo::ir::{Body, Callee, Module, Name};
use clipo::manager::PassManager;
use cranelift_codegen::ir::{Inst, Opcode};

/// Checks `SCOPE KEY OP N`.
pub(crate) fn count(module: &Module, claim: &str) -> Result<(), String> {
    let fault = |cause: String| format!("`; expect: {claim}`: {cause}");
    let [scope, key, operator, bound] = claim.split_whitespace().collect::<Vec<_>>()[..] else {
        return Err(fault("expected SCOPE KEY OP N".into()));
    };
    let bound: usize = bound.parse().map_err(|_| fault(format!("`{bound}` is no number")))?;
    let actual = measure(module, scope, key).map_err(fault)?;
    let holds = match operator {
        "==" => actual == bound,
        "<=" => actual <= bound,
        ">=" => actual >= bound,
        _ => return Err(fault("expected ==, <= or >=".into())),
    };
    if holds { Ok(()) } else { Err(fault(format!("it is {actual}"))) }
}

/// Checks `TEXT => ANSWER | ANSWER...`.
pub(crate) fn answer(manager: &mut PassManager, claim: &str) -> Result<(), String> {
    let fault = |cause: String| format!("`; query: {claim}`: {cause}");
    let (query, accepted) = claim.split_once("=>").ok_or_else(|| fault("expected `=>`".into()))?;
    let actual = clipo::query(manager, query).map_err(|error| fault(error.to_string()))?;
    let holds = accepted.split('|').any(|answer| answer.trim() == actual.trim());
    if holds { Ok(()) } else { Err(fault(format!("the answer is `{actual}`"))) }
}

/// Checks that only comments have `text`. A directive is no comment.
pub(crate) fn absence(module: &Module, text: &str) -> Result<(), String> {
    let output = module.to_text();
    let mut code = output.lines().map(|line| match line.split_once(';') {
        Some((code, _)) if !line.starts_with(";!") => code,
        _ => line,
    });
    match code.find(|line| line.contains(text)) {
        Some(line) => Err(format!("`; absent: {text}`: the output has `{}`", line.trim())),
        None => Ok(()),
    }
}

/// Checks that some remark has `text`.
pub(crate) fn remark(manager: &PassManager, text: &str) -> Result<(), String> {
    let messages: Vec<_> = manager.remarks().iter().map(|r| r.message.to_string()).collect();
    match messages.iter().any(|message| message.contains(text)) {
        true => Ok(()),
        false => Err(format!("`; remark: {text}`: no remark has it, among {messages:?}")),
    }
}

fn name(text: &str) -> Name {
    Name::parse(text).unwrap_or_else(|| Name::text(text))
}

pub(crate) fn measure(module: &Module, scope: &str, key: &str) -> Result<usize, String> {
    let symbols = module.symbols();
    let is_in_scope = |symbol| scope == "*" || *symbols.name(symbol) == name(scope);
    let bodies: Vec<_> = module.bodies().filter(|&(symbol, _)| is_in_scope(symbol)).collect();
    let sum = |count: &dyn Fn(&Body) -> usize| bodies.iter().map(|(_, body)| count(body)).sum();
    let insts = |counts: &dyn Fn(&Body, Inst) -> bool| {
        sum(&|body| body.insts().filter(|&inst| counts(body, inst)).count())
    };
    Ok(match key.split_once('.').unwrap_or((key, "")) {
        ("functions", "") => bodies.len(),
        ("data", "") => symbols.data_objects().filter(|&(symbol, _)| is_in_scope(symbol)).count(),
        _ if scope != "*" && bodies.is_empty() => {
            return Err(format!("there is no function {scope}"));
        }
        ("slots", "") => sum(&|body| body.func().sized_stack_slots.len()),
        ("params", "") => sum(&|body| body.params().len()),
        ("blocks", "") => sum(&|body| body.func().layout.blocks().count()),
        ("insts", "") => insts(&|_, _| true),
        ("loads", "") => insts(&|body, inst| opcode(body, inst).can_load()),
        ("hot_loads", "") => insts(&|body, inst| {
            let layout = &body.func().layout;
            let is_cold = layout.inst_block(inst).is_some_and(|block| layout.is_cold(block));
            opcode(body, inst).can_load() && !is_cold
        }),
        ("stores", "") => insts(&|body, inst| opcode(body, inst).can_store()),
        ("const_returns", "") => sum(&|body| returns_only_constants(body).into()),
        ("op", text) => {
            let wanted: Opcode = text.parse().map_err(|_| "unknown opcode")?;
            insts(&|body, inst| opcode(body, inst) == wanted)
        }
        ("calls", text) => {
            let wanted = symbols.find(&name(text)).map(Callee::Direct);
            insts(&|body, inst| body.call(inst).is_some_and(|call| Some(call.callee) == wanted))
        }
        _ => return Err("unknown key".into()),
    })
}

fn opcode(body: &Body, inst: Inst) -> Opcode {
    body.func().dfg.insts[inst].opcode()
}

/// A function that returns nothing, or by a tail call, does not count.
fn returns_only_constants(body: &Body) -> bool {
    use Opcode::{F16const, F32const, F64const, F128const, Iconst, Vconst};
    let dfg = &body.func().dfg;
    let is_constant = |&value| {
        let made_by = dfg.value_def(value).inst().map(|inst| opcode(body, inst));
        matches!(made_by, Some(Iconst | F16const | F32const | F64const | F128const | Vconst))
    };
    let exits: Vec<_> = body.insts().filter(|&inst| opcode(body, inst).is_return()).collect();
    let gives_constants =
        |&inst| opcode(body, inst) == Opcode::Return && dfg.inst_args(inst).iter().all(is_constant);
    !(exits.is_empty() || body.func().signature.returns.is_empty())
        && exits.iter().all(gives_constants)
}

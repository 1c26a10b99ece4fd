//! Calls that fit neither their callee nor its model.

use clipo_analysis::{Base, Pointer, has_model, model_of};
use clipo_ir::{Body, Callee, Effect, Module, Name, Symbol, Symbols};
use cranelift_codegen::ir::{AbiParam, Inst, Opcode};

/// What `inst` calls: by name, through an address that the function takes, or at one that has a model.
pub(super) fn callee(symbols: &Symbols, body: &Body, inst: Inst) -> Option<Symbol> {
    match body.call(inst)?.callee {
        Callee::Direct(callee) => Some(callee),
        Callee::Indirect(address) => match Pointer::of(body, address) {
            Pointer { base: Base::Symbol(callee), offset: 0 } => Some(callee),
            _ => symbols.find(&Name::Address(body.called_address(inst)?)),
        },
    }
}

pub(super) fn check_signature(symbols: &Symbols, body: &Body, inst: Inst) -> Option<String> {
    let callee = callee(symbols, body, inst)?;
    let name = symbols.name(callee);
    if symbols.data(callee).is_some() {
        return Some(format!("this calls {name}, which is data"));
    }
    let ours = body.call(inst)?.signature;
    let theirs = symbols.signature(callee)?;
    let agree = |ours: &[AbiParam], theirs: &[AbiParam]| {
        let kind = |param: &AbiParam| (param.value_type, param.purpose);
        ours.iter().map(kind).eq(theirs.iter().map(kind))
    };
    let fits = ours.call_conv == theirs.call_conv
        && agree(&ours.params, &theirs.params)
        && agree(&ours.returns, &theirs.returns);
    (!fits)
        .then(|| format!("this call has the signature `{ours}`, which does not fit {name}{theirs}"))
}

pub(super) fn check_model(module: &Module, body: &Body, inst: Inst) -> Option<String> {
    let symbols = module.symbols();
    let callee = callee(symbols, body, inst).filter(|&callee| has_model(symbols, callee))?;
    let name = symbols.name(callee);
    let signature = body.call(inst)?.signature;
    let Some(model) = model_of(symbols, callee, signature) else {
        let whose = if symbols[callee].model.is_some() { "declared" } else { "C library's" };
        return Some(format!(
            "the {whose} model of {name} does not fit a call with the signature `{signature}`, \
             so that is taken for unknown code"
        ));
    };
    symbols[callee].model.as_ref()?;
    let pointer = symbols.target().pointer_type();
    let result = signature.returns.first().map(|result| result.value_type);
    let returns = |body: &Body| {
        body.insts().any(|inst| body.func().dfg.insts[inst].opcode() == Opcode::Return)
    };
    let fault = if model.allocates().is_some() && result != Some(pointer) {
        "that it allocates, but this call gives no address"
    } else if model.has(&Effect::NoReturn) && module.body(callee).is_some_and(returns) {
        "that it never returns, but it has a `return`"
    } else {
        return None;
    };
    Some(format!("the model of {name} says {fault}"))
}

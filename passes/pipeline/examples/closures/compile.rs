//! Compiles the language into any `cranelift_module::Module`. Nothing here knows of clipo.
//!
//! Every value is an `i64`. A record is the address of its fields. A closure is the address of its
//! code pointer and captured values, and is passed to its own code first. Nothing is ever freed.
//!
//! | form | meaning |
//! | --- | --- |
//! | `(record NAME FIELD...)` | defines a constructor, and a function that reads each field |
//! | `(def NAME (PARAM...) BODY)` | defines a function; `run` is exported |
//! | `(fn (PARAM...) BODY)` | a closure |
//! | `(let NAME VALUE BODY)`, `(if TEST THEN ELSE)`, `(+ A B)`, `-`, `*`, `<` | as usual |
//! | `(loop I COUNT NAME FIRST NEXT)` | `NAME` starts as `FIRST`, and becomes `NEXT` for each `I` |

use std::collections::BTreeMap;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{AbiParam, InstBuilder, MemFlagsData, Signature, Value};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_module::{FuncId, FuncOrDataId, Linkage, Module};

use crate::Result;
use crate::syntax::Expr::{self, List, Word};

type Scope<'e> = BTreeMap<&'e str, Value>;

/// Defines the functions of `program`, and gives the one called `run`.
pub(crate) fn compile(program: &[Expr], module: &mut dyn Module) -> Result<FuncId> {
    for item in program {
        let List(item) = item else { return Err("expected a definition".into()) };
        match item.as_slice() {
            [Word(form), Word(name), fields @ ..] if form == "record" => {
                let constructor = declare(module, name, fields.len())?;
                define(module, constructor, |code, values| code.allocate(values))?;
                for (index, field) in words(fields)?.into_iter().enumerate() {
                    let getter = declare(module, field, 1)?;
                    define(module, getter, |code, record| Ok(code.field(record[0], index)))?;
                }
            }
            [Word(form), Word(name), List(params), body] if form == "def" => {
                let function = declare(module, name, params.len())?;
                define(module, function, |code, values| {
                    code.expr(body, &words(params)?.into_iter().zip(values.to_vec()).collect())
                })?;
            }
            _ => return Err(format!("not a definition: {item:?}").into()),
        }
    }
    lookup(module, "run")
}

fn words(exprs: &[Expr]) -> Result<Vec<&str>> {
    (exprs.iter())
        .map(|expr| match expr {
            Word(word) => Ok(word.as_str()),
            List(_) => Err("expected a name".into()),
        })
        .collect()
}

fn signature(module: &dyn Module, arity: usize) -> Signature {
    let mut signature = module.make_signature();
    signature.params = vec![AbiParam::new(I64); arity];
    signature.returns = vec![AbiParam::new(I64)];
    signature
}

fn declare(module: &mut dyn Module, name: &str, arity: usize) -> Result<FuncId> {
    let linkage = if name == "run" { Linkage::Export } else { Linkage::Local };
    Ok(module.declare_function(name, linkage, &signature(module, arity))?)
}

fn lookup(module: &dyn Module, name: &str) -> Result<FuncId> {
    match module.get_name(name) {
        Some(FuncOrDataId::Func(id)) => Ok(id),
        _ => Err(format!("`{name}` is not defined").into()),
    }
}

/// Defines `function` to return what `body` makes of its parameters.
fn define(
    module: &mut dyn Module,
    function: FuncId,
    body: impl FnOnce(&mut Code<'_>, &[Value]) -> Result<Value>,
) -> Result<()> {
    let mut context = module.make_context();
    let mut scratch = FunctionBuilderContext::new();
    context.func.signature = module.declarations().get_function_decl(function).signature.clone();
    let mut builder = FunctionBuilder::new(&mut context.func, &mut scratch);
    let entry = builder.create_block();
    builder.append_block_params_for_function_params(entry);
    builder.switch_to_block(entry);
    let params = builder.block_params(entry).to_vec();
    let mut code = Code { module, builder };
    let result = body(&mut code, &params)?;
    code.builder.ins().return_(&[result]);
    code.builder.seal_all_blocks();
    code.builder.finalize(code.module.target_config());
    Ok(module.define_function(function, &mut context)?)
}

/// A function under construction.
struct Code<'a> {
    module: &'a mut dyn Module,
    builder: FunctionBuilder<'a>,
}

impl Code<'_> {
    fn expr<'e>(&mut self, expr: &'e Expr, scope: &Scope<'e>) -> Result<Value> {
        let items = match expr {
            List(items) => items.as_slice(),
            Word(word) => {
                return match (word.parse::<i64>(), scope.get(word.as_str())) {
                    (Ok(number), _) => Ok(self.builder.ins().iconst(I64, number)),
                    (_, Some(&value)) => Ok(value),
                    _ => Err(format!("`{word}` has no value").into()),
                };
            }
        };
        let (head, rest) = items.split_first().ok_or("an empty list")?;
        let form = match head {
            Word(word) if !scope.contains_key(word.as_str()) => Some(word.as_str()),
            _ => None,
        };
        match (form, rest) {
            (Some("let"), [Word(name), value, body]) => {
                let mut inner = scope.clone();
                inner.insert(name, self.expr(value, scope)?);
                self.expr(body, &inner)
            }
            (Some("if"), [test, then, otherwise]) => self.choice(test, [then, otherwise], scope),
            (Some("loop"), [Word(index), count, Word(name), first, next]) => {
                self.counted_loop([index, name], [count, first, next], scope)
            }
            (Some("fn"), [List(params), body]) => self.closure(&words(params)?, body, scope),
            (Some(name), _) => {
                let args = self.exprs(rest, scope)?;
                self.apply(name, &args)
            }
            (None, _) => {
                let args = self.exprs(items, scope)?;
                let code = self.field(args[0], 0);
                let signature = self.builder.import_signature(signature(self.module, args.len()));
                let call = self.builder.ins().call_indirect(signature, code, &args);
                Ok(self.builder.inst_results(call)[0])
            }
        }
    }

    fn exprs<'e>(&mut self, exprs: &'e [Expr], scope: &Scope<'e>) -> Result<Vec<Value>> {
        exprs.iter().map(|expr| self.expr(expr, scope)).collect()
    }

    fn apply(&mut self, name: &str, args: &[Value]) -> Result<Value> {
        Ok(match (name, args) {
            ("+", &[a, b]) => self.builder.ins().iadd(a, b),
            ("-", &[a, b]) => self.builder.ins().isub(a, b),
            ("*", &[a, b]) => self.builder.ins().imul(a, b),
            ("<", &[a, b]) => {
                let is_less = self.builder.ins().icmp(IntCC::SignedLessThan, a, b);
                self.builder.ins().uextend(I64, is_less)
            }
            _ => self.call(lookup(self.module, name)?, args),
        })
    }

    fn call(&mut self, function: FuncId, args: &[Value]) -> Value {
        let callee = self.module.declare_func_in_func(function, self.builder.func);
        let call = self.builder.ins().call(callee, args);
        self.builder.inst_results(call)[0]
    }

    fn choice<'e>(
        &mut self,
        test: &'e Expr,
        arms: [&'e Expr; 2],
        scope: &Scope<'e>,
    ) -> Result<Value> {
        let test = self.expr(test, scope)?;
        let [then, otherwise, join] = [(); 3].map(|()| self.builder.create_block());
        self.builder.ins().brif(test, then, &[], otherwise, &[]);
        for (block, arm) in [then, otherwise].into_iter().zip(arms) {
            self.builder.switch_to_block(block);
            let value = self.expr(arm, scope)?;
            self.builder.ins().jump(join, &[value.into()]);
        }
        self.builder.switch_to_block(join);
        Ok(self.builder.append_block_param(join, I64))
    }

    fn counted_loop<'e>(
        &mut self,
        names: [&'e str; 2],
        [count, first, next]: [&'e Expr; 3],
        scope: &Scope<'e>,
    ) -> Result<Value> {
        let count = self.expr(count, scope)?;
        let first = self.expr(first, scope)?;
        let [header, body, exit] = [(); 3].map(|()| self.builder.create_block());
        let [index, state] = [(); 2].map(|()| self.builder.append_block_param(header, I64));
        let zero = self.builder.ins().iconst(I64, 0);
        self.builder.ins().jump(header, &[zero.into(), first.into()]);

        self.builder.switch_to_block(header);
        let goes_on = self.builder.ins().icmp(IntCC::SignedLessThan, index, count);
        self.builder.ins().brif(goes_on, body, &[], exit, &[]);

        self.builder.switch_to_block(body);
        let mut inner = scope.clone();
        inner.extend(names.into_iter().zip([index, state]));
        let next = self.expr(next, &inner)?;
        let index = self.builder.ins().iadd_imm_s(index, 1);
        self.builder.ins().jump(header, &[index.into(), next.into()]);

        self.builder.switch_to_block(exit);
        Ok(state)
    }

    fn closure<'e>(
        &mut self,
        params: &[&'e str],
        body: &'e Expr,
        scope: &Scope<'e>,
    ) -> Result<Value> {
        let mut used = Vec::new();
        body.collect_words(&mut used);
        let mut captured = scope.clone();
        captured.retain(|name, _| used.contains(name));

        let signature = signature(self.module, 1 + params.len());
        let function = self.module.declare_anonymous_function(&signature)?;
        define(self.module, function, |code, values| {
            let fields = captured.keys().zip(1..);
            let mut inner: Scope<'e> =
                fields.map(|(&name, index)| (name, code.field(values[0], index))).collect();
            inner.extend(params.iter().copied().zip(values[1..].to_vec()));
            code.expr(body, &inner)
        })?;

        let function = self.module.declare_func_in_func(function, self.builder.func);
        let mut fields = vec![self.builder.ins().func_addr(I64, function)];
        fields.extend(captured.values());
        self.allocate(&fields)
    }

    fn allocate(&mut self, fields: &[Value]) -> Result<Value> {
        let signature = signature(self.module, 1);
        let malloc = self.module.declare_function("malloc", Linkage::Import, &signature)?;
        let size = self.builder.ins().iconst(I64, 8 * fields.len() as i64);
        let object = self.call(malloc, &[size]);
        for (&field, index) in fields.iter().zip(0..) {
            self.builder.ins().store(MemFlagsData::trusted(), field, object, 8 * index);
        }
        Ok(object)
    }

    fn field(&mut self, object: Value, index: usize) -> Value {
        self.builder.ins().load(I64, MemFlagsData::trusted(), object, 8 * index as i32)
    }
}

//! Signatures, calls and intrinsics.
//!
//! CLIF has no variadic functions. A variadic definition takes the address of its caller's other
//! arguments, 8 bytes each. A variadic import is called as if it were not, which on x86-64 works for
//! all but floats; a call with one goes to the import's `va_list` form.

use anyhow::{Context, Result, bail, ensure};
use clipo::ir::{Attributes, Linkage, Position};
use cranelift_codegen::ir::types::{I8, I32, I64};
use cranelift_codegen::ir::{
    AbiParam, ArgumentExtension, ExtFuncData, ExternalName, FuncRef, InstBuilder, MemFlagsData,
    SigRef, Signature, TrapCode, Value,
};
use cranelift_codegen::isa::CallConv;

use super::function::Lowering;
use super::tokens::Tokens;
use super::types::Ty;
use super::{Program, facts, linkage};

const VA_LIST_SIZE: u64 = 24;

/// What a `define` or `declare` line says.
pub(super) struct Header<'t> {
    pub(super) name: &'t str,
    pub(super) linkage: Linkage,
    pub(super) signature: Signature,
    /// The names of a definition's parameters, with `...` for the address of its other arguments.
    pub(super) params: Vec<&'t str>,
    pub(super) attributes: Vec<(Position, Attributes)>,
}

/// The arguments of a call, each with the way that it is passed.
type Arguments = Vec<(AbiParam, Value)>;

impl<'t> Program<'t> {
    pub(super) fn header(&self, tokens: &mut Tokens<'t>) -> Result<Header<'t>> {
        let is_definition = tokens.next() == "define";
        let mut attributes = vec![(Position::Result(0), facts::attributes(tokens.clone()))];
        let linkage = linkage(tokens);
        let mut signature = Signature::new(CallConv::SystemV);
        signature.returns.extend(self.result(tokens)?);
        let name = tokens.next().trim_start_matches('@');
        tokens.expect("(")?;
        let params = tokens.list(")", |tokens| {
            if tokens.eat("...") {
                signature.params.extend(is_definition.then(|| AbiParam::new(I64)));
                return Ok("...");
            }
            let position = Position::Param(signature.params.len() as u32);
            attributes.push((position, facts::attributes(tokens.clone())));
            signature.params.push(self.param(tokens)?.1);
            let name = if is_definition { tokens.next() } else { "%" };
            ensure!(name.starts_with('%'), "`{name}` is not supported");
            Ok(name)
        })?;
        Ok(Header { name, linkage, signature, params, attributes })
    }

    fn result(&self, tokens: &mut Tokens<'t>) -> Result<Option<AbiParam>> {
        let extension = extension(tokens);
        match self.types.parse(tokens)? {
            Ty::Void => Ok(None),
            ty => Ok(Some(AbiParam { extension, ..AbiParam::new(ty.clif()?) })),
        }
    }

    fn param(&self, tokens: &mut Tokens<'t>) -> Result<(Ty, AbiParam)> {
        let ty = self.types.parse(tokens)?;
        let param = AbiParam { extension: extension(tokens), ..AbiParam::new(ty.clif()?) };
        Ok((ty, param))
    }
}

fn extension(tokens: &mut Tokens<'_>) -> ArgumentExtension {
    tokens.skip_hints();
    let extension = match tokens.peek() {
        "signext" => ArgumentExtension::Sext,
        "zeroext" => ArgumentExtension::Uext,
        _ => return ArgumentExtension::None,
    };
    tokens.next();
    tokens.skip_hints();
    extension
}

impl<'t> Lowering<'_, 't> {
    pub(super) fn call(&mut self, tokens: &mut Tokens<'t>) -> Result<Option<Value>> {
        let result = self.program.result(tokens)?;
        // Only a variadic call spells out the callee's type.
        let mut fixed = None;
        if tokens.eat("(") {
            let skip = |tokens: &mut Tokens<'t>| match tokens.eat("...") {
                true => Ok(()),
                false => self.program.types.parse(tokens).map(drop),
            };
            fixed = Some(tokens.list(")", skip)?.len().saturating_sub(1));
        }
        let name = tokens.peek().strip_prefix('@').inspect(|_| _ = tokens.next());
        let address =
            name.is_none().then(|| self.next_value(tokens, &Ty::Scalar(I64))).transpose()?;
        tokens.expect("(")?;
        let mut args = tokens.list(")", |tokens| {
            let (ty, param) = self.program.param(tokens)?;
            Ok((param, self.next_value(tokens, &ty)?))
        })?;
        let others = args.split_off(fixed.unwrap_or(usize::MAX).min(args.len()));
        let has_floats = others.iter().any(|(param, _)| param.value_type.is_float());

        let Some(mut name) = name else {
            ensure!(!has_floats, "a float for a variadic function pointer is not supported");
            args.extend(others);
            let (signature, values) = signature_of(&args, result);
            let signature = self.signature(signature);
            let call =
                self.cursor.ins().call_indirect(signature, address.context("no callee")?, &values);
            return Ok(self.cursor.func.dfg.inst_results(call).first().copied());
        };
        if let Some(intrinsic) = name.strip_prefix("llvm.") {
            return self.intrinsic(intrinsic, args);
        }
        if self.program.global(name)?.takes_va_area {
            args.push((AbiParam::new(I64), self.spill(&others)?));
        } else if has_floats {
            name = match name {
                "printf" => "vprintf",
                "fprintf" => "vfprintf",
                "sprintf" => "vsprintf",
                "snprintf" => "vsnprintf",
                _ => bail!("no `va_list` form of `{name}` is known"),
            };
            let area = self.spill(&others)?;
            let slot = self.slot(VA_LIST_SIZE, 8)?;
            let list = self.cursor.ins().stack_addr(I64, slot, 0);
            self.start_va_list(list, area);
            args.push((AbiParam::new(I64), list));
        } else {
            args.extend(others);
        }
        Ok(self.call_by_name(name, &args, result))
    }

    fn call_by_name(
        &mut self,
        name: &'t str,
        args: &[(AbiParam, Value)],
        result: Option<AbiParam>,
    ) -> Option<Value> {
        let (signature, values) = signature_of(args, result);
        let callee = self.callee(name, signature);
        let call = self.cursor.ins().call(callee, &values);
        self.cursor.func.dfg.inst_results(call).first().copied()
    }

    fn signature(&mut self, signature: Signature) -> SigRef {
        let import = |signature: &Signature| self.cursor.func.import_signature(signature.clone());
        *self.signatures.entry(signature).or_insert_with_key(import)
    }

    pub(super) fn callee(&mut self, name: &'t str, signature: Signature) -> FuncRef {
        let signature = self.signature(signature);
        let colocated = self.program.globals.get(name).is_some_and(|global| global.is_defined);
        *self.callees.entry((name, signature)).or_insert_with(|| {
            let name = ExternalName::testcase(name);
            let callee = ExtFuncData { name, signature, colocated, patchable: false };
            self.cursor.func.import_function(callee)
        })
    }

    /// The address of a new slot that holds `args`, or 0 if there are none.
    fn spill(&mut self, args: &[(AbiParam, Value)]) -> Result<Value> {
        if args.is_empty() {
            return Ok(self.constant(I64, 0));
        }
        let slot = self.slot(8 * args.len() as u64, 8)?;
        let area = self.cursor.ins().stack_addr(I64, slot, 0);
        for (&(param, value), index) in args.iter().zip(0..) {
            ensure!(param.value_type.bytes() <= 8, "a wide variadic argument is not supported");
            self.cursor.ins().store(MemFlagsData::new().with_notrap(), value, area, 8 * index);
        }
        Ok(area)
    }

    /// Fills a System V `va_list` whose integer and float registers count as used up.
    fn start_va_list(&mut self, list: Value, area: Value) {
        let [integers, floats] = [48, 176].map(|used| self.constant(I32, used));
        for (value, offset) in [(integers, 0), (floats, 4), (area, 8), (self.constant(I64, 0), 16)]
        {
            self.cursor.ins().store(MemFlagsData::new().with_notrap(), value, list, offset);
        }
    }

    fn intrinsic(&mut self, name: &'t str, mut args: Arguments) -> Result<Option<Value>> {
        let values: Vec<_> = args.iter().map(|&(_, value)| value).collect();
        let stem = name.split('.').next().unwrap_or(name);
        let ins = self.cursor.ins();
        Ok(Some(match (stem, values.as_slice()) {
            ("abs", &[x, _]) => ins.iabs(x),
            ("ctlz", &[x, _]) => ins.clz(x),
            ("cttz", &[x, _]) => ins.ctz(x),
            ("ctpop", &[x]) => ins.popcnt(x),
            ("bswap", &[x]) => ins.bswap(x),
            ("fabs", &[x]) => ins.fabs(x),
            ("ceil", &[x]) => ins.ceil(x),
            ("floor", &[x]) => ins.floor(x),
            ("expect", &[x, _]) => x,
            ("is", [_]) if name.starts_with("is.constant.") => ins.iconst(I8, 0),
            ("memcpy" | "memmove" | "memset", &[_, source, _, _]) if name.ends_with(".i64") => {
                if stem == "memset" {
                    args[1] = (AbiParam::new(I32), ins.uextend(I32, source));
                }
                self.call_by_name(stem, &args[..3], Some(AbiParam::new(I64)));
                return Ok(None);
            }
            ("va_start", &[list]) => {
                self.start_va_list(list, self.va_area.context("the function is not variadic")?);
                return Ok(None);
            }
            ("va_copy", [_, _]) => {
                args.push((AbiParam::new(I64), ins.iconst(I64, VA_LIST_SIZE as i64)));
                self.call_by_name("memcpy", &args, Some(AbiParam::new(I64)));
                return Ok(None);
            }
            ("trap", []) => {
                let zero = ins.iconst(I8, 0);
                self.cursor.ins().trapz(zero, TrapCode::unwrap_user(2));
                return Ok(None);
            }
            ("va_end" | "lifetime" | "assume", _) => return Ok(None),
            _ => bail!("the intrinsic `llvm.{name}` is not supported"),
        }))
    }
}

fn signature_of(args: &[(AbiParam, Value)], result: Option<AbiParam>) -> (Signature, Vec<Value>) {
    let (params, values) = args.iter().copied().unzip();
    (
        Signature { params, returns: result.into_iter().collect(), call_conv: CallConv::SystemV },
        values,
    )
}

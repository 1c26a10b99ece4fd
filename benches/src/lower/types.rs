//! LLVM's types, laid out as on x86-64.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use anyhow::{Context, Result, bail};
use cranelift_codegen::ir::{Type, types};

use super::tokens::Tokens;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Ty {
    Void,
    /// `i1`, held as an `i8` that is 0 or 1.
    Bool,
    /// A pointer is an `i64`.
    Scalar(Type),
    Array(u64, Rc<Ty>),
    Record(Rc<Record>),
}

#[derive(Debug, PartialEq)]
pub(super) struct Record {
    /// Each field with its offset.
    pub(super) fields: Vec<(u64, Ty)>,
    size: u64,
    align: u64,
}

impl Ty {
    pub(super) fn size(&self) -> u64 {
        match self {
            Self::Void => 0,
            Self::Bool => 1,
            Self::Scalar(ty) => ty.bytes().into(),
            Self::Array(length, element) => length * element.size(),
            Self::Record(record) => record.size,
        }
    }

    pub(super) fn align(&self) -> u64 {
        match self {
            Self::Array(_, element) => element.align(),
            Self::Record(record) => record.align,
            _ => self.size().max(1),
        }
    }

    /// The type of a value in CLIF.
    pub(super) fn clif(&self) -> Result<Type> {
        match self {
            Self::Bool => Ok(types::I8),
            Self::Scalar(ty) => Ok(*ty),
            _ => bail!("aggregate values are not supported"),
        }
    }
}

/// The named types of a module, each laid out when it is first used.
#[derive(Default)]
pub(super) struct Types<'t> {
    pub(super) definitions: HashMap<&'t str, Tokens<'t>>,
    laid_out: RefCell<HashMap<&'t str, Ty>>,
}

impl<'t> Types<'t> {
    pub(super) fn parse(&self, tokens: &mut Tokens<'t>) -> Result<Ty> {
        Ok(match tokens.next() {
            "void" => Ty::Void,
            "i1" => Ty::Bool,
            "i8" => Ty::Scalar(types::I8),
            "i16" => Ty::Scalar(types::I16),
            "i32" => Ty::Scalar(types::I32),
            "i64" | "ptr" => Ty::Scalar(types::I64),
            "i128" => Ty::Scalar(types::I128),
            "float" => Ty::Scalar(types::F32),
            "double" => Ty::Scalar(types::F64),
            "[" => {
                let length = tokens.number()?;
                tokens.expect("x")?;
                let element = self.parse(tokens)?;
                tokens.expect("]")?;
                Ty::Array(length, Rc::new(element))
            }
            "{" => self.record(tokens, false)?,
            "<" if tokens.eat("{") => {
                let packed = self.record(tokens, true)?;
                tokens.expect(">")?;
                packed
            }
            "<" => bail!("vectors are not supported"),
            name if name.starts_with('%') => self.named(name)?,
            other => bail!("`{other}` is not a supported type or attribute"),
        })
    }

    fn named(&self, name: &'t str) -> Result<Ty> {
        if let Some(ty) = self.laid_out.borrow().get(name) {
            return Ok(ty.clone());
        }
        let definition = self.definitions.get(name).with_context(|| format!("no type {name}"))?;
        let ty = self.parse(&mut definition.clone())?;
        self.laid_out.borrow_mut().insert(name, ty.clone());
        Ok(ty)
    }

    fn record(&self, tokens: &mut Tokens<'t>, is_packed: bool) -> Result<Ty> {
        let mut record = Record { fields: Vec::new(), size: 0, align: 1 };
        for field in tokens.list("}", |tokens| self.parse(tokens))? {
            let align = if is_packed { 1 } else { field.align() };
            let offset = record.size.next_multiple_of(align);
            record.size = offset + field.size();
            record.align = record.align.max(align);
            record.fields.push((offset, field));
        }
        record.size = record.size.next_multiple_of(record.align);
        Ok(Ty::Record(Rc::new(record)))
    }
}

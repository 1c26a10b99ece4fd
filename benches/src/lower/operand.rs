//! Operands, constant expressions and the initial contents of data.

use anyhow::{Context, Result, bail, ensure};
use clipo::ir::{DataObject, Reloc};
use cranelift_codegen::ir::{StackSlot, Value, types};

use super::Program;
use super::tokens::{Tokens, string_bytes};
use super::types::Ty;

/// A value that need not have been computed yet. Constants and the addresses of symbols and slots
/// are produced afresh at each use, and an offset goes into the access that uses it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Operand<'t> {
    pub(super) base: Base<'t>,
    pub(super) offset: i64,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Base<'t> {
    /// The bits of a number, sign-extended. `undef` and `poison` are zero.
    Bits(i128),
    Global(&'t str),
    /// A name that the function has yet to look up.
    Local(&'t str),
    Slot(StackSlot),
    Value(Value),
}

impl<'t> From<Base<'t>> for Operand<'t> {
    fn from(base: Base<'t>) -> Self {
        Self { base, offset: 0 }
    }
}

/// An index of a `getelementptr` that is not constant.
pub(super) struct Scaled<'t> {
    pub(super) ty: Ty,
    pub(super) index: Operand<'t>,
    pub(super) stride: u64,
}

impl<'t> Program<'t> {
    pub(super) fn typed_operand(&self, tokens: &mut Tokens<'t>) -> Result<(Ty, Operand<'t>)> {
        let ty = self.types.parse(tokens)?;
        let operand = self.operand(tokens, &ty)?;
        Ok((ty, operand))
    }

    pub(super) fn operand(&self, tokens: &mut Tokens<'t>, ty: &Ty) -> Result<Operand<'t>> {
        tokens.skip_hints();
        let base = match tokens.next() {
            "null" | "false" | "zeroinitializer" | "undef" | "poison" => Base::Bits(0),
            "true" => Base::Bits(1),
            "getelementptr" => {
                tokens.skip_hints();
                tokens.expect("(")?;
                let (address, scaled) = self.element_address(tokens)?;
                ensure!(scaled.is_empty(), "the index is not a plain number");
                tokens.expect(")")?;
                return Ok(address);
            }
            "inttoptr" | "ptrtoint" => {
                tokens.expect("(")?;
                let (from, operand) = self.typed_operand(tokens)?;
                tokens.expect("to")?;
                ensure!(self.types.parse(tokens)? == from, "the constant changes its width");
                tokens.expect(")")?;
                return Ok(operand);
            }
            local if local.starts_with('%') => Base::Local(local),
            global if global.starts_with('@') => {
                let global = &global[1..];
                let takes_va_area =
                    self.globals.get(global).is_some_and(|known| known.takes_va_area);
                ensure!(!takes_va_area, "the address of a variadic definition is not supported");
                Base::Global(global)
            }
            number => Base::Bits(
                bits_of(number, ty).with_context(|| format!("`{number}` is not supported here"))?,
            ),
        };
        Ok(base.into())
    }

    /// The operands of a `getelementptr`: an address with its constant offset, and the other indices.
    pub(super) fn element_address(
        &self,
        tokens: &mut Tokens<'t>,
    ) -> Result<(Operand<'t>, Vec<Scaled<'t>>)> {
        // The first index steps over whole objects.
        let mut inside = Ty::Array(0, self.types.parse(tokens)?.into());
        tokens.expect(",")?;
        let (_, mut address) = self.typed_operand(tokens)?;
        let mut scaled = Vec::new();
        while tokens.eat(",") && !tokens.peek().starts_with('!') {
            let (ty, index) = self.typed_operand(tokens)?;
            let step;
            (step, inside) = match (&inside, index.base) {
                (Ty::Record(record), Base::Bits(field)) => {
                    record.fields.get(field as usize).context("no such field")?.clone()
                }
                (Ty::Array(_, element), Base::Bits(index)) => {
                    ((index as u64).wrapping_mul(element.size()), Ty::clone(element))
                }
                (Ty::Array(_, element), _) => {
                    scaled.push(Scaled { ty, index, stride: element.size() });
                    (0, Ty::clone(element))
                }
                _ => bail!("this type cannot be indexed so"),
            };
            address.offset = address.offset.wrapping_add(step as i64);
        }
        Ok((address, scaled))
    }

    /// Reads a constant of type `ty`, and writes it to `data` at `offset`.
    pub(super) fn initialize(
        &self,
        tokens: &mut Tokens<'t>,
        ty: &Ty,
        data: &mut DataObject,
        offset: u64,
    ) -> Result<()> {
        let mut part = |tokens: &mut Tokens<'t>, at: u64| {
            let ty = self.types.parse(tokens)?;
            self.initialize(tokens, &ty, data, offset + at)
        };
        match ty {
            Ty::Array(_, element) if tokens.eat("[") => {
                let mut offsets = (0..).map(|index| index * element.size());
                tokens.list("]", |tokens| part(tokens, offsets.next().unwrap_or_default()))?;
            }
            Ty::Record(record) if matches!(tokens.peek(), "{" | "<") => {
                let is_packed = tokens.eat("<");
                tokens.expect("{")?;
                let mut fields = record.fields.iter();
                tokens
                    .list("}", |tokens| part(tokens, fields.next().context("an extra field")?.0))?;
                if is_packed {
                    tokens.expect(">")?;
                }
            }
            _ if tokens.peek().starts_with("c\"") => {
                data.set_bytes(offset, &string_bytes(tokens.next())?);
            }
            _ => match self.operand(tokens, ty)? {
                Operand { base: Base::Bits(0), offset: 0 } => {}
                Operand { base: Base::Bits(bits), offset: more } => {
                    let bytes = (bits + i128::from(more)).to_le_bytes();
                    data.set_bytes(offset, &bytes[..ty.clif()?.bytes() as usize]);
                }
                Operand { base: Base::Global(name), offset: addend } => {
                    data.add_reloc(Reloc { offset, target: self.global(name)?.symbol, addend });
                }
                _ => bail!("expected a constant"),
            },
        }
        Ok(())
    }
}

/// A `float` is written as the `double` of the same value.
fn bits_of(number: &str, ty: &Ty) -> Option<i128> {
    let ty = ty.clif().ok()?;
    if ty.is_int() {
        return number.parse().ok();
    }
    let value = match number.strip_prefix("0x") {
        Some(hex) => f64::from_bits(u64::from_str_radix(hex, 16).ok()?),
        None => number.parse().ok()?,
    };
    Some(if ty == types::F32 { (value as f32).to_bits().into() } else { value.to_bits().into() })
}

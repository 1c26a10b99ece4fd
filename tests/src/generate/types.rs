//! The types that keep a generated program well defined.

use cranelift_codegen::entity::{PrimaryMap, entity_impl};
use cranelift_codegen::ir::Type;
use cranelift_codegen::ir::types::{F32, F64, I8, I16, I32, I64, I128};

use super::dice::{Dice, Feature};
use super::disguise::Disguise;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct ShapeId(u32);
entity_impl!(ShapeId);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct SignatureId(u32);
entity_impl!(SignatureId);

/// How long an object is sure to live, longest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Life {
    /// For ever, so a pointer to it may be stored anywhere.
    Lasting,
    /// Until this function returns. A field of this kind *borrows*: its object outlives the holder.
    Caller,
    /// To the end of the current extent: the function, or a stretch that ends by freeing something.
    Extent,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Pointer {
    pub(super) to: ShapeId,
    pub(super) life: Life,
    pub(super) nullable: bool,
    pub(super) readonly: bool,
}

impl Pointer {
    pub(super) fn new(to: ShapeId, life: Life) -> Self {
        Self { to, life, nullable: false, readonly: false }
    }

    /// Whether this may stand where `wanted` is expected.
    pub(super) fn fits(self, wanted: Self) -> bool {
        self.to == wanted.to
            && self.life <= wanted.life
            && self.nullable <= wanted.nullable
            && self.readonly <= wanted.readonly
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Number(Type),
    Pointer(Pointer),
    Function(SignatureId),
}

/// What is usually put in a cell, so that there are constants and ranges to find.
#[derive(Clone, Copy)]
pub(super) enum Habit {
    Anything,
    Constant(i64),
    Below(u32),
}

/// A place that a value passes through: a field, a parameter or a result.
#[derive(Clone, Copy)]
pub(super) struct Cell {
    pub(super) kind: Kind,
    pub(super) disguise: Disguise,
    pub(super) habit: Habit,
}

impl Cell {
    pub(super) fn plain(kind: Kind) -> Self {
        Self { kind, disguise: Disguise::None, habit: Habit::Anything }
    }

    pub(super) fn ty(self) -> Type {
        match self.kind {
            Kind::Number(ty) => ty,
            _ => self.disguise.ty(),
        }
    }

    /// The same cell, with any borrowed pointer living as `life` says.
    pub(super) fn borrowing(mut self, life: Life) -> Self {
        if let Kind::Pointer(pointer @ Pointer { life: Life::Caller, .. }) = &mut self.kind {
            pointer.life = life;
        }
        self
    }
}

#[derive(Clone)]
pub(super) enum Form {
    Cell(Cell),
    /// Bytes that are accessed as integers of any width at any offset.
    Union,
    Record(Vec<(u32, ShapeId)>),
    Array(ShapeId, u32),
}

#[derive(Clone)]
pub(super) struct Shape {
    pub(super) form: Form,
    pub(super) size: u32,
    /// It holds a borrowed pointer, so it cannot be copied over an older object.
    pub(super) borrows: bool,
    /// All zeros are a valid value.
    pub(super) zeroable: bool,
}

#[derive(Clone, Default)]
pub(super) struct Signature {
    pub(super) params: Vec<Cell>,
    pub(super) results: Vec<Cell>,
    /// A last parameter is a copy of a record.
    pub(super) by_value: Option<ShapeId>,
    /// A first parameter bounds the depth of recursion among functions of this signature.
    pub(super) has_depth: bool,
    /// A first result is the callee's checksum.
    pub(super) has_sum: bool,
    pub(super) is_tail: bool,
    pub(super) throws: bool,
    /// The most calls that one activation leads to, apart from those that spend depth or fuel.
    pub(super) allowance: u32,
}

impl Signature {
    /// The most activations that one call leads to, apart from those that spend fuel.
    pub(super) fn cost(&self) -> u32 {
        (self.allowance + 1) * if self.has_depth { 4 } else { 1 }
    }
}

pub(super) struct Types {
    /// Records come first.
    pub(super) shapes: PrimaryMap<ShapeId, Shape>,
    /// In order of allowance. That of `%main` comes last, and no cell names it.
    pub(super) signatures: PrimaryMap<SignatureId, Signature>,
    pub(super) records: u32,
    pub(super) callable: u32,
}

impl Types {
    pub(super) fn new(dice: &mut Dice) -> Self {
        let (records, callable) = (dice.between(1, 4), dice.between(2, 5));
        let blank = Shape { form: Form::Union, size: 8, borrows: false, zeroable: true };
        let shapes = (0..records).map(|_| blank.clone()).collect();
        let mut types = Self { shapes, signatures: PrimaryMap::new(), records, callable };
        for index in 0..records {
            types.shapes[ShapeId(index)] = types.invent_record(dice, index);
        }
        for allowance in [0, 5, 25, 60, 120].into_iter().take(callable as usize) {
            let signature = types.invent_signature(dice, allowance);
            types.signatures.push(signature);
        }
        let params = vec![Cell::plain(Kind::Number(I64))];
        let throws = dice.has(Feature::Traps);
        let main =
            Signature { params, throws, has_sum: true, allowance: 1000, ..Signature::default() };
        types.signatures.push(main);
        types
    }

    pub(super) fn any_record(&self, dice: &mut Dice) -> ShapeId {
        ShapeId(dice.below(self.records))
    }

    /// Most often a record, and otherwise a part of one.
    pub(super) fn any_shape(&self, dice: &mut Dice) -> ShapeId {
        if dice.chance(70) {
            return self.any_record(dice);
        }
        ShapeId(dice.below(self.shapes.len() as u32))
    }

    pub(super) fn any_signature(&self, dice: &mut Dice) -> SignatureId {
        SignatureId(dice.below(self.callable))
    }

    pub(super) fn main_signature(&self) -> SignatureId {
        SignatureId(self.callable)
    }

    /// The signature in CLIF.
    pub(super) fn spell(&self, signature: &Signature) -> String {
        let spell = |first: Option<Type>, cells: &[Cell]| -> Vec<String> {
            let types = first.into_iter().chain(cells.iter().map(|cell| cell.ty()));
            types.map(|ty| ty.to_string()).collect()
        };
        let mut params = spell(signature.has_depth.then_some(I32), &signature.params);
        params.extend(signature.by_value.map(|s| format!("i64 sarg({})", self.shapes[s].size)));
        let results = spell(signature.has_sum.then_some(I64), &signature.results);
        let arrow = if results.is_empty() { "" } else { " -> " };
        let convention = if signature.is_tail { "tail" } else { "system_v" };
        format!("({}){arrow}{} {convention}", params.join(", "), results.join(", "))
    }

    /// A record, which may embed or surely point to those before it, and may be null or point to any.
    fn invent_record(&mut self, dice: &mut Dice, earlier: u32) -> Shape {
        let (mut fields, mut size) = (Vec::new(), 0u32);
        for _ in 0..dice.between(2, 5) {
            let field = self.invent_field(dice, earlier);
            let bytes = self.shapes[field].size;
            let offset = size.next_multiple_of(1 << bytes.trailing_zeros().min(3));
            fields.push((offset, field));
            size = offset + bytes;
        }
        Shape {
            borrows: fields.iter().any(|&(_, field)| self.shapes[field].borrows),
            zeroable: fields.iter().all(|&(_, field)| self.shapes[field].zeroable),
            size: size.next_multiple_of(8),
            form: Form::Record(fields),
        }
    }

    fn invent_field(&mut self, dice: &mut Dice, earlier: u32) -> ShapeId {
        let embedded = (earlier > 0 && dice.chance(20)).then(|| ShapeId(dice.below(earlier)));
        let element = match embedded.filter(|&record| self.shapes[record].size <= 64) {
            Some(record) => record,
            None if dice.uses(Feature::Unions, 35) => {
                let size = dice.pick(&[8, 16, 24, 48]);
                self.shapes.push(Shape { form: Form::Union, size, borrows: false, zeroable: true })
            }
            None => self.invent_cell_shape(dice, earlier),
        };
        if !dice.uses(Feature::Arrays, 30) {
            return element;
        }
        let (count, shape) = (dice.between(2, 5), self.shapes[element].clone());
        self.shapes.push(Shape {
            form: Form::Array(element, count),
            size: shape.size * count,
            ..shape
        })
    }

    fn invent_cell_shape(&mut self, dice: &mut Dice, earlier: u32) -> ShapeId {
        let to = self.any_record(dice);
        let mut cell = self.invent_cell(dice, to);
        let (borrows, zeroable) = match &mut cell.kind {
            Kind::Number(_) => (false, true),
            Kind::Function(_) => (false, false),
            Kind::Pointer(pointer) => {
                pointer.nullable |= to.0 >= earlier || cell.disguise.addend().is_none();
                let null_is_zero = cell.disguise.addend().unwrap_or(0) == 0;
                (pointer.life == Life::Caller, pointer.nullable && null_is_zero)
            }
        };
        let size = cell.ty().bytes();
        self.shapes.push(Shape { form: Form::Cell(cell), size, borrows, zeroable })
    }

    /// A cell that points to `to`, if it is a pointer.
    fn invent_cell(&self, dice: &mut Dice, to: ShapeId) -> Cell {
        let habit = match dice.below(10) {
            0..4 => Habit::Constant(dice.integer()),
            4..6 => Habit::Below(dice.between(2, 9)),
            _ => Habit::Anything,
        };
        let mut disguise = Disguise::None;
        let kind = if dice.uses(Feature::FunctionPointers, 20) {
            Kind::Function(self.any_signature(dice))
        } else if dice.chance(42) {
            if to.0 < self.records && dice.uses(Feature::Disguises, 35) {
                disguise = Disguise::any(dice, self.shapes[to].size);
            }
            let life = dice.pick(&[Life::Lasting, Life::Caller, Life::Caller]);
            Kind::Pointer(Pointer {
                to,
                life,
                nullable: dice.chance(15),
                readonly: dice.chance(15),
            })
        } else {
            Kind::Number(any_number_type(dice))
        };
        Cell { kind, disguise, habit }
    }

    fn invent_signature(&self, dice: &mut Dice, allowance: u32) -> Signature {
        let mut cells = |low, high| -> Vec<Cell> {
            let count = dice.between(low, high);
            let cell = |_| {
                let to = self.any_shape(dice);
                self.invent_cell(dice, to)
            };
            (0..count).map(cell).collect()
        };
        let (params, results) = (cells(1, 4), cells(0, 2));
        let unwinds = dice.uses(Feature::Exceptions, 60);
        // Only in that convention may an unwinder leave the callee-saved registers as they are.
        let is_tail = unwinds || dice.uses(Feature::TailCalls, 70);
        Signature {
            params,
            results,
            by_value: (!is_tail && dice.uses(Feature::ByValue, 50)).then(|| self.any_record(dice)),
            has_depth: dice.uses(Feature::Recursion, 40),
            has_sum: dice.chance(80),
            is_tail,
            throws: unwinds || dice.uses(Feature::Longjmp, 60) || dice.uses(Feature::Traps, 70),
            allowance,
        }
    }
}

pub(super) fn any_number_type(dice: &mut Dice) -> Type {
    if dice.uses(Feature::Floats, 25) {
        dice.pick(&[F32, F64])
    } else if dice.uses(Feature::WideIntegers, 15) {
        I128
    } else {
        dice.pick(&[I8, I16, I32, I32, I64, I64, I64])
    }
}

//! Puts the pieces of one function into a string, under the numbers that they have in text.

use std::fmt::{Display, Write};

use cranelift_codegen::entity::packed_option::{PackedOption, ReservedValue};
use cranelift_codegen::entity::{EntityRef, SecondaryMap};
use cranelift_codegen::ir::immediates::Offset32;
use cranelift_codegen::ir::{
    Block, BlockArg, BlockCall, DebugTag, ExceptionTableItem, FuncRef, Function, GlobalValue,
    MemFlags, MemFlagsData, SigRef, StackSlot, Type, UserStackMapEntry, Value, types,
};

/// Puts each [`Piece`] in turn.
macro_rules! put {
    ($printer:expr, $($piece:expr),+) => {{
        $($crate::write::printer::Piece::put($piece, $printer);)+
    }};
}
pub(super) use put;

/// The entities of one kind that are written, each with its number in text.
pub(super) type Numbers<E> = SecondaryMap<E, PackedOption<E>>;

pub(super) struct Printer<'a> {
    pub(super) out: &'a mut String,
    pub(super) func: &'a Function,
    pub(super) keeps_aliases: bool,
    pub(super) callees: Numbers<FuncRef>,
    pub(super) signatures: Numbers<SigRef>,
    pub(super) globals: Numbers<GlobalValue>,
    /// Empty unless the blocks need new numbers.
    pub(super) blocks: Numbers<Block>,
    /// Empty unless the values need new numbers.
    pub(super) values: Numbers<Value>,
    pub(super) slots: Numbers<StackSlot>,
}

/// Something with a form in text. Common pieces go round `fmt`, which would take most of the time.
pub(super) trait Piece {
    fn put(self, printer: &mut Printer);
}

/// A piece as it displays itself.
pub(super) struct Shown<T>(pub(super) T);

/// Pieces with commas between them.
pub(super) struct List<I>(pub(super) I);

impl<T: Display> Piece for Shown<T> {
    fn put(self, printer: &mut Printer) {
        write!(printer.out, "{}", self.0).expect("a string takes any text");
    }
}

impl<I: IntoIterator<Item: Piece>> Piece for List<I> {
    fn put(self, printer: &mut Printer) {
        for (index, piece) in self.0.into_iter().enumerate() {
            if index > 0 {
                put!(printer, ", ");
            }
            piece.put(printer);
        }
    }
}

impl<T: Piece + Copy> Piece for &T {
    fn put(self, printer: &mut Printer) {
        (*self).put(printer);
    }
}

impl Piece for &str {
    #[inline]
    fn put(self, printer: &mut Printer) {
        printer.out.push_str(self);
    }
}

impl Piece for usize {
    fn put(self, printer: &mut Printer) {
        if self >= 10 {
            (self / 10).put(printer);
        }
        printer.out.push(char::from(b'0' + (self % 10) as u8));
    }
}

impl Piece for Value {
    fn put(self, printer: &mut Printer) {
        let value =
            if printer.keeps_aliases { self } else { printer.func.dfg.resolve_aliases(self) };
        put!(printer, "v", printer.values[value].expand().unwrap_or(value).index());
    }
}

macro_rules! renumbered {
    ($($entity:ty, $prefix:literal, $numbers:ident;)+) => {$(
        impl Piece for $entity {
            fn put(self, printer: &mut Printer) {
                let number = printer.$numbers[self].expand().unwrap_or(self);
                put!(printer, $prefix, number.index());
            }
        }
    )+};
}

renumbered! {
    Block, "block", blocks;
    FuncRef, "fn", callees;
    SigRef, "sig", signatures;
    GlobalValue, "gv", globals;
    StackSlot, "ss", slots;
}

impl Piece for DebugTag {
    fn put(self, printer: &mut Printer) {
        match self {
            Self::StackSlot(slot) => slot.put(printer),
            Self::User(_) => put!(printer, Shown(self)),
        }
    }
}

impl Piece for UserStackMapEntry {
    fn put(self, printer: &mut Printer) {
        put!(printer, Shown(self.ty), " @ ", self.slot, "+", self.offset as usize);
    }
}

impl Piece for Type {
    fn put(self, printer: &mut Printer) {
        let declared = &printer.func.dfg.dynamic_types;
        match self {
            types::I64 => put!(printer, "i64"),
            types::I32 => put!(printer, "i32"),
            types::I8 => put!(printer, "i8"),
            _ => match declared.iter().find(|(_, data)| data.concrete() == Some(self)) {
                Some((name, _)) => put!(printer, Shown(name)),
                None => put!(printer, Shown(self)),
            },
        }
    }
}

impl Piece for Offset32 {
    fn put(self, printer: &mut Printer) {
        match i32::from(self) {
            0 => {}
            small @ 1..10_000 => put!(printer, "+", small as usize),
            _ => put!(printer, Shown(self)),
        }
    }
}

impl Piece for MemFlags {
    fn put(self, printer: &mut Printer) {
        match printer.func.dfg.mem_flags[self] {
            flags if flags == MemFlagsData::new().with_notrap() => put!(printer, " notrap"),
            flags => put!(printer, Shown(flags)),
        }
    }
}

impl Piece for BlockArg {
    fn put(self, printer: &mut Printer) {
        match self {
            Self::Value(value) => value.put(printer),
            _ => put!(printer, Shown(self)),
        }
    }
}

impl Piece for BlockCall {
    fn put(self, printer: &mut Printer) {
        let pool = &printer.func.dfg.value_lists;
        self.block(pool).put(printer);
        if self.len(pool) > 0 {
            put!(printer, "(", List(self.args(pool)), ")");
        }
    }
}

impl Piece for ExceptionTableItem {
    fn put(self, printer: &mut Printer) {
        match self {
            Self::Tag(tag, handler) => put!(printer, Shown(tag), ": ", handler),
            Self::Default(handler) => put!(printer, "default: ", handler),
            Self::Context(value) => put!(printer, "context ", value),
        }
    }
}

pub(super) fn keep<E: EntityRef + ReservedValue>(numbers: &mut Numbers<E>, entity: E) {
    numbers[entity] = entity.into();
}

pub(super) fn close_ranks<E: EntityRef + ReservedValue>(numbers: &mut Numbers<E>) {
    for (index, number) in numbers.values_mut().filter(|number| number.is_some()).enumerate() {
        *number = E::new(index).into();
    }
}

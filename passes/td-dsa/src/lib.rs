//! The top-down phase of Data Structure Analysis: alias, mod/ref and callee queries.
//!
//! Until the graphs are in place, every answer is the most careful one.
#![allow(unused_variables)]

mod answers;

use clipo_ir::{Body, Module, Symbol};
use clipo_manager::{Context, ModuleAnalysis, PassContext};
use cranelift_codegen::entity::entity_impl;
use cranelift_codegen::ir::{Inst, Value};

pub use answers::{Alias, Callees, Location, ModRef};

/// What each value of each function may point to, given all its callers.
#[derive(Clone, Debug)]
pub struct TdDsa;

impl ModuleAnalysis for TdDsa {
    const NAME: &'static str = "td-dsa";

    fn compute(_: &Context<'_>) -> Self {
        Self
    }
}

impl TdDsa {
    /// Whether the pipeline has turned pointer analysis on, by naming `bu-dsa` or `td-dsa`.
    pub fn is_on(cx: &PassContext<'_>) -> bool {
        cx.is_on("bu-dsa") || cx.is_on(Self::NAME)
    }

    /// Questions about one function. The view does not borrow `body`, so it can be kept while the
    /// function is edited; it then knows nothing of new values and instructions.
    pub fn function(&self, function: Symbol, body: &Body) -> FunctionView<'_> {
        FunctionView(self)
    }

    /// The functions that `value` of `function` may hold.
    pub fn callees(&self, function: Symbol, value: Value) -> Callees {
        Callees::default()
    }

    /// Whether unknown code may get hold of this function or data object. If it may not, a function
    /// is called only directly, by the indirect calls that list it, and as a [callback](Self::is_callback).
    pub fn symbol_escapes(&self, symbol: Symbol) -> bool {
        true
    }

    /// Whether a modelled import, such as `qsort`, may call `function`.
    pub fn is_callback(&self, function: Symbol) -> bool {
        true
    }

    /// What a call of `function` may do to a data object.
    pub fn modref_data(&self, function: Symbol, data: Symbol) -> ModRef {
        ModRef::BOTH
    }

    /// What a call of `function` may do to the object that one of its values points to.
    pub fn modref_pointee(&self, function: Symbol, value: Value) -> ModRef {
        ModRef::BOTH
    }

    /// The objects of the whole program in classes, which unlike nodes mean the same in every function.
    pub fn object_classes(&self, module: &Module) -> ObjectClasses {
        ObjectClasses
    }
}

/// Questions about the values of one function.
#[derive(Debug)]
pub struct FunctionView<'a>(#[allow(dead_code)] &'a TdDsa);

impl FunctionView<'_> {
    /// Whether two locations overlap, with their values as they stand at one moment.
    pub fn alias(&self, a: Location, b: Location) -> Alias {
        Alias::May
    }

    /// Whether they overlap at any two moments of one activation, such as on different trips round a loop.
    pub fn alias_across_loops(&self, a: Location, b: Location) -> Alias {
        Alias::May
    }

    /// What the callee of `call` may do to `location` before it returns or unwinds. This leaves out what
    /// a handler or a trap would see afterwards, and includes a collector and, for `setjmp`, everything.
    pub fn modref(&self, call: Inst, location: Location) -> ModRef {
        ModRef::BOTH
    }

    /// What the callee of `call` may do to any memory that outlives the call. Freeing, output and
    /// calls of unknown code modify; allocating does not. It says nothing of traps or termination.
    pub fn effects(&self, call: Inst) -> ModRef {
        ModRef::BOTH
    }

    /// Whether unknown code, another thread or a collector may reach what `value` points to.
    pub fn escapes(&self, value: Value) -> bool {
        true
    }

    /// Whether what `value` points to may be reached from anywhere but this activation and the calls that
    /// it makes: from data, from unknown code, through a parameter or a result, or by another function of its SCC.
    pub fn outlives_frame(&self, value: Value) -> bool {
        true
    }

    /// Whether an address into what `value` points to may be held in memory.
    pub fn is_stored(&self, value: Value) -> bool {
        true
    }

    /// Whether `a` and `b` may point into one object, at any offsets and moments.
    pub fn same_object(&self, a: Value, b: Value) -> bool {
        true
    }

    /// For each location a small number, such that two with different numbers never overlap, across loops too.
    pub fn partition(&self, locations: &[Location]) -> Vec<u32> {
        vec![0; locations.len()]
    }
}

/// A set of objects that the program handles alike.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectClass(u32);
entity_impl!(ObjectClass, "class");

/// A partition of the program's objects. Accesses to different classes never overlap, in any functions.
#[derive(Debug)]
pub struct ObjectClasses;

/// What is known of all the objects of a class.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ClassFacts {
    /// Offsets that differ by a multiple of this are one place. With 0, offsets are exact.
    pub stride: u64,
    /// The data objects, each with the offset in the class of its first byte.
    pub data: Vec<(Symbol, i64)>,
    /// Besides the initial data and what stores put there, any byte may be zero (`calloc`, `memset` of 0).
    pub has_zeros: bool,
}

impl ObjectClasses {
    /// Where `value` of `function` points: a class, an offset in it, and how many bytes beyond that
    /// it may be instead (0 for one exact place). `None` for a value that points only into open
    /// classes or to nothing. Offsets are to be taken modulo the class's stride.
    pub fn place(&self, function: Symbol, value: Value) -> Option<(ObjectClass, i64, u64)> {
        None
    }

    /// The facts of a closed class: one whose bytes change only through store and atomic instructions
    /// for which [`place`](Self::place) gives this class. Its other bytes are uninitialized.
    pub fn closed(&self, class: ObjectClass) -> Option<&ClassFacts> {
        None
    }
}

//! The floor that all of clipo's passes stand on: facts about one function, and edits that several
//! rewrites make.
//!
//! | to know or do | use |
//! | --- | --- |
//! | whether it has loops, slots or calls, and what it names | [`BodySummary`], [`Features`] |
//! | block order, predecessors, dominators, loops | [`Cfg`] |
//! | how often a block runs; where a value is live | [`Frequencies`]; [`Liveness`] and [`Registers`] |
//! | how large a frame will be | [`Pressure`] |
//! | what an instruction may do | [`Effects`], and [`Access`] for the bytes that it touches |
//! | who can tell how often an access happens | [`visibility_of`], and [`Footprint::visibility`] |
//! | how an address is put together | [`Pointer`], [`AffineAddress`] |
//! | where an address goes | [`Places::walk`] |
//! | whether two accesses overlap | [`Aliasing`] |
//! | what an integer may be | [`IntRange`], and [`Operation`] for constants |
//! | induction variables and trip counts | [`Evolution`], [`Bound`] |
//! | what a function forbids | [`FrameConstraints`], which the manager enforces |
//! | copy blocks and repair SSA form | [`Duplicates`], [`SsaBuilder`] |
//! | split edges, delete dead code | [`split_edge`], [`remove_dead_code`] |
//!
//! A fact whose constructor is `of(body)` and gives an `Arc` is cached with the body. It lasts from
//! pass to pass, and through edits that leave it true.

mod affine;
mod arithmetic;
mod constraints;
mod control;
mod edit;
mod effects;
mod eval;
mod induction;
mod integer;
mod memory;
mod models;
mod operands;
mod pressure;
mod registers;
mod summary;

pub use affine::Affine;
pub use arithmetic::{Arithmetic, Origin};
pub use constraints::{Changes, FrameConstraints, ModuleConstraints};
pub use control::*;
pub use edit::*;
pub use effects::{Effects, is_pure, is_removable, may_drop};
pub use eval::{Detail, Evaluation, Operation, fits, is_nan, literal, mask, signed};
pub use induction::*;
pub use integer::*;
pub use memory::*;
pub use models::{
    LibraryCall, LibraryFunction, bears_on_whole_program, call_returns_twice, calls_back,
    has_model, imports_that, installs_handlers, is_collector, is_library_data, is_library_name,
    is_standalone, is_unknown_call, library_function, library_function_called,
    model_despite_signature, model_of, model_of_call, returns_twice, shows_c_library,
    uses_float_environment,
};
pub use operands::{
    constant_bits, copy_srcloc, defining_block, definition, find_insts, for_each_resolved_operand,
    int_constant, map_operands, set_of, size_of,
};
pub use pressure::{Hoisting, Pressure};
pub use registers::{RegisterClass, Registers};
pub use summary::{BodySummary, Features};

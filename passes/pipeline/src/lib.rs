//! The whole-program middle-end for Cranelift: inlining, constant propagation across functions,
//! stack slots in registers, and a pointer analysis that answers alias queries.
//!
//! # With `cranelift-module`
//!
//! Wrap the `JITModule` or `ObjectModule` in an [`OptimizingModule`], and flush before finalizing.
//!
//! ```
//! use cranelift_codegen::ir::{AbiParam, InstBuilder, types::I64};
//! use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
//! use cranelift_jit::{JITBuilder, JITModule};
//! use cranelift_module::{Linkage, Module, default_libcall_names};
//!
//! let jit = JITBuilder::with_flags(&[("opt_level", "speed")], default_libcall_names())?;
//! let mut module = clipo::OptimizingModule::for_jit(JITModule::new(jit)); // Changed.
//!
//! let mut context = module.make_context();
//! context.func.signature.returns.push(AbiParam::new(I64));
//! let answer = module.declare_function("answer", Linkage::Local, &context.func.signature)?;
//! let mut scratch = FunctionBuilderContext::new();
//! let mut builder = FunctionBuilder::new(&mut context.func, &mut scratch);
//! let entry = builder.create_block();
//! builder.switch_to_block(entry);
//! builder.seal_block(entry);
//! let value = builder.ins().iconst(I64, 42);
//! builder.ins().return_(&[value]);
//! builder.finalize(module.target_config());
//! module.define_function(answer, &mut context)?;
//!
//! module.flush()?.finalize_definitions()?; // Changed.
//! let code = module.get_finalized_function(answer);
//! // SAFETY: this is the signature that was declared.
//! let answer: extern "C" fn() -> i64 = unsafe { std::mem::transmute(code) };
//! assert_eq!(answer(), 42);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Without it
//!
//! Put functions and data in an [`ir::Module`], say who may use them, run an [`Optimizer`], and take
//! the functions back. They are Cranelift's own `Function`s throughout.
//!
//! ```
//! use clipo::ir::{Linkage, Module, Name};
//!
//! # let functions = cranelift_reader::parse_functions("
//! #     function u0:0() -> i64 { fn0 = u0:1(i64) -> i64
//! #     block0: v0 = iconst.i64 21
//! #         v1 = call fn0(v0)
//! #         return v1 }
//! #     function u0:1(i64) -> i64 { block0(v0: i64): v1 = iadd v0, v0
//! #         return v1 }")?;
//! let mut module = Module::default();
//! let mut editor = module.edit();
//! for func in functions {
//!     let symbol = editor.declare(Name::of_function(&func));
//!     editor.define_function(symbol, func);
//!     editor.set_linkage(symbol, Linkage::Local);
//! }
//! let main = editor.declare(Name::user(0, 0));
//! editor.set_root(main);
//!
//! let (symbols, functions) = clipo::Optimizer::default().run(module)?.into_parts();
//! assert_eq!(symbols.name(functions[0].0), &Name::user(0, 0));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! For queries, give the module to a [`manager::PassManager`] and ask it for [`td_dsa::TdDsa`].
//!
//! [`Optimizer::advise`] and [`Inspection`] tell what the front end could say to gain more.
//!
//! clipo works on rayon's current pool, or on the one given to [`Optimizer::with_pool`], and does a small
//! module on the calling thread. Only after `fork`, which leaves a pool without threads, does it start one.
//!
//! # Features
//!
//! | feature | gives |
//! | --- | --- |
//! | `cranelift-0-134` to `cranelift-0-139` | that version of Cranelift. The default is `cranelift-0-135` |
//! | `text` | `ir::Module::parse`, with `cranelift-reader` |
//! | `reports` | reports as JSON, and the HTML page, with `serde_json` |

mod advice;
mod bridge;
mod dump;
mod effort;
mod error;
mod inspect;
mod level;
mod lint;
mod optimizer;
mod parts;
mod passes;
mod payoff;
mod query;
mod remarks;
#[cfg(feature = "reports")]
mod report;
mod threads;

pub use advice::{Advice, Suggestion};
pub use bridge::{Compiled, OptimizingModule};
pub use cranelift_codegen as codegen;
pub use error::Error;
pub use inspect::Inspection;
pub use level::Level;
pub use lint::{Finding, FindingKind, lint};
pub use optimizer::{Log, Optimizer};
pub use parts::{
    analysis, bu_dsa, ipsccp, ir, local_dsa, manager, memory, profile, td_dsa, trouts,
};
pub use passes::registry;
pub use query::{QueryError, query};
pub use remarks::group_remarks;
#[cfg(feature = "reports")]
pub use report::Report;

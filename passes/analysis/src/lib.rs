//! What every pass shares about memory: which bytes an instruction touches, how an address is
//! put together, and what library functions do.

mod access;
mod address;
mod arithmetic;
mod models;
mod steps;

pub use access::Access;
pub use address::{Base, Pointer, int_constant};
pub use arithmetic::{Arithmetic, Origin};
pub use models::{
    LibraryCall, call_returns_twice, has_model, is_library_data, is_standalone, model_of,
    model_of_call, returns_twice,
};
pub use steps::Steps;

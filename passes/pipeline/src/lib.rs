//! The whole-program middle-end for Cranelift.

mod passes;

pub use clipo_bu_dsa as bu_dsa;
pub use clipo_ipsccp as ipsccp;
pub use clipo_ir as ir;
pub use clipo_local_dsa as local_dsa;
pub use clipo_manager as manager;
pub use clipo_memory as memory;
pub use clipo_td_dsa as td_dsa;
pub use clipo_trouts as trouts;
pub use passes::registry;

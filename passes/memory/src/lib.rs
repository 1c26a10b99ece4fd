//! Address arithmetic and models of library functions, shared by clipo's passes.

//! The top-down phase of Data Structure Analysis: alias, mod/ref and callee queries.

//! The local phase of Data Structure Analysis: one graph for each function.

//! The bottom-up phase of Data Structure Analysis, and the resolved call graph.

//! The graph of Data Structure Analysis: nodes, cells, unification and cloning.

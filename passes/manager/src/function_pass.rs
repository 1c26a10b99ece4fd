//! The trait for a pass that rewrites each function on its own.

use clipo_analysis::{Changes, Features};
use clipo_ir::FunctionEditor;

use crate::{Notes, PassContext};

/// What a [`FunctionPass`] does to one function.
pub type FunctionRewrite = Box<dyn Fn(&mut FunctionEditor<'_>, &mut Notes) + Send + Sync>;

/// A rewrite that needs no other function while it works on one.
///
/// Such passes that follow each other in a pipeline make one task for each function, which runs them
/// in a row. No function waits for another between them.
pub trait FunctionPass: Send + Sync {
    /// Takes what the pass needs of the whole module, and gives the rewrite. `None` says that no
    /// function has anything for it.
    ///
    /// All the passes of a row are prepared before the first runs, so what they take must stay true
    /// through rewrites, as [`PassContext::aliasing`] does.
    fn prepare(&self, cx: &mut PassContext<'_>) -> Option<FunctionRewrite>;

    /// What a function must have for the rewrite to find anything. One without costs it nothing.
    fn needs(&self) -> Features;

    /// What it changes. The manager applies the rules for such changes.
    fn changes(&self) -> Changes {
        Changes::empty()
    }
}

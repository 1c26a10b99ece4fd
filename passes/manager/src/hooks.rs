//! How a result survives transforms.

use std::sync::Arc;

use clipo_ir::{Edit, Item, Module, Symbol};

/// How a result follows the edits of a transform. It may get coarser, but never wrong.
pub trait Hooks: Clone {
    /// Forgets a value, function or data object.
    fn delete_value(&mut self, item: Item);

    /// Learns that all that is true of `from` is true of the new `to`.
    fn copy_value(&mut self, from: Item, to: Item);

    /// Called last, with the symbols that were rewritten, refined, copied into being or declared.
    /// They are sorted, and some may since have been deleted.
    fn catch_up(&mut self, _module: &Module, _changed: &[Symbol]) {}

    /// Says what `self` claims that `fresh`, computed anew from `module`, shows to be unsafe.
    fn check(&self, fresh: &Self, module: &Module) -> Result<(), String>;
}

type Replay<A> = fn(&mut Arc<A>, &Module, &[Edit], &[Symbol]);
type Check<A> = fn(&A, &A, &Module) -> Result<(), String>;

/// Whether a module analysis survives transforms.
#[derive(Debug)]
pub struct Upkeep<A>(pub(crate) Option<(Replay<A>, Check<A>)>);

impl<A> Upkeep<A> {
    /// Any edit drops the result.
    pub fn none() -> Self {
        Self(None)
    }

    /// The result follows edits through its [`Hooks`].
    pub fn by_hooks() -> Self
    where
        A: Hooks,
    {
        let replay: Replay<A> = |result, module, edits, changed| {
            let result = Arc::make_mut(result);
            for edit in edits {
                match *edit {
                    Edit::DeleteValue(item) => result.delete_value(item),
                    Edit::CopyValue { from, to } => result.copy_value(from, to),
                    _ => {}
                }
            }
            result.catch_up(module, changed);
        };
        Self(Some((replay, A::check)))
    }
}

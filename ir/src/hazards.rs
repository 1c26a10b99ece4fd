//! What a runtime may do to an activation, unseen in its code.

use crate::Body;

/// What the code of a function, as the front end gave it, suggests of that. The manager finds these
/// before the first pass, since rewrites blur the shapes that tell.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Hazards {
    /// One of its calls of unknown code looks like `setjmp`, so any of them may return twice.
    pub calls_setjmp: bool,
    /// It hands out the address of a slot as a mark on the stack, below which a collector scans.
    pub marks_stack: bool,
    /// It may go on in another thread after a call, and its next `tls_value` then shows that.
    pub changes_threads: bool,
    /// It is in a cycle of calls, and its frame may grow to an estimate of this many bytes.
    pub frame_limit: Option<u64>,
}

impl Body {
    /// What a runtime may do to it.
    pub fn hazards(&self) -> Hazards {
        self.hazards
    }
}

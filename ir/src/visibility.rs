//! Who can tell how often an access happens.

/// The class of the memory that an access touches, from the fewest observers to the most.
///
/// Before Cranelift 0.138 a front end can only write a volatile access as a plain one, so the class
/// decides what a rewrite may do to any plain access.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Visibility {
    /// Nobody can tell: no unknown code, thread or handler reaches the memory, or nothing writes
    /// it, or the module assumes `no-volatile`. A rewrite may do anything.
    Private,
    /// An object of the program that another thread may reach, and that thread can tell only by
    /// timing. Accesses may merge if no loop or recursion runs between them.
    Shared,
    /// It may be a device, or memory that a signal handler touches. No access is added, dropped
    /// or merged, though consecutive elements may become a vector.
    #[default]
    Unknown,
}

//! What may be true of a node.

bitflags::bitflags! {
    /// Each flag says that something *may* be so, and a merged node has the flags of both.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Flags: u32 {
        /// It has a stack slot of this graph's functions.
        const STACK = 1;
        /// It has an allocation.
        const HEAP = 1 << 1;
        /// It has a data object.
        const GLOBAL = 1 << 2;
        /// Its values may come from outside, and so point to outside memory or to any escaped object.
        const UNKNOWN = 1 << 3;
        /// It is written or freed.
        const MODIFIED = 1 << 4;
        /// It is read.
        const READ = 1 << 5;
        /// A caller may know more of it.
        const INCOMPLETE = 1 << 6;
        /// Unknown code can reach its objects.
        const ESCAPED = 1 << 7;
        /// It has a function.
        const CODE = 1 << 8;
        /// It has the C library's own memory.
        const LIBRARY = 1 << 9;
        /// It belongs to the globals graph, which has the last word on it.
        const SHARED = 1 << 10;
        /// Nothing is known of offsets in it: its stride is 1.
        const FOLDED = 1 << 11;

        /// It has an object of any kind.
        const OBJECT = 1 << 12;
        /// It has an object that is not read-only.
        const WRITABLE = 1 << 13;
        /// One of its values is no address. Null counts.
        const NUMBER = 1 << 14;
        /// One of its values is a constant that is large enough to be an outside address.
        const LITERAL = 1 << 15;
        /// Such a constant went into one of its values, as an offset or else as the base.
        const DISPLACED = 1 << 16;
        /// One of its addresses is subtracted, cut up or otherwise fit to cancel out of a sum.
        const SCRAMBLED = 1 << 17;
        /// One of its values is held in memory.
        const STORED = 1 << 18;
        /// The target of an indirect call or a callback reads it.
        const READ_INDIRECTLY = 1 << 19;
        /// Such a target writes or frees it.
        const MODIFIED_INDIRECTLY = 1 << 20;
        /// Such a target frees it.
        const FREED_INDIRECTLY = 1 << 21;
        /// It is written by something other than a store instruction or a fill with zeros.
        const OVERWRITTEN = 1 << 22;
        /// It is freed or resized.
        const FREED = 1 << 23;

        /// It has an object whose bytes start as arbitrary ones.
        const UNINITIALIZED = 1 << 24;
        /// Those bytes may be read.
        const READ_UNWRITTEN = 1 << 25;
        /// Any of its bytes may be zero without a store.
        const HOLDS_ZEROS = 1 << 26;
        /// Any of its fields may hold a number.
        const HOLDS_NUMBERS = 1 << 27;
        /// Any of its fields may hold a large constant.
        const HOLDS_LITERALS = 1 << 28;
        /// Any of its fields may be overwritten in part.
        const SMEARED = 1 << 29;
        /// Any of its fields may hold a value from outside.
        const HOLDS_UNKNOWN = 1 << 30;
        /// Its callers give it too many functions to list: it has any whose address is taken.
        const ANY_CODE = 1 << 31;
    }
}

impl Flags {
    /// Values that went through arithmetic or were cut into pieces.
    pub const TORN: Self = Self::NUMBER.union(Self::SCRAMBLED).union(Self::FOLDED);
    /// Memory that a store may change.
    pub const MEMORY: Self = Self::OBJECT.union(Self::WRITABLE);
    /// Values that unknown code made up.
    pub const FROM_OUTSIDE: Self = Self::UNKNOWN.union(Self::MEMORY).union(Self::NUMBER);
    /// Read or written.
    pub const ACCESSED: Self = Self::READ.union(Self::MODIFIED);
    /// All that a call can do to memory.
    pub const EFFECTS: Self = Self::ACCESSED.union(Self::FREED);
    /// Memory that a value from outside may point to.
    pub const EXPOSED: Self = Self::UNKNOWN.union(Self::ESCAPED).union(Self::LIBRARY);

    const DIRECT_AND_INDIRECT: [(Self, Self); 3] = [
        (Self::READ, Self::READ_INDIRECTLY),
        (Self::MODIFIED, Self::MODIFIED_INDIRECTLY),
        (Self::FREED, Self::FREED_INDIRECTLY),
    ];

    /// The effects among these flags, as those of an indirect call.
    pub fn done_indirectly(self) -> Self {
        Self::DIRECT_AND_INDIRECT
            .iter()
            .filter(|pair| self.contains(pair.0))
            .map(|pair| pair.1)
            .collect()
    }

    /// What indirect calls do to a node with these flags.
    pub fn indirect_effects(self) -> Self {
        Self::DIRECT_AND_INDIRECT
            .iter()
            .filter(|pair| self.contains(pair.1))
            .map(|pair| pair.0)
            .collect()
    }

    /// The flags that a node passes on to what its fields hold.
    pub fn inherited(self) -> Self {
        let mut flags = Self::STORED | (self & Self::SHARED);
        if self.intersects(Self::ESCAPED | Self::UNKNOWN) {
            flags |= Self::ESCAPED;
            if self.contains(Self::WRITABLE) {
                flags |= Self::FROM_OUTSIDE;
            }
        }
        if self.intersects(Self::HOLDS_ZEROS | Self::HOLDS_NUMBERS) {
            flags |= Self::NUMBER;
        }
        if self.contains(Self::HOLDS_LITERALS) {
            flags |= Self::NUMBER | Self::LITERAL;
        }
        if self.contains(Self::HOLDS_UNKNOWN) {
            flags |= Self::FROM_OUTSIDE;
        }
        if self.contains(Self::SMEARED) {
            flags |= Self::TORN;
        }
        flags
    }

    /// Whether a sum with one of these values may leave the value's object: the value may be no
    /// address, or the other operand may have been computed so as to cancel it. A function can be in
    /// many nodes, so that cannot be ruled out for one.
    pub fn can_be_outweighed(self) -> bool {
        self.intersects(Self::NUMBER | Self::SCRAMBLED | Self::ESCAPED | Self::UNKNOWN | Self::CODE)
    }

    /// Whether a constant among these values must be taken for an outside address, were it used as
    /// one. Among objects that arithmetic has mixed with numbers, that depends on the program: see
    /// [`may_hide_literal_address`](Self::may_hide_literal_address).
    pub fn has_literal_address(self) -> bool {
        self.contains(Self::LITERAL) && !self.contains(Self::OBJECT | Self::SCRAMBLED)
            || self.contains(Self::DISPLACED) && !self.contains(Self::OBJECT)
    }

    /// Whether a large constant is among addresses that went through arithmetic, as a host's object is
    /// among tagged values.
    pub fn may_hide_literal_address(self) -> bool {
        self.contains(Self::SCRAMBLED) && self.intersects(Self::LITERAL | Self::DISPLACED)
    }
}

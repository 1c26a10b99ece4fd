//! What a front end says of how one function is to be optimized.

use std::fmt;
use std::str::FromStr;

/// A wish about one function. None changes what the program does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FunctionAttribute {
    /// `inline(always)`: each direct call is inlined whatever its cost, unless that cannot be done.
    AlwaysInline,
    /// `inline(never)`: no call is inlined, in whole or in part.
    NeverInline,
    /// `cold`: a path that calls it is seldom taken. An import may have this too.
    Cold,
    /// `leave-alone`: no pass changes it or concludes anything from its body.
    LeaveAlone,
}

const NAMES: [(FunctionAttribute, &str); 4] = [
    (FunctionAttribute::AlwaysInline, "inline(always)"),
    (FunctionAttribute::NeverInline, "inline(never)"),
    (FunctionAttribute::Cold, "cold"),
    (FunctionAttribute::LeaveAlone, "leave-alone"),
];

/// A name that no [`FunctionAttribute`] has.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown attribute `{0}`: expected one of {known}", known = NAMES.map(|row| row.1).join(", "))]
pub struct UnknownAttribute(String);

impl FromStr for FunctionAttribute {
    type Err = UnknownAttribute;

    fn from_str(text: &str) -> Result<Self, UnknownAttribute> {
        let row = NAMES.iter().find(|&&(_, name)| name == text);
        row.map(|&(attribute, _)| attribute).ok_or_else(|| UnknownAttribute(text.to_owned()))
    }
}

impl fmt::Display for FunctionAttribute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(NAMES[*self as usize].1)
    }
}

/// The attributes of one function.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct AttributeSet([bool; NAMES.len()]);

impl AttributeSet {
    pub(crate) fn contains(self, attribute: FunctionAttribute) -> bool {
        self.0[attribute as usize]
    }

    /// Adds `attribute`. If the opposite was there, that is taken out and returned.
    pub(crate) fn insert(&mut self, attribute: FunctionAttribute) -> Option<FunctionAttribute> {
        self.0[attribute as usize] = true;
        let opposite = match attribute {
            FunctionAttribute::AlwaysInline => FunctionAttribute::NeverInline,
            FunctionAttribute::NeverInline => FunctionAttribute::AlwaysInline,
            _ => return None,
        };
        std::mem::take(&mut self.0[opposite as usize]).then_some(opposite)
    }

    pub(crate) fn iter(self) -> impl Iterator<Item = FunctionAttribute> {
        NAMES.into_iter().map(|(attribute, _)| attribute).filter(move |&it| self.contains(it))
    }
}

//! What a front end knows of single accesses, parameters and results. Each fact is a promise.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

/// The type of an access, as a path in a tree of types: `int`, or `int/Point.x` for an `int` that
/// is that field.
///
/// Two accesses touch the same byte of a live object only if the tag of one is the other's, or is above
/// it. An access without a tag is at the root, and may touch anything.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TypeTag(Arc<str>);

/// A parameter or a result of a function, counted from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Position {
    /// A parameter.
    Param(u32),
    /// A result.
    Result(u32),
}

/// What is promised of a parameter or a result, in every call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Attributes {
    /// Of a parameter: bytes that are written during the call, and accessed through it, are accessed
    /// during the call only through it. Of a result: it is null, or a new object that nothing else has.
    pub noalias: bool,
    /// Nothing is written through it during the call.
    pub readonly: bool,
    /// The callee does not keep it, return it, or hand it to a function of the module.
    pub nocapture: bool,
    /// It is not null.
    pub nonnull: bool,
    /// This many bytes from it on are in one object that is live when it is handed over.
    pub dereferenceable: u32,
}

/// The text of a fact was not understood.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FactError {
    /// It is no [`TypeTag`].
    #[error(
        "`{0}` is not a type tag: expected names of letters, digits and `_.:<>*&$-`, joined by `/`"
    )]
    Tag(String),
    /// It is none of the [`Attributes`].
    #[error("`{0}` is not noalias, readonly, nocapture, nonnull or dereferenceable(N)")]
    Attribute(String),
}

impl TypeTag {
    /// Whether accesses with these two tags may touch the same byte.
    pub fn may_alias(&self, other: &Self) -> bool {
        let is_above = |a: &str, b: &str| {
            b.strip_prefix(a).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        is_above(&self.0, &other.0) || is_above(&other.0, &self.0)
    }

    /// The lowest tag that is above both or is one of them, unless that is the root.
    pub fn common_ancestor(&self, other: &Self) -> Option<Self> {
        let shared = self.0.split('/').zip(other.0.split('/')).take_while(|(a, b)| a == b);
        let length = shared.map(|(name, _)| name.len() + 1).sum::<usize>().checked_sub(1)?;
        Some(if length == self.0.len() { self.clone() } else { Self(self.0[..length].into()) })
    }
}

impl FromStr for TypeTag {
    type Err = FactError;

    fn from_str(text: &str) -> Result<Self, FactError> {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_.:<>*&$-".contains(c);
        let is_name = |name: &str| !name.is_empty() && name.chars().all(is_allowed);
        match text.split('/').all(is_name) {
            true => Ok(Self(text.into())),
            false => Err(FactError::Tag(text.to_owned())),
        }
    }
}

impl fmt::Display for TypeTag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Attributes {
    fn flags(&mut self) -> [(&'static str, &mut bool); 4] {
        [
            ("noalias", &mut self.noalias),
            ("readonly", &mut self.readonly),
            ("nocapture", &mut self.nocapture),
            ("nonnull", &mut self.nonnull),
        ]
    }
}

impl FromStr for Attributes {
    type Err = FactError;

    fn from_str(text: &str) -> Result<Self, FactError> {
        let mut attributes = Self::default();
        for word in text.split_whitespace() {
            if let Some((_, flag)) = attributes.flags().into_iter().find(|(name, _)| *name == word)
            {
                *flag = true;
                continue;
            }
            let size =
                word.strip_prefix("dereferenceable(").and_then(|rest| rest.strip_suffix(')'));
            attributes.dereferenceable = (size.and_then(|size| size.parse().ok()))
                .ok_or_else(|| FactError::Attribute(word.to_owned()))?;
        }
        Ok(attributes)
    }
}

impl fmt::Display for Attributes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut copy = *self;
        let set =
            copy.flags().into_iter().filter(|(_, flag)| **flag).map(|(name, _)| name.to_owned());
        let size = (self.dereferenceable > 0)
            .then(|| format!("dereferenceable({})", self.dereferenceable));
        f.write_str(&set.chain(size).collect::<Vec<_>>().join(" "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tag(text: &str) -> TypeTag {
        text.parse().unwrap()
    }

    #[test]
    fn tags_alias_only_along_one_path() {
        assert!(tag("int").may_alias(&tag("int/P.x")) && tag("int/P.x").may_alias(&tag("int")));
        assert!(!tag("int/P.x").may_alias(&tag("int/P.y")) && !tag("int").may_alias(&tag("int8")));
        assert_eq!(tag("int/P.x").common_ancestor(&tag("int/P.y")), Some(tag("int")));
        assert_eq!(tag("int").common_ancestor(&tag("int8")), None);
    }

    #[test]
    fn text_round_trips_and_faults_name_their_word() {
        let text = "noalias nonnull dereferenceable(16)";
        assert_eq!(text.parse::<Attributes>().unwrap().to_string(), text);
        assert!("noalias pure".parse::<Attributes>().unwrap_err().to_string().contains("`pure`"));
        assert!("int//x".parse::<TypeTag>().is_err());
    }
}

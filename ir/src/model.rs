//! What a call of a function does, as data. `docs/models.md` defines the notation.

use std::fmt;
use std::str::FromStr;

use crate::library::modelled_name;

/// Where an [`Operand`] starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Root {
    /// `N`: an argument, counted from 0.
    Arg(u8),
    /// `N..`: that argument and each one after it.
    ArgsFrom(u8),
    /// `result`: what the call returns.
    Result,
    /// `library`: the address of memory that the library owns, such as a stream or `errno`.
    Library,
}

/// A value at a call, or with each leading `*` what is stored behind it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Operand {
    /// The value to start from.
    pub root: Root,
    /// How many loads lead from the root to the operand.
    pub depth: u8,
}

/// What a new allocation holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Contents {
    /// Arbitrary bytes, which a program does not rely on.
    Uninitialized,
    /// Zeros.
    Zeroed,
    /// Whatever the allocator put there, addresses included.
    Unknown,
}

/// One clause of a [`Model`]. Numbers are positions of arguments.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Effect {
    /// `allocates(CONTENTS)`: the result is a new object, or null.
    Allocates(Contents),
    /// `allocates-at(A)`: the address of a new, uninitialized object may be stored at this argument.
    AllocatesAt(u8),
    /// `size(A)` or `size(A,B)`: the new object's size is the product of these arguments.
    Size(Vec<u8>),
    /// `align(A)`: the new object's alignment.
    Align(u8),
    /// `collected`: a collector frees the new object, and may read and move it until then.
    Collected,
    /// `reallocates(A)`: the result is the object of this argument, resized and perhaps moved.
    Reallocates(u8),
    /// `frees(A)`: the object of this argument ends.
    Frees(u8),
    /// `reads(X,...)`: memory at these addresses may be read.
    Reads(Vec<Operand>),
    /// `writes(X,...)`: memory at these addresses may be written.
    Writes(Vec<Operand>),
    /// `keeps(X,...)`: these values go to unknown code.
    Keeps(Vec<Operand>),
    /// `copies(TO,FROM,LENGTH)`: exactly what `memmove` does.
    Copies([u8; 3]),
    /// `fills(TO,BYTE,LENGTH)`: exactly what `memset` does.
    Fills([u8; 3]),
    /// `returns(A)`: the result is this argument.
    Returns(u8),
    /// `returns(number)`: the result is a count or a verdict, from which no address can be rebuilt.
    ReturnsNumber,
    /// `derives(X,Y,...)`: `X` may be computed from the others, as an address into their objects.
    Derives(Vec<Operand>),
    /// `calls(F,A,...)`: argument `F` is called with addresses into the objects of the others.
    Calls(Vec<u8>),
    /// `formats(F,X)`: argument `F` is a `printf` format for the values `X`.
    Formats(u8, Operand),
    /// `noreturn`: the call does not return.
    NoReturn,
    /// `returns-twice`: the call is like `setjmp`.
    ReturnsTwice,
    /// `unwinds`: the call may leave by an exception or a `longjmp`.
    Unwinds,
    /// `sets-errno`: the call may set `errno`, but only if memory runs out.
    SetsErrno,
    /// `is(NAME)`, alone: the function is that one of the C library, and has its built-in model.
    Is(&'static str),
}

/// What the symbols of a module show of how it stands to the C library.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Hosting {
    /// It exports one of the simple functions that all the others use, such as `memcpy`.
    pub replaces_leaves: bool,
    /// It exports some other part of the library, such as `malloc`, or gives the library hooks.
    pub is_called_back: bool,
    /// It is all of a program but the C library: it exports only `main`, and every import is known.
    pub is_standalone: bool,
    /// It imports a function that can read what went to a stream.
    pub reads_streams: bool,
    /// It imports a function that installs a signal handler.
    pub installs_handlers: bool,
    /// It imports a function that opens a file.
    pub opens_files: bool,
}

/// All that a call of a function does. With no clauses (`pure`) it touches no memory and returns.
///
/// Unless a clause says what the result is, it may be computed from any argument and all that is read.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Model {
    effects: Vec<Effect>,
}

/// A model's text was not understood.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{clause}` is not a clause of a model: {cause}")]
pub struct ModelError {
    clause: String,
    cause: &'static str,
}

impl Model {
    /// The clauses, in the order written.
    pub fn effects(&self) -> &[Effect] {
        &self.effects
    }

    /// Whether the model has this clause.
    pub fn has(&self, effect: &Effect) -> bool {
        self.effects.contains(effect)
    }

    /// The function of the C library that the model names, if it is of the form `is(NAME)`.
    pub fn library_function(&self) -> Option<&'static str> {
        match self.effects[..] {
            [Effect::Is(name)] => Some(name),
            _ => None,
        }
    }

    /// What a new object holds, if this is an allocator.
    pub fn allocates(&self) -> Option<Contents> {
        self.effects.iter().find_map(|effect| match effect {
            Effect::Allocates(contents) => Some(*contents),
            _ => None,
        })
    }

    /// Whether the call may fail to return, or let unknown code look at memory.
    pub fn may_stop(&self) -> bool {
        use Effect::{Collected, Keeps, NoReturn, ReturnsTwice, Unwinds};
        let stops = |it| matches!(it, &(Collected | Keeps(_) | NoReturn | ReturnsTwice | Unwinds));
        self.effects.iter().any(stops)
    }

    /// How many arguments a call needs for the model to make sense.
    pub fn arity(&self) -> usize {
        let operands = self.effects.iter().flat_map(|effect| effect.spelling().1);
        let needed = operands.map(|operand| match operand.root {
            Root::Arg(index) => usize::from(index) + 1,
            _ => 0,
        });
        needed.max().unwrap_or(0)
    }
}

const CONTENTS: [(&str, Contents); 3] = [
    ("allocates(uninitialized)", Contents::Uninitialized),
    ("allocates(zeroed)", Contents::Zeroed),
    ("allocates(unknown)", Contents::Unknown),
];

impl Effect {
    fn spelling(&self) -> (&'static str, Vec<Operand>) {
        let args = |indices: &[u8]| -> Vec<_> {
            indices.iter().map(|&index| Operand { root: Root::Arg(index), depth: 0 }).collect()
        };
        match self {
            Self::Allocates(contents) => (CONTENTS[*contents as usize].0, vec![]),
            Self::AllocatesAt(arg) => ("allocates-at", args(&[*arg])),
            Self::Size(factors) => ("size", args(factors)),
            Self::Align(arg) => ("align", args(&[*arg])),
            Self::Collected => ("collected", vec![]),
            Self::Reallocates(arg) => ("reallocates", args(&[*arg])),
            Self::Frees(arg) => ("frees", args(&[*arg])),
            Self::Reads(operands) => ("reads", operands.clone()),
            Self::Writes(operands) => ("writes", operands.clone()),
            Self::Keeps(operands) => ("keeps", operands.clone()),
            Self::Copies(indices) => ("copies", args(indices)),
            Self::Fills(indices) => ("fills", args(indices)),
            Self::Returns(arg) => ("returns", args(&[*arg])),
            Self::ReturnsNumber => ("returns(number)", vec![]),
            Self::Derives(operands) => ("derives", operands.clone()),
            Self::Calls(indices) => ("calls", args(indices)),
            Self::Formats(format, values) => {
                ("formats", [args(&[*format]), vec![*values]].concat())
            }
            Self::NoReturn => ("noreturn", vec![]),
            Self::ReturnsTwice => ("returns-twice", vec![]),
            Self::Unwinds => ("unwinds", vec![]),
            Self::SetsErrno => ("sets-errno", vec![]),
            Self::Is(_) => ("is", vec![]),
        }
    }

    fn parse(clause: &str) -> Result<Self, &'static str> {
        if let Some(&(_, contents)) = CONTENTS.iter().find(|(text, _)| *text == clause) {
            return Ok(Self::Allocates(contents));
        }
        let (word, operands) = match clause.split_once('(') {
            Some(("returns", "number)")) => return Ok(Self::ReturnsNumber),
            Some(("is", rest)) => {
                let name = rest.strip_suffix(')').and_then(modelled_name);
                return name.map(Self::Is).ok_or("expected a function that has a built-in model");
            }
            Some(("allocates", _)) => return Err("expected uninitialized, zeroed or unknown"),
            Some((word, rest)) => {
                let list =
                    rest.strip_suffix(')').ok_or("expected `)`, with no spaces before it")?;
                (word, list.split(',').map(Operand::parse).collect::<Result<Vec<_>, _>>()?)
            }
            None => (clause, Vec::new()),
        };
        let position = |operand: &Operand| match *operand {
            Operand { root: Root::Arg(index), depth: 0 } => Ok(index),
            _ => Err("expected the position of an argument"),
        };
        let positions = || operands.iter().map(position).collect::<Result<Vec<_>, _>>();
        Ok(match (word, operands.as_slice()) {
            ("allocates-at", [arg]) => Self::AllocatesAt(position(arg)?),
            ("size", [_] | [_, _]) => Self::Size(positions()?),
            ("align", [arg]) => Self::Align(position(arg)?),
            ("collected", []) => Self::Collected,
            ("reallocates", [arg]) => Self::Reallocates(position(arg)?),
            ("frees", [arg]) => Self::Frees(position(arg)?),
            ("reads", [_, ..]) => Self::Reads(operands),
            ("writes", [_, ..]) => Self::Writes(operands),
            ("keeps", [_, ..]) => Self::Keeps(operands),
            ("copies", [a, b, c]) => Self::Copies([position(a)?, position(b)?, position(c)?]),
            ("fills", [a, b, c]) => Self::Fills([position(a)?, position(b)?, position(c)?]),
            ("returns", [arg]) => Self::Returns(position(arg)?),
            ("derives", [_, _, ..]) => Self::Derives(operands),
            ("calls", [_, ..]) => Self::Calls(positions()?),
            ("formats", [format, values]) => Self::Formats(position(format)?, *values),
            ("noreturn", []) => Self::NoReturn,
            ("returns-twice", []) => Self::ReturnsTwice,
            ("unwinds", []) => Self::Unwinds,
            ("sets-errno", []) => Self::SetsErrno,
            _ => return Err("unknown word, or the wrong number of operands"),
        })
    }
}

impl Operand {
    fn parse(text: &str) -> Result<Self, &'static str> {
        const EXPECTED: &str = "an operand is N, N.., result or library, after any number of `*`";
        let name = text.trim_start_matches('*');
        let depth = u8::try_from(text.len() - name.len()).map_err(|_| EXPECTED)?;
        let root = match (name, name.strip_suffix("..")) {
            ("result", _) => Root::Result,
            ("library", _) => Root::Library,
            (_, Some(first)) => Root::ArgsFrom(first.parse().map_err(|_| EXPECTED)?),
            (index, None) => Root::Arg(index.parse().map_err(|_| EXPECTED)?),
        };
        Ok(Self { root, depth })
    }
}

impl FromStr for Model {
    type Err = ModelError;

    fn from_str(text: &str) -> Result<Self, ModelError> {
        let fault = |clause: &str, cause| ModelError { clause: clause.to_owned(), cause };
        let effects = match text.trim() {
            "" => return Err(fault("", "write `pure` for a function with no effects")),
            "pure" => Vec::new(),
            _ => (text.split_whitespace())
                .map(|clause| Effect::parse(clause).map_err(|cause| fault(clause, cause)))
                .collect::<Result<_, _>>()?,
        };
        if effects.len() > 1 && effects.iter().any(|effect| matches!(effect, Effect::Is(_))) {
            return Err(fault(text.trim(), "`is` goes with no other clause"));
        }
        Ok(Self { effects })
    }
}

impl fmt::Display for Operand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&"*".repeat(self.depth.into()))?;
        match self.root {
            Root::Arg(index) => write!(f, "{index}"),
            Root::ArgsFrom(first) => write!(f, "{first}.."),
            Root::Result => f.write_str("result"),
            Root::Library => f.write_str("library"),
        }
    }
}

impl fmt::Display for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(name) = self.library_function() {
            return write!(f, "is({name})");
        }
        let clauses: Vec<_> = (self.effects.iter().map(Effect::spelling))
            .map(|(word, operands)| {
                let list: Vec<_> = operands.iter().map(Operand::to_string).collect();
                if list.is_empty() {
                    word.to_owned()
                } else {
                    format!("{word}({})", list.join(","))
                }
            })
            .collect();
        if clauses.is_empty() { f.write_str("pure") } else { f.write_str(&clauses.join(" ")) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_round_trips() {
        for text in [
            "pure",
            "is(pow)",
            "allocates(zeroed) size(0,1) collected",
            "reads(0,**3) formats(1,2..) derives(result,library) copies(0,1,2) noreturn",
        ] {
            assert_eq!(text.parse::<Model>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn faults_name_their_clause() {
        for clause in [
            "frees(*0)",
            "allocates(dirty)",
            "reads(0",
            "copies(0,1)",
            "sings",
            "is(sings)",
            "is(pow)",
        ] {
            let error = format!("reads(0) {clause}").parse::<Model>().unwrap_err();
            assert!(error.to_string().contains(clause), "{error}");
        }
    }
}

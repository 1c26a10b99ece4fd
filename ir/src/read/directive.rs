//! The `;!` lines, which say what CLIF cannot: linkage, data and models.

use std::str::FromStr;
use std::sync::Arc;

use super::error::ReadError;
use super::source::At;
use crate::{
    Assumption, Attributes, DataObject, FunctionAttribute, LibraryModels, Linkage, Model, Name,
    Position,
};

const MAX_OBJECT_SIZE: u64 = 1 << 40;
const MAX_ALIGNMENT: u64 = 1 << 28;

const FORMS: [(&str, &str); 12] = [
    ("linkage", "NAME local|hidden|export|preemptible"),
    ("data", "NAME size=N align=N [readonly] [tls]"),
    ("bytes", "NAME+OFFSET HEX"),
    ("reloc", "NAME+OFFSET TARGET[+ADDEND]"),
    ("symbol", "NAME \"TEXT\""),
    ("model", "NAME CLAUSES..."),
    ("body", "IMPORT FUNCTION"),
    ("param", "NAME POSITION ATTRIBUTES..."),
    ("result", "NAME POSITION ATTRIBUTES..."),
    ("attribute", "NAME ATTRIBUTES..."),
    ("assume", "NAME..."),
    ("library", "none|libcalls|all"),
];

/// What follows a `;!`.
pub(super) enum Line {
    Assume(Vec<Assumption>),
    Library(LibraryModels),
    Directive(Directive),
}

/// One thing that a file says of one name.
pub(super) struct Directive {
    pub(super) name: Name,
    pub(super) says: Says,
}

pub(super) enum Says {
    Linkage(Linkage),
    Data(DataObject),
    Bytes { offset: u64, bytes: Vec<u8> },
    Reloc { offset: u64, target: Name, addend: i64 },
    LinkName(Arc<str>),
    Model(Arc<Model>),
    Body(Name),
    Attributes(Position, Attributes),
    FunctionAttributes(Vec<FunctionAttribute>),
}

/// To skip a directive that is in the wrong place would change the program in silence.
pub(super) fn refuse_if_misplaced(at: At, comment: &str) -> Result<(), ReadError> {
    match comment.strip_prefix(";!").map(Line::from_str) {
        Some(Ok(_)) => Err(at.error("a directive starts in the first column, outside functions")),
        _ => Ok(()),
    }
}

impl FromStr for Line {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (keyword, rest) = first_word(text);
        let Some((_, form)) = FORMS.iter().find(|(known, _)| *known == keyword) else {
            let known = FORMS.map(|(keyword, _)| keyword).join(", ");
            return Err(format!("unknown directive `{keyword}`: expected one of {known}"));
        };
        let wrong_form = || format!("expected `;! {keyword} {form}`");
        if keyword == "assume" {
            let names = words(rest).map(|name| name.parse::<Assumption>());
            let made: Vec<_> = names.collect::<Result<_, _>>().map_err(|e| e.to_string())?;
            return if made.is_empty() { Err(wrong_form()) } else { Ok(Self::Assume(made)) };
        }
        if keyword == "library" {
            let choice = words(rest).collect::<Vec<_>>().join(" ");
            return LibraryModels::parse(&choice).map(Self::Library).ok_or_else(wrong_form);
        }
        let (subject, quoted) = first_word(rest);
        let operands = quoted.split(';').next().unwrap_or_default().trim();
        if operands.is_empty() {
            return Err(wrong_form());
        }
        let (name, offset) = match keyword {
            "bytes" | "reloc" => subject.split_once('+').ok_or_else(wrong_form)?,
            _ => (subject, "0"),
        };
        let name = match Name::parse_address(name) {
            Some(address) if matches!(keyword, "model" | "body") => address,
            _ => parse_name(name)?,
        };
        let offset = number("offset", offset)?;
        let says = match keyword {
            "linkage" => Says::Linkage(
                Linkage::parse(operands)
                    .ok_or_else(|| format!("unknown linkage `{operands}`: {}", wrong_form()))?,
            ),
            "data" => Says::Data(data(operands)?.ok_or_else(wrong_form)?),
            "bytes" => Says::Bytes { offset, bytes: hex(operands)? },
            "reloc" => {
                let (target, addend) =
                    operands.split_at(operands.find(['+', '-']).unwrap_or(operands.len()));
                let addend = if addend.is_empty() { 0 } else { number("addend", addend)? };
                Says::Reloc { offset, target: parse_name(target)?, addend }
            }
            "param" | "result" => {
                let (index, attributes) = first_word(operands);
                let index =
                    index.parse().ok().filter(|_| !attributes.is_empty()).ok_or_else(wrong_form)?;
                let position = if keyword == "param" {
                    Position::Param(index)
                } else {
                    Position::Result(index)
                };
                Says::Attributes(
                    position,
                    Attributes::from_str(attributes).map_err(|e| e.to_string())?,
                )
            }
            "body" => Says::Body(parse_name(operands)?),
            "symbol" => Says::LinkName(link_name(quoted).ok_or_else(wrong_form)?.into()),
            "attribute" => {
                let attributes = words(operands).map(FunctionAttribute::from_str);
                Says::FunctionAttributes(
                    attributes.collect::<Result<_, _>>().map_err(|e| e.to_string())?,
                )
            }
            _ => Says::Model(Arc::new(Model::from_str(operands).map_err(|e| e.to_string())?)),
        };
        Ok(Self::Directive(Directive { name, says }))
    }
}

/// The words before any comment, with spaces or commas between them.
fn words(text: &str) -> impl Iterator<Item = &str> {
    let list = text.split(';').next().unwrap_or_default();
    list.split(|c: char| c == ',' || c.is_whitespace()).filter(|word| !word.is_empty())
}

fn first_word(text: &str) -> (&str, &str) {
    let text = text.trim_start();
    text.split_once(char::is_whitespace).unwrap_or((text, ""))
}

fn parse_name(text: &str) -> Result<Name, String> {
    Name::parse(text).ok_or_else(|| format!("`{text}` is not a name like `%name` or `u0:7`"))
}

fn number<T: FromStr>(what: &str, text: &str) -> Result<T, String> {
    text.parse().map_err(|_| format!("the {what} `{text}` is not a decimal number of 64 bits"))
}

/// The object that `attributes` describe, unless they lack its size or alignment.
fn data(attributes: &str) -> Result<Option<DataObject>, String> {
    let mut size = None;
    let mut align = None;
    let mut readonly = false;
    let mut tls = false;
    for attribute in attributes.split_whitespace() {
        match attribute.split_once('=') {
            Some(("size", text)) if size.is_none() => size = Some(number("size", text)?),
            Some(("align", text)) if align.is_none() => align = Some(number("alignment", text)?),
            None if attribute == "readonly" => readonly = true,
            None if attribute == "tls" => tls = true,
            _ => return Err(format!("unknown or repeated attribute `{attribute}`")),
        }
    }
    if let Some(size) = size.filter(|&size| size > MAX_OBJECT_SIZE) {
        return Err(format!("the size {size} is over the limit of {MAX_OBJECT_SIZE} bytes"));
    }
    let Some((size, align)) = size.zip(align) else { return Ok(None) };
    if !u64::is_power_of_two(align) || align > MAX_ALIGNMENT {
        return Err(format!("the alignment {align} is not a power of two up to {MAX_ALIGNMENT}"));
    }
    let mut data = DataObject::zeroed(size, align);
    data.readonly = readonly;
    data.tls = tls;
    Ok(Some(data))
}

fn hex(text: &str) -> Result<Vec<u8>, String> {
    let digit = |byte: &u8| char::from(*byte).to_digit(16);
    let byte = |pair: &[u8]| Some((digit(&pair[0])? << 4 | digit(pair.get(1)?)?) as u8);
    (text.as_bytes().chunks(2).map(byte).collect::<Option<_>>())
        .ok_or_else(|| "expected two hexadecimal digits for each byte, and no spaces".into())
}

/// All from the first quote to the last, with no escapes, so that a name may hold any text.
fn link_name(quoted: &str) -> Option<&str> {
    let (name, after) = quoted.trim().strip_prefix('"')?.rsplit_once('"')?;
    let is_whole = !name.is_empty() && !name.contains(char::REPLACEMENT_CHARACTER);
    (is_whole && (after.is_empty() || after.trim_start().starts_with(';'))).then_some(name)
}

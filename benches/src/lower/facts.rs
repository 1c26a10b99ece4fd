//! What LLVM IR promises that CLIF can be told: type tags, and attributes of parameters and results.

use std::collections::HashMap;

use anyhow::{Context, Result};
use clipo::ir::{Attributes, TypeTag};

use super::tokens::Tokens;

/// The numbered metadata of a module, each from after its `=`.
#[derive(Default)]
pub(super) struct Metadata<'t>(pub(super) HashMap<&'t str, Tokens<'t>>);

impl<'t> Metadata<'t> {
    /// The operands of a node, each as its last word.
    fn operands(&self, node: &str) -> Result<Vec<&'t str>> {
        let mut tokens = self.0.get(node).with_context(|| format!("no metadata {node}"))?.clone();
        tokens.expect("!")?;
        tokens.expect("{")?;
        tokens.list("}", |tokens| {
            tokens.eat("i64");
            Ok(tokens.next())
        })
    }

    /// The tag of the `!tbaa` among what is left of an access.
    ///
    /// LLVM lets two accesses alias if one's path, from its record down through the fields to its scalar
    /// and on to the root, takes in the other's. Backwards, that is a path in a tree of tags.
    pub(super) fn type_tag(&self, tokens: &mut Tokens<'t>) -> Result<Option<TypeTag>> {
        while !tokens.eat("!tbaa") {
            if tokens.next().is_empty() {
                return Ok(None);
            }
        }
        let access = self.operands(tokens.next())?;
        let mut node = *access.first().context("an empty tag")?;
        let mut offset: u64 = access.get(2).context("a tag has an offset")?.parse()?;
        let mut path = Vec::new();
        while path.len() < self.0.len() {
            let operands = self.operands(node)?;
            let (name, fields) = operands.split_first().context("a type has a name")?;
            let name = name.trim_start_matches('!').trim_matches('"');
            let start = |field: &[&str]| field[1].parse::<u64>().ok();
            let field =
                fields.chunks_exact(2).rfind(|field| start(field).is_some_and(|at| at <= offset));
            let Some(field) = field.filter(|_| name != "omnipotent char") else { break };
            let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            let is_record = fields.len() > 2 || name.is_empty();
            path.push(if is_record { format!("{name}.{offset}") } else { name });
            offset -= start(field).unwrap_or(0);
            node = field[0];
        }
        path.reverse();
        Ok((!path.is_empty()).then(|| path.join("/").parse()).transpose()?)
    }
}

/// The attributes that come next, up to the end of a parameter or the name of a function.
pub(super) fn attributes(mut tokens: Tokens<'_>) -> Attributes {
    let mut attributes = Attributes::default();
    loop {
        let word = tokens.next();
        let mut operands = Vec::new();
        if matches!(word, "" | "," | ")") || word.starts_with('@') {
            return attributes;
        }
        if tokens.eat("(") {
            operands.extend(
                std::iter::repeat_with(|| tokens.next()).take_while(|it| !matches!(*it, ")" | "")),
            );
        }
        match (word, &operands[..]) {
            ("noalias", _) => attributes.noalias = true,
            ("readonly" | "readnone", _) => attributes.readonly = true,
            ("nocapture", _) | ("captures", ["none"]) => attributes.nocapture = true,
            ("nonnull", _) => attributes.nonnull = true,
            ("dereferenceable", [size]) => attributes.dereferenceable = size.parse().unwrap_or(0),
            _ => {}
        }
    }
}

//! Reads S-expressions.

/// A word, or a list in parentheses.
#[derive(Debug)]
pub(crate) enum Expr {
    Word(String),
    List(Vec<Expr>),
}

impl Expr {
    /// Adds every word of the expression to `words`.
    pub(crate) fn collect_words<'e>(&'e self, words: &mut Vec<&'e str>) {
        match self {
            Self::Word(word) => words.push(word),
            Self::List(items) => items.iter().for_each(|item| item.collect_words(words)),
        }
    }
}

/// The top-level expressions of `source`. A comment runs from `;` to the end of its line.
pub(crate) fn parse(source: &str) -> Result<Vec<Expr>, &'static str> {
    let code: Vec<_> = source.lines().filter_map(|line| line.split(';').next()).collect();
    let spaced = code.join(" ").replace('(', " ( ").replace(')', " ) ");
    let mut outer = Vec::new();
    let mut current = Vec::new();
    for token in spaced.split_whitespace() {
        match token {
            "(" => outer.push(std::mem::take(&mut current)),
            ")" => {
                let list = std::mem::replace(&mut current, outer.pop().ok_or("an extra `)`")?);
                current.push(Expr::List(list));
            }
            word => current.push(Expr::Word(word.to_owned())),
        }
    }
    if outer.is_empty() { Ok(current) } else { Err("a missing `)`") }
}

//! The words and marks of one statement of LLVM IR.

use anyhow::{Context, Result, bail, ensure};

/// A cursor in a statement. A token is a slice of it, with any sigil and quotes; the end is `""`.
#[derive(Clone)]
pub(super) struct Tokens<'t> {
    rest: &'t str,
}

/// Words that promise something to an optimizer, or place a symbol, and can be left unused.
const HINTS: &str = "noundef nonnull noalias nocapture nofree readonly readnone writeonly immarg \
    returned allocptr allocalign dead_on_return captures range nofpclass dereferenceable \
    dereferenceable_or_null initializes inbounds nuw nsw nusw exact disjoint nneg samesign \
    dso_local unnamed_addr local_unnamed_addr tail notail";

impl<'t> Tokens<'t> {
    pub(super) fn new(text: &'t str) -> Self {
        Self { rest: text.trim_start() }
    }

    pub(super) fn peek(&self) -> &'t str {
        let bytes = self.rest.as_bytes();
        let is_word = |byte: &&u8| byte.is_ascii_alphanumeric() || b"%@!#$._-+".contains(byte);
        let mut length = bytes.iter().take_while(is_word).count();
        if bytes.get(length) == Some(&b'"') {
            let inside = &self.rest[length + 1..];
            length += 1 + inside.find('"').map_or(inside.len(), |end| end + 1);
        }
        match self.rest.chars().next() {
            None | Some(';') => "",
            Some(mark) => &self.rest[..length.max(mark.len_utf8())],
        }
    }

    pub(super) fn next(&mut self) -> &'t str {
        let token = self.peek();
        self.rest = self.rest[token.len()..].trim_start();
        token
    }

    pub(super) fn eat(&mut self, token: &str) -> bool {
        self.peek() == token && self.next() == token
    }

    pub(super) fn expect(&mut self, token: &str) -> Result<()> {
        ensure!(self.eat(token), "expected `{token}`, not `{}`", self.peek());
        Ok(())
    }

    pub(super) fn number(&mut self) -> Result<u64> {
        let token = self.next();
        token.parse().with_context(|| format!("expected a number, not `{token}`"))
    }

    /// The items of a list whose opening mark has been read, up to `close`.
    pub(super) fn list<T>(
        &mut self,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            if !items.is_empty() {
                self.expect(",")?;
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Skips hints. Any other attribute stays, and so is refused by whatever is read next.
    pub(super) fn skip_hints(&mut self) {
        loop {
            let word = self.peek();
            if self.eat("align") {
                self.next();
            } else if HINTS.split_whitespace().any(|hint| hint == word) {
                self.next();
                if !matches!(word, "inbounds" | "nuw" | "nusw") {
                    self.skip_parentheses();
                }
            } else {
                return;
            }
        }
    }

    fn skip_parentheses(&mut self) {
        let mut depth = usize::from(self.eat("("));
        while depth > 0 {
            match self.next() {
                "(" => depth += 1,
                ")" | "" => depth -= 1,
                _ => {}
            }
        }
    }

    /// The `, align N` that ends a definition. Only metadata may follow.
    pub(super) fn final_alignment(&mut self) -> Result<u64> {
        let mut align = 1;
        while self.eat(",") {
            match self.next() {
                "align" => align = self.number()?,
                metadata if metadata.starts_with('!') => break,
                other => bail!("`{other}` is not supported here"),
            }
        }
        Ok(align)
    }
}

/// The bytes of a string's token, such as `c"a\0A"`.
pub(super) fn string_bytes(token: &str) -> Result<Vec<u8>> {
    let inside = token.strip_prefix("c\"").and_then(|text| text.strip_suffix('"'));
    let mut rest = inside.context("the string does not end")?.as_bytes();
    let mut bytes = Vec::new();
    loop {
        let byte;
        (byte, rest) = match rest {
            [] => return Ok(bytes),
            [b'\\', b'\\', after @ ..] => (b'\\', after),
            [b'\\', high, low, after @ ..] => {
                (u8::from_str_radix(str::from_utf8(&[*high, *low])?, 16)?, after)
            }
            [plain, after @ ..] => (*plain, after),
        };
        bytes.push(byte);
    }
}

//! Just enough of a lexer to find old forms. Cranelift's own is private.

pub(super) struct Token<'t> {
    pub(super) start: usize,
    pub(super) text: &'t str,
}

/// Words, numbers with their signs, names, source locations and marks. Comments and strings are skipped.
pub(super) fn tokens(text: &str) -> impl Iterator<Item = Token<'_>> {
    let mut rest = text;
    std::iter::from_fn(move || {
        loop {
            rest = rest.trim_start();
            let is_in_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
            let length = match rest.chars().next()? {
                first @ (';' | '"') => {
                    rest = rest[1..].split_once(if first == ';' { '\n' } else { '"' })?.1;
                    continue;
                }
                '-' if rest.starts_with("->") => 2,
                first if is_in_word(first) || matches!(first, '%' | '@' | '+' | '-') => {
                    rest.len() - rest[1..].trim_start_matches(is_in_word).len()
                }
                first => first.len_utf8(),
            };
            let token = Token { start: text.len() - rest.len(), text: &rest[..length] };
            rest = &rest[length..];
            return Some(token);
        }
    })
}

/// The number of a word like `v12`, which starts with `prefix`.
pub(super) fn number_of(word: &str, prefix: &str) -> Option<u32> {
    word.strip_prefix(prefix)?.parse().ok()
}

//! Just enough of WGSL's grammar to find things in source that naga has not parsed yet.

/// The operators of two characters that expressions have.
const PAIRS: [&str; 8] = ["<<", ">>", "<=", ">=", "==", "!=", "&&", "||"];

pub struct Token<'a> {
    /// Its byte offset.
    pub at: usize,
    pub text: &'a str,
}

/// Beyond ASCII, valid WGSL has only blank space and the characters of names.
fn is_in_word(c: char) -> bool {
    c == '_' || c.is_ascii_alphanumeric() || !c.is_ascii() && !is_blank(c)
}

fn is_blank(c: char) -> bool {
    c.is_whitespace() || matches!(c, '\u{200e}' | '\u{200f}')
}

/// Whether a token is a name or a keyword.
pub fn is_name(token: &str) -> bool {
    token.starts_with(|c: char| is_in_word(c) && !c.is_ascii_digit())
}

/// The length of the name or number that `text` starts with, or 0.
fn word_length(text: &str) -> usize {
    text.find(|c: char| !is_in_word(c)).unwrap_or(text.len())
}

/// The length of the comment that `text` starts with, or 0.
fn comment_length(text: &str) -> usize {
    if text.starts_with("//") {
        let ends_line = |c| matches!(c, '\n'..='\r' | '\u{85}' | '\u{2028}' | '\u{2029}');
        return text.find(ends_line).unwrap_or(text.len());
    }
    if !text.starts_with("/*") {
        return 0;
    }
    let (bytes, mut at, mut depth) = (text.as_bytes(), 2, 1);
    while depth > 0 && at < bytes.len() {
        let (change, step) = match bytes[at..] {
            [b'/', b'*', ..] => (1, 2),
            [b'*', b'/', ..] => (-1, 2),
            _ => (0, 1),
        };
        depth += change;
        at += step;
    }
    at
}

/// The length of the number that `text` starts with, point and exponent included, or 0.
fn number_length(text: &str) -> usize {
    if !text.strip_prefix('.').unwrap_or(text).starts_with(|c: char| c.is_ascii_digit()) {
        return 0;
    }
    let exponent: &[u8] = if text.starts_with("0x") || text.starts_with("0X") { b"pP" } else { b"eE" };
    let goes_on = |pair: &[u8]| match pair[1] {
        b'+' | b'-' => exponent.contains(&pair[0]),
        next => next == b'.' || next.is_ascii_alphanumeric(),
    };
    1 + text.as_bytes().windows(2).take_while(|pair| goes_on(pair)).count()
}

/// The offset of each comment that starts with `//`, and what follows that on its line.
pub fn line_comments(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let mut next = 0;
    std::iter::from_fn(move || {
        loop {
            let at = next + text[next..].find('/')?;
            next = at + comment_length(&text[at..]).max(1);
            if let Some(comment) = text.get(at..next)?.strip_prefix("//") {
                return Some((at, comment));
            }
        }
    })
}

pub fn tokens(text: &str) -> Vec<Token<'_>> {
    let (mut all, mut at) = (Vec::new(), 0);
    while let Some(first) = text[at..].chars().next() {
        let (rest, comment) = (&text[at..], comment_length(&text[at..]));
        let is_pair = PAIRS.iter().any(|pair| rest.starts_with(pair));
        let symbol = if is_pair { 2 } else { first.len_utf8() };
        let length = comment.max(word_length(rest)).max(number_length(rest)).max(symbol);
        if comment == 0 && !is_blank(first) {
            all.push(Token { at, text: &rest[..length] });
        }
        at += length;
    }
    all
}

//! Refuses source that would overflow the stack in naga, before naga sees it.
//!
//! naga limits nested brackets, but recurses without limit over operator chains and `else if` chains, and a stack
//! overflow cannot be caught.

/// The largest source, in bytes.
pub const MAX_SOURCE_BYTES: usize = 4 << 20;
/// The most operator characters on the way down to any operand of an expression.
const MAX_OPERATORS: u32 = 4096;
/// The most `else` branches around any statement.
const MAX_BRANCHES: u32 = 512;

/// Counts along the path from the outermost bracket to the current one.
#[derive(Default)]
struct Depth {
    outer: Vec<u32>,
    total: u32,
}

impl Depth {
    fn open(&mut self) {
        self.outer.push(self.total);
    }

    fn restart(&mut self) {
        self.total = self.outer.last().copied().unwrap_or(0);
    }

    fn close(&mut self) {
        self.total = self.outer.pop().unwrap_or(0);
    }
}

/// Gives the byte offset and the description of the first chain that is too long.
pub fn find_overlong_chain(source: &str) -> Option<(usize, String)> {
    let (mut operators, mut branches) = (Depth::default(), Depth::default());
    let mut after_else = false;
    let mut at = 0;
    while let Some(first) = source[at..].chars().next() {
        let rest = &source[at..];
        let comment = comment_length(rest);
        let word = word_length(rest);
        if comment == 0 && !is_blank(first) {
            match (first, &rest[..word]) {
                (_, "else") => branches.total += 1,
                (_, "if") if !after_else => branches.restart(),
                ('{', _) => branches.open(),
                ('}', _) => branches.close(),
                ('(', _) => operators.open(),
                ('[', _) => {
                    operators.total += 1;
                    operators.open();
                }
                (')' | ']', _) => operators.close(),
                ('+' | '-' | '*' | '/' | '%' | '&' | '|' | '^' | '!' | '~' | '.', _) => operators.total += 1,
                _ => {}
            }
            if matches!(first, ';' | ',' | '{' | '}') {
                operators.restart();
            }
            after_else = &rest[..word] == "else";
        }
        if operators.total > MAX_OPERATORS {
            return Some((
                at,
                format!("an expression chains more than {MAX_OPERATORS} operators; split it with `let`"),
            ));
        }
        if branches.total > MAX_BRANCHES {
            return Some((at, format!("more than {MAX_BRANCHES} `else` branches are chained; use a `switch`")));
        }
        at += comment.max(word).max(first.len_utf8());
    }
    None
}

/// Beyond ASCII, valid WGSL has only blank space and the characters of names.
fn is_in_word(c: char) -> bool {
    c == '_' || c.is_ascii_alphanumeric() || !c.is_ascii() && !is_blank(c)
}

pub fn is_blank(c: char) -> bool {
    c.is_whitespace() || matches!(c, '\u{200e}' | '\u{200f}')
}

/// The length of the name or number that `text` starts with, or 0.
pub fn word_length(text: &str) -> usize {
    text.find(|c: char| !is_in_word(c)).unwrap_or(text.len())
}

/// The length of the comment that `text` starts with, or 0.
pub fn comment_length(text: &str) -> usize {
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

#[cfg(test)]
mod tests {
    use super::find_overlong_chain;

    #[test]
    fn long_chains_are_found() {
        assert!(find_overlong_chain(&format!("let x = a{};", " + f(a, b)".repeat(5000))).is_some());
        assert!(find_overlong_chain(&format!("if a {{}}{}", " else /**/ if b { if c {} }".repeat(600))).is_some());
    }

    #[test]
    fn long_lists_and_comments_are_not_chains() {
        assert_eq!(find_overlong_chain(&format!("const t = array({});", "-1.0, ".repeat(10_000))), None);
        assert_eq!(find_overlong_chain(&"if a { x += 1; } else { x -= 1; }".repeat(10_000)), None);
        assert_eq!(find_overlong_chain(&format!("// {0}\n/* é /* */ {0} */", "-".repeat(10_000))), None);
    }
}

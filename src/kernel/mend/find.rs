//! Finds the zero values of a source, and the declarations that they depend on.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::kernel::tokens::{Token, tokens, zero_value_end};

/// A source's zero values, written so that they mean the same outside their functions.
#[derive(Default)]
pub struct Found {
    /// What all the new names start with. The source has no such word.
    pub prefix: String,
    /// Each different one.
    pub zeros: Vec<String>,
    /// Where one is to be replaced, and which.
    pub uses: Vec<(Range<usize>, usize)>,
    /// The directives, and the declarations outside functions that they need.
    pub globals: String,
    /// Copies, under new names, of the constants inside functions that they need.
    pub locals: String,
}

impl Found {
    pub fn in_source(text: &str) -> Self {
        let tokens = tokens(text);
        let mut finder = Finder::new(text, &tokens);
        finder.scan();
        finder.gather()
    }

    pub fn name(&self, zero: usize) -> String {
        format!("{}z{zero}", self.prefix)
    }
}

struct Finder<'a> {
    tokens: &'a [Token<'a>],
    /// The names that the source gives to types, and to functions.
    types: BTreeSet<&'a str>,
    functions: BTreeSet<&'a str>,
    /// For each name, the copies of the local constants in scope that have it, outermost first.
    locals: BTreeMap<&'a str, Vec<String>>,
    /// The text of each type and constant, by its name or its copy's.
    declarations: BTreeMap<String, String>,
    numbers: BTreeMap<String, usize>,
    found: Found,
}

impl<'a> Finder<'a> {
    fn new(text: &str, tokens: &'a [Token<'a>]) -> Self {
        let named_after = |keywords: &[&str]| {
            tokens.windows(2).filter(|pair| keywords.contains(&pair[0].text)).map(|pair| pair[1].text).collect()
        };
        let stems: BTreeSet<&str> = text.split("zero").filter_map(|rest| Some(rest.split_once('_')?.0)).collect();
        let unused = (0..).find(|number: &u32| !stems.contains(number.to_string().as_str())).unwrap_or_default();
        Self {
            tokens,
            types: named_after(&["alias", "struct"]),
            functions: named_after(&["fn"]),
            locals: BTreeMap::new(),
            declarations: BTreeMap::new(),
            numbers: BTreeMap::new(),
            found: Found { prefix: format!("zero{unused}_"), ..Found::default() },
        }
    }

    fn text(&self, at: usize) -> &'a str {
        self.tokens.get(at).map_or("", |token| token.text)
    }

    /// The token after the zero value that starts at `at`, if one does and its type may hold vectors.
    fn zero_at(&self, at: usize) -> Option<usize> {
        let word = self.text(at);
        let shape = word.trim_end_matches(['f', 'h', 'i', 'u']).as_bytes();
        let built_in = matches!(shape, b"array" | [b'v', b'e', b'c', b'2'..=b'4'] | [b'm', b'a', b't', _, b'x', _]);
        let is_type = !self.functions.contains(word) && (built_in || self.types.contains(word));
        is_type.then(|| zero_value_end(self.tokens, at))?
    }

    fn scan(&mut self) {
        // For each open scope, the constants declared in it, and whether it is the head of a `for`.
        let mut scopes: Vec<(Vec<&str>, bool)> = Vec::new();
        let (mut at, mut is_folded, mut start) = (0, false, None);
        while at < self.tokens.len() {
            match self.text(at) {
                "let" => is_folded = true,
                "const" | "alias" | "struct" => (is_folded, start) = (true, Some(at)),
                "enable" if scopes.is_empty() => start = Some(at),
                "for" | "{" => scopes.push((Vec::new(), self.text(at) == "for")),
                "}" => {
                    let count = 1 + usize::from(scopes.iter().rev().nth(1).is_some_and(|scope| scope.1));
                    for name in scopes.drain(scopes.len().saturating_sub(count)..).flat_map(|scope| scope.0) {
                        self.locals.entry(name).or_default().pop();
                    }
                }
                _ => {}
            }
            if matches!(self.text(at), ";" | "}") {
                is_folded = false;
                start
                    .take()
                    .into_iter()
                    .for_each(|start| self.declare(start..at + 1, scopes.last_mut().map(|it| &mut it.0)));
            }
            let Some(end) = self.zero_at(at) else {
                at += 1;
                continue;
            };
            // A value that goes straight into a variable or out of a function is not taken apart.
            if !is_folded && matches!(self.text(at.wrapping_sub(1)), "=" | "return") && self.text(end) == ";" {
                at += 1;
                continue;
            }
            let number = self.number(at..end);
            self.found.uses.push((self.tokens[at].at..self.tokens[end - 1].at + 1, number));
            at = end;
        }
    }

    fn declare(&mut self, tokens: Range<usize>, scope: Option<&mut Vec<&'a str>>) {
        let (keyword, name, rest) =
            (self.text(tokens.start), self.text(tokens.start + 1), self.portable(tokens.start + 2..tokens.end));
        let mut key = name.to_owned();
        if let Some(scope) = scope {
            key = format!("{}c{}", self.found.prefix, self.declarations.len());
            self.locals.entry(name).or_default().push(key.clone());
            scope.push(name);
        }
        let text = format!("\n{keyword} {key} {rest}");
        if keyword == "enable" { self.found.globals += &text } else { _ = self.declarations.insert(key, text) }
    }

    /// Keeps the declarations that the zero values need.
    fn gather(mut self) -> Found {
        let mut pending = self.found.zeros.clone();
        while let Some(text) = pending.pop() {
            for (name, text) in text.split(' ').filter_map(|word| self.declarations.remove_entry(word)) {
                let is_local = name.starts_with(&self.found.prefix);
                *if is_local { &mut self.found.locals } else { &mut self.found.globals } += &text;
                pending.push(text);
            }
        }
        self.found
    }

    fn number(&mut self, zero: Range<usize>) -> usize {
        let spelling = format!("{} {}", self.text(zero.start), self.portable(zero.start + 1..zero.end));
        *self.numbers.entry(spelling).or_insert_with_key(|spelling| {
            self.found.zeros.push(spelling.clone());
            self.found.zeros.len() - 1
        })
    }

    /// Some tokens, with the new names in place of their zero values and local constants.
    fn portable(&mut self, mut range: Range<usize>) -> String {
        let mut words = Vec::new();
        while let Some(at) = range.next() {
            let local = self.locals.get(self.text(at)).and_then(|all| all.last()).filter(|_| self.text(at - 1) != ".");
            words.push(match (local.cloned(), self.zero_at(at)) {
                (Some(copy), _) => copy,
                (None, Some(end)) => {
                    range.start = end;
                    let number = self.number(at..end);
                    self.found.name(number)
                }
                (None, None) => self.text(at).to_owned(),
            });
        }
        words.join(" ")
    }
}

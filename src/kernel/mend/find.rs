//! Finds the zero values of a source, and the declarations that they depend on.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::WHAT;
use crate::kernel::tokens::{Token, tokens, zero_value_end};
use crate::reserve::{Grow, GrowMap, collected, list_of, text_of};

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
    types: FxHashSet<&'a str>,
    functions: FxHashSet<&'a str>,
    /// For each name, the copies of the local constants in scope that have it, outermost first.
    locals: FxHashMap<&'a str, Vec<String>>,
    /// The text of each type and constant, by its name or its copy's.
    declarations: FxHashMap<String, String>,
    numbers: FxHashMap<String, usize>,
    found: Found,
}

impl<'a> Finder<'a> {
    fn new(text: &str, tokens: &'a [Token<'a>]) -> Self {
        let named_after = |keywords: &[&str]| {
            collected(tokens.windows(2).filter(|pair| keywords.contains(&pair[0].text)).map(|pair| pair[1].text), WHAT)
        };
        let stems: FxHashSet<_> = collected(text.split("zero").filter_map(|rest| Some(rest.split_once('_')?.0)), WHAT);
        let unused = (0..).find(|number: &u32| !stems.contains(number.to_string().as_str())).unwrap_or_default();
        Self {
            tokens,
            types: named_after(&["alias", "struct"]),
            functions: named_after(&["fn"]),
            locals: FxHashMap::default(),
            declarations: FxHashMap::default(),
            numbers: FxHashMap::default(),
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
                "for" | "{" => scopes.add((Vec::new(), self.text(at) == "for"), WHAT),
                "}" => {
                    let count = 1 + usize::from(scopes.iter().rev().nth(1).is_some_and(|scope| scope.1));
                    for name in scopes.drain(scopes.len().saturating_sub(count)..).flat_map(|scope| scope.0) {
                        self.locals.get_mut(name).and_then(Vec::pop);
                    }
                }
                _ => {}
            }
            if matches!(self.text(at), ";" | "}") {
                is_folded = false;
                if let Some(start) = start.take() {
                    self.declare(start..at + 1, scopes.last_mut().map(|it| &mut it.0));
                }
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
            self.found.uses.add((self.tokens[at].at..self.tokens[end - 1].at + 1, number), WHAT);
            at = end;
        }
    }

    fn declare(&mut self, tokens: Range<usize>, scope: Option<&mut Vec<&'a str>>) {
        let (keyword, name, rest) =
            (self.text(tokens.start), self.text(tokens.start + 1), self.portable(tokens.start + 2..tokens.end));
        let mut key = name.to_owned();
        if let Some(scope) = scope {
            key = format!("{}c{}", self.found.prefix, self.declarations.len());
            self.locals.slot(name, WHAT).or_default().add(key.clone(), WHAT);
            scope.add(name, WHAT);
        }
        let text = text_of(format_args!("\n{keyword} {key} {rest}"), WHAT);
        if keyword == "enable" { self.found.globals.add(text, WHAT) } else { self.declarations.add((key, text), WHAT) }
    }

    /// Keeps the declarations that the zero values need.
    fn gather(mut self) -> Found {
        let mut pending = list_of(self.found.zeros.iter().map(|zero| text_of(zero, WHAT)), WHAT);
        while let Some(text) = pending.pop() {
            for (name, text) in text.split(' ').filter_map(|word| self.declarations.remove_entry(word)) {
                let is_local = name.starts_with(&self.found.prefix);
                if is_local { &mut self.found.locals } else { &mut self.found.globals }.add(&text, WHAT);
                pending.add(text, WHAT);
            }
        }
        self.found
    }

    fn number(&mut self, zero: Range<usize>) -> usize {
        let spelling =
            text_of(format_args!("{} {}", self.text(zero.start), self.portable(zero.start + 1..zero.end)), WHAT);
        *self.numbers.slot(spelling, WHAT).or_insert_with_key(|spelling| {
            self.found.zeros.add(text_of(spelling, WHAT), WHAT);
            self.found.zeros.len() - 1
        })
    }

    /// Some tokens, with the new names in place of their zero values and local constants.
    fn portable(&mut self, mut range: Range<usize>) -> String {
        let mut words = String::new();
        while let Some(at) = range.next() {
            let local = self.locals.get(self.text(at)).and_then(|all| all.last()).filter(|_| self.text(at - 1) != ".");
            let word = match (local.cloned(), self.zero_at(at)) {
                (Some(copy), _) => copy,
                (None, Some(end)) => {
                    range.start = end;
                    let number = self.number(at..end);
                    self.found.name(number)
                }
                (None, None) => self.text(at).to_owned(),
            };
            words.add(format_args!("{}{word}", if words.is_empty() { "" } else { " " }), WHAT);
        }
        words
    }
}

//! Checks the crate's layers, as docs/architecture.md gives them, against the paths that its source names.
//!
//! A method call names no path. So in `runtime/` a type's methods must be in the module that defines it, and a file can
//! then call only into modules that it reaches through paths.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// From the bottom up. The other top files are below all of these, and `lib.rs` is above them.
const LAYERS: [&str; 15] = [
    "solve",
    "kernel",
    "plan",
    "backend",
    "runtime/device",
    "runtime/residency",
    "runtime/exec",
    "runtime/multi",
    "runtime/submit",
    "runtime/context",
    "runtime/live",
    "runtime/api",
    "runtime",
    "ffi",
    "fuzzing",
];

/// The names that lead to a module or an item from the crate's root.
type Names = Vec<String>;

fn layer(module: &[String]) -> usize {
    let position = |depth: usize| LAYERS.iter().position(|layer| *layer == module[..depth.min(module.len())].join("/"));
    match module {
        [] => usize::MAX,
        // A file at the top of `runtime/` is below its folders.
        [top, _, ..] if top == "runtime" => position(2).or(LAYERS.iter().position(|it| *it == "backend")).unwrap() + 1,
        _ => position(1).map_or(0, |position| position + 1),
    }
}

/// Whether the inside of an attribute leaves its item out of the library.
fn is_for_tests(attribute: &TokenStream) -> bool {
    let text = attribute.to_string().replace(' ', "");
    text == "cfg(test)" || text.starts_with("cfg(all(test,")
}

fn is_mark(token: Option<&TokenTree>, mark: char) -> bool {
    matches!(token, Some(TokenTree::Punct(punct)) if punct.as_char() == mark)
}

fn inside(token: Option<&TokenTree>, delimiter: Delimiter) -> Option<Vec<TokenTree>> {
    let Some(TokenTree::Group(group)) = token else { return None };
    (group.delimiter() == delimiter).then(|| group.stream().into_iter().collect())
}

/// Adds each path of a path or a `use` tree that goes on from `names`, and gives the number of tokens that it has.
fn expand(mut names: Names, tokens: &[TokenTree], paths: &mut Vec<Names>) -> usize {
    let mut at = 0;
    loop {
        if let Some(branches) = inside(tokens.get(at), Delimiter::Brace) {
            for branch in branches.split(|it| is_mark(Some(it), ',')).filter(|branch| !branch.is_empty()) {
                expand(names.clone(), branch, paths);
            }
            return at + 1;
        }
        match tokens[at].to_string().as_str() {
            "crate" => names.clear(),
            "super" => _ = names.pop(),
            "self" => {}
            name => names.push(name.to_owned()),
        }
        if !(is_mark(tokens.get(at + 1), ':') && is_mark(tokens.get(at + 2), ':')) {
            paths.push(names);
            return at + 1;
        }
        at += 3;
    }
}

/// The type of an `impl` that is not for a trait, given the tokens after that word.
fn inherent_type(tokens: &[TokenTree]) -> Option<String> {
    let (mut depth, mut name) = (0, None);
    for token in tokens.iter().take_while(|it| inside(Some(it), Delimiter::Brace).is_none()) {
        match token.to_string().as_str() {
            "<" => depth += 1,
            ">" => depth -= 1,
            "for" if depth == 0 => return None,
            "where" => break,
            word if depth == 0 => name = Some(word.to_owned()),
            _ => {}
        }
    }
    name
}

#[derive(Default)]
struct Module {
    paths: Vec<Names>,
    defines: BTreeSet<String>,
    implements: BTreeSet<String>,
}

/// The library without what only tests compile.
struct Library<'a> {
    /// The source of a module that has a file of its own.
    read: &'a dyn Fn(&str) -> String,
    modules: BTreeMap<Names, Module>,
}

impl Library<'_> {
    fn load(&mut self, name: &Names) {
        let tokens: TokenStream = (self.read)(&name.join("/")).parse().unwrap();
        self.scan(name, &Vec::from_iter(tokens), true);
    }

    /// Goes through some tokens of a module, which are its `items` or else lie inside one.
    fn scan(&mut self, name: &Names, tokens: &[TokenTree], items: bool) {
        let ends_item = |token| is_mark(token, ';') || inside(token, Delimiter::Brace).is_some();
        let mut at = 0;
        while let Some(token) = tokens.get(at) {
            let (module, next) = (self.modules.entry(name.clone()).or_default(), tokens.get(at + 1));
            let starts_item =
                items && (at == 0 || matches!(tokens[at - 1], TokenTree::Group(_)) || is_mark(tokens.get(at - 1), ';'));
            at += 1;
            match token {
                TokenTree::Group(group) if group.delimiter() == Delimiter::Bracket && is_for_tests(&group.stream()) => {
                    at += tokens[at..].iter().position(|it| ends_item(Some(it)) || is_mark(Some(it), ',')).unwrap() + 1;
                }
                TokenTree::Group(group) => self.scan(name, &Vec::from_iter(group.stream()), false),
                TokenTree::Ident(word) => match word.to_string().as_str() {
                    "pub" => at += usize::from(inside(next, Delimiter::Parenthesis).is_some()),
                    "crate" | "super" => at += expand(name.clone(), &tokens[at - 1..], &mut module.paths) - 1,
                    "struct" | "enum" => module.defines.extend(next.map(ToString::to_string)),
                    "impl" if starts_item => module.implements.extend(inherent_type(&tokens[at..])),
                    "mod" => {
                        let child = [&name[..], &[next.unwrap().to_string()]].concat();
                        match inside(tokens.get(at + 1), Delimiter::Brace) {
                            Some(body) => self.scan(&child, &body, true),
                            None => self.load(&child),
                        }
                        at += 2;
                    }
                    _ => {}
                },
                _ => {}
            }
        }
    }

    /// Each pair of modules of which the first names something in the second.
    fn imports(&self) -> BTreeSet<(&[String], &[String])> {
        let mut all = BTreeSet::new();
        for (from, module) in &self.modules {
            for path in &module.paths {
                let to = (0..=path.len()).rev().map(|length| &path[..length]).find(|it| self.modules.contains_key(*it));
                all.extend(to.filter(|to| to != from).map(|to| (&from[..], to)));
            }
        }
        all
    }
}

fn violations(read: &dyn Fn(&str) -> String) -> Vec<String> {
    let (mut library, mut found) = (Library { read, modules: BTreeMap::new() }, Vec::new());
    library.load(&Names::new());
    let in_runtime = |module: &[String]| module.first().is_some_and(|top| top == "runtime");

    // An import in `runtime/` counts as one between the two files or folders at which the paths part.
    let mut edges = BTreeSet::new();
    for (from, to) in library.imports() {
        let shared = from.iter().zip(to).take_while(|(a, b)| a == b).count();
        // A module imports its own files, so none of them may import it.
        if layer(from) < layer(to) || in_runtime(to) && shared == to.len() {
            found.push(format!("{} imports upwards, from crate/{}", from.join("/"), to.join("/")));
        } else if in_runtime(from) && in_runtime(to) && shared < from.len() {
            edges.insert((from[..=shared].join("/"), to[..=shared].join("/")));
        }
    }
    // An edge of a cycle has another before it and another after it.
    loop {
        let all = edges.clone();
        edges.retain(|(from, to)| all.iter().any(|it| it.1 == *from) && all.iter().any(|it| it.0 == *to));
        if edges == all {
            break;
        }
    }
    found.extend(edges.iter().map(|(from, to)| format!("{from} imports {to}, in a cycle")));

    for (name, module) in library.modules.iter().filter(|(name, _)| in_runtime(name)) {
        let foreign = module.implements.difference(&module.defines);
        found.extend(foreign.map(|other| format!("{} adds methods to {other}", name.join("/"))));
    }
    found
}

#[test]
fn imports_point_down_the_layers_and_the_runtime_has_no_cycle() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let read = |module: &str| {
        let files = [format!("{module}.rs"), format!("{module}/mod.rs"), format!("{module}lib.rs")];
        let mut texts = files.iter().filter_map(|file| std::fs::read_to_string(source.join(format!("./{file}"))).ok());
        texts.next().unwrap_or_else(|| panic!("the module {module} has no file"))
    };
    let found = violations(&read);
    assert!(found.is_empty(), "{}", found.join("\n"));
}

#[test]
fn each_kind_of_violation_is_found() {
    let read = |module: &str| {
        let source = match module {
            "" => "mod plan; mod runtime; #[cfg(test)] mod tests;",
            "plan" => "fn f() -> crate::runtime::Pool {} #[cfg(test)] mod tests { use crate::Pool; }",
            "runtime" => "mod exec; mod multi; pub use multi::Pool;",
            "runtime/exec" => "mod a; mod b; mod c;",
            "runtime/exec/a" => "use super::{b::B, c::C}; pub(in crate::runtime) struct A; impl A {}",
            "runtime/exec/b" => "use crate::runtime::{exec::a::A, multi}; impl<'a> A<'a> {} impl Drop for A {}",
            "runtime/exec/c" => "// use super::a::A;\nuse super::D;",
            "runtime/multi" => "use super::exec::A;",
            _ => panic!("{module} is not part of the library"),
        };
        source.to_owned()
    };
    let expected = [
        "plan imports upwards, from crate/runtime",
        "runtime/exec/b imports upwards, from crate/runtime/multi",
        "runtime/exec/c imports upwards, from crate/runtime/exec",
        "runtime/exec/a imports runtime/exec/b, in a cycle",
        "runtime/exec/b imports runtime/exec/a, in a cycle",
        "runtime/exec/b adds methods to A",
    ];
    assert_eq!(violations(&read), expected);
}

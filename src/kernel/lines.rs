//! Finds the file, the line and the column of a place in the source.
//!
//! A line is one number throughout sinter. In WGSL it counts the lines of the text that the kernel was made from, and
//! `// #line` comments say which files those came from. In SPIR-V its high bits are the number of a file.

use std::fmt;
use std::sync::Arc;

use naga::Span;

use super::limits::MAX_NAME_BYTES;
use super::tokens::line_comments;
use crate::error::start_of;

/// The lines of one file in SPIR-V are below this.
pub const LINES_IN_A_FILE: u32 = 1 << 20;

/// From the line `first` on, the source is a file from its `line` on.
#[derive(Clone, Debug)]
struct Part {
    first: u32,
    file: Option<Arc<str>>,
    line: u32,
}

#[derive(Clone, Debug, Default)]
pub struct Lines {
    /// The byte offset at which each line starts. A line ends with LF, CR or both.
    starts: Vec<usize>,
    /// For SPIR-V, the line at each of those.
    numbers: Option<Vec<u32>>,
    parts: Vec<Part>,
}

/// A line as its author knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position<'a> {
    pub file: &'a str,
    /// From 1, or 0 if it is not known.
    pub line: u32,
}

impl fmt::Display for Position<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.line == 0 { f.write_str(self.file) } else { write!(f, "{}:{}", self.file, self.line) }
    }
}

/// The line and the file in a comment such as `#line 12 "common.wgsl"`. A backslash is part of the name.
fn directive(comment: &str) -> Option<(u32, Option<&str>)> {
    let rest = comment.trim().strip_prefix("#line")?.strip_prefix([' ', '\t'])?.trim_start();
    let (line, file) = rest.split_once([' ', '\t']).unwrap_or((rest, ""));
    let file = match file.trim_start() {
        "" => None,
        quoted => Some(quoted.strip_prefix('"')?.strip_suffix('"')?),
    };
    Some((line.parse().ok()?, file))
}

impl Lines {
    /// Those of WGSL, with its `#line` comments.
    pub fn of(text: &str) -> Self {
        let mut lines = Self { starts: Self::all_starts(text), ..Self::default() };
        for (at, comment) in text.contains("#line").then(|| line_comments(text)).into_iter().flatten() {
            let Some((line, file)) = directive(comment) else { continue };
            let file = file.map(|name| start_of(name, MAX_NAME_BYTES).into());
            let file = file.or_else(|| lines.parts.last()?.file.clone());
            lines.parts.push(Part { first: lines.line_of(Span::from(at..at + 1)) + 1, file, line });
        }
        lines
    }

    /// The same lines, for spans in another text that has everything on the same line.
    pub fn moved_to(self, text: &str) -> Self {
        Self { starts: Self::all_starts(text), ..self }
    }

    /// Those of SPIR-V, from the byte offsets at which the line changes. The first of the `files` has the entry point.
    pub fn of_spirv(changes: Vec<(usize, u32)>, files: impl Iterator<Item = Arc<str>>) -> Self {
        let (starts, numbers) = changes.into_iter().unzip();
        let part = |(file, number)| Part { first: number * LINES_IN_A_FILE, file: Some(file), line: 0 };
        Self { starts, numbers: Some(numbers), parts: files.zip(0u32..).map(part).collect() }
    }

    fn all_starts(text: &str) -> Vec<usize> {
        Vec::from_iter([0].into_iter().chain(Self::starts(text)))
    }

    /// Where each line but the first starts.
    pub fn starts(text: &str) -> impl Iterator<Item = usize> {
        text.match_indices(['\n', '\r']).filter(|&(at, _)| !text[at..].starts_with("\r\n")).map(|(at, _)| at + 1)
    }

    /// For code that has no text.
    pub fn none() -> Self {
        Self::default()
    }

    /// The line, from 1, on which a span starts. 0 if it is not in the source.
    pub fn line_of(&self, span: Span) -> u32 {
        let count = span.to_range().map_or(0, |range| self.starts.partition_point(|&start| start <= range.start));
        self.numbers.as_ref().map_or(count as u32, |numbers| count.checked_sub(1).map_or(0, |last| numbers[last]))
    }

    /// The same, but 0 in SPIR-V. Compilers give that the lines of statements, and not of each part of one.
    pub fn exact_line_of(&self, span: Span) -> u32 {
        if self.numbers.is_none() { self.line_of(span) } else { 0 }
    }

    /// Whether a span has a line in the WGSL, or in the file that has the entry point of SPIR-V.
    pub fn is_in_main_file(&self, span: Span) -> bool {
        let line = self.line_of(span);
        line > 0 && (self.numbers.is_none() || line < LINES_IN_A_FILE)
    }

    /// Where a line came from. `label` stands for a file that has no name.
    pub fn position<'a>(&'a self, label: &'a str, line: u32) -> Position<'a> {
        match self.parts[..self.parts.partition_point(|part| part.first <= line)].last() {
            Some(part) if line > 0 => Position {
                file: part.file.as_deref().filter(|name| !name.is_empty()).unwrap_or(label),
                line: part.line.saturating_add(line - part.first),
            },
            _ => Position { file: label, line },
        }
    }

    /// The line, and the column in characters from 1.
    pub fn place_of(&self, span: Span, text: &str) -> Option<(u32, usize)> {
        let (at, line) = (span.to_range()?.start, self.line_of(span));
        Some((line, 1 + text.get(self.starts[line as usize - 1]..at)?.chars().count()))
    }
}

//! What a module tells debuggers: the lines of its instructions, and what it prints.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use spirv::Op;

use super::binary::{Binary, Id, Instruction};
use super::code::Code;
use crate::error::{Result, start_of};
use crate::kernel::check::{Print, print_function};
use crate::kernel::limits::MAX_NAME_BYTES;
use crate::kernel::lines::{LINES_IN_A_FILE, Lines};

/// Instructions of NonSemantic.Shader.DebugInfo.100.
const DEBUG_SOURCE: u32 = 35;
const DEBUG_LINE: u32 = 103;
const DEBUG_NO_LINE: u32 = 104;
/// The only one of NonSemantic.DebugPrintf.
const DEBUG_PRINTF: u32 = 1;
/// The lines of any more files are not known.
const MOST_FILES: usize = (u32::MAX / LINES_IN_A_FILE) as usize;

#[derive(Default)]
pub struct Debug {
    /// The start of each `OpString`.
    strings: FxHashMap<Id, Arc<str>>,
    /// The string that names each `DebugSource`.
    sources: FxHashMap<Id, Id>,
    /// The strings that name files in the order of their numbers, and those numbers.
    files: Vec<Id>,
    numbers: FxHashMap<Id, usize>,
    info_set: Id,
    print_set: Id,
    /// That of the instructions that are being read.
    pub line: u32,
}

impl Debug {
    /// Takes note of each instruction in turn. `constant` gives the value of one.
    pub fn read(&mut self, it: &Instruction, constant: impl Fn(Id) -> Option<u64>) {
        match (it.op, it.at(3)) {
            (Op::String, _) => {
                _ = self.strings.insert(it.at(0), start_of(&it.text(1), MAX_NAME_BYTES).into());
            }
            (Op::ExtInstImport, _) => match it.text(1).as_str() {
                "NonSemantic.Shader.DebugInfo.100" => self.info_set = it.at(0),
                "NonSemantic.DebugPrintf" => self.print_set = it.at(0),
                _ => {}
            },
            (Op::Line, _) => self.go_to(it.at(0), it.at(1).into()),
            (Op::NoLine | Op::FunctionEnd, _) => self.line = 0,
            (Op::ExtInst, _) if it.at(2) != self.info_set => {}
            (Op::ExtInst, DEBUG_SOURCE) => _ = self.sources.insert(it.at(1), it.at(4)),
            (Op::ExtInst, DEBUG_LINE) => {
                self.go_to(self.sources.get(&it.at(4)).copied().unwrap_or(0), constant(it.at(5)).unwrap_or(0));
            }
            (Op::ExtInst, DEBUG_NO_LINE) => self.line = 0,
            _ => {}
        }
    }

    fn go_to(&mut self, file: Id, line: u64) {
        let number = *self.numbers.entry(file).or_insert_with(|| {
            self.files.push(file);
            self.files.len() - 1
        });
        let fits = (1..LINES_IN_A_FILE.into()).contains(&line) && number < MOST_FILES;
        self.line = if fits { number as u32 * LINES_IN_A_FILE + line as u32 } else { 0 };
    }

    pub fn is_print(&self, it: &Instruction) -> bool {
        (it.op, it.at(2), it.at(3)) == (Op::ExtInst, self.print_set, DEBUG_PRINTF)
    }

    /// The lines, from the byte offsets at which they change and from any line of the entry point.
    pub fn lines(&self, mut changes: Vec<(usize, u32)>, of_entry_point: u32) -> Lines {
        let main = of_entry_point / LINES_IN_A_FILE;
        let swapped = |file: u32| if file == main || file == 0 { main - file } else { file };
        for (_, line) in changes.iter_mut().filter(|change| change.1 > 0) {
            *line = swapped(*line / LINES_IN_A_FILE) * LINES_IN_A_FILE + *line % LINES_IN_A_FILE;
        }
        let name = |file| self.strings.get(&self.files[swapped(file) as usize]).cloned().unwrap_or_default();
        Lines::of_spirv(changes, (0..self.files.len().min(MOST_FILES) as u32).map(name))
    }
}

/// Makes each `debugPrintf` a call of an empty function, and gives what they print.
pub fn replace_prints(binary: &mut Binary) -> Result<Vec<Print>> {
    let mut prints = Vec::new();
    binary.rewrite(|code, it| {
        if !code.binary.debug.is_print(it) {
            return Ok(false);
        }
        let (number, void) = (prints.len(), code.binary.void());
        prints.push(Print::new(code.binary.debug.strings.get(&it.at(4)).map_or("", |format| format)));
        let body = &mut |code: &mut Code<'_>, _: &[Id], _: &[Id]| {
            code.name_function(print_function(number));
            code.push(Op::Return, &[])
        };
        code.call(vec![u32::MAX, number as u32], void, &[], it.from(5), body).map(|_| true)
    })?;
    Ok(prints)
}

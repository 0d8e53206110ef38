//! The memory in which a checked kernel remembers who has accessed what. It is zeroed for each dispatch.

use naga::valid::ModuleInfo;
use naga::{AddressSpace, Expression, GlobalVariable, Handle, MemoryDecorations, Module, Statement};

use super::place::{Place, Use};
use crate::kernel::blocks::functions;
use crate::kernel::{BindingInfo, any_statement, function_of, root};

/// Stands for no place in the shadow or in the log.
pub const NONE: u32 = u32::MAX;
/// The most sites of one variable that a key tells apart. All later ones have the next number.
const MOST_SITES: u32 = 1022;
/// The most words in the blocks of a dispatch's workgroups.
const MOST_IN_BLOCKS: u64 = 16 << 20;

/// A variable in which races are looked for. It is cut into *cells*, and every access covers whole ones.
#[derive(Debug)]
pub struct Tracked {
    pub variable: Handle<GlobalVariable>,
    /// Which of the kernel's bindings it is, unless it is in workgroup memory.
    pub binding: Option<usize>,
    /// Its place among the buffers, or else its offset in a workgroup's block.
    pub place: u32,
    pub cell_bytes: u32,
    pub is_read: bool,
    is_written: bool,
    /// Whether workgroups can order their accesses to it with atomics.
    pub is_coherent: bool,
    /// The atomic updates of it that have not been given a site yet, with calls inlined.
    pub updates_left: u64,
    /// The sites that access it. A key has 1 for the first.
    pub sites: Vec<usize>,
}

impl Tracked {
    pub fn cell_words(&self) -> u32 {
        if self.is_read { 3 } else { 1 }
    }

    fn words_for(&self, bytes: u64) -> u64 {
        bytes.div_ceil(self.cell_bytes.into()) * u64::from(self.cell_words())
    }

    /// Adds a site, and gives its number in keys.
    pub fn add_site(&mut self, site: usize) -> u32 {
        self.sites.push(site);
        self.sites.len().min(MOST_SITES as usize + 1) as u32
    }
}

#[derive(Debug, Default)]
pub struct Shadow {
    pub(super) tracked: Vec<Tracked>,
    /// The words in a workgroup's block: the cells of its variables, and then a count for each barrier.
    pub(super) block_words: u32,
    pub(super) local_bits: u32,
}

/// The shadow of one dispatch.
pub struct ShadowLayout {
    pub words: u64,
    /// The fields of `Step` in `runtime.wgsl`, from `blocks` on.
    pub fields: Vec<u32>,
    /// The bindings that there was no room for.
    pub left_out: Vec<usize>,
}

fn common_divisor(a: u32, b: u32) -> u32 {
    if b == 0 { a } else { common_divisor(b, a % b) }
}

/// The number of atomic updates of a variable, with calls inlined.
fn updates_of(module: &Module, variable: Handle<GlobalVariable>) -> u64 {
    // Callees come before their callers, and the entry point is last.
    let mut counts = Vec::<u64>::new();
    for function in functions(module) {
        let is_it = |pointer| function.expressions[root(function, pointer)] == Expression::GlobalVariable(variable);
        let mut count = 0;
        any_statement(&function.body, &mut |statement| {
            count += match *statement {
                Statement::Atomic { pointer, .. } => is_it(pointer).into(),
                Statement::Call { function, .. } => counts[function.index()],
                _ => 0,
            };
            false
        });
        counts.push(count);
    }
    counts.pop().unwrap_or(0)
}

impl Shadow {
    /// For the variables that a module stores to.
    pub(super) fn of(module: &Module, info: &ModuleInfo, bindings: &[BindingInfo]) -> Self {
        let mut tracked = Vec::<Tracked>::new();
        for id in module.functions.iter().map(|it| Some(it.0)).chain([None]) {
            let (function, info) = function_of(module, info, id);
            let mut note = |pointer, how| {
                let place = Place::of(module, function, info, pointer);
                let Some((variable, writes)) = place.shared.zip(place.writes_shadow(module, how)) else { return };
                let known = tracked.iter().position(|it| it.variable == variable).unwrap_or(tracked.len());
                let global = &module.global_variables[variable];
                tracked.extend((known == tracked.len()).then(|| Tracked {
                    variable,
                    binding: bindings.iter().position(|it| it.variable == Some(variable)),
                    place: 0,
                    cell_bytes: 0,
                    is_read: false,
                    is_written: false,
                    is_coherent: global.memory_decorations.contains(MemoryDecorations::COHERENT),
                    updates_left: 0,
                    sites: Vec::new(),
                }));
                let (it, ends) = (&mut tracked[known], [place.offset, place.ty.size(module.to_ctx())]);
                it.cell_bytes =
                    place.indices.iter().map(|it| it.stride).chain(ends).fold(it.cell_bytes, common_divisor);
                (it.is_read, it.is_written) = (it.is_read || !writes, it.is_written || writes);
            };
            for (_, expression) in function.expressions.iter() {
                if let Expression::Load { pointer } = *expression {
                    note(pointer, Use::Read);
                }
            }
            any_statement(&function.body, &mut |statement| {
                match *statement {
                    Statement::Store { pointer, .. } => note(pointer, Use::Write),
                    Statement::Atomic { pointer, .. } => note(pointer, Use::Update),
                    Statement::WorkGroupUniformLoad { pointer, .. } => note(pointer, Use::Read),
                    _ => {}
                }
                false
            });
        }
        tracked.retain(|it| it.is_written && it.cell_bytes > 0);
        let (mut buffers, mut block_words) = (0, 0u32);
        for it in &mut tracked {
            it.updates_left = updates_of(module, it.variable);
            let global = &module.global_variables[it.variable];
            let (next, taken) = match global.space {
                AddressSpace::WorkGroup => {
                    (&mut block_words, it.words_for(module.types[global.ty].inner.size(module.to_ctx()).into()) as u32)
                }
                _ => (&mut buffers, 1),
            };
            it.place = std::mem::replace(next, next.saturating_add(taken));
        }
        let invocations: u32 = module.entry_points[0].workgroup_size.iter().product();
        Self { tracked, block_words, local_bits: invocations.next_power_of_two().trailing_zeros() }
    }

    /// The length of `bases` in `runtime.wgsl`.
    pub(super) fn base_count(&self) -> usize {
        self.tracked.iter().filter(|it| it.binding.is_some()).count().max(1)
    }

    fn site_bits(&self) -> u32 {
        let most = self.tracked.iter().map(|it| it.sites.len()).max().unwrap_or(0).min(MOST_SITES as usize + 1);
        usize::BITS - most.leading_zeros()
    }

    /// Lays it out in at most `room` words, for so many workgroups. `size` gives the bytes of a binding.
    pub fn lay_out(&self, workgroups: u64, size: impl Fn(usize) -> u64, room: u64) -> ShadowLayout {
        let blocks = MOST_IN_BLOCKS.min(room).checked_div(self.block_words.into()).unwrap_or(0).min(workgroups);
        let mut layout = ShadowLayout {
            words: blocks * u64::from(self.block_words),
            fields: vec![blocks as u32, self.block_words, self.site_bits()],
            left_out: Vec::new(),
        };
        for (it, binding) in self.tracked.iter().filter_map(|it| Some((it, it.binding?))) {
            let end = layout.words + it.words_for(size(binding));
            layout.fields.push(if end <= room { std::mem::replace(&mut layout.words, end) as u32 } else { NONE });
            layout.left_out.extend((end > room).then_some(binding));
        }
        layout.fields.resize(3 + self.base_count(), NONE);
        layout
    }

    /// Takes apart a key of a variable, in a grid of so many workgroups. Gives the number of the workgroup unless the
    /// variable is in workgroup memory, the local index, and the site if the key tells it.
    pub(super) fn decode(&self, tracked: usize, key: u32, workgroups: u32) -> (Option<u32>, u32, Option<usize>) {
        let (it, site_bits) = (&self.tracked[tracked], self.site_bits());
        let shift = (workgroups.wrapping_sub(1) | 1).leading_zeros().max(site_bits + self.local_bits);
        let number = Some(key & ((1 << site_bits) - 1)).filter(|number| (1..=MOST_SITES).contains(number));
        let site = number.and_then(|number| it.sites.get(number as usize - 1).copied());
        (it.binding.map(|_| key >> shift), key >> site_bits & ((1 << self.local_bits) - 1), site)
    }
}

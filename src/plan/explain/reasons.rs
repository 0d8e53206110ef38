//! Puts the reasons against a fusion into sentences that a kernel's author can act on.

use std::fmt;

use super::Buffers;
use super::prospects::{Fusion, Prospects};
use super::subjects::Subjects;
use crate::plan::context::PlanOptions;
use crate::plan::fuse::{Access, Attempt, Obstacle, Reach, Verdict};
use crate::plan::names::quoted;
use crate::plan::operations::{Operation, OperationId, Operations, Region};

/// What to do about a word that the planner cannot see.
pub const UNSHARE: &str = "pass sizes, offsets and bounds as inline bytes or an ordinary buffer";

/// A kernel's source label, and a line of it unless the kernel as a whole is meant.
pub type SourceLine<'a> = (&'a str, Option<u32>);

pub struct Reason<'a> {
    /// A word for programs.
    pub code: &'static str,
    pub fact: String,
    /// What the user can do about it, if anything.
    pub advice: Option<String>,
    pub places: Vec<SourceLine<'a>>,
}

impl Reason<'_> {
    /// An empty `advice` is none.
    fn new(code: &'static str, fact: impl Into<String>, advice: &str) -> Self {
        Self { code, fact: fact.into(), advice: (!advice.is_empty()).then(|| advice.to_owned()), places: Vec::new() }
    }
}

impl fmt::Display for Reason<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.fact)?;
        self.advice.iter().try_for_each(|advice| write!(f, "; {advice}"))
    }
}

impl Attempt {
    /// A word for programs.
    pub fn code(self) -> &'static str {
        match self {
            Self::SideBySide => "side_by_side",
            Self::Elementwise => "elementwise",
            Self::Tail => "tail",
        }
    }

    /// The kind of fusion that asks as much of the two launches.
    pub fn fusion(self) -> Fusion {
        if self == Self::Elementwise { Fusion::Chain } else { Fusion::Other }
    }

    /// What a launch is not, if the attempt has failed.
    pub fn missed(self) -> &'static str {
        match self {
            Self::SideBySide => "not side by side with another launch",
            Self::Elementwise => "not run in the same workgroups as the launch before it",
            Self::Tail => "not run by the last workgroup of the launch before it",
        }
    }
}

pub struct Wording<'w, 'a> {
    pub options: PlanOptions,
    pub subjects: &'w Subjects<'a>,
    pub buffers: Buffers<'w>,
    /// As in [`Explained`](super::Explained).
    pub shared: &'w [u32],
    pub prospects: Prospects<'a>,
}

impl<'a> Wording<'_, 'a> {
    fn operations(&self) -> &'a Operations {
        &self.subjects.schedule.operations
    }

    fn operation(&self, operation: OperationId) -> &'a Operation {
        &self.operations().list[operation]
    }

    /// The reasons against a chain and against a megakernel. There are no verdicts where one of the pair is a repeat.
    pub fn reasons(&self, verdicts: Option<[Verdict; 2]>, pair: [OperationId; 2]) -> [Reason<'a>; 2] {
        let Some([chain, megakernel]) = verdicts else {
            return [(); 2].map(|()| Reason::new("repeat", "a repeat's body is fused only within itself", ""));
        };
        [self.reason(Fusion::Chain, chain, pair), self.reason(Fusion::Megakernel, megakernel, pair)]
    }

    fn who(&self, operation: OperationId) -> String {
        let subject = self.subjects.get(operation);
        match subject.source {
            Some(source) if source != subject.name.label => format!("{} of {}", subject.name, quoted(source)),
            Some(_) => subject.name.to_string(),
            None => format!("the {}", subject.name),
        }
    }

    fn place(&self, operation: OperationId, line: u32) -> Option<SourceLine<'a>> {
        let place = self.operation(operation).kernel.position(self.subjects.get(operation).source?, line);
        Some((place.file, (place.line > 0).then_some(place.line)))
    }

    fn access(&self, Access { operation, binding, writes, line }: Access) -> String {
        let (verb, variable) = (
            if writes { "writes" } else { "reads" },
            &self.operation(operation).kernel.bindings[usize::from(binding)].name,
        );
        match self.place(operation, line) {
            Some((source, Some(line))) => format!("{verb} `{variable}` at {}:{line}", source.escape_debug()),
            Some(_) => format!("{verb} `{variable}` in {}", self.who(operation)),
            None => format!("{verb} in {}", self.who(operation)),
        }
    }

    fn is_sampled(&self, access: Access) -> bool {
        self.operation(access.operation).kernel.bindings[usize::from(access.binding)].is_sampled()
    }

    fn buffer(&self, access: Access) -> String {
        let extent = self.operations().arguments_of(self.operation(access.operation))[usize::from(access.binding)];
        self.buffers.name(self.operations().original(extent.region))
    }

    fn grid(&self, index: OperationId) -> String {
        let operation = self.operation(index);
        let (who, size) = (self.who(index), operation.kernel.workgroup_size);
        match &operation.indirect {
            Some(indirect) => {
                let (buffer, offset) = (self.buffers.name(indirect.counts.region), indirect.counts.offset);
                format!("{who} has workgroups of {size:?}, counted at byte {offset} of {buffer}")
            }
            None => format!("{who} has {:?} workgroups of {size:?}", operation.groups),
        }
    }

    /// It has advice only if following that could lead to this kind of `fusion`.
    pub fn reason(&self, fusion: Fusion, verdict: Verdict, pair: [OperationId; 2]) -> Reason<'a> {
        let (code, fact, advice) = match verdict {
            Verdict::Refused(obstacle) => {
                let (mut reason, blamed) = (
                    self.obstacle(obstacle, pair),
                    match obstacle {
                        Obstacle::Hazard { earlier, later, .. } => [earlier.operation, later.operation],
                        _ => pair,
                    },
                );
                reason.advice.take_if(|_| !self.prospects.allow(fusion, blamed));
                return self.blame_sharing(reason, obstacle, pair);
            }
            Verdict::FusionOff if self.prospects.allow(fusion, pair) => {
                ("fusion_off", "fusion is off", "plan without SINTER_PLAN_NO_FUSION")
            }
            Verdict::FusionOff => ("fusion_off", "fusion is off", ""),
            Verdict::Waits => (
                "waits",
                "the later step must also wait for other work, in the earlier one's launch or in another after it",
                "",
            ),
            Verdict::Taken => ("taken", "it is legal, but the planner chose another fusion for these steps", ""),
            Verdict::NotCompiled if self.options.no_compile => {
                ("not_compiled", "its program is not compiled", "plan once without SINTER_PLAN_NO_COMPILE")
            }
            Verdict::NotCompiled => ("not_compiled", "its program did not compile on this device", ""),
            Verdict::OverBudget => (
                "compile_time",
                "it is legal, but the fusions that gain more have used up the plan's time for compiling",
                "repeat the same kernels in the same order, so that fusions can share their programs",
            ),
            Verdict::NoRoom => (
                "no_room",
                "it is legal, but spare copies of the buffers would take over an eighth of the memory budget, or found no \
                 memory",
                "raise the budget",
            ),
            Verdict::NotSurveyed => (
                "limit",
                "earlier stencils have used up the plan's time for analysing them, or the host's memory",
                "use fewer kernels and sizes of grid",
            ),
            Verdict::Tiled => ("tiled", "a launch of tiles is fused no further", ""),
            Verdict::NoGain => {
                ("no_gain", "it is legal, but the cost model predicts no gain, or tuning found none", "")
            }
        };
        Reason::new(code, fact, advice)
    }

    /// Why the stores of a binding could be left out.
    pub fn temporary(&self, operation: OperationId, binding: usize) -> Reason<'a> {
        let line = self.prospects.line_of(operation, binding);
        let store = Access { operation, binding: binding as u16, writes: true, line };
        let (access, buffer) = (self.access(store), self.buffer(store));
        let fact = format!("an invocation {access} to {buffer}, though all its readers take the value from a register");
        let advice = "if nothing needs the buffer after the frame, create it with SINTER_BUFFER_SCRATCH";
        Reason { places: self.place(operation, line).into_iter().collect(), ..Reason::new("temporary", fact, advice) }
    }

    /// The variable and the buffer of each word that an operation's analysis would use, if other code did not share it.
    pub fn hidden_words(&self, operation: &'a Operation) -> impl Iterator<Item = (&'a str, u32)> {
        let (arguments, kernel) = (self.operations().arguments_of(operation), &operation.kernel);
        let words = kernel.accesses.iter().flat_map(|accesses| accesses.words());
        words.filter_map(move |&(binding, _)| match arguments[binding].region {
            Region::Buffer(buffer) if self.shared.binary_search(&buffer).is_ok() => {
                Some((&*kernel.bindings[binding].name, buffer))
            }
            _ => None,
        })
    }

    /// Adds a hidden word to the reason for an obstacle that knowing the word might remove.
    fn blame_sharing(&self, mut reason: Reason<'a>, obstacle: Obstacle, pair: [OperationId; 2]) -> Reason<'a> {
        let suspects = match obstacle {
            Obstacle::Hazard { earlier, later, .. } => [earlier.operation, later.operation],
            Obstacle::LoopLimit(it) | Obstacle::Watchdog(it) | Obstacle::TooMuchWork(it) => [it, pair[0]],
            _ => return reason,
        };
        let first_word = |it| Some((it, self.hidden_words(self.operation(it)).next()?));
        if let Some((operation, (variable, buffer))) = suspects.into_iter().find_map(first_word) {
            let (who, buffer) = (self.who(operation), self.buffers.name(Region::Buffer(buffer)));
            reason.fact += &format!(
                ". The planner cannot see the words of `{variable}` in {who}, since other code shares {buffer}"
            );
            reason.advice = Some(UNSHARE.to_owned());
        }
        reason
    }

    fn obstacle(&self, obstacle: Obstacle, pair: [OperationId; 2]) -> Reason<'a> {
        let of_one = |code, operation, fact: &str, advice| Reason {
            places: self.place(operation, 0).into_iter().collect(),
            ..Reason::new(code, format!("{} {fact}", self.who(operation)), advice)
        };
        let of_pair = |code, fact: &str, advice| Reason {
            places: pair.iter().filter_map(|&it| self.place(it, 0)).collect(),
            ..Reason::new(code, fact, advice)
        };
        let of_accesses = |code, fact: String, advice, accesses: &[Access]| Reason {
            places: accesses.iter().filter_map(|access| self.place(access.operation, access.line)).collect(),
            ..Reason::new(code, fact, advice)
        };
        match obstacle {
            Obstacle::OptedOut(it) => {
                of_one("opted_out", it, "was recorded with SINTER_DISPATCH_NO_FUSION", "clear the flag")
            }
            Obstacle::MayWait(it) if self.operation(it).kernel.is_native() => {
                of_one("native", it, "is written in CUDA C++ or PTX, which sinter cannot look into", "write it in WGSL")
            }
            Obstacle::MayWait(it) => of_one(
                "may_wait",
                it,
                "has a loop whose end depends on a buffer's atomic, so it may be waiting for another workgroup",
                "if it is not, read the atomic before the loop",
            ),
            Obstacle::Subgroups(it) => {
                of_one("subgroups", it, "uses subgroups, whose members fusion could change", "do without them")
            }
            Obstacle::Transfer(it) => of_one(
                "transfer",
                it,
                "is a transfer: a read is never fused, and a copy or a fill only into a megakernel that has a dispatch",
                "",
            ),
            Obstacle::NotAnalysed(it) => {
                of_one("not_analysed", it, "is too large for its accesses to be analysed", "split the kernel")
            }
            Obstacle::Indirect(it) => of_one(
                "indirect",
                it,
                "has indirect counts",
                "if they are small, dispatch their bound and return early in the kernel",
            ),
            Obstacle::LoopLimit(it) => of_one(
                "loop_limit",
                it,
                "could take the fused kernel past the number of loop turns at which this device ends loops",
                "bound the loops by small constants or uniforms",
            ),
            Obstacle::Watchdog(it) => of_one(
                "watchdog",
                it,
                "could make the launch last long enough for the system to reset the device",
                "bound its loops, and its indirect counts, by small constants or uniforms",
            ),
            Obstacle::TooMuchWork(it) => of_one(
                "too_much_work",
                it,
                "or a step that is launched with it has too much work for one workgroup to do as quickly",
                "",
            ),
            Obstacle::LeavesBlock(it) => {
                let (who, access, buffer) = (self.who(it.operation), self.access(it), self.buffer(it));
                let fact = format!(
                    "{who} has too much work for one workgroup, and cannot share small blocks with the steps around it: \
                     it {access}, perhaps in another block's part of {buffer}"
                );
                of_accesses("too_much_work", fact, "", &[it])
            }
            Obstacle::Parameters => of_pair(
                "parameters",
                "parameters may run one without the other, or change their counts or sizes",
                "give both the same parameters",
            ),
            Obstacle::Grids => {
                let [earlier, later] = pair.map(|operation| self.grid(operation));
                of_pair("grids", &format!("{earlier}, but {later}"), "give both the same workgroup size and counts")
            }
            Obstacle::Barriers => {
                let [earlier, later] = pair.map(|it| &self.operation(it).kernel);
                let differ =
                    earlier.synchronizes() && later.synchronizes() && earlier.invocations() != later.invocations();
                let fact = "a kernel with barriers or workgroup memory fixes the workgroup size, and that does not suit another stage";
                of_pair("barriers", fact, if differ { "give both the same workgroup size" } else { "" })
            }
            Obstacle::Workgroups => {
                let [earlier, later] = pair.map(|it| {
                    format!("{} has workgroups of {:?}", self.who(it), self.operation(it).kernel.workgroup_size)
                });
                of_pair("workgroups", &format!("{earlier}, but {later}"), "give both the same workgroup size")
            }
            Obstacle::Precision => of_pair(
                "precision",
                "only one of the kernels is precise, and sharing a program would change how the other rounds",
                "set SINTER_KERNEL_PRECISE on both or on neither",
            ),
            Obstacle::Limit(what) => {
                of_pair("limit", &format!("the fused kernel would be over the limit on {what}"), "")
            }
            Obstacle::Hazard { earlier, later, reach } => {
                let other = if reach == Reach::Workgroup { "another of its workgroup" } else { "another" };
                let (buffer, first, second) = (self.buffer(later), self.access(earlier), self.access(later));
                let fact = format!("one invocation {first} and {other} {second}, perhaps the same bytes of {buffer}");
                of_accesses("hazard", fact, "index both by the invocation's own id in the same way", &[earlier, later])
            }
            Obstacle::NotNear(access) => {
                let rule = if access.writes {
                    "at an index that does not give each cell of a grid to one invocation"
                } else {
                    "at an index that is not known, from the ids, constants and sizes, to stay near its own cell"
                };
                of_accesses("not_near", format!("an invocation {}, {rule}", self.access(access)), "", &[access])
            }
            Obstacle::Overlap => of_pair(
                "overlap",
                "a buffer that is written is bound twice, or as ranges or grids that differ",
                "bind the same range once in each dispatch",
            ),
            Obstacle::Views { earlier, later } if self.is_sampled(earlier) || self.is_sampled(later) => {
                let (image, first, second) = (self.buffer(later), self.access(earlier), self.access(later));
                let fact =
                    format!("it {first} and {second}, and a texture sees no store to {image} from its own launch");
                let advice = "load the texels from a view of one level, if they need no filtering";
                of_accesses("sampled", fact, advice, &[earlier, later])
            }
            Obstacle::Views { earlier, later } => {
                let (buffer, first, second) = (self.buffer(later), self.access(earlier), self.access(later));
                let fact =
                    format!("it {first} and {second}, which reach the same bytes of {buffer} as different types");
                of_accesses("views", fact, "declare both with one type", &[earlier, later])
            }
        }
    }
}

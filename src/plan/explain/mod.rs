//! Describes a plan: where its time goes, what runs where, and why the rest is not fused. One description has four
//! formats.

mod conflicts;
mod dot;
mod folds;
mod html;
mod json;
mod pairs;
mod prospects;
mod reasons;
mod rewritten;
mod subjects;
mod summary;
mod temporaries;
mod text;
mod times;

use std::collections::BTreeSet;
use std::fmt;
use std::io::{self, Write};
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::context::{Assumption, PlanOptions};
use super::cost::Model;
use super::fuse::{Attempt, Miss};
use super::host_memory::{Job, Size};
use super::knobs::{Settings, Tuning};
use super::names::{NamedSteps, quoted};
use super::operations::{Extent, OperationId, Region};
use super::recording::{Recording, volume};
use super::schedule::{Launch, Node, Schedule, Work};
use crate::error::Result;
use crate::kernel::{Location, Over, Recipe, Storage, Tree};
use crate::reserve::Reserve;
use folds::Folds;
use pairs::Unfused;
use prospects::Prospects;
use reasons::{Reason, Wording};
use rewritten::Rewritten;
use subjects::Subjects;
use temporaries::Temporaries;
pub use times::LaunchTime;
use times::Predictor;

/// The form of a plan's explanation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// For people. Repetition is folded, and long lists are cut short.
    Text,
    /// For programs. Every list is whole.
    Json,
    /// For Graphviz, folded as the text is.
    Dot,
    /// One web page that needs no other file: the text, with a time line and the graph.
    Html,
}

/// A node of the launch graph. Each kind is numbered from 0 through the whole plan.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Id {
    kind: &'static str,
    number: usize,
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.number)
    }
}

struct LaunchFacts<'a> {
    kind: &'static str,
    /// How many independent dispatches, chains or megakernels share it.
    members: usize,
    steps: Vec<NamedSteps<'a>>,
    time: LaunchTime,
    /// `None` if the counts are indirect.
    workgroups: Option<u64>,
    workgroup_size: [u32; 3],
    recipe: Recipe,
    interior: Option<[[u32; 3]; 2]>,
    /// Under a halo: the cells of its first member's tiles along each axis, without the halo and with it.
    tile: Option<[[u32; 3]; 2]>,
    /// The buffers that are kept in each, one for every label.
    registers: Vec<u32>,
    never_stored: Vec<u32>,
    workgroup_memory: Vec<u32>,
    /// Why it was not merged with another launch.
    misses: Vec<(Attempt, Reason<'a>)>,
}

enum Facts<'a> {
    Join,
    Launch(LaunchFacts<'a>),
    Repeat { step: Vec<NamedSteps<'a>>, most: u32, condition: Extent, body: Vec<Entry<'a>> },
}

impl<'a> Facts<'a> {
    fn steps(&self) -> &[NamedSteps<'a>] {
        match self {
            Self::Join => &[],
            Self::Launch(launch) => &launch.steps,
            Self::Repeat { step, .. } => step,
        }
    }
}

struct Entry<'a> {
    id: Id,
    after: Vec<Id>,
    facts: Facts<'a>,
}

struct DeviceFacts<'a> {
    number: usize,
    name: String,
    entries: Vec<Entry<'a>>,
    /// Whether their times are a run's, and not the cost model's.
    is_measured: bool,
    /// The buffers that other devices use too.
    replicated: Vec<u32>,
    /// The bytes that launches gather for the host, and those that copy commands fetch after them.
    gathered: u64,
    downloads: Vec<Extent>,
    /// The bytes that its scratch buffers take together.
    scratch: u64,
    assumptions: Vec<Assumption>,
    /// The shared buffers that have words which the analysis would have used.
    hiding: Vec<u32>,
    rewritten: Rewritten<'a>,
}

/// One device's subgraph of the plan that is explained.
pub struct Explained<'a> {
    /// The device's number in the pool, and its name.
    pub number: usize,
    pub name: String,
    pub schedule: &'a Schedule,
    /// The buffers that other devices use too.
    pub replicated: Vec<u32>,
    /// The buffers whose words are unknown only because other code shares them, rising.
    pub shared: &'a [u32],
    pub model: Model,
    /// A word of a buffer, if the host knows it.
    pub host_word: &'a dyn Fn(u32, u64) -> Option<u32>,
    /// What each of its launches took, if a run has been measured.
    pub measured: Option<Arc<[LaunchTime]>>,
}

/// All that there is to say about a plan.
pub struct Explanation<'a> {
    label: &'a str,
    recording: &'a Recording,
    options: PlanOptions,
    buffers: Buffers<'a>,
    dropped: Vec<NamedSteps<'a>>,
    /// The kernels that tuning has settings for, by their labels.
    tuned: Vec<(&'a str, Settings)>,
    devices: Vec<DeviceFacts<'a>>,
    unfused: Unfused<'a>,
    temporaries: Temporaries<'a>,
    /// That of all the launches.
    time: LaunchTime,
    launches: usize,
    repeats: usize,
    joins: usize,
}

/// The labels of the recording's buffers.
#[derive(Clone, Copy)]
struct Buffers<'a>(&'a [&'a str], &'a Recording);

impl<'a> Buffers<'a> {
    /// `None` for memory of the plan's own.
    fn label(self, region: Region) -> Option<&'a str> {
        if let Region::Buffer(buffer) = region { Some(self.0[buffer as usize]) } else { None }
    }

    fn name(self, region: Region) -> String {
        let is_image = matches!(region, Region::Buffer(buffer) if self.1.buffers[buffer as usize].is_image);
        let noun = if is_image { "image" } else { "buffer" };
        match self.label(region) {
            None => "a copy that sinter keeps".to_owned(),
            Some("") => format!("an unlabelled {noun}"),
            Some(label) => format!("{noun} {}", quoted(label)),
        }
    }
}

impl<'a> Explanation<'a> {
    /// Starts with no device. `buffers` has the label of each of the recording's, and `running` the steps that were
    /// not dropped, rising.
    pub fn new(
        label: &'a str,
        recording: &'a Recording,
        options: PlanOptions,
        buffers: &'a [&'a str],
        running: &[u32],
    ) -> Result<Self> {
        Job::Searching.require_memory(Size::of_recording(recording))?;
        let dropped = (0..recording.steps.len() as u32).filter(|step| running.binary_search(step).is_err());
        let (dropped, unfused) = (NamedSteps::of(recording, dropped), Unfused::default());
        let (buffers, devices) = (Buffers(buffers, recording), Vec::new());
        Ok(Self {
            label,
            recording,
            options,
            buffers,
            dropped,
            tuned: Vec::new(),
            devices,
            unfused,
            temporaries: Temporaries::new(recording),
            time: LaunchTime::default(),
            launches: 0,
            repeats: 0,
            joins: 0,
        })
    }

    /// Says what the plan was made with.
    pub fn add_tuning(&mut self, tuning: &Tuning) {
        let (recording, mut seen) = (self.recording, FxHashSet::default());
        for step in recording.steps.iter().filter(|_| !tuning.is_empty()) {
            step.visit_dispatches(1.0, &mut |dispatch, _| {
                let settings =
                    tuning.of(recording.kernels[dispatch.kernel as usize].id).filter(|_| seen.insert(dispatch.kernel));
                self.tuned.extend(settings.map(|&settings| (recording.label(dispatch.source), settings)));
            });
        }
    }

    pub fn add(&mut self, explained: Explained<'a>) -> Result<()> {
        let Explained { number, name, schedule, replicated, shared, model, host_word, measured } = explained;
        Job::Explaining.require_memory(Size::of_schedule(schedule))?;
        let (operations, subjects) = (&schedule.operations, Subjects::new(self.recording, schedule));
        let prospects = Prospects { operations, host_word };
        let wording = Wording { options: self.options, subjects: &subjects, buffers: self.buffers, shared, prospects };
        let hiding =
            BTreeSet::from_iter(operations.list.iter().flat_map(|it| wording.hidden_words(it).map(|word| word.1)));
        let mut misses = Misses::default();
        schedule.misses.iter().for_each(|miss| misses.entry(miss.pair[1]).or_default().push(*miss));
        let predictor = Predictor::new(schedule, model, host_word);
        let mut sources = Sources { wording: &wording, misses, predictor, measured: measured.as_deref() };
        let entries = self.entries(&schedule.nodes, 1.0, &mut sources);
        let refusals = schedule.refusals.each_ref().map(|all| all.index(&schedule.lists));
        self.unfused.search(&wording, &mut sources.predictor, &refusals, &entries);
        let facts = DeviceFacts {
            number,
            name,
            entries,
            is_measured: measured.is_some(),
            replicated,
            gathered: operations.arguments.iter().filter(|it| it.region == Region::Output).map(|it| it.size).sum(),
            downloads: operations.downloads.iter().map(|download| download.from).collect(),
            scratch: schedule.scratch.size,
            assumptions: schedule.assumptions(),
            hiding: hiding.into_iter().collect(),
            rewritten: Rewritten::of(&subjects),
        };
        self.devices.push(facts);
        Ok(())
    }

    pub fn write(&self, format: Format) -> Result<String> {
        let (mut page, folds) = (Page(Ok(Vec::new())), || Folds::new(&self.devices));
        let outcome = match format {
            Format::Text => write!(page, "{}", text::Text(self, &folds())),
            Format::Json => serde_json::to_writer_pretty(&mut page, &json::plan(self))
                .map_err(io::Error::from)
                .and_then(|()| writeln!(page)),
            Format::Dot => write!(page, "{}", dot::Dot(self, &folds())),
            Format::Html => write!(page, "{}", html::Html(self, &folds())),
        };
        outcome.expect("a page takes all text");
        Ok(String::from_utf8(page.0?).expect("every format is text"))
    }

    /// An entry for each node. They run up to so many `turns`.
    fn entries(&mut self, nodes: &[Node], turns: f64, sources: &mut Sources<'_, 'a>) -> Vec<Entry<'a>> {
        let next = |kind, count: &mut usize| Id { kind, number: std::mem::replace(count, *count + 1) };
        let mut entries = Vec::<Entry<'a>>::with_capacity(nodes.len());
        // For each node, the most launches on a path that ends with it.
        let (mut depths, mut deepest) = (Vec::<u32>::with_capacity(nodes.len()), 0);
        for node in nodes {
            let before = node.after.iter().map(|&earlier| depths[earlier as usize]).max().unwrap_or(0);
            depths.push(before + u32::from(!matches!(node.work, Work::Join)));
            let is_dependent = before == deepest;
            deepest = deepest.max(depths[entries.len()]);
            let (id, facts) = match &node.work {
                Work::Join => (next("join", &mut self.joins), Facts::Join),
                Work::Launch(launch) => {
                    let time = sources.measured.map(|all| all[node.launches_before as usize]).unwrap_or_else(|| {
                        let LaunchTime { overhead, work } = sources.predictor.launch(launch, is_dependent);
                        LaunchTime { overhead: turns * overhead, work: turns * work }
                    });
                    self.time = self.time + time;
                    self.temporaries.add(sources.wording, &mut sources.predictor, launch, time);
                    (next("launch", &mut self.launches), Facts::Launch(describe(launch, time, sources)))
                }
                Work::Repeat(repeat) => {
                    let (id, step) = (next("repeat", &mut self.repeats), sources.wording.subjects.steps(&repeat.latch));
                    let body = self.entries(&repeat.nodes, turns * f64::from(repeat.most), sources);
                    (id, Facts::Repeat { step, most: repeat.most, condition: repeat.condition, body })
                }
            };
            let after: Vec<_> = node.after.iter().map(|&earlier| entries[earlier as usize].id).collect();
            entries.push(Entry { id, after, facts });
        }
        entries
    }
}

/// The text so far, or the error if memory has run out for it. No estimate covers it, since labels decide its length.
struct Page(Result<Vec<u8>>);

impl Write for Page {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if let Ok(text) = &mut self.0 {
            match text.room_for(bytes.len(), "the explanation's text") {
                Ok(()) => text.extend_from_slice(bytes),
                Err(fault) => self.0 = Err(fault),
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// By the first operation of the launch that they are about.
type Misses = FxHashMap<OperationId, Vec<Miss>>;

/// What the entries of one subgraph are made from.
struct Sources<'w, 'a> {
    wording: &'w Wording<'w, 'a>,
    misses: Misses,
    predictor: Predictor<'a>,
    measured: Option<&'w [LaunchTime]>,
}

fn describe<'a>(
    launch: &Launch,
    time: LaunchTime,
    Sources { wording, misses, .. }: &Sources<'_, 'a>,
) -> LaunchFacts<'a> {
    let (subjects, labels) = (wording.subjects, wording.buffers);
    let misses = misses.get(&subjects.schedule.task(&launch.tasks[0]).operations()[0]).into_iter().flatten();
    let (body, tasks, members) = (&launch.recipe.body, || subjects.schedule.tasks(launch), launch.tasks.len());
    let kept = |wanted: fn(Location, Storage) -> bool| {
        let mut seen = FxHashSet::default();
        let mut is_first = |buffer: u32| seen.insert(labels.0[buffer as usize]);
        let memrefs: Vec<_> =
            body.tree.kept().filter(|&(memref, storage)| wanted(body.memrefs[memref].location, storage)).collect();
        let extents = tasks().flat_map(|task| memrefs.iter().map(move |&(memref, _)| task.memref(memref)));
        let buffers = extents.filter_map(|extent| match subjects.schedule.operations.original(extent.region) {
            Region::Buffer(buffer) if is_first(buffer) => Some(buffer),
            _ => None,
        });
        buffers.collect()
    };
    let kind = if launch.is_builtin() {
        "transfer"
    } else if matches!(body.tree, Tree::Parallel(..)) {
        "side_by_side"
    } else if body.tail().is_some() || body.tree.nodes().any(|node| matches!(node, Tree::Loop(Over::Dealt(_), _))) {
        "reduction"
    } else if body.halo().is_some() {
        "tiles"
    } else if body.is_megakernel() {
        "megakernel"
    } else if body.is_fused() {
        "chain"
    } else if members > 1 {
        "batch"
    } else {
        "single"
    };
    LaunchFacts {
        kind,
        members,
        steps: subjects.steps(launch),
        time,
        workgroups: tasks()
            .map(|task| task.indirect().is_none().then(|| volume(body.real_grid(task.workgroups().1))))
            .sum(),
        workgroup_size: body.threads,
        recipe: launch.recipe.clone(),
        interior: launch.interior(),
        tile: body
            .halo()
            .zip(tasks().next())
            .map(|(halo, task)| [[3, 4, 5].map(|word| task.numbers()[halo.numbers.index() + word]), halo.size()]),
        registers: kept(|location, storage| {
            location != Location::Nowhere && matches!(storage, Storage::Registers { .. })
        }),
        never_stored: kept(|location, _| location == Location::Nowhere),
        workgroup_memory: kept(|_, storage| !matches!(storage, Storage::Registers { .. })),
        misses: misses
            .map(|miss| (miss.attempt, wording.reason(miss.attempt.fusion(), miss.verdict, miss.pair)))
            .collect(),
    }
}

//! The check that fusion changes no result. It runs a frame fused and unfused, each on its own copies of the buffers that
//! the frame writes, and compares those and the frame's reads.
//!
//! What may differ between any two runs is left out: all that is downstream of a kernel which depends on the order of
//! its atomic operations.

use std::sync::Arc;

use super::draft::{Draft, UNFUSED, scratch};
use crate::backend::Backend;
use crate::error::Result;
use crate::kernel::{Kernel, KernelDesc, binds_floats};
use crate::key::Key;
use crate::plan::{Dispatch, NamedSteps, Recording, Source, Span, Step, Text, When, listed};
use crate::reuse::Counted;
use crate::runtime::api::buffer::{Buffer, BufferDesc};
use crate::runtime::api::image::private_image_like;
use crate::runtime::api::interop::private_buffer_like;
use crate::runtime::context::{Context, Report, ReportKind, ReportText, Reporter, ResidentPlan};
use crate::runtime::device::{KernelSource, Wanted};
use crate::runtime::exec::Frame;
use crate::runtime::residency::Storage;
use crate::runtime::submit::Tracked;

/// By how many steps two floats may differ on wgpu. A driver may fold a function of a known word more exactly than the
/// device computes it, even in precise code.
const ULPS_ON_WGPU: u32 = 1024;
/// They may also differ by this much, since a sum that should be zero keeps only the rounding of its terms.
const NOISE_ON_WGPU: f32 = 1.0 / (1 << 20) as f32;
/// The most bytes that one dispatch compares, which every device can bind, and its most workgroups.
const LARGEST_PART: u64 = 64 << 20;
const MOST_WORKGROUPS: u64 = 4096;
/// The size of `Found` in `compare.wgsl`.
const FOUND_BYTES: u64 = 16;

#[derive(Clone, Copy)]
pub(super) struct Rule {
    pub has_floats: bool,
    pub ulps: u32,
}

impl Rule {
    /// As `is_allowed` in `compare.wgsl`. Among floats, all NaNs are alike and so are both zeros.
    pub fn allows(self, a: u32, b: u32) -> bool {
        let low = (a & 0x7fff_ffff).min(b & 0x7fff_ffff);
        let are_close = low >= 0x0080_0000 && a.abs_diff(b) <= self.ulps;
        // Small integers beside the floats would pass for subnormals.
        let is_normal = (0x0080_0000..0x7f00_0000).contains(&(a & 0x7fff_ffff).max(b & 0x7fff_ffff));
        let is_noise = self.ulps > 0 && is_normal && (f32::from_bits(a) - f32::from_bits(b)).abs() <= NOISE_ON_WGPU;
        a == b || self.has_floats && (are_close || is_noise || low > 0x7f80_0000 || a | b == 0x8000_0000)
    }
}

/// Some bytes that are compared.
struct Part {
    /// The step that reads them or writes them last, and what messages call it.
    step: u32,
    step_name: String,
    buffer: String,
    label: String,
    offset: u64,
    rule: Rule,
}

/// What the trials' results mean.
#[derive(Default)]
pub struct Compared {
    /// One for each `Found`.
    buffers: Vec<Part>,
    reads: Vec<(u32, Part)>,
}

pub struct Comparison {
    /// They make the copies, run unfused, run fused, and compare.
    pub plans: [Arc<ResidentPlan>; 4],
    pub compared: Arc<Compared>,
}

/// What is known of a buffer's contents at some point of the frame.
#[derive(Clone, Copy, Default)]
struct Contents {
    has_floats: bool,
    varies: bool,
}

/// Follows the contents of the buffers through a step. `varying` has whether each kernel depends on order.
fn follow(recording: &Recording, varying: &[bool], step: &Step, contents: &mut [Contents]) {
    let mut varies = false;
    step.visit_dispatches(1.0, &mut |dispatch, _| {
        varies |= varying[dispatch.kernel as usize];
        for (binding, source) in recording.sources_of(dispatch).iter().enumerate() {
            if let Source::Buffer(span) = source {
                contents[span.buffer as usize].has_floats |=
                    binds_floats(&recording.kernels[dispatch.kernel as usize], binding);
            }
        }
    });
    let mut has_floats = false;
    recording.visit_spans(step, &mut |span, _| {
        let own = contents[span.buffer as usize];
        (varies, has_floats) =
            (varies || own.varies, has_floats || own.has_floats && matches!(step, Step::Copy { .. }));
    });
    recording.visit_spans(step, &mut |span, writes| {
        let own = &mut contents[span.buffer as usize];
        (own.varies, own.has_floats) = (own.varies || writes && varies, own.has_floats || has_floats);
    });
}

fn private_copy(context: &Arc<Context>, storage: &Storage) -> Result<Arc<Storage>> {
    let device = storage.devices.is_power_of_two().then(|| storage.devices.trailing_zeros());
    let desc = BufferDesc { label: &storage.label, size: storage.size, device, ..BufferDesc::default() };
    match storage {
        Storage { is_image: true, .. } => private_image_like(context, storage),
        Storage { is_shared: true, .. } => private_buffer_like(context, storage),
        _ => Buffer::new(context, &desc).map(|buffer| buffer.storage),
    }
    .map_err(|fault| fault.at(format_args!("copying {storage}")))
}

/// Adds a buffer to a draft, and gives a span that has its words. An image's are first copied out of it.
fn words_of(context: &Arc<Context>, draft: &mut Draft, storage: &Arc<Storage>) -> Result<Span> {
    let from = draft.buffer(storage);
    if storage.image.is_none() {
        return Ok(from);
    }
    let to = draft.buffer(&scratch(context, &storage.label, from.size)?);
    draft.recording.steps.push(Step::copy(to, from));
    Ok(to)
}

/// Why a frame cannot be compared, if so.
fn obstacle(context: &Context, frame: &Frame) -> Option<&'static str> {
    let kinds = Vec::from_iter(context.devices.iter().map(|it| (it.info().backend, &it.info().name)));
    let obstacles = [
        (context.require_queue("").is_err(), "the pool has no queue"),
        (kinds.iter().any(|kind| *kind != kinds[0]), "the pool's devices differ, and may round differently"),
        (
            frame.kernels.iter().any(|it| it.code.is_native()),
            "a kernel in CUDA C++ or PTX may not be safe to run twice",
        ),
        (frame.buffers.iter().any(|it| it.is_image && it.is_shared), "it uses a wrapped image"),
    ];
    obstacles.into_iter().find_map(|(holds, why)| holds.then_some(why))
}

impl Comparison {
    /// `None` if there is nothing that it could compare.
    pub fn new(context: &Arc<Context>, reporter: &Reporter, frame: &Frame) -> Result<Option<Self>> {
        Self::between(context, reporter, frame, frame)
    }

    /// Runs `frame` unfused, and `fused` as it asks. They differ only in tests.
    pub(super) fn between(
        context: &Arc<Context>,
        reporter: &Reporter,
        frame: &Frame,
        fused: &Frame,
    ) -> Result<Option<Self>> {
        let (recording, name) = (&*frame.recording, frame.name());
        if let Some(why) = obstacle(context, frame) {
            reporter.note(format_args!("{name} is not compared with its unfused form: {why}"));
            return Ok(None);
        }
        let ulps = if context.devices[0].info().backend == Backend::Cuda { 0 } else { ULPS_ON_WGPU };
        let part = |step: u32, span: Span, Contents { has_floats, .. }| {
            let (storage, step_name) =
                (&frame.buffers[span.buffer as usize], listed(NamedSteps::of(recording, [step])));
            let (buffer, label) = (storage.to_string(), storage.label.clone());
            Part { step, step_name, buffer, label, offset: span.offset, rule: Rule { has_floats, ulps } }
        };
        let varying =
            Vec::from_iter(frame.kernels.iter().map(|it| it.checked.get().is_some_and(|it| it.depends_on_order)));
        let (mut contents, mut compared) = (vec![Contents::default(); frame.buffers.len()], Compared::default());
        for (number, step) in (0..).zip(&recording.steps) {
            follow(recording, &varying, step, &mut contents);
            if let Step::Read { from, slot, count } = *step {
                let varies = count.iter().map(|it| it.word).chain([from]).any(|it| contents[it.buffer as usize].varies);
                compared.reads.extend((!varies).then(|| (slot, part(number, from, contents[from.buffer as usize]))));
            }
        }
        let (steady, left_out): (Vec<_>, Vec<_>) = frame.written().partition(|(buffer, _)| !contents[*buffer].varies);
        if !left_out.is_empty() {
            reporter.note(format_args!(
                "{name} is compared with its unfused form without {}, where the order of atomic operations may show",
                listed(left_out.iter().map(|it| it.1))
            ));
        }
        if steady.is_empty() && compared.reads.is_empty() {
            return Ok(None);
        }

        let (mut save, mut trials) = (Draft::default(), [Draft::of(frame)?, Draft::of(fused)?]);
        for (buffer, storage) in frame.written().filter(|it| it.1.size > 0) {
            let from = words_of(context, &mut save, storage)?;
            for trial in &mut trials {
                trial.buffers[buffer] = private_copy(context, storage)?;
                let to = save.buffer(&trial.buffers[buffer]);
                save.recording.steps.push(Step::copy(to, from));
            }
        }
        for Draft { recording, kernels, .. } in &mut trials {
            for (code, kernel) in recording.kernels.iter_mut().zip(kernels) {
                if let Some(precise) = kernel.checked.get().and_then(|it| it.precise.clone()) {
                    (*code, *kernel) = (precise.code.clone(), precise);
                }
            }
        }
        let (mut compare, mut pairs, writers) = (Draft::default(), Vec::new(), recording.last_writers());
        for (buffer, storage) in steady {
            let [unfused, fused] = trials.each_ref().map(|it| words_of(context, &mut compare, &it.buffers[buffer]));
            let (pair, step) = ([fused?, unfused?], writers[buffer].expect("it is written"));
            for offset in (0..storage.size).step_by(LARGEST_PART as usize) {
                let size = LARGEST_PART.min(pair[0].size - offset);
                pairs.push(pair.map(|whole| Span { offset, size, ..whole }));
                compared.buffers.push(part(step, Span { buffer: buffer as u32, offset, size }, contents[buffer]));
            }
        }
        add_comparisons(context, &mut compare, &pairs, &compared.buffers)?;

        let [unfused_trial, fused_trial] = trials;
        let drafts = [(save, UNFUSED), (unfused_trial, UNFUSED), (fused_trial, fused.options), (compare, UNFUSED)];
        let [save, unfused, fused, compare] = drafts.map(|(draft, options)| draft.plan(context, &frame.label, options));
        Ok(Some(Self { plans: [save?, unfused?, fused?, compare?], compared: Arc::new(compared) }))
    }
}

/// Adds the steps that compare each fused span with an unfused one, and read what they find.
fn add_comparisons(context: &Arc<Context>, draft: &mut Draft, pairs: &[[Span; 2]], parts: &[Part]) -> Result<()> {
    let all = draft.buffer(&scratch(context, "the differences", FOUND_BYTES * pairs.len() as u64)?);
    for (entry_point, is_parallel) in [("sinter_compare", true), ("sinter_fetch_difference", false)] {
        let desc =
            KernelDesc { wgsl: include_str!("compare.wgsl"), entry_point: Some(entry_point), ..KernelDesc::default() };
        let parse = || Ok((Kernel::parse(&desc)?, Arc::new(KernelSource::of(&desc)?)));
        let loaded = context.kernels.find_or_load(Wanted::now(desc.key()?, entry_point), &context.devices, parse)?;
        context.kernels.keep(&loaded);
        let (kernel, devices) = (draft.kernel(&loaded), loaded.devices);
        for ((number, &[fused, unfused]), Part { rule, .. }) in (0..).zip(pairs).zip(parts) {
            let (found, sources) =
                (Span { offset: number * FOUND_BYTES, size: FOUND_BYTES, ..all }, draft.recording.sources.len());
            let rule = is_parallel.then(|| draft.inline(&[rule.has_floats.into(), rule.ulps]));
            draft.recording.sources.extend([fused, unfused, found].map(Source::Buffer).into_iter().chain(rule));
            let count = if is_parallel { fused.size.div_ceil(4 * 256).min(MOST_WORKGROUPS) } else { 1 };
            let (groups, [label, source]) = ([count as u32, 1, 1], [Text::default(); 2]);
            let (indirect, bindable, alone) = (None, devices, false);
            let dispatch = Dispatch {
                kernel,
                groups,
                sources,
                indirect,
                devices,
                bindable,
                alone,
                label,
                source,
                counts: None,
                when: When::ALWAYS,
                open: 0,
                note: 0,
            };
            draft.recording.steps.push(Step::Dispatch(dispatch));
        }
    }
    draft.read(all, None);
    Ok(())
}

impl Part {
    /// For `count` words that differ, of which the one at `index` is the first.
    fn report(&self, run: &str, does: &str, count: u64, index: u64, values: [u32; 2]) -> Report {
        let Self { step, step_name, buffer, label, offset, rule } = self;
        let [fused, unfused] = values.map(|word| match rule.has_floats {
            true => format!("{word:#010x} ({:?})", f32::from_bits(word)),
            false => word.to_string(),
        });
        let message = format!(
            "{run}{step_name}: fusion changes a result: {count} words differ in {buffer}, which this step {does}. The first, \
             at offset {}, is {fused} fused and {unfused} unfused; unless a kernel has a data race, this is a fault in \
             sinter, so please report it and plan with SINTER_PLAN_NO_FUSION",
            offset + 4 * index
        );
        Report {
            kind: ReportKind::Fusion,
            step: *step,
            count,
            file: ReportText::of(""),
            line: 0,
            variable: ReportText::of(label),
            message: ReportText::of(&message),
            identity: Key::of("a fused result", (step_name, buffer, offset)),
        }
    }
}

impl Compared {
    /// From the runs of a comparison's plans, which have finished.
    pub fn reports(&self, name: &str, runs: &[Counted<Tracked>]) -> Result<Vec<Report>> {
        let [_, unfused, fused, compare] = runs else { unreachable!("a comparison has four plans") };
        let mut reports = Vec::new();
        for (part, found) in self.buffers.iter().zip(compare.result(0)?.chunks(FOUND_BYTES as usize)) {
            let [count, inverted, fused, unfused]: [u32; 4] = bytemuck::pod_read_unaligned(found);
            reports.extend(
                (count > 0)
                    .then(|| part.report(name, "writes last", count.into(), (!inverted).into(), [fused, unfused])),
            );
        }
        for (slot, part) in &self.reads {
            // A counted read may end early, and any read with a part of a word.
            let both = [fused.result(*slot)?, unfused.result(*slot)?];
            let word = |bytes: &[u8], at: usize| {
                u32::from_le_bytes([0, 1, 2, 3].map(|it| *bytes.get(4 * at + it).unwrap_or(&0)))
            };
            let pairs =
                (0..both[0].len().max(both[1].len()).div_ceil(4)).map(|at| (at, both.map(|bytes| word(bytes, at))));
            let mut differing = pairs.filter(|&(_, [a, b])| !part.rule.allows(a, b));
            if let Some((index, values)) = (both[0] != both[1]).then(|| differing.next()).flatten() {
                reports.push(part.report(name, "reads", 1 + differing.count() as u64, index as u64, values));
            }
        }
        Ok(reports)
    }
}

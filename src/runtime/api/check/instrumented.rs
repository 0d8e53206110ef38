//! The frame that runs the checked forms of its kernels, unfused, and reads back what they report.
//!
//! All its dispatches write the same counts, so they run in order. They share one shadow, which a fill zeroes before each.

use std::mem::take;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::decode::{ELEMENT, SiteGroup, Sites};
use super::draft::{Draft, UNFUSED, scratch};
use crate::error::Result;
use crate::kernel::{CHECK_GROUP, COUNTS_BINDING, CURSORS, Fault, LOG_BINDING, STEP_BINDING, ShadowLayout};
use crate::plan::{Count, Dispatch, Source, Span, Step, When, volume};
use crate::runtime::context::{Context, Reporter, ResidentPlan};
use crate::runtime::exec::Frame;
use crate::runtime::named::Named;

/// The most elements of the log that a run's faults take, and as many for its prints.
const MOST_IN_THE_LOG: u64 = 1 << 16;
/// The most bytes of a shadow.
const LARGEST_SHADOW: u64 = 2 << 30;
/// The workgroups of an indirect dispatch whose memory and barriers are checked.
const INDIRECT_WORKGROUPS: u64 = 1024;

struct Builder<'a> {
    frame: &'a Frame,
    reporter: &'a Reporter,
    draft: Draft,
    /// For each of the frame's kernels, the number of its checked form.
    forms: Vec<Option<u32>>,
    /// Dispatches that have the same kernel and labels share their sites. This has the first of those.
    first_sites: FxHashMap<(u32, &'a str, &'a str), u32>,
    counts: Span,
    log: Span,
    first_print: u32,
    /// It grows to what the dispatches need.
    shadow: Span,
    shadow_room: u64,
}

fn key<'a>(frame: &'a Frame, dispatch: &Dispatch) -> (u32, &'a str, &'a str) {
    (dispatch.kernel, frame.recording.label(dispatch.label), frame.recording.label(dispatch.source))
}

/// `None` if none of the frame's kernels has anything to report.
pub fn plan(
    context: &Arc<Context>,
    reporter: &Reporter,
    frame: &Frame,
) -> Result<Option<(Arc<ResidentPlan>, Arc<Sites>)>> {
    let mut draft = Draft::of(frame)?;
    let forms = frame.kernels.iter().map(|it| Some(draft.kernel(it.checked.get()?.instrumented.as_ref()?)));
    let (forms, mut first_sites, mut groups) = (Vec::from_iter(forms), FxHashMap::default(), Vec::new());
    let (mut sites, mut faults, mut prints) = (0, 1, 0);
    for step in &frame.recording.steps {
        step.visit_dispatches(1.0, &mut |dispatch, _| {
            let (Some(form), key @ (_, label, source)) = (forms[dispatch.kernel as usize], key(frame, dispatch)) else {
                return;
            };
            first_sites.entry(key).or_insert_with(|| {
                let (kernel, first) = (draft.recording.kernels[form as usize].clone(), sites);
                for site in kernel.checked.iter().flat_map(|it| &it.sites) {
                    match site.fault {
                        Fault::Print(..) => prints = MOST_IN_THE_LOG,
                        _ => faults = MOST_IN_THE_LOG.min(faults + u64::from(site.length)),
                    }
                    sites += 1;
                }
                groups.push(SiteGroup { first, kernel, label: label.to_owned(), source: source.to_owned() });
                first
            });
        });
    }
    if groups.is_empty() {
        return Ok(None);
    }
    let counts = draft.buffer(&scratch(context, "the counts of the checks", 4 * u64::from(CURSORS + sites))?);
    let log = draft.buffer(&scratch(context, "the log of the checks", ELEMENT * (faults + prints))?);
    let shadow = Span { buffer: log.buffer + 1, offset: 0, size: 4 };
    // A binding's window may start some way before it.
    let shadow_room = (context.least_binding_size().min(LARGEST_SHADOW) - 256) / 4;
    let first_print = faults as u32;
    let mut builder =
        Builder { frame, reporter, draft, forms, first_sites, counts, log, first_print, shadow, shadow_room };

    let mut steps = Vec::new();
    for (number, step) in (0..).zip(take(&mut builder.draft.recording.steps)) {
        builder.add(number, step, &mut steps);
    }
    let mut draft = builder.draft;
    draft.recording.steps = steps;
    draft.buffer(&scratch(context, "the shadow of the race check", builder.shadow.size)?);
    draft.read(counts, None);
    for (cursor, first, length) in [(0, 0, faults), (1, faults, prints)].into_iter().filter(|it| it.2 > 0) {
        let count = Count { word: Span { offset: 4 * cursor, size: 4, ..counts }, stride: ELEMENT as u32 };
        draft.read(Span { offset: ELEMENT * first, size: ELEMENT * length, ..log }, Some(count));
    }
    let sites = Sites { groups, first_slot: frame.recording.slots, has_prints: prints > 0 };
    Ok(Some((draft.plan(context, &frame.label, UNFUSED)?, Arc::new(sites))))
}

impl Builder<'_> {
    /// Adds the steps that stand for one. `number` is its own, or that of the outermost repeat round it.
    fn add(&mut self, number: u32, mut step: Step, steps: &mut Vec<Step>) {
        match &mut step {
            Step::Dispatch(dispatch) if dispatch.when != When::NEVER => {
                steps.extend(self.check(number, dispatch).map(|to| Step::fill(to, 0)))
            }
            Step::Repeat { body, .. } => take(body).into_iter().for_each(|inner| self.add(number, inner, body)),
            _ => {}
        }
        steps.push(step);
    }

    /// Makes a dispatch run its kernel's checked form. Gives its shadow, if it has one.
    fn check(&mut self, number: u32, dispatch: &mut Dispatch) -> Option<Span> {
        let (recording, form) = (&*self.frame.recording, self.forms[dispatch.kernel as usize]?);
        let (loaded, (_, label, _)) = (self.draft.kernels[form as usize].clone(), key(self.frame, dispatch));
        if dispatch.devices & dispatch.bindable & loaded.devices == 0 {
            let dispatch = Named("dispatch", label);
            self.reporter
                .note(format_args!("{dispatch} runs without checks: no one device can run it whole with them"));
            return None;
        }
        let own = recording.kernels[dispatch.kernel as usize].bindings.iter().zip(recording.sources_of(dispatch));
        let source =
            |binding: usize| own.clone().find(|it| it.0.stands_for(&loaded.code.bindings[binding])).map(|it| it.1);
        let size = |binding| if let Some(Source::Buffer(span)) = source(binding) { span.size } else { 0 };
        let workgroups = volume(dispatch.groups).min(dispatch.indirect.map_or(u64::MAX, |_| INDIRECT_WORKGROUPS));
        let ShadowLayout { words, fields, left_out } =
            loaded.code.checked.as_ref()?.shadow.lay_out(workgroups, size, self.shadow_room);
        for binding in left_out {
            self.reporter.note(format_args!(
                "{} has no race check on `{}`: its {} bytes are too many for a shadow of at most {}; bind a smaller range",
                Named("dispatch", label),
                loaded.code.bindings[binding].name,
                size(binding),
                4 * self.shadow_room
            ));
        }
        let shadow = Span { size: 4 * words, ..self.shadow };
        self.shadow.size = self.shadow.size.max(shadow.size);

        let start = [number, self.first_sites[&key(self.frame, dispatch)], self.first_print];
        let (step, first) = (self.draft.inline(&[&start, &fields[..]].concat()), self.draft.recording.sources.len());
        for (binding, info) in loaded.code.bindings.iter().enumerate() {
            self.draft.recording.sources.push(match (info.group, info.binding) {
                (CHECK_GROUP, STEP_BINDING) => step.clone(),
                (CHECK_GROUP, COUNTS_BINDING) => Source::Buffer(self.counts),
                (CHECK_GROUP, LOG_BINDING) => Source::Buffer(self.log),
                (CHECK_GROUP, _) => Source::Buffer(shadow),
                _ => source(binding).expect("a form with other bindings is refused").clone(),
            });
        }
        (dispatch.kernel, dispatch.sources, dispatch.devices) = (form, first, dispatch.devices & loaded.devices);
        (words > 0).then_some(shadow)
    }
}

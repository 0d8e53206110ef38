//! Runs a case through sinter.

use std::ops;
use std::time::Duration;

use sinter::{
    Binding, Buffer, BufferDesc, Dispatch, Graph, KernelDesc, Plan, PlanOptions, Pool, Range, Result, Run, Submit,
    Write,
};

use crate::case::{Case, Frame, Outcome, Repeat, Shader, Source, Span, Step};

const PATIENCE: Duration = Duration::from_secs(300);

/// Gives the outcome on fresh buffers, and the plan's launches.
pub fn run(pool: &Pool, case: &Case, options: PlanOptions) -> Result<(Outcome, u64)> {
    let (outcome, plan) = run_after(pool, case, options, |_| Ok(()))?;
    Ok((outcome, plan.stats().launches))
}

/// Shows the plan to `inspect` before the first frame. Gives the outcome on fresh buffers, and the plan.
pub fn run_after(
    pool: &Pool,
    case: &Case<impl Shader>,
    options: PlanOptions,
    inspect: impl FnOnce(&Plan) -> Result<()>,
) -> Result<(Outcome, Plan)> {
    let buffers = buffers(pool, case)?;
    let graph = pool.graph("random");
    let slots = record_with_repeats(pool, &graph, &case.steps, 0, &case.repeats, &buffers)?;
    let plan = graph.plan(options)?;
    inspect(&plan)?;

    let mut runs = Vec::new();
    for frame in &case.frames {
        for write in &frame.before {
            buffers[write.buffer].write(write.offset as u64, &write.bytes)?;
        }
        let writes = frame.with.iter();
        let writes = writes.map(|w| Write { buffer: &buffers[w.buffer], offset: w.offset as u64, data: &w.bytes });
        let run =
            plan.submit_with(&Submit { writes: &Vec::from_iter(writes), measure: frame.measure, ..Submit::default() })?;
        if frame.wait {
            run.wait(PATIENCE)?;
        }
        runs.push(run);
    }

    let kept = buffers.iter().zip(&case.scratch).map(|(buffer, scratch)| (!scratch).then(|| buffer.whole().read()));
    let last = kept.map(Option::transpose).collect::<Result<Vec<_>>>()?;
    let reads = runs.iter().map(|run| results(run, &slots)).collect::<Result<_>>()?;
    let words = |run| Ok(bytemuck::pod_collect_to_vec(&results(run, &[0])?[0]));
    let buffers = last.iter().map(|run| run.as_ref().map_or(Ok(Vec::new()), words));
    Ok((Outcome { reads, buffers: buffers.collect::<Result<_>>()? }, plan))
}

/// The reads of a case's first frame, as a capture of it gives them.
pub fn replayed(pool: &Pool, case: &Case, options: PlanOptions) -> Result<Vec<Vec<u8>>> {
    let (buffers, graph, file) = (buffers(pool, case)?, pool.graph("random"), tempfile::NamedTempFile::new().unwrap());
    let slots = record_with_repeats(pool, &graph, &case.steps, 0, &case.repeats, &buffers)?;
    let (plan, Frame { before, with, .. }, file) = (graph.plan(options)?, &case.frames[0], file.into_temp_path());
    before.iter().chain(with).try_for_each(|write| buffers[write.buffer].write(write.offset as u64, &write.bytes))?;
    sinter::Capture::save(&plan, &file, PATIENCE)?;
    results(&pool.open_capture(&file, None)?.graph().plan(options)?.submit(&[])?, &slots)
}

pub fn results(run: &Run, slots: &[u32]) -> Result<Vec<Vec<u8>>> {
    run.wait(PATIENCE)?;
    slots.iter().map(|&slot| Ok(run.result(slot)?.to_vec())).collect()
}

/// Records `steps` from number `first` on, and gives the slots of the reads.
fn record_with_repeats(
    pool: &Pool,
    graph: &Graph,
    steps: &[Step<impl Shader>],
    first: usize,
    repeats: &[Repeat],
    buffers: &[Buffer],
) -> Result<Vec<u32>> {
    let [Repeat { steps: inside, most, condition }, inner @ ..] = repeats else {
        return record(pool, graph, &steps[first..], buffers);
    };
    let (before, body) = (record(pool, graph, &steps[first..inside.start], buffers)?, pool.graph("body"));
    record_with_repeats(pool, &body, &steps[..inside.end], inside.start, inner, buffers)?;
    let condition = buffers[condition.buffer].range(condition.bytes().start as u64, 4);
    graph.repeat(&sinter::Repeat { label: None, body: &body, most: *most, condition })?;
    Ok([before, record(pool, graph, &steps[inside.end..], buffers)?].concat())
}

/// Gives the slots of the reads.
pub fn record(pool: &Pool, graph: &Graph, steps: &[Step<impl Shader>], buffers: &[Buffer]) -> Result<Vec<u32>> {
    let bytes_of = |buffer: usize, bytes: ops::Range<usize>| -> Range {
        buffers[buffer].range(bytes.start as u64, bytes.len() as u64)
    };
    let range = |span: Span| bytes_of(span.buffer, span.bytes());
    let mut slots = Vec::new();
    for step in steps {
        match step {
            Step::Copy { to, from } => graph.copy(&range(*to), &range(*from))?,
            Step::Fill { to, word } => graph.fill(&range(*to), *word)?,
            Step::Read { buffer, bytes } => slots.push(graph.read(&bytes_of(*buffer, bytes.clone()))?),
            Step::Dispatch(step) => {
                let program = &step.program;
                let kernel =
                    pool.kernel(&KernelDesc { label: program.label(), wgsl: program.wgsl(), ..Default::default() })?;
                let bindings =
                    program.binding_names().into_iter().zip(&step.sources).map(|(name, source)| match source {
                        Source::Span(span) => Binding::range(name, range(*span)),
                        Source::Inline(words) => Binding::inline(name, bytemuck::cast_slice(words)),
                    });
                let (bindings, indirect) = (&bindings.collect::<Vec<_>>(), step.indirect.map(range));
                graph.dispatch(&Dispatch {
                    label: None,
                    kernel: &kernel,
                    bindings,
                    groups: step.groups,
                    indirect,
                    no_fusion: false,
                    device: None,
                })?;
            }
        }
    }
    Ok(slots)
}

/// What the JSON explanation of a case's plan says about the first device.
pub fn explained(pool: &Pool, case: &Case, options: PlanOptions) -> Result<serde_json::Value> {
    let (buffers, graph) = (buffers(pool, case)?, pool.graph("random"));
    record_with_repeats(pool, &graph, &case.steps, 0, &case.repeats, &buffers)?;
    let mut plan: serde_json::Value = graph.plan(options)?.explain(sinter::Format::Json)?.parse().unwrap();
    Ok(plan["devices"][0].take())
}

pub fn buffers<P>(pool: &Pool, case: &Case<P>) -> Result<Vec<Buffer>> {
    let buffers = case.buffers.iter().enumerate().map(|(number, words)| {
        let (label, size, scratch) = (&format!("b{number}"), 4 * words.len() as u64, case.scratch[number]);
        let data = (!scratch && words.iter().any(|&word| word != 0)).then(|| bytemuck::cast_slice(words));
        pool.buffer_with(&BufferDesc { label, size, data, scratch, ..BufferDesc::default() })
    });
    buffers.collect()
}

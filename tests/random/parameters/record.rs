//! Records a changing case with its parameters, and submits it with the values that have changed.

use std::collections::BTreeMap;

use sinter::{
    Argument, Binding, Buffer, Dispatch, Graph, KernelDesc, Parameter, ParameterDesc, Plan, Pool, Range, Result, Run,
    Submit, Value, Write,
};

use super::draw::{Changing, Node, Setting};
use crate::case::{Case, Frame, Shader, Source, Span, Step};

pub struct Recorded<'a, P> {
    pool: &'a Pool,
    case: &'a Case<P>,
    changing: &'a Changing,
    pub buffers: Vec<Buffer>,
    places: BTreeMap<usize, Parameter>,
    counts: Vec<Parameter>,
    inline: BTreeMap<(usize, usize), Parameter>,
    pub slots: Vec<u32>,
}

impl<'a, P: Shader> Recorded<'a, P> {
    pub fn new(pool: &'a Pool, case: &'a Case<P>, changing: &'a Changing) -> Result<(Self, Graph)> {
        let (buffers, first) = (crate::device::buffers(pool, case)?, changing.first_setting());
        let make = |label: String, value, max_size| pool.parameter(&ParameterDesc { label: &label, value, max_size });
        let range = |(&number, moving): (&usize, &super::draw::Moving)| {
            let size = buffers[number].size();
            Ok((
                number,
                make(format!("p{number}"), Value::Range(&buffers[number], 0, size), moving.may_shrink.then_some(size))?,
            ))
        };
        let places = changing.moving.iter().map(range).collect::<Result<_>>()?;
        let counts =
            first.counts.iter().map(|&it| make("counts".into(), Value::Counts(it), None)).collect::<Result<_>>()?;
        let inline = first.inline.iter().map(|(&key, words)| {
            Ok((key, make(format!("bytes {key:?}"), Value::Bytes(bytemuck::cast_slice(words)), None)?))
        });
        let inline = inline.collect::<Result<_>>()?;
        let (mut all, graph) =
            (Self { pool, case, changing, buffers, places, counts, inline, slots: Vec::new() }, pool.graph("changing"));
        all.record(&graph, &changing.nodes)?;
        Ok((all, graph))
    }

    fn buffer(&self, number: usize) -> Buffer {
        self.places.get(&number).map_or_else(|| self.buffers[number].clone(), |it| it.buffer().unwrap())
    }

    fn range(&self, span: Span, may_be_open: bool) -> Range {
        let size = if may_be_open && self.changing.is_open(span) { u64::MAX } else { span.bytes().len() as u64 };
        self.buffer(span.buffer).range(span.bytes().start as u64, size)
    }

    fn record(&mut self, graph: &Graph, nodes: &[Node]) -> Result<()> {
        for node in nodes {
            let Node::Repeat { most, count, condition, body: inside } = node else {
                let Node::Step(number) = *node else { unreachable!() };
                self.record_step(graph, number)?;
                continue;
            };
            let (body, condition) = (&self.pool.graph("body"), condition.map(|it| self.range(it, false)));
            self.record(body, inside)?;
            match *count {
                Some(count) => {
                    graph.repeat_counted(None, body, (*most, &self.counts[count]), condition.as_ref(), None)?
                }
                None => {
                    graph.repeat(&sinter::Repeat { label: None, body, most: *most, condition: condition.unwrap() })?
                }
            }
        }
        Ok(())
    }

    fn record_step(&mut self, graph: &Graph, number: usize) -> Result<()> {
        let step = match &self.case.steps[number] {
            Step::Copy { to, from } => return graph.copy(&self.range(*to, false), &self.range(*from, false)),
            Step::Fill { to, word } => return graph.fill(&self.range(*to, true), *word),
            Step::Read { buffer, bytes } => {
                return graph
                    .read(&self.buffer(*buffer).range(bytes.start as u64, bytes.len() as u64))
                    .map(|it| self.slots.push(it));
            }
            Step::Dispatch(step) => step,
        };
        let (label, wgsl) = (step.program.label(), step.program.wgsl());
        let kernel = &self.pool.kernel(&KernelDesc { label, wgsl, ..KernelDesc::default() })?;
        let sources = step.program.binding_names().into_iter().zip(&step.sources).enumerate();
        let bindings =
            &Vec::from_iter(sources.map(|(index, (name, source))| match (source, self.inline.get(&(number, index))) {
                (Source::Span(span), _) => Binding::range(name, self.range(*span, true)),
                (_, Some(parameter)) => Binding::range(name, parameter.buffer().unwrap().whole()),
                (Source::Inline(words), None) => Binding::inline(name, bytemuck::cast_slice(words)),
            }));
        let (groups, indirect) = (step.groups, step.indirect.map(|it| self.range(it, false)));
        let dispatch = Dispatch { label: None, kernel, bindings, groups, indirect, no_fusion: false, device: None };
        graph.dispatch_counted(&dispatch, &[], self.changing.counts.get(&number).map(|&it| &self.counts[it]))
    }

    /// Submits with a frame's writes, and with the values in which `new` differs from `old`.
    pub fn submit(&self, plan: &Plan, frame: &Frame, [old, new]: [&Setting; 2]) -> Result<Run> {
        let key = |span: &Span| (span.buffer, span.start, span.length);
        let places =
            new.places.iter().filter(|(number, span)| key(span) != key(&old.places[number])).map(|(number, span)| {
                let value =
                    Value::Range(&self.buffers[span.buffer], span.bytes().start as u64, span.bytes().len() as u64);
                Argument { parameter: &self.places[number], value }
            });
        let counts = self.counts.iter().zip(new.counts.iter().zip(&old.counts)).filter(|(_, (new, old))| new != old);
        let counts = counts.map(|(parameter, (&new, _))| Argument { parameter, value: Value::Counts(new) });
        let inline = new.inline.iter().filter(|(key, words)| **words != old.inline[key]);
        let inline = inline.map(|(key, words)| Argument {
            parameter: &self.inline[key],
            value: Value::Bytes(bytemuck::cast_slice(words)),
        });
        let writes = frame.before.iter().chain(&frame.with);
        let writes =
            writes.map(|it| Write { buffer: &self.buffers[it.buffer], offset: it.offset as u64, data: &it.bytes });
        let (arguments, writes) = (&Vec::from_iter(places.chain(counts).chain(inline)), &Vec::from_iter(writes));
        plan.submit_with(&Submit { arguments, writes, measure: frame.measure, ..Submit::default() })
    }
}

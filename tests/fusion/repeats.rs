//! Bodies that run while a word on the device is not zero.

use sinter::{Binding, Buffer, Dispatch, ErrorKind, Graph, Pool, Range, Repeat, Result};

use crate::pair::{LARGE, Pair, line, source};
use crate::support::*;

pub fn repeat(graph: &Graph, body: &Graph, most: u32, condition: Range) -> Result<()> {
    graph.repeat(&Repeat { label: None, body, most, condition })
}

/// Records that the first word of a buffer goes down by one.
pub fn count_down(graph: &Graph, word: &Buffer) {
    graph.run(&kernel(&POOL, &source("1", "dst[0] -= 1u;")), [1; 3], &[Binding::range("dst", word.whole())]).unwrap();
}

/// A pair, and a graph of two steps of `MIX` on it.
pub fn mixer(length: usize) -> (Pair, Graph) {
    let (pair, body) = (Pair::new(&POOL, length), POOL.graph("mixer"));
    pair.record(&body, &kernel(&POOL, MIX), line(length), 2, None);
    (pair, body)
}

#[test]
fn the_count_or_the_condition_ends_it() {
    for (length, options) in [(100, UNFUSED), (100, EAGER), (LARGE, EAGER)] {
        let ((mut pair, body), left) = (mixer(length), zeros(&POOL, 1));
        count_down(&body, &left);
        for most in [0, 1, 5] {
            let graph = POOL.graph("outer");
            repeat(&graph, &body, most, left.whole()).unwrap();
            let (slot, plan) = (graph.read(&left.whole()).unwrap(), graph.plan(options).unwrap());
            for start in [3u32, 0, 9] {
                left.write(0, &start.to_le_bytes()).unwrap();
                assert_eq!(result(&finished(plan.submit(&[]).unwrap()), slot), [start.saturating_sub(most)]);
                pair.advance(2 * start.min(most) as usize, mix);
            }
            pair.check();
        }
    }
}

#[test]
fn a_turn_that_clears_the_condition_is_finished() {
    let (mut pair, body, graph) = (Pair::new(&POOL, 100), POOL.graph("body"), POOL.graph("outer"));
    let go = buffer(&POOL, &[1]);
    body.fill(&go.whole(), 0).unwrap();
    pair.record(&body, &kernel(&POOL, MIX), line(100), 2, None);
    repeat(&graph, &body, 4, go.whole()).unwrap();
    run(&graph, UNFUSED);
    pair.advance(2, mix);
    pair.check();
}

#[test]
fn repeats_nest() {
    for options in [UNFUSED, EAGER] {
        let ((mut pair, inner), middle, graph) = (mixer(100), POOL.graph("middle"), POOL.graph("outer"));
        let (rows, columns) = (buffer(&POOL, &[3]), zeros(&POOL, 1));
        count_down(&inner, &columns);
        middle.copy(&columns.whole(), &rows.whole()).unwrap();
        repeat(&middle, &inner, 4, columns.whole()).unwrap();
        count_down(&middle, &rows);
        // Once the outer repeat has ended, the inner one must not run, whatever its own word says.
        middle.fill(&columns.whole(), 1).unwrap();
        repeat(&graph, &middle, 5, rows.whole()).unwrap();
        run(&graph, options);
        pair.advance(2 * (3 + 2 + 1), mix);
        pair.check();
    }
}

#[test]
fn a_body_has_copies_fills_and_indirect_dispatches() {
    for options in [UNFUSED, EAGER] {
        let (mut pair, body, graph) = (Pair::new(&POOL, 300), POOL.graph("body"), POOL.graph("outer"));
        let (counts, [first, second]) = (buffer(&POOL, &[3, 1, 1]), &pair.buffers);
        let (kernel, bindings, indirect) = (&kernel(&POOL, MIX), &pair.bindings(0, None), Some(counts.whole()));
        body.dispatch(&Dispatch { indirect, ..direct(kernel, [0; 3], bindings) }).unwrap();
        body.copy(&first.range(0, 400), &second.range(40, 400)).unwrap();
        body.fill(&second.range(80, 40), 7).unwrap();
        count_down(&body, &counts);
        repeat(&graph, &body, 6, counts.whole()).unwrap();
        run(&graph, options);
        let [first, second] = &mut pair.model;
        for groups in [3, 2, 1] {
            mix(&mut second[..64 * groups], first);
            first[..100].copy_from_slice(&second[10..110]);
            second[20..30].fill(7);
        }
        pair.check();
    }
}

#[test]
fn a_body_is_copied() {
    let ((mut pair, body), graph) = (mixer(100), POOL.graph("outer"));
    repeat(&graph, &body, 3, buffer(&POOL, &[1]).whole()).unwrap();
    body.fill(&pair.buffers[0].whole(), 0).unwrap();
    drop(body);
    // The graph as its own body: the three turns so far, twice more.
    repeat(&graph, &graph, 2, buffer(&POOL, &[1]).whole()).unwrap();
    run(&graph, DEFAULT);
    pair.advance(2 * 9, mix);
    pair.check();
}

#[test]
fn refusals_record_nothing() {
    let ((_, body), graph, words) = (mixer(100), POOL.graph("outer"), zeros(&POOL, 4));
    let refused = |body: &Graph, condition, kind, text: &str| {
        let fault = repeat(&graph, body, 2, condition).unwrap_err();
        assert!(fault.kind == kind && fault.message.contains(text) && fault.message.contains("outer"), "{fault:?}");
    };
    for (offset, size) in [(0, 3), (2, 4), (16, 4)] {
        refused(&body, words.range(offset, size), ErrorKind::Range, "condition");
    }
    let other = Pool::new(None).unwrap();
    refused(&other.graph("foreign"), words.whole(), ErrorKind::Handle, "foreign");
    refused(&body, zeros(&other, 1).whole(), ErrorKind::Handle, "condition");
    (0..8).for_each(|_| repeat(&body, &body, 1, words.whole()).unwrap());
    refused(&body, words.whole(), ErrorKind::Unsupported, "9 deep");
    body.read(&words.whole()).unwrap();
    refused(&body, words.whole(), ErrorKind::Argument, "reads");
    assert_eq!(graph.plan(DEFAULT).unwrap().stats().steps, 0);
}

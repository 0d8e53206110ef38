//! The closure of tags over edges.

use std::collections::{BTreeSet, VecDeque};
use std::ptr::null_mut;

use fastrand::Rng;
use sinter::ffi::*;

use crate::support::*;

fn create(tags: &[u64], edges: &[sinter_edge]) -> Outcome<sinter_closure> {
    let desc = sinter_closure_desc {
        struct_size: size_of::<sinter_closure_desc>() as u32,
        label: c"assets".as_ptr(),
        tags: tags.as_ptr(),
        item_count: tags.len(),
        edges: edges.as_ptr(),
        edge_count: edges.len(),
        ..Default::default()
    };
    let mut closure = sinter_closure::default();
    // SAFETY: the arrays are alive, and as long as the descriptor says.
    let outcome = outcome(unsafe { sinter_closure_create(&desc, &mut closure) });
    assert_eq!(outcome.is_ok(), closure.id != 0);
    outcome.map(|()| closure)
}

fn get(closure: sinter_closure, item: u32) -> Outcome<Vec<u64>> {
    let mut count = 0;
    // SAFETY: no room is promised.
    outcome(unsafe { sinter_closure_get(closure, item, null_mut(), 0, &mut count) })?;
    let mut tags = vec![0; count + 1];
    // SAFETY: the capacity is the vector's length.
    outcome(unsafe { sinter_closure_get(closure, item, tags.as_mut_ptr(), tags.len(), &mut count) })?;
    Ok(tags[..count].to_vec())
}

fn assert_matches_breadth_first_search(tags: &[u64], edges: &[sinter_edge], items: impl IntoIterator<Item = u32>) {
    let mut sources = vec![Vec::new(); tags.len()];
    edges.iter().for_each(|edge| sources[edge.to as usize].push(edge.from));
    let closure = create(tags, edges).unwrap();
    for item in items {
        let (mut seen, mut queue) = (BTreeSet::from([item]), VecDeque::from([item]));
        while let Some(next) = queue.pop_front() {
            queue.extend(sources[next as usize].iter().filter(|&&source| seen.insert(source)));
        }
        let wanted: BTreeSet<u64> = seen.into_iter().map(|item| tags[item as usize]).collect();
        assert_eq!(get(closure, item).unwrap(), Vec::from_iter(wanted), "item {item}");
    }
    assert_eq!(sinter_closure_release(closure), SINTER_OK);
}

#[test]
fn random_graphs() {
    let rng = &mut Rng::with_seed(9);
    for _ in 0..400 {
        let (items, acyclic) = (rng.u32(1..100), rng.u32(..4) == 0);
        let edges = (0..rng.u32(..3 * items)).map(|_| sinter_edge { from: rng.u32(..items), to: rng.u32(..items) });
        let edges: Vec<_> = edges.filter(|edge| !acyclic || edge.from > edge.to).collect();
        assert_matches_breadth_first_search(&keys(rng, items as usize, 64), &edges, 0..items);
    }
}

#[test]
fn deep_chains_and_rings_need_little_stack() {
    // The tags differ only in their high halves.
    let tags: Vec<u64> = (0..10_000).map(|item| item << 32).collect();
    let forward: Vec<_> = (1..10_000).map(|to| sinter_edge { from: to - 1, to }).collect();
    let backward = forward.iter().map(|edge| sinter_edge { from: edge.to, to: edge.from }).collect();
    let ring = [&forward[..], &[sinter_edge { from: 9999, to: 0 }]].concat();
    let all = move || {
        for edges in [forward, backward, ring] {
            assert_matches_breadth_first_search(&tags, &edges, [0, 1, 4321, 9998, 9999]);
        }
    };
    std::thread::Builder::new().stack_size(64 << 10).spawn(all).unwrap().join().unwrap();
}

#[test]
fn refusals_change_nothing() {
    let edges = [sinter_edge { from: 0, to: 1 }, sinter_edge { from: 2, to: 1 }];
    assert_refused(create(&[5, 6], &edges), SINTER_ERROR_ARGUMENT, "\"assets\": edge 1 goes from item 2");
    assert_refused(get(create(&[], &[]).unwrap(), 0), SINTER_ERROR_ARGUMENT, "no item 0");

    let (closure, mut tags, mut count) = (create(&[5, 6, 7], &edges).unwrap(), [9; 2], 9);
    // SAFETY: there is room for two tags.
    let status = unsafe { sinter_closure_get(closure, 1, tags.as_mut_ptr(), 2, &mut count) };
    assert_refused(outcome(status), SINTER_ERROR_RANGE, "item 1 has 3 tags, but `capacity` is 2");
    assert_eq!((tags, count), ([9; 2], 9));

    assert_refused(outcome(sinter_run_release(sinter_run { id: closure.id })), SINTER_ERROR_HANDLE, "a closure's");
    assert_eq!(sinter_closure_release(closure), SINTER_OK);
    assert_refused(get(closure, 0), SINTER_ERROR_HANDLE, "released");
    assert_eq!(sinter_closure_release(sinter_closure::default()), SINTER_OK);
}

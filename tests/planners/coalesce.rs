//! Coalescing, and the check of transfer plans.

use std::collections::BTreeSet;

use bytemuck::{cast, cast_slice};
use fastrand::Rng;
use serde_json::Value;
use sinter::ffi::*;
use sinter::solve::{Interval, View, check_transfers, coalesce};

use crate::support::*;
use crate::textbook;

fn describe(requests: &[Interval], max_gap: u64) -> sinter_coalesce_desc {
    let (struct_size, request_count) = (size_of::<sinter_coalesce_desc>() as u32, requests.len());
    let requests = cast_slice(requests).as_ptr();
    sinter_coalesce_desc { struct_size, requests, request_count, max_gap, ..Default::default() }
}

fn call(requests: &[Interval], max_gap: u64) -> Outcome<(Vec<Interval>, Vec<View>)> {
    let (mut copies, mut count) = (vec![[7u64; 3]; requests.len()], usize::MAX);
    let (mut views, desc) = (copies.clone(), describe(requests, max_gap));
    // SAFETY: the arrays have three words for each request.
    let status = unsafe { sinter_coalesce(&desc, copies.as_mut_ptr().cast(), &mut count, views.as_mut_ptr().cast()) };
    let untouched = |entries: &[[u64; 3]]| entries.iter().all(|&entry| entry == [7; 3]);
    outcome(status).inspect_err(|_| assert!(untouched(&copies) && untouched(&views) && count == usize::MAX))?;
    assert!(untouched(&copies[count..]));
    Ok((cast_slice(&copies[..count]).to_vec(), cast_slice(&views).to_vec()))
}

fn triples<T: bytemuck::Pod>(array: &Value) -> Vec<T> {
    list(array, |triple| cast([0, 1, 2].map(|field| integer(&triple[field]))))
}

#[test]
fn matches_the_vectors() {
    for case in vectors("interval_fusion") {
        println!("{}", case["name"]);
        let (requests, expect) = (triples(&case["requests"]), &case["expect"]);
        match expect["error"].as_str() {
            Some("range_overflow") => assert_refused(call(&requests, 0), SINTER_ERROR_RANGE, "ends beyond"),
            Some("total_bytes_overflow") => assert_refused(call(&requests, 0), SINTER_ERROR_RANGE, "copies total"),
            _ => {
                let (copies, views) = call(&requests, 0).unwrap();
                assert_eq!((&copies, &views), (&triples(&expect["copies"]), &triples(&expect["views"])));
                check_transfers(&requests, &copies, &views, integer(&expect["bytes"])).unwrap();
            }
        }
    }
}

#[test]
fn matches_a_set_of_bytes() {
    let rng = &mut Rng::with_seed(7);
    let bytes_of = |range: &Interval| {
        let Interval { handle, offset, size } = *range;
        (offset..offset + size).map(move |byte| (handle, byte))
    };
    for _ in 0..4000 {
        let (base, max_gap) = ([0, u64::MAX - 200][rng.usize(..2)], [0, 0, 1, 7, u64::MAX][rng.usize(..5)]);
        let mut requests: Vec<Interval> =
            (0..rng.usize(..24)).map(|_| cast([rng.u64(..3), base + rng.u64(..190), rng.u64(..12)])).collect();
        if rng.bool() {
            requests.sort_by_key(|request| (request.handle, request.offset));
        }
        let mut wanted = Vec::<Interval>::new();
        for (handle, byte) in requests.iter().flat_map(bytes_of).collect::<BTreeSet<_>>() {
            match wanted.last_mut() {
                Some(last) if last.handle == handle && byte - last.offset - last.size <= max_gap => {
                    last.size = byte + 1 - last.offset;
                }
                _ => wanted.push(Interval { handle, offset: byte, size: 1 }),
            }
        }

        let (mut copies, mut views) = (requests.clone(), vec![cast([7u64; 3]); requests.len()]);
        let made = coalesce(&requests, max_gap, &mut copies, &mut views).unwrap();
        assert_eq!(copies[..made.copy_count], wanted);
        for (request, view) in requests.iter().zip(&views) {
            let copy = wanted.get(view.copy as usize).into_iter().flat_map(bytes_of);
            assert!(copy.skip(view.offset as usize).take(view.size as usize).eq(bytes_of(request)));
        }
        check_transfers(&requests, &wanted, &views, made.bytes).unwrap();
    }
}

#[test]
fn many_requests_match_the_textbook() {
    let rng = &mut Rng::with_seed(8);
    for _ in 0..150 {
        let (count, max_gap) = (rng.usize(200..20_000) >> rng.u32(..5), rng.u64(..3) * 50);
        let starts = std::iter::zip(keys(rng, count, 64), keys(rng, count, 63));
        let requests: Vec<Interval> = starts.map(|(handle, offset)| cast([handle, offset, rng.u64(..40)])).collect();
        let (mut copies, mut views) = (Vec::new(), vec![View::default(); count]);
        textbook::coalesce(&requests, max_gap, &mut copies, &mut views);
        assert!(call(&requests, max_gap).unwrap() == (copies, views));
    }
}

#[test]
fn a_few_common_handles_among_rare_ones_match_the_textbook() {
    let rng = &mut Rng::with_seed(9);
    for common in [1, 2, 3, 7] {
        let handles: Vec<u64> = (0..common).map(|_| rng.u64(..)).collect();
        let request = |_| {
            // The rare handles lie right beside the common ones, or anywhere.
            let near = handles[rng.usize(..common)];
            let handle = [near.wrapping_sub(1), near.wrapping_add(1), rng.u64(..), near][rng.usize(..3000).min(3)];
            cast([handle, rng.u64(..1 << 20), rng.u64(..40)])
        };
        let requests: Vec<Interval> = (0..70_000).map(request).collect();
        let (mut copies, mut views) = (Vec::new(), vec![View::default(); requests.len()]);
        textbook::coalesce(&requests, 0, &mut copies, &mut views);
        assert!(call(&requests, 0).unwrap() == (copies, views));
    }
}

#[test]
fn only_the_copies_count_toward_overflow() {
    let huge = Interval { handle: 1, offset: 0, size: u64::MAX };
    assert_eq!(call(&[huge; 3], 0).unwrap().0, [huge]);
    let ends: Vec<Interval> = [[2u64, 0, 1], [2, 1 << 63, 1], [1, 0, 1], [1, 1 << 63, 1]].map(cast).to_vec();
    assert_eq!(call(&ends, 0).unwrap().0.len(), 4);
    assert_refused(call(&ends, u64::MAX), SINTER_ERROR_RANGE, "the 2 copies total 18446744073709551618 bytes");
    assert_refused(call(&[huge, Interval { offset: 1, ..huge }], 0), SINTER_ERROR_RANGE, "request 1,");
}

#[test]
fn outputs_must_be_there_and_apart() {
    let (mut memory, mut count) = ([Interval::default(); 6], 0);
    let (desc, start) = (describe(&memory[..2], 0), memory.as_mut_ptr());
    let desc = sinter_coalesce_desc { requests: start.cast(), ..desc };
    for (copies, count, views, words) in [
        (1, &raw mut count, 4, "`copies` overlaps `requests`"),
        (2, &raw mut count, 3, "`views` overlaps `copies`"),
        (2, std::ptr::null_mut(), 4, "`copy_count` is NULL"),
    ] {
        // SAFETY: each array has two entries inside `memory`.
        let status = unsafe { sinter_coalesce(&desc, start.add(copies).cast(), count, start.add(views).cast()) };
        assert_refused(outcome(status), SINTER_ERROR_ARGUMENT, words);
    }
}

#[test]
fn the_check_finds_broken_plans() {
    type Damage = fn(&mut Vec<Interval>, &mut Vec<View>);
    let requests: [Interval; 4] = [[1u64, 8, 8], [2, 0, 4], [1, 12, 8], [1, 3, 0]].map(cast);
    let damages: [(Damage, &str); 11] = [
        (|_, views| views.truncate(3), "one for each request"),
        (|_, views| views.push(View::default()), "one for each request"),
        (|_, views| views[1].copy = 2, "names no copy"),
        (|_, views| views[2].offset = 5, "leaves its copy"),
        (|_, views| views[2].offset = u64::MAX, "leaves its copy"),
        (|_, views| views[2].offset = 0, "shows other bytes"),
        (|_, views| views[0].size = 4, "shows other bytes"),
        (|_, views| views[3].copy = 1, "not all zeros"),
        (|copies, _| copies[1].handle = 1, "shows other bytes"),
        (|copies, _| copies[1].size = 8, "total 20 bytes, but the plan says 16"),
        (|copies, _| copies[1].offset = u64::MAX, "ends beyond"),
    ];
    for (damage, words) in damages {
        let (mut copies, mut views) = call(&requests, 0).unwrap();
        check_transfers(&requests, &copies, &views, 16).unwrap();
        damage(&mut copies, &mut views);
        let message = check_transfers(&requests, &copies, &views, 16).unwrap_err().message;
        assert!(message.contains(words), "{message}");
    }
}

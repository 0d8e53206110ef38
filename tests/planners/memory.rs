//! Every allocation may fail, and a warm call makes none.

use sinter::solve::*;
use sinter::{ErrorKind, Result};

use crate::allocator::failing;
use crate::instances::{idle_devices, planted};

/// Fails each allocation of a cold call in turn, each time on a new thread. Gives the number of them, and the number
/// that a warm call makes.
fn fail_in_turn<T: Clone + PartialEq + Sync>(blank: T, call: impl Fn(&mut T) -> Result<()> + Sync) -> (usize, usize) {
    let attempt = |doomed: usize| {
        let mut output = blank.clone();
        let (Err(fault), _) = failing(0, doomed, || call(&mut output)) else {
            return Some((doomed, (0..).take_while(|&warm| failing(0, warm, || call(&mut output)).1).count()));
        };
        assert!(fault.kind == ErrorKind::Memory && fault.message.contains(" bytes of host memory for "), "{fault}");
        assert!(output == blank, "a refused call wrote its output");
        call(&mut output).unwrap();
        None
    };
    (0..).find_map(|doomed| std::thread::scope(|scope| scope.spawn(|| attempt(doomed)).join().unwrap())).unwrap()
}

#[test]
fn partitioning() {
    let mut items = planted(&mut fastrand::Rng::with_seed(10), &[1_000_000; 8], 3);
    items.reverse();
    let devices = idle_devices(8);
    let call = |chosen: &mut [u32; 24]| partition(&devices, &items, PartitionOptions::default(), chosen).map(drop);
    assert!(matches!(fail_in_turn([99; 24], call), (1.., 0)));
}

#[test]
fn coalescing() {
    let mut requests: Vec<_> = (0..1000).map(|n| Interval { handle: n % 7, offset: n, size: 3 }).collect();
    let blank = (requests.clone(), vec![View::default(); 1000]);
    let count = |requests: &[Interval]| {
        fail_in_turn(blank.clone(), |(copies, views)| coalesce(requests, 0, copies, views).map(drop))
    };
    assert!(matches!(count(&requests), (1.., 0)));
    requests.sort_by_key(|request| request.handle);
    assert_eq!(count(&requests), (0, 0), "requests in order are not sorted");
}

#[test]
fn pressure() {
    assert_eq!(fail_in_turn([0.0; 2], |pressure| fusion_pressure(&[1.0, 2.0], None, 9, 0.5, pressure)), (0, 0));
}

#[test]
fn a_warm_closure_allocates_only_its_tags_and_its_matrix() {
    let call = |(): &mut ()| Closure::new(&[4, 5, 6], &[Edge { from: 0, to: 2 }]).map(drop);
    assert!(matches!(fail_in_turn((), call), (3.., 2)));
}

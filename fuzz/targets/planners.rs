//! The planners that stand alone, on any numbers. What they accept must have the properties that they promise.
#![no_main]

use std::collections::BTreeSet;

use sinter::solve::*;

#[derive(arbitrary::Arbitrary, Debug)]
enum Problem {
    Partition { devices: Vec<(u8, Number, f64)>, items: Vec<(u16, Number)>, greedy: bool },
    Coalesce { requests: Vec<(bool, Number, Number)>, gap: Number },
    Closure { tags: Vec<u8>, edges: Vec<(u8, u8)> },
    Pressure { costs: Vec<(f64, f64, u64)>, steps: u8, dt: f64, overhead: f64 },
}

/// Any number, but often a small one.
#[derive(arbitrary::Arbitrary, Clone, Copy, Debug)]
struct Number(u64, u8);

impl Number {
    fn get(self) -> u64 {
        self.0 >> (self.1 % 64)
    }
}

libfuzzer_sys::fuzz_target!(|problem: Problem| match problem {
    Problem::Partition { devices, items, greedy } => {
        let device =
            |&(id, queued, speed): &(u8, Number, f64)| DeviceLoad { id: id.into(), queued_cost: queued.get(), speed };
        let devices: Vec<_> = devices.iter().map(device).collect();
        let items: Vec<_> = items.iter().map(|&(id, cost)| WorkItem { id: id.into(), cost: cost.get() }).collect();
        let mut places = vec![u32::MAX; items.len()];
        if let Ok(stats) = partition(&devices, &items, PartitionOptions { greedy, able: None }, &mut places) {
            assert!(places.iter().all(|&place| (place as usize) < devices.len()));
            assert!(stats.lower_bound <= stats.makespan * (1.0 + 1e-9), "{stats:?}");
        }
    }
    Problem::Coalesce { requests, gap } => {
        let interval = |&(handle, offset, size): &(bool, Number, Number)| Interval {
            handle: handle.into(),
            offset: offset.get(),
            size: size.get(),
        };
        let requests: Vec<_> = requests.iter().map(interval).collect();
        let (mut copies, mut views) = (requests.clone(), vec![View::default(); requests.len()]);
        if let Ok(Coalesced { copy_count, bytes }) = coalesce(&requests, gap.get(), &mut copies, &mut views) {
            check_transfers(&requests, &copies[..copy_count], &views, bytes).unwrap();
            for pair in copies[..copy_count].windows(2).filter(|pair| pair[0].handle == pair[1].handle) {
                assert!(pair[1].offset - (pair[0].offset + pair[0].size) > gap.get());
            }
        }
    }
    Problem::Closure { tags, edges } => {
        let tags: Vec<u64> = tags.into_iter().map(u64::from).collect();
        let edges: Vec<_> = edges.into_iter().map(|(from, to)| Edge { from: from.into(), to: to.into() }).collect();
        if let Ok(closure) = Closure::new(&tags, &edges) {
            let of = |item| closure.tags(item).unwrap().collect::<BTreeSet<u64>>();
            assert!((0..).zip(&tags).all(|(item, tag)| of(item).contains(tag)));
            assert!(edges.iter().all(|edge| of(edge.to).is_superset(&of(edge.from))));
        }
    }
    Problem::Pressure { costs, steps, dt, overhead } => {
        let (cost, (density, bytes)): (Vec<_>, (Vec<_>, Vec<_>)) =
            costs.into_iter().map(|(a, b, c)| (a, (b, c))).unzip();
        let telemetry =
            Telemetry { frontier_density: Some(&density), readback_bytes: Some(&bytes), launch_overhead_ns: overhead };
        let mut pressure = vec![f64::NAN; cost.len()];
        if fusion_pressure(&cost, Some(telemetry), steps.into(), dt, &mut pressure).is_ok() {
            assert!(pressure.iter().all(|it| (0.0..=1.0).contains(it)), "{pressure:?}");
        }
    }
});

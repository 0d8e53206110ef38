//! When a lane should change devices: between runs, to follow measured speeds, and within one, by theft.
//!
//! A lane moves only for a clear gain that pays for its data, and stays where it has gone. So a balance that is as
//! good as the lanes allow does not change again.

use smallvec::{SmallVec, smallvec};

use super::bits;

/// How much of the time without it a move must be predicted to leave.
const CLEAR_GAIN: f64 = 0.93;
/// Over how many runs a move between runs may earn back its transfer.
const RUNS: f64 = 8.0;

/// What a device is doing for one plan.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    pub ns_per_cost: f64,
    /// For bringing a byte to it from another device, and for any such transfer.
    pub ns_per_byte: f64,
    pub latency: f64,
}

impl Pace {
    fn moving(self, bytes: u64) -> f64 {
        2.0 * self.latency + bytes as f64 * self.ns_per_byte
    }
}

#[derive(Clone, Copy, Debug)]
pub struct LaneLoad {
    pub device: usize,
    /// Where it may run, as bits.
    pub able: u64,
    pub cost: f64,
    /// What would have to go with it.
    pub bytes: u64,
}

/// The lane to take off the device that ends last, and where to put it, if that gains enough. Among equals it is
/// the lane next to the new device's own, since neighbouring lanes share their halos.
pub fn rebalance(lanes: &[LaneLoad], paces: &[Pace]) -> Option<(usize, usize)> {
    let mut ends: SmallVec<[f64; 64]> = smallvec![0.0; paces.len()];
    lanes.iter().for_each(|lane| ends[lane.device] += lane.cost * paces[lane.device].ns_per_cost);
    let last = (0..ends.len()).max_by(|&a, &b| ends[a].total_cmp(&ends[b]))?;
    let own = lanes.iter().enumerate().filter(|(_, lane)| lane.device == last && lane.cost > 0.0);
    let moves = own.flat_map(|(index, lane)| {
        bits(lane.able).take_while(|&to| to < paces.len()).filter(move |&to| to != last).map(move |to| (index, to))
    });
    let after = |&(index, to): &(usize, usize)| {
        let (lane, pace) = (&lanes[index], paces[to]);
        (ends[last] - lane.cost * paces[last].ns_per_cost).max(ends[to] + lane.cost * pace.ns_per_cost)
            + pace.moving(lane.bytes) / RUNS
    };
    let distance = |&(index, to): &(usize, usize)| {
        (0..lanes.len()).filter(|&other| lanes[other].device == to).map(|other| other.abs_diff(index)).min()
    };
    moves
        .filter(|change| after(change) < CLEAR_GAIN * ends[last])
        .min_by(|a, b| ends[a.1].total_cmp(&ends[b.1]).then(distance(a).cmp(&distance(b))))
}

/// Whether an idle device should take a share from one that is `running` work for so many nanoseconds, and then has
/// `waiting` cost left, the share's included. The data leave only once the running work has ended.
pub fn worth_stealing(share: LaneLoad, running: f64, waiting: f64, victim: Pace, thief: Pace) -> bool {
    let stolen = running + thief.moving(share.bytes) + share.cost * thief.ns_per_cost;
    stolen < CLEAR_GAIN * (running + waiting * victim.ns_per_cost)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pace(ns_per_cost: f64) -> Pace {
        Pace { ns_per_cost, ns_per_byte: 0.1, latency: 10.0 }
    }

    fn settle(lanes: &mut [LaneLoad], paces: &[Pace]) -> Vec<usize> {
        while let Some((lane, to)) = rebalance(lanes, paces) {
            lanes[lane].device = to;
        }
        lanes.iter().map(|lane| lane.device).collect()
    }

    #[test]
    fn lanes_follow_speed_and_then_stay() {
        let mut lanes: Vec<_> =
            (0..8).map(|lane| LaneLoad { device: lane / 4, able: 3, cost: 1e6, bytes: 1000 }).collect();
        assert_eq!(settle(&mut lanes, &[pace(1.0), pace(1.1)]), [0, 0, 0, 0, 1, 1, 1, 1]);
        assert_eq!(settle(&mut lanes, &[pace(1.0), pace(3.0)]), [0, 0, 0, 0, 0, 0, 1, 1]);
        for noise in [2.6, 3.4] {
            assert_eq!(rebalance(&lanes, &[pace(1.0), pace(noise)]), None);
        }
    }

    #[test]
    fn work_stays_with_data_that_is_dear_to_move() {
        let share = |bytes| LaneLoad { device: 0, able: 3, cost: 1e6, bytes };
        assert!(worth_stealing(share(1000), 1e6, 3e6, pace(1.0), pace(1.0)));
        assert!(!worth_stealing(share(1 << 30), 1e6, 3e6, pace(1.0), pace(1.0)));
        assert!(!worth_stealing(share(1000), 1e6, 1e6, pace(1.0), pace(1.0)));
        assert_eq!(rebalance(&[share(1 << 30); 2], &[pace(1.0); 2]), None);
    }
}

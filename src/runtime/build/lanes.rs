//! Where a spread's lanes may move once its plan has been made.

use super::prepare::Frame;
use crate::plan::{LaneLoad, Spread};
use crate::runtime::pool::Pool;
use crate::runtime::resident::site::Site;
use crate::solve::bits;

/// To how many other devices a lane may move. Each costs a linked copy of its shares.
const MOST_HOSTS: usize = 3;

/// The devices that a lane may move to.
pub fn hosts(lane: LaneLoad) -> impl Iterator<Item = usize> {
    bits(lane.able).filter(move |&host| host != lane.device)
}

/// Each lane's load, and where it may move: to the nearest of the devices that the plan uses anyway, if they can spare
/// the room for its buffers. That room is added to their `sites`.
pub fn lanes(pool: &Pool, frame: &Frame, spread: &Spread, sites: &mut [Site]) -> Vec<LaneLoad> {
    let (used, mut lanes) = (spread.devices(), Vec::new());
    for lane in &spread.lanes {
        let load = LaneLoad { device: lane.device, able: lane.able & used, cost: 0.0, bytes: 0 };
        let mut nearest = Vec::from_iter(hosts(load));
        nearest.sort_by_key(|host| host.abs_diff(lane.device));
        nearest.truncate(if frame.options.frozen { 0 } else { MOST_HOSTS });
        lanes.push(LaneLoad { able: nearest.iter().fold(1 << lane.device, |able, host| able | 1 << host), ..load });
    }
    for share in &spread.shares {
        let lane = &mut lanes[share.lane];
        lane.cost += share.cost;
        lane.bytes = lane.bytes.max(share.needs.iter().map(|span| span.size).sum());
        for host in hosts(*lane) {
            if !share.holds.iter().all(|&span| sites[host].offer(pool, frame, host, span)) {
                lane.able &= !(1 << host);
            }
        }
    }
    lanes
}

//! From a recording to the replays that the devices run.

pub mod blame;
pub mod encode;
pub mod layout;
pub mod link;
pub mod linkage;
pub mod prepare;
pub mod seat;

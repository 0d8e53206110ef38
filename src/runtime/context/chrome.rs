//! Writes slices in Chrome's trace format.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::order::Order;
use crate::runtime::device::{OpenDevice, Slice, Slices, Track};

/// Slices of one thread must not overlap, so a track has as many threads as it ever has slices at once.
struct Threads<'a> {
    devices: &'a [Arc<OpenDevice>],
    /// Each one's track, and the end of its last slice.
    list: Vec<(Track, Option<Instant>)>,
}

impl Threads<'_> {
    /// The id of a thread that is free for a slice. One that is new is named in the file.
    fn take(&mut self, file: &mut impl Write, track: Track, slice: Option<&Slice>) -> io::Result<usize> {
        let is_free = |(own, end): &(Track, Option<Instant>)| *own == track && *end <= slice.map(|it| it.start);
        let number = self.list.iter().position(is_free).unwrap_or(self.list.len());
        if number == self.list.len() {
            let name = match track {
                Track::Device(device) => format!("device {device}: {}", self.devices[device].info()),
                Track::Runs(device) => format!("device {device}: runs"),
                host => format!("host: {host:?}").to_lowercase(),
            };
            let args = json!({ "name": name });
            write!(
                file,
                ",\n{}",
                json!({ "ph": "M", "pid": 1, "tid": number + 1, "name": "thread_name", "args": args })
            )?;
            self.list.push((track, None));
        }
        self.list[number].1 = slice.map(|it| it.start + it.length);
        Ok(number + 1)
    }
}

pub fn write_trace(mut file: impl Write, devices: &[Arc<OpenDevice>], slices: &mut Slices) -> io::Result<()> {
    slices.list.order_by_key(|(number, slice)| (slice.start, *number));
    write!(file, "{{\"otherData\": {}, \"traceEvents\": [", json!({ "slices_left_out": slices.left_out }))?;
    write!(file, "{}", json!({ "ph": "M", "pid": 1, "name": "process_name", "args": { "name": "sinter" } }))?;
    let mut threads = Threads { devices, list: Vec::new() };
    for device in 0..devices.len() {
        threads.take(&mut file, Track::Runs(device), None)?;
        threads.take(&mut file, Track::Device(device), None)?;
    }
    for (_, slice @ Slice { track, name, start, length, details }) in &slices.list {
        let [ts, dur] = [*start - slices.list[0].1.start, *length].map(|time: Duration| time.as_nanos() as f64 / 1e3);
        let tid = threads.take(&mut file, *track, Some(slice))?;
        let args = if details.is_null() { &json!({}) } else { details };
        let event = json!({ "ph": "X", "pid": 1, "tid": tid, "name": name, "ts": ts, "dur": dur, "args": args });
        write!(file, ",\n{event}")?;
    }
    writeln!(file, "]}}")?;
    file.flush()
}

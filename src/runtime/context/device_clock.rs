//! Puts a device's timestamps on the host's axis of time.
//!
//! No clock is common to both on every driver. But a run cannot start before its submit, so the device's times are put as
//! early as all of the runs allow. They are then early by the shortest delay that any run had between the two.

use std::time::{Duration, Instant};

pub struct DeviceClock {
    /// A time of the device in nanoseconds, and a time of the host that is not later.
    anchor: (u64, Instant),
    /// How much later than the anchor has them the device's times are known to be.
    lag: Duration,
}

impl DeviceClock {
    pub fn new(started: u64, submitted: Instant) -> Self {
        Self { anchor: (started, submitted), lag: Duration::ZERO }
    }

    /// The host's time for one of the device's, but for the lag.
    pub fn instant(&self, time: u64) -> Instant {
        let (origin, at) = self.anchor;
        let distance = Duration::from_nanos(time.abs_diff(origin));
        if time >= origin { at.checked_add(distance) } else { at.checked_sub(distance) }.unwrap_or(at)
    }

    pub fn add_run(&mut self, started: u64, submitted: Instant) {
        self.lag = self.lag.max(submitted.saturating_duration_since(self.instant(started)));
    }

    /// What is to be added to all the times that it has given. Later ones include that.
    pub fn take_lag(&mut self) -> Duration {
        self.anchor.1 += self.lag;
        std::mem::take(&mut self.lag)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_early_by_the_shortest_delay() {
        let (mut random, zero, nanoseconds) = (fastrand::Rng::with_seed(6), Instant::now(), Duration::from_nanos);
        for _ in 0..100 {
            // The device's clock has an offset of its own, and each run starts some time after its submit.
            let (offset, runs) = (random.u64(..1 << 62), [(); 8].map(|()| (random.u64(..9000), random.u64(..5000))));
            let stamped = runs.map(|(submit, delay)| (offset + submit + delay, zero + nanoseconds(submit)));
            let mut clock = DeviceClock::new(stamped[0].0, stamped[0].1);
            stamped.iter().for_each(|&(started, submitted)| clock.add_run(started, submitted));
            let (given, lag) = (stamped.map(|run| clock.instant(run.0)), clock.take_lag());
            let shortest = runs.iter().map(|run| run.1).min().unwrap();
            let expected = runs.map(|(submit, delay)| zero + nanoseconds(submit + delay - shortest));
            assert_eq!([given.map(|time| time + lag), stamped.map(|run| clock.instant(run.0))], [expected; 2]);
        }
    }
}

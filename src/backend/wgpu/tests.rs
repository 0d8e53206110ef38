//! Staging of both kinds, and what is left of it when wgpu loses the device.

use std::time::Duration;

use super::device::Wgpu;
use crate::backend::{Backend, Device, Download, Heap, Settings, Submission, Ticket, devices_of};

const LONG: Duration = Duration::from_secs(120);

fn open(staging_budget: Option<u64>) -> Option<Wgpu> {
    let info = &devices_of(Backend::Wgpu).inspect_err(|why| crate::skip(why)).ok()?[0];
    Some(Wgpu::open(info, &Settings { staging_budget, ..Settings::default() }).unwrap())
}

fn download(device: &Wgpu, heap: &Heap, size: usize) -> Ticket {
    let downloads = &[Download { heap: heap.clone(), offset: 0, size: size as u64, output_offset: 0 }];
    device.submit(&Submission { downloads, output_size: size as u64, ..Submission::default() }).unwrap()
}

/// Only Metal and Direct3D 12 have them otherwise.
#[test]
fn blocks_that_wgpu_maps_carry_writes_and_results() {
    let (mut data, mut random) = (vec![0; 3 << 20], fastrand::Rng::with_seed(2));
    let Some(mut device) = open(Some(1 << 20)) else { return };
    device.staging.may_last = false;
    let heap = device.allocate(data.len() as u64).unwrap();
    for size in [4, 100_000, 3 << 20, 100_000, 3 << 20] {
        random.fill(&mut data);
        device.write(&heap, 0, &data[..size]).unwrap();
        drop(download(&device, &heap, size));
        let ticket = download(&device, &heap, size);
        assert!(ticket.wait(LONG).unwrap() && ticket.output() == &data[..size]);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_result_that_is_held_outlasts_its_device_and_holds_up_no_wait() {
    let (data, Some(device)) = (vec![7; 40 << 20], open(None)) else { return };
    let heap = device.allocate(data.len() as u64).unwrap();
    device.write(&heap, 0, &data).unwrap();
    let [held, later] = [data.len(), 4].map(|size| download(&device, &heap, size));
    assert!(held.wait(LONG).unwrap());
    while !device.is_idle() {}

    // sinter hears of this only in its next poll, as of a loss on another thread.
    device.gpu.device.destroy();
    assert_eq!(later.wait(LONG).unwrap_err().kind, crate::ErrorKind::Device);
    assert_eq!(device.write(&heap, 0, &data).unwrap_err().kind, crate::ErrorKind::Device);
    assert!(held.output() == data);
}

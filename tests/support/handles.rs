//! The C API's handles, released when they are dropped, for a pool on an engine's Vulkan device.

#![allow(dead_code, reason = "the suite and the benchmark each use a part")]

use std::ffi::CStr;
use std::{ptr, thread};

use sinter::ffi::*;

use crate::calls::{call, sized};
use crate::engine::{Commands, PATIENCE, Timeline, pointer};

/// A call's status and message.
pub type Fault = (sinter_status, String);

/// Calls a function that may fail.
macro_rules! attempt {
    ($($call:tt)*) => {{
        let (status, message) = $crate::calls::outcome!($($call)*);
        if status == sinter::ffi::SINTER_OK { Ok(()) } else { Err::<(), $crate::handles::Fault>((status, message())) }
    }};
}
#[allow(unused_imports, reason = "only the suite expects failures")]
pub(crate) use attempt;

/// Calls a function whose last argument takes a new handle.
macro_rules! make {
    ($owner:ident, $function:ident($($argument:expr),*)) => {{
        let mut out = Default::default();
        attempt!($function($($argument,)* &mut out)).map(|()| $owner(out))
    }};
}

macro_rules! owners {
    ($($owner:ident($handle:ty, $release:ident);)*) => { $(
        #[derive(Debug)]
        pub struct $owner(pub $handle);

        impl Drop for $owner {
            fn drop(&mut self) {
                let outcome = attempt!($release(self.0));
                assert!(outcome.is_ok() || thread::panicking(), "{outcome:?}");
            }
        }
    )* };
}

owners! {
    Pool(sinter_pool, sinter_vulkan_pool_close);
    Buffer(sinter_buffer, sinter_buffer_release);
    Image(sinter_image, sinter_image_release);
    Parameter(sinter_parameter, sinter_parameter_release);
    Sampler(sinter_sampler, sinter_sampler_release);
    Kernel(sinter_kernel, sinter_kernel_release);
    Graph(sinter_graph, sinter_graph_release);
    Plan(sinter_plan, sinter_plan_release);
    Run(sinter_run, sinter_run_release);
    Semaphore(sinter_semaphore, sinter_semaphore_release);
}

impl Pool {
    pub fn open(desc: &sinter_vulkan_desc, options: &sinter_pool_desc) -> Result<Self, Fault> {
        make!(Pool, sinter_vulkan_pool_create(desc, options))
    }

    /// Zeros, unless there is `data`.
    pub fn buffer_with(&self, flags: u64, size: usize, data: Option<&[u8]>) -> Result<Buffer, Fault> {
        let data = data.map_or(ptr::null(), |bytes| bytes[..size].as_ptr().cast());
        make!(
            Buffer,
            sinter_buffer_create(self.0, &sized!(sinter_buffer_desc { flags: flags, size: size as u64, data: data }))
        )
    }

    pub fn buffer(&self, words: &[u32]) -> Buffer {
        self.buffer_with(0, size_of_val(words), Some(bytemuck::cast_slice(words))).unwrap()
    }

    pub fn wrap(&self, desc: &sinter_vulkan_buffer_desc) -> Result<Buffer, Fault> {
        make!(Buffer, sinter_vulkan_buffer_wrap(self.0, desc))
    }

    /// One of sinter's own, unless it is to stand for one of the engine's.
    pub fn image(&self, desc: &sinter_image_desc, own: Option<&sinter_vulkan_image_desc>) -> Result<Image, Fault> {
        match own {
            Some(own) => make!(Image, sinter_vulkan_image_wrap(self.0, desc, own)),
            None => make!(Image, sinter_image_create(self.0, desc)),
        }
    }

    /// A parameter that starts as a range, and its stand-in.
    pub fn parameter(&self, range: sinter_range) -> (Parameter, Buffer) {
        let value = sinter_value { range, ..Default::default() };
        let desc = sized!(sinter_parameter_desc { kind: SINTER_PARAMETER_RANGE, value: value });
        let parameter = make!(Parameter, sinter_parameter_create(self.0, &desc)).unwrap();
        let stand_in = make!(Buffer, sinter_parameter_get_buffer(parameter.0)).unwrap();
        (parameter, stand_in)
    }

    pub fn sampler(&self, flags: u64) -> Sampler {
        make!(Sampler, sinter_sampler_create(self.0, &sized!(sinter_sampler_desc { flags: flags }))).unwrap()
    }

    pub fn semaphore(&self, timeline: &Timeline<'_>) -> Result<Semaphore, Fault> {
        make!(Semaphore, sinter_vulkan_semaphore_wrap(self.0, &timeline.desc()))
    }

    pub fn kernel(&self, wgsl: &str) -> Result<Kernel, Fault> {
        make!(
            Kernel,
            sinter_kernel_create(
                self.0,
                &sized!(sinter_kernel_desc { wgsl: wgsl.as_ptr().cast(), wgsl_size: wgsl.len() })
            )
        )
    }

    pub fn graph(&self) -> Graph {
        make!(Graph, sinter_graph_create(self.0, &sized!(sinter_graph_desc { label: c"frame".as_ptr() }))).unwrap()
    }

    pub fn finished(&self, value: u64) {
        call!(sinter_vulkan_finished(self.0, value));
    }

    pub fn memory(&self) -> sinter_memory_stats {
        let mut stats = sized!(sinter_memory_stats {});
        call!(sinter_pool_get_memory_stats(self.0, 0, &mut stats));
        stats
    }
}

impl Buffer {
    pub fn range(&self, offset: usize, size: usize) -> sinter_range {
        sinter_range { buffer: self.0, offset: offset as u64, size: size as u64 }
    }

    pub fn whole(&self) -> sinter_range {
        sinter_range { buffer: self.0, offset: 0, size: SINTER_WHOLE_SIZE }
    }

    /// A write for a run to make, which points to `data`.
    pub fn change<T: bytemuck::Pod>(&self, offset: usize, data: &[T]) -> sinter_write {
        sinter_write { buffer: self.0, offset: offset as u64, data: data.as_ptr().cast(), size: size_of_val(data) }
    }

    pub fn write<T: bytemuck::Pod>(&self, offset: usize, data: &[T]) -> Result<(), Fault> {
        attempt!(sinter_buffer_write(self.0, offset as u64, data.as_ptr().cast(), size_of_val(data)))
    }

    pub fn read(&self) -> Result<Run, Fault> {
        make!(Run, sinter_buffer_read(self.whole()))
    }

    pub fn place(&self) -> Result<sinter_vulkan_range, Fault> {
        let mut place = sized!(sinter_vulkan_range {});
        attempt!(sinter_vulkan_buffer_get(self.0, &mut place)).map(|()| place)
    }
}

impl Graph {
    /// `indirect` is null, or else `groups` is the bound on its counts.
    pub fn dispatch_with(
        &self,
        kernel: &Kernel,
        groups: u32,
        indirect: sinter_range,
        ranges: &[(&CStr, sinter_range)],
    ) {
        let bind = |&(name, range): &(&CStr, _)| sinter_binding { name: name.as_ptr(), range, ..Default::default() };
        let bindings = Vec::from_iter(ranges.iter().map(bind));
        let desc = sized!(sinter_dispatch_desc {
            kernel: kernel.0,
            groups: [groups, 1, 1],
            indirect: indirect,
            bindings: bindings.as_ptr(),
            binding_count: bindings.len(),
        });
        call!(sinter_graph_dispatch(self.0, &desc));
    }

    pub fn dispatch(&self, kernel: &Kernel, groups: u32, ranges: &[(&CStr, sinter_range)]) {
        self.dispatch_with(kernel, groups, sinter_range::default(), ranges);
    }

    pub fn read(&self, range: sinter_range) {
        call!(sinter_graph_read(self.0, range, &mut 0));
    }

    pub fn plan(&self, flags: u64) -> Result<Plan, Fault> {
        make!(Plan, sinter_plan_create(self.0, &sized!(sinter_plan_desc { flags: flags })))
    }
}

/// The options of a run that finishes by a call with `value`. They point to `writes`.
pub fn into(commands: &Commands<'_>, value: u64, writes: &[sinter_write]) -> sinter_vulkan_record_desc {
    sized!(sinter_vulkan_record_desc {
        command_buffer: pointer(commands.raw),
        value: value,
        writes: writes.as_ptr(),
        write_count: writes.len()
    })
}

impl Plan {
    pub fn record(&self, desc: &sinter_vulkan_record_desc) -> Result<Run, Fault> {
        make!(Run, sinter_vulkan_record(self.0, desc))
    }

    pub fn submit_with(&self, desc: &sinter_submit_desc) -> Result<Run, Fault> {
        make!(Run, sinter_plan_submit(self.0, desc))
    }

    pub fn submit(&self, writes: &[sinter_write]) -> Result<Run, Fault> {
        self.submit_with(&sized!(sinter_submit_desc { writes: writes.as_ptr(), write_count: writes.len() }))
    }

    pub fn launches(&self) -> u64 {
        let mut stats = sized!(sinter_plan_stats {});
        call!(sinter_plan_get_stats(self.0, &mut stats));
        stats.launches
    }
}

impl Run {
    /// What a wait gives now.
    pub fn status(&self) -> sinter_status {
        sinter_run_wait(self.0, 0)
    }

    pub fn wait(&self) {
        call!(sinter_run_wait(self.0, PATIENCE));
    }

    /// Waits for a result.
    pub fn bytes(&self, slot: u32) -> &[u8] {
        self.wait();
        let (mut data, mut size) = (ptr::null(), 0);
        call!(sinter_run_result(self.0, slot, &mut data, &mut size));
        if size == 0 {
            bytemuck::cast_slice::<u32, _>(&[])
        } else {
            // SAFETY: the bytes last as long as the run.
            unsafe { std::slice::from_raw_parts(data.cast(), size) }
        }
    }

    pub fn words(&self, slot: u32) -> &[u32] {
        bytemuck::cast_slice(self.bytes(slot))
    }
}

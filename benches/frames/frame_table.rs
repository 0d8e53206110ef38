//! The table of frame times: stock, hand-tuned and sinter, side by side.

use sinter::ffi::SINTER_PLAN_NO_FUSION;

use crate::c_api::Session;
use crate::measure::{Timing, frame_time};
use crate::platform::{Native, Platform};
use crate::report::{FAILED, Report, cells, header, row};
use crate::workloads::{Benchmark, Settings, Workload};
use crate::{cuda, plain_wgpu};

const COLUMNS: [&str; 11] =
    ["Frame", "Stock", "p99", "Hand-tuned", "p99", "sinter", "p99", "Launches", "Over stock", "Target", "Result"];

pub fn print(platform: &Platform, benchmarks: &[&Benchmark], settings: &Settings, report: &mut Report) {
    println!("Microseconds from submit to completion: the median, then the 99th percentile.\n");
    header(&COLUMNS);
    let mut stood_in = false;
    for benchmark in benchmarks {
        let what = format!("{}, {}", platform.backend.name(), benchmark.name);
        let note = |text: &str| row(&[&[benchmark.name][..], &[""; COLUMNS.len() - 2], &[text]].concat());
        match report.attempt(&what, || (benchmark.build)(settings)) {
            None => note(FAILED),
            Some(Err(why)) => note(&format!("skipped: {why}")),
            Some(Ok(workload)) if workload.pins_writes && matches!(platform.native, Native::Wgpu(_)) => {
                note("skipped: only CUDA pins a program's memory")
            }
            Some(Ok(workload)) => {
                let versions = Versions { platform, workload: &workload, quick: settings.quick };
                stood_in |= versions.sinter_stands_in();
                versions.print_row(benchmark, &what, report);
            }
        }
    }
    if stood_in {
        println!("\n† Stock is sinter's own plan with `SINTER_PLAN_NO_FUSION`: a graph with a launch per dispatch.");
    }
    println!();
}

struct Versions<'a> {
    platform: &'a Platform,
    workload: &'a Workload,
    quick: bool,
}

impl Versions<'_> {
    fn print_row(&self, benchmark: &Benchmark, what: &str, report: &mut Report) {
        let stock = report.attempt(&format!("{what}, stock"), || self.stock());
        let tuned = report.attempt(&format!("{what}, hand-tuned"), || self.tuned());
        let sinter = report.attempt(&format!("{what}, sinter"), || self.sinter(0));
        let ratio = stock.zip(sinter).map(|(stock, (sinter, _))| stock.median / sinter.median);
        let target = benchmark.targets.map(|targets| self.platform.backend.pick(targets));

        let mut line = vec![format!("{}{}", benchmark.name, if self.sinter_stands_in() { " †" } else { "" })];
        line.extend(cells(stock));
        line.extend(if let Some(None) = tuned { Default::default() } else { cells(tuned.flatten()) });
        line.extend(cells(sinter.map(|(timing, _)| timing)));
        line.push(sinter.map(|(_, launches)| launches.to_string()).unwrap_or_default());
        line.push(ratio.map(|ratio| format!("{ratio:.2}×")).unwrap_or_default());
        line.push(target.map(|target| format!("{target}×")).unwrap_or_default());
        line.push(report.verdict(ratio.zip(target).map(|(ratio, target)| ratio >= target)).into());
        row(&line.iter().map(String::as_str).collect::<Vec<_>>());
    }

    fn sinter_stands_in(&self) -> bool {
        matches!(self.platform.native, Native::Cuda(_)) && self.workload.stock_cuda.is_none()
    }

    fn stock(&self) -> Timing {
        let Workload { plain, stock_wgpu, stock_cuda, .. } = self.workload;
        match (&self.platform.native, stock_cuda) {
            (Native::Wgpu(gpu), _) => {
                let frame = stock_wgpu.as_ref().unwrap_or(plain);
                frame_time(&mut plain_wgpu::Prepared::new(gpu, &frame.case), frame, self.quick)
            }
            (Native::Cuda(gpu), Some(program)) => {
                frame_time(&mut cuda::Prepared::new(gpu, &plain.case, program), plain, self.quick)
            }
            (Native::Cuda(_), None) => self.sinter(SINTER_PLAN_NO_FUSION).0,
        }
    }

    fn tuned(&self) -> Option<Timing> {
        Some(match &self.platform.native {
            Native::Wgpu(gpu) => {
                let frame = self.workload.tuned_wgpu.as_ref()?;
                frame_time(&mut plain_wgpu::Prepared::new(gpu, &frame.case), frame, self.quick)
            }
            Native::Cuda(gpu) => {
                let (frame, program) = self.workload.tuned_cuda.as_ref().filter(|(_, it)| gpu.can_run(it))?;
                frame_time(&mut cuda::Prepared::new(gpu, &frame.case, program), frame, self.quick)
            }
        })
    }

    /// sinter's time and launches under the given `SINTER_PLAN_*` flags.
    fn sinter(&self, flags: u64) -> (Timing, u64) {
        let frame = &self.workload.plain;
        let mut session = Session::new(&self.platform.device, &frame.case, flags);
        let mut measure = || (frame_time(&mut session, frame, self.quick), session.launches());
        match &self.platform.native {
            Native::Cuda(gpu) if self.workload.pins_writes => {
                gpu.pinning(&Vec::from_iter(frame.case.submissions.iter().flat_map(|it| &it.writes)), measure)
            }
            _ => measure(),
        }
    }
}

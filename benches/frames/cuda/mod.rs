//! Hand-written CUDA versions of frames, as plain data, and what runs them.

mod driver;
mod nvrtc;

pub use driver::{Gpu, Prepared};
pub use nvrtc::compile;

use crate::case::Range;

/// A file's name and its text.
pub type Source = (&'static str, &'static str);

pub mod sources {
    use super::Source;

    pub const CHAIN: Source = ("chain.cu", include_str!("../kernels/chain.cu"));
    pub const ISLANDS: Source = ("islands.cu", include_str!("../kernels/islands.cu"));
    pub const MARK: Source = ("mark.cu", include_str!("../kernels/mark.cu"));
    pub const READBACK: Source = ("readback.cu", include_str!("../kernels/readback.cu"));
    pub const SINGLE: Source = ("single.cu", include_str!("../kernels/single.cu"));
    pub const SOLVER: Source = ("solver.cu", include_str!("../kernels/solver.cu"));
    pub const ALL: [Source; 6] = [CHAIN, ISLANDS, MARK, READBACK, SINGLE, SOLVER];
}

/// Launches over the buffers of a case, in place of its steps.
pub struct Program {
    pub source: Source,
    pub launches: Vec<Launch>,
    pub schedule: Schedule,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Schedule {
    /// An explicit graph with the true dependencies. A lone launch needs no graph, and is quicker without one.
    Graph,
    /// The same with programmatic dependent launch, which needs compute capability 9.0.
    Overlapped,
    /// No launches: the case's reads or else its writes, as one `cuMemcpyBatchAsync` to or from pinned memory. The
    /// writes' bytes are there beforehand.
    BatchedCopies,
}

#[derive(Clone)]
pub struct Launch {
    pub function: &'static str,
    pub grid: [u32; 2],
    pub block: [u32; 2],
    pub arguments: Vec<Argument>,
}

#[derive(Clone, Copy)]
pub enum Argument {
    /// A pointer that the kernel only reads through.
    In(Range),
    /// A pointer that it writes through.
    Out(Range),
    /// An `unsigned`, or the bits of a `float`.
    Word(u32),
    /// A table of the addresses of the case's reads.
    ReadSources,
    /// The mapped host memory where the case's reads belong, end to end.
    ReadResults,
}

impl Program {
    pub fn graph(source: Source, launches: Vec<Launch>) -> Self {
        Self { source, launches, schedule: Schedule::Graph }
    }

    /// The pairs of launches of which the first must finish before the second starts.
    fn dependencies(&self, buffers: usize) -> Vec<(usize, usize)> {
        let (mut writers, mut readers) = (vec![None; buffers], vec![Vec::new(); buffers]);
        let mut edges = Vec::new();
        for (n, launch) in self.launches.iter().enumerate() {
            for argument in &launch.arguments {
                match *argument {
                    Argument::In(Range { buffer, .. }) => {
                        edges.extend(writers[buffer].map(|writer| (writer, n)));
                        readers[buffer].push(n);
                    }
                    Argument::Out(Range { buffer, .. }) => {
                        // The readers wait for the last writer already.
                        let writer = writers[buffer].replace(n).filter(|_| readers[buffer].is_empty());
                        edges.extend(readers[buffer].drain(..).chain(writer).map(|earlier| (earlier, n)));
                    }
                    _ => {}
                }
            }
        }
        edges.sort_unstable();
        edges.dedup();
        edges
    }
}

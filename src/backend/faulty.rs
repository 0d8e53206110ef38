//! A device for tests that fails, hangs or is lost when it is told to, and whose semaphores are plain numbers.

use std::collections::BTreeSet;
use std::fs::File;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;

use super::wait::poll_until;
use super::*;
use crate::error::{Result, bail};
use crate::kernel::Program;

/// The calls that can be made to fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    Allocate,
    Compile,
    Prepare,
    Reserve,
    Write,
    Copy,
    Submit,
    /// A submission that finds no staging for its output.
    Output,
    Wait,
}

#[derive(Default)]
pub struct Script {
    /// The kind of call that is to fail, and how many of them pass first.
    pub doom: Mutex<Option<(Call, usize)>>,
    pub is_lost: AtomicBool,
    /// While this is set, no submission ends.
    pub hangs: AtomicBool,
    /// The value of every semaphore that is imported.
    pub semaphore: AtomicU64,
    /// Is called at the start of each compile.
    pub before_compile: OnceLock<Box<dyn Fn() + Send + Sync>>,
    /// The names of the threads that have made calls.
    pub callers: Mutex<BTreeSet<Option<String>>>,
}

impl Script {
    /// Memory and compiles fail by themselves. A transfer or a submission fails because the device is lost.
    fn pass(&self, call: Call) -> Result<()> {
        self.callers.lock().insert(thread::current().name().map(str::to_owned));
        self.before_compile.get().filter(|_| call == Call::Compile).into_iter().for_each(|hook| hook());
        let mut doom = self.doom.lock();
        if doom
            .take_if(|(doomed, left)| *doomed == call && left.checked_sub(1).map(|less| *left = less).is_none())
            .is_some()
        {
            match call {
                Call::Allocate | Call::Prepare | Call::Reserve | Call::Output => {
                    bail!(Memory, "an injected lack of memory")
                }
                Call::Compile => bail!(Internal, "an injected fault of the compiler"),
                _ => self.is_lost.store(true, Ordering::SeqCst),
            }
        }
        self.health()
    }

    fn health(&self) -> Result<()> {
        if self.is_lost.load(Ordering::SeqCst) {
            bail!(Device, "an injected loss");
        }
        Ok(())
    }
}

pub struct Faulty {
    pub device: Box<dyn Device>,
    pub info: DeviceInfo,
    pub script: Arc<Script>,
}

struct Unsure(Ticket, Arc<Script>, AtomicBool);

impl Pending for Unsure {
    fn wait(&self, timeout: Duration) -> Result<bool> {
        let Self(ticket, script, has_ended) = self;
        let hangs = || script.hangs.load(Ordering::SeqCst) && !script.is_lost.load(Ordering::SeqCst);
        if has_ended.load(Ordering::SeqCst) {
            return Ok(true);
        } else if !poll_until(timeout, || Ok(!hangs() && ticket.wait(Duration::ZERO)?))? {
            return Ok(false);
        }
        script.pass(Call::Wait).map(|()| has_ended.store(true, Ordering::SeqCst)).map(|()| true)
    }

    fn output(&self) -> &[u8] {
        assert!(self.2.load(Ordering::SeqCst), "the output of a submission that has not ended well was asked for");
        self.0.output()
    }

    fn timings(&self) -> Result<Timings> {
        self.0.timings()
    }
}

/// Passes calls on, if the script lets them.
macro_rules! scripted {
    ($part:ident; $($call:ident: fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
        fn $name(&self, $($argument: $type),*) -> Result<$result> {
            self.script.pass(Call::$call)?;
            self.$part().$name($($argument),*)
        }
    )*};
}

impl Faulty {
    fn real(&self) -> &dyn Device {
        &*self.device
    }

    fn real_queue(&self) -> &dyn Queue {
        self.device.queue()
    }
}

impl Device for Faulty {
    scripted! {
        real;
        Allocate: fn allocate(size: u64) -> Heap;
        Allocate: fn allocate_on_host(size: u64) -> Heap;
        Compile: fn compile(program: &Program) -> Opaque;
        Prepare: fn prepare(replay: Replay) -> Opaque;
    }

    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn code(&self, program: &Program) -> Result<Code> {
        self.device.code(program)
    }

    fn queue(&self) -> &dyn Queue {
        self
    }

    fn interop(&self) -> &dyn Interop {
        self
    }

    fn images(&self) -> Option<&dyn Images> {
        self.device.images()
    }

    fn trim(&self, how: Trim) -> Result<()> {
        self.device.trim(how)
    }

    fn is_new(&self) -> bool {
        self.device.is_new()
    }

    fn health(&self) -> Result<()> {
        self.script.health()
    }
}

impl Queue for Faulty {
    scripted! {
        real_queue;
        Reserve: fn reserve(need: Need) -> ();
        Write: fn write(heap: &Heap, offset: u64, data: &[u8]) -> ();
        Write: fn clear(heap: &Heap, offset: u64, size: u64) -> ();
        Write: fn launch(launches: &[Launch]) -> ();
        Copy: fn copy(copy: &HeapCopy) -> ();
    }

    fn submit(&self, submission: &Submission<'_>) -> Result<Ticket> {
        self.script.pass(Call::Output)?;
        self.script.pass(Call::Submit)?;
        Ok(ticket(Unsure(self.real_queue().submit(submission)?, self.script.clone(), AtomicBool::new(false))))
    }

    fn staging(&self) -> &Ledger {
        self.real_queue().staging()
    }

    fn flush(&self) -> Result<()> {
        self.real_queue().flush()
    }

    fn tidy(&self) -> Result<()> {
        self.real_queue().tidy()
    }

    fn is_idle(&self) -> bool {
        !self.script.hangs.load(Ordering::SeqCst) && self.real_queue().is_idle()
    }
}

impl Timeline for Script {
    fn wait(&self, value: u64, timeout: Duration) -> Result<bool> {
        poll_until(timeout, || self.health().map(|()| self.semaphore.load(Ordering::SeqCst) >= value))
    }
}

/// It has no streams, but takes any number for one.
impl Interop for Faulty {
    fn wrap(&self, address: u64, size: u64) -> Result<Heap> {
        self.device.interop().wrap(address, size)
    }

    fn check_stream(&self, _stream: usize) -> Result<()> {
        Ok(())
    }

    fn import_semaphore(&self, _file: File) -> Result<Arc<dyn Timeline>> {
        Ok(self.script.clone())
    }

    fn wait_for(&self, signal: &Signal) -> Result<()> {
        if let Signal::Semaphore(semaphore, value) = signal {
            assert!(semaphore.wait(*value, Duration::ZERO)?, "a device was to wait for a value that may never come");
        }
        Ok(())
    }

    fn set_off(&self, signal: &Signal) -> Result<()> {
        if let Signal::Semaphore(semaphore, value) = signal {
            semaphore.get::<Script>().semaphore.store(*value, Ordering::SeqCst);
        }
        Ok(())
    }
}

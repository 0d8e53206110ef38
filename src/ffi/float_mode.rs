//! Sets aside the host's floating-point mode during a call.
//!
//! Engines flush tiny numbers to zero, and their debug builds trap overflows. Rust code and the drivers' compilers expect
//! neither, and the threads that they start would inherit the mode.

/// Runs `call`, which must not unwind, with rounding to the nearest, no flushing and no traps.
pub(super) fn in_default_mode<T>(call: impl FnOnce() -> T) -> T {
    /// Keeps the compiler from moving arithmetic across a change of mode.
    #[inline(never)]
    fn apart<T>(call: impl FnOnce() -> T) -> T {
        call()
    }
    let host = cpu::get();
    let default = cpu::default_of(host);
    if host != default {
        cpu::set(default);
    }
    let result = apart(call);
    if host != default {
        cpu::set(host);
    }
    result
}

#[cfg(target_arch = "x86_64")]
mod cpu {
    use std::arch::asm;

    /// SSE's control and status register, and the x87's control word.
    type Mode = (u32, u16);

    const SSE_FLAGS: u32 = 0x3f;
    const SSE_MASKS: u32 = 0x1f80;
    const X87_MASKS: u16 = 0x3f;
    const X87_ROUNDING: u16 = 0xc00;

    pub fn get() -> Mode {
        let (mut sse, mut x87) = (0, 0);
        // SAFETY: each stores to a variable of its size.
        unsafe { asm!("stmxcsr [{}]", "fnstcw [{}]", in(reg) &raw mut sse, in(reg) &raw mut x87, options(nostack)) };
        (sse, x87)
    }

    /// The x87's precision stays, since its default depends on the system.
    pub fn default_of((sse, x87): Mode) -> Mode {
        (sse & SSE_FLAGS | SSE_MASKS, x87 & !X87_ROUNDING | X87_MASKS)
    }

    pub fn set((sse, x87): Mode) {
        // SAFETY: the mode is the one that Rust assumes, or the host's as the call returns. The x87's flags are cleared
        // first, since one that is set would trap once it is unmasked.
        unsafe { asm!("ldmxcsr [{}]", "fnclex", "fldcw [{}]", in(reg) &sse, in(reg) &x87, options(nostack)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod cpu {
    use std::arch::asm;

    pub fn get() -> u64 {
        let mode;
        // SAFETY: any program may read the control register.
        unsafe { asm!("mrs {}, fpcr", out(reg) mode, options(nostack)) };
        mode
    }

    pub fn default_of(_: u64) -> u64 {
        0
    }

    pub fn set(mode: u64) {
        // SAFETY: the mode is the one that Rust assumes, or the host's as the call returns.
        unsafe { asm!("msr fpcr, {}", in(reg) mode, options(nostack)) };
    }
}

/// Other processors keep the host's mode.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod cpu {
    pub fn get() {}
    pub fn default_of((): ()) {}
    pub fn set((): ()) {}
}

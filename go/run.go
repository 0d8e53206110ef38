package sinter

// #include <sinter.h>
import "C"

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
	"unsafe"
)

// Run is one submission of a plan or one read of a buffer, and then its results.
type Run struct {
	handle C.sinter_run
	// results keeps Close from freeing memory that is being copied.
	results sync.RWMutex
}

// start is call, for a C function that starts a run.
func (a *arguments) start(function func(out *C.sinter_run) C.sinter_status) (*Run, error) {
	var handle C.sinter_run
	if err := a.call(func() C.sinter_status { return function(&handle) }); err != nil {
		return nil, err
	}
	return &Run{handle: handle}, nil
}

// A wait in C cannot be interrupted, so its context is looked at this often.
const waitSlice = 50 * time.Millisecond

func waitInSlices(ctx context.Context, wait func(timeout C.uint64_t) C.sinter_status) error {
	for {
		timeout := waitSlice
		if ctx.Err() != nil {
			timeout = 0
		} else if deadline, ok := ctx.Deadline(); ok {
			timeout = min(timeout, max(time.Until(deadline), 0))
		}
		if err := call(func() C.sinter_status { return wait(C.uint64_t(timeout)) }); !errors.Is(err, ErrTimeout) {
			return err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
	}
}

// Wait returns when the run has finished, or with the context's error. That does not stop the run.
func (r *Run) Wait(ctx context.Context) error {
	return waitInSlices(ctx, func(timeout C.uint64_t) C.sinter_status { return C.sinter_run_wait(r.handle, timeout) })
}

// Done says, without waiting, whether the run has finished.
func (r *Run) Done() (bool, error) {
	err := call(func() C.sinter_status { return C.sinter_run_wait(r.handle, 0) })
	if errors.Is(err, ErrTimeout) {
		return false, nil
	}
	return err == nil, err
}

// Cancel ends the run, and the pool's other unfinished ones. Their waits give [ErrCancelled], and what they write is
// unspecified. It needs a CUDA device.
func (r *Run) Cancel() error {
	return call(func() C.sinter_status { return C.sinter_run_cancel(r.handle) })
}

// Result returns a copy of one of a finished run's reads. It panics unless T is made of numbers of fixed size.
func Result[T any](run *Run, slot Slot) ([]T, error) {
	elementSize := sizeOf[T]()
	run.results.RLock()
	defer run.results.RUnlock()
	data, err := run.result(slot)
	if err != nil {
		return nil, err
	}
	if len(data)%elementSize != 0 {
		message := fmt.Sprintf("sinter: slot %d has %d bytes, which is no multiple of %d", slot, len(data), elementSize)
		return nil, &Error{ErrRange, message}
	}
	values := make([]T, len(data)/elementSize)
	copy(Bytes(values...), data)
	return values, nil
}

// result returns the library's own memory.
func (r *Run) result(slot Slot) ([]byte, error) {
	var data unsafe.Pointer
	var size C.size_t
	err := call(func() C.sinter_status { return C.sinter_run_result(r.handle, C.uint32_t(slot), &data, &size) })
	if size == 0 {
		// The address of no bytes may be a small number, and Go's runtime aborts when it finds one on a stack.
		return nil, err
	}
	return unsafe.Slice((*byte)(data), size), nil
}

// Close releases the run and its results. A run that is still going is neither stopped nor waited for.
func (r *Run) Close() error {
	r.results.Lock()
	defer r.results.Unlock()
	return call(func() C.sinter_status { return C.sinter_run_release(r.handle) })
}

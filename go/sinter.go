// Package sinter runs frames of compute kernels on CUDA or wgpu, through the C library of the same name.
//
// Open a [Pool], and make buffers and kernels in it. Record a frame's steps in a [Graph], and make a [Plan] of it.
// Then, every frame, submit the plan, wait for the [Run] and take its results. sinter.h documents each call in full.
//
// Everything may be used from any goroutine. The library copies the slices that it is given, so they are yours again
// when a call returns. Close each object when you are done with it, in any order: the garbage collector does not.
//
// The library is found through pkg-config.
package sinter

// #cgo pkg-config: sinter
// #include <sinter.h>
import "C"

import (
	"encoding/binary"
	"fmt"
	"runtime"
	"strings"
	"unsafe"
)

// Status is the kind of a failure. Test for one with [errors.Is].
type Status int32

// The statuses of sinter.h.
const (
	ErrTimeout     Status = C.SINTER_TIMEOUT
	ErrArgument    Status = C.SINTER_ERROR_ARGUMENT
	ErrHandle      Status = C.SINTER_ERROR_HANDLE
	ErrRange       Status = C.SINTER_ERROR_RANGE
	ErrBinding     Status = C.SINTER_ERROR_BINDING
	ErrKernel      Status = C.SINTER_ERROR_KERNEL
	ErrUnsupported Status = C.SINTER_ERROR_UNSUPPORTED
	ErrNoDevice    Status = C.SINTER_ERROR_NO_DEVICE
	ErrMemory      Status = C.SINTER_ERROR_MEMORY
	ErrDevice      Status = C.SINTER_ERROR_DEVICE
	ErrInternal    Status = C.SINTER_ERROR_INTERNAL
	ErrStagingFull Status = C.SINTER_ERROR_STAGING_FULL
	ErrCancelled   Status = C.SINTER_ERROR_CANCELLED
	ErrCheck       Status = C.SINTER_ERROR_CHECK
)

func (s Status) Error() string { return fmt.Sprintf("sinter status %d", int32(s)) }

// Error is a call that failed.
type Error struct {
	Status  Status
	Message string
}

func (e *Error) Error() string { return e.Message }

// Unwrap returns the status.
func (e *Error) Unwrap() error { return e.Status }

// Bytes returns the memory of values, without copying it. It panics unless T is made of numbers of fixed size.
func Bytes[T any](values ...T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), len(values)*sizeOf[T]())
}

// sizeOf refuses pointers, which a device's bytes must never become, and int, whose size a kernel cannot know.
func sizeOf[T any]() int {
	var one [1]T
	if binary.Size(one) <= 0 {
		panic(fmt.Sprintf("sinter: %T is not made of numbers of fixed size", one[0]))
	}
	return int(unsafe.Sizeof(one))
}

// call runs a C function. The message of a failure belongs to the thread, so the goroutine must not leave it.
func call(function func() C.sinter_status) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if status := function(); status != C.SINTER_OK {
		return &Error{Status(status), C.GoString(C.sinter_last_error())}
	}
	return nil
}

// arguments lends Go memory to one call. cgo allows a pointer inside a descriptor only if its target is pinned.
type arguments struct {
	pinner runtime.Pinner
	err    error
}

// call runs a C function unless an argument was refused, and then takes the memory back.
func (a *arguments) call(function func() C.sinter_status) error {
	defer a.pinner.Unpin()
	if a.err != nil {
		return a.err
	}
	return call(function)
}

func (a *arguments) refuse(format string, values ...any) {
	a.err = &Error{ErrArgument, "sinter: " + fmt.Sprintf(format, values...)}
}

// lend gives nil for an empty slice.
func lend[T any](a *arguments, values []T) (*T, C.size_t) {
	if len(values) == 0 {
		return nil, 0
	}
	a.pinner.Pin(&values[0])
	return &values[0], C.size_t(len(values))
}

func (a *arguments) bytes(data []byte) (unsafe.Pointer, C.size_t) {
	first, size := lend(a, data)
	return unsafe.Pointer(first), size
}

// address is bytes, for an argument or a field of a descriptor. There cgo would search the whole object around the
// bytes, and panic if it held a pointer. It does not look at a number, nor behind a pointer in an array.
func (a *arguments) address(data []byte) (C.uintptr_t, C.size_t) {
	first, size := a.bytes(data)
	return C.uintptr_t(uintptr(first)), size
}

// terminated lends a copy of text, with a NUL after it.
func (a *arguments) terminated(text string) *C.char {
	first, _ := a.bytes(append([]byte(text), 0))
	return (*C.char)(first)
}

// text gives nil, which means the default, for an empty string.
func (a *arguments) text(text string) *C.char {
	if strings.ContainsRune(text, 0) {
		a.refuse("%q holds a NUL, which would cut it short; leave that out", text)
	}
	if text == "" {
		return nil
	}
	return a.terminated(text)
}

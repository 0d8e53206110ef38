package sinter

// #include <sinter.h>
//
// static sinter_status create_buffer(sinter_pool pool, sinter_buffer_desc desc, uintptr_t data, sinter_buffer *out) {
//     desc.data = (const void *)data;
//     return sinter_buffer_create(pool, &desc, out);
// }
//
// static sinter_status write_buffer(sinter_buffer buffer, uint64_t offset, uintptr_t data, size_t size) {
//     return sinter_buffer_write(buffer, offset, (const void *)data, size);
// }
import "C"

import "fmt"

// Buffer is bytes that stay on a pool's devices from frame to frame.
type Buffer struct {
	handle C.sinter_buffer
	// elementSize is 0 unless the buffer was made by NewBufferOf.
	elementSize uint32
}

// BufferOptions are the options of [Pool.NewBuffer].
type BufferOptions struct {
	Label string
	// Size is in bytes. With Data it may be left out.
	Size uint64
	// Data is what the buffer starts with. The default is zeros.
	Data []byte
	// Scratch makes a buffer that reads as zero at the start of each run, and keeps nothing afterwards.
	Scratch bool
}

// NewBuffer makes a buffer of bytes, which binds to a variable of any type. See also [NewBufferOf].
func (p Pool) NewBuffer(options BufferOptions) (buffer Buffer, err error) {
	var a arguments
	desc := C.sinter_buffer_desc{
		struct_size: C.sizeof_sinter_buffer_desc,
		label:       a.text(options.Label),
		size:        C.uint64_t(options.Size),
	}
	data, size := a.address(options.Data)
	if size != 0 {
		if options.Size != 0 && options.Size != uint64(size) {
			a.refuse("buffer %q has a Size of %d, but %d bytes of Data; leave Size out", options.Label, options.Size, size)
		}
		desc.size = C.uint64_t(size)
	}
	if options.Scratch {
		desc.flags = C.SINTER_BUFFER_SCRATCH
	}
	err = a.call(func() C.sinter_status { return C.create_buffer(p.handle, desc, data, &buffer.handle) })
	return buffer, err
}

// NewBufferOf makes a buffer of T. It starts with the values if there are any, and otherwise is as the options say.
// A dispatch refuses to bind it to an array unless the size of T is a multiple or a divisor of the array's stride.
// It panics unless T is made of numbers of fixed size.
func NewBufferOf[T any](pool Pool, options BufferOptions, values ...T) (Buffer, error) {
	elementSize := uint32(sizeOf[T]())
	if len(values) != 0 {
		if len(options.Data) != 0 {
			message := fmt.Sprintf("sinter: buffer %q is given both Data and values; leave Data out", options.Label)
			return Buffer{}, &Error{ErrArgument, message}
		}
		options.Data = Bytes(values...)
	}
	buffer, err := pool.NewBuffer(options)
	buffer.elementSize = elementSize
	return buffer, err
}

// Write copies data into the buffer at a byte offset, without waiting. Earlier runs see the old contents.
func (b Buffer) Write(offset uint64, data []byte) error {
	var a arguments
	first, size := a.address(data)
	return a.call(func() C.sinter_status { return C.write_buffer(b.handle, C.uint64_t(offset), first, size) })
}

// Resize gives the buffer another size in bytes. It keeps the bytes that both sizes have, and any more are zero.
// Graphs and plans follow it.
func (b Buffer) Resize(size uint64) error {
	return call(func() C.sinter_status { return C.sinter_buffer_resize(b.handle, C.uint64_t(size)) })
}

// Close releases the buffer. Its memory is freed once no graph or plan uses it.
func (b Buffer) Close() error {
	return call(func() C.sinter_status { return C.sinter_buffer_release(b.handle) })
}

// Range is some bytes of a buffer.
type Range struct {
	Buffer       Buffer
	Offset, Size uint64
}

// WholeSize, as the size of a range, reaches the end of its buffer.
const WholeSize = ^uint64(0)

// Whole is the range of all the buffer's bytes.
func (b Buffer) Whole() Range { return Range{b, 0, WholeSize} }

// Range is size bytes from a byte offset.
func (b Buffer) Range(offset, size uint64) Range { return Range{b, offset, size} }

func (r Range) c() C.sinter_range {
	return C.sinter_range{buffer: r.Buffer.handle, offset: C.uint64_t(r.Offset), size: C.uint64_t(r.Size)}
}

// Read starts to read the range as it is after all earlier calls. Wait for the run, then take its slot 0.
func (r Range) Read() (*Run, error) {
	var a arguments
	return a.start(func(out *C.sinter_run) C.sinter_status { return C.sinter_buffer_read(r.c(), out) })
}

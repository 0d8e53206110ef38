package sinter

// #include <sinter.h>
import "C"

import "cmp"

// Graph is a frame's steps, in the order in which they were recorded.
type Graph struct{ handle C.sinter_graph }

// NewGraph makes an empty graph. The label, which names it in errors, may be empty.
func (p Pool) NewGraph(label string) (graph Graph, err error) {
	var a arguments
	desc := C.sinter_graph_desc{struct_size: C.sizeof_sinter_graph_desc, label: a.text(label)}
	err = a.call(func() C.sinter_status { return C.sinter_graph_create(p.handle, &desc, &graph.handle) })
	return graph, err
}

// Close releases the graph. Plans made from it are not affected.
func (g Graph) Close() error {
	return call(func() C.sinter_status { return C.sinter_graph_release(g.handle) })
}

// Binding says what one variable of a kernel refers to.
type Binding struct {
	// Name is the variable. If it is empty, Group and Binding select one.
	Name           string
	Group, Binding uint32
	Range          Range
	// Data, in place of Range, is frozen into the plan. It is for a variable that the kernel only reads.
	Data []byte
	// ElementSize is compared with the stride of the variable's array. The default is the size of the elements of a
	// buffer that [NewBufferOf] made. 1 binds any buffer as bytes.
	ElementSize uint32
}

// Inline binds the variable name to values that are frozen into the plan. Their type is checked as that of
// [NewBufferOf] is. They are not copied until the dispatch is recorded.
func Inline[T any](name string, values ...T) Binding {
	return Binding{Name: name, Data: Bytes(values...), ElementSize: uint32(sizeOf[T]())}
}

// Dispatch is one run of a kernel.
type Dispatch struct {
	Label  string
	Kernel Kernel
	// Groups counts the workgroups along x, y and z. With Indirect it is an upper bound, or zeros for none.
	Groups   [3]uint32
	Bindings []Binding
	// Indirect, if set, holds three uint32 counts that are read on the device.
	Indirect Range
	// Counts, if set, gives the workgroups of each run. Groups is then the most that they may be.
	Counts Parameter
}

// Dispatch records a dispatch.
func (g Graph) Dispatch(dispatch Dispatch) error {
	var a arguments
	desc := C.sinter_dispatch_desc{
		struct_size: C.sizeof_sinter_dispatch_desc,
		label:       a.text(dispatch.Label),
		kernel:      dispatch.Kernel.handle,
		indirect:    dispatch.Indirect.c(),
		counts:      dispatch.Counts.handle,
	}
	for axis, count := range dispatch.Groups {
		desc.groups[axis] = C.uint32_t(count)
	}
	bindings := make([]C.sinter_binding, len(dispatch.Bindings))
	elementSizes := make([]C.size_t, len(dispatch.Bindings))
	for i, binding := range dispatch.Bindings {
		bindings[i] = C.sinter_binding{
			name:    a.text(binding.Name),
			group:   C.uint32_t(binding.Group),
			binding: C.uint32_t(binding.Binding),
			_range:  binding.Range.c(),
		}
		bindings[i].data, bindings[i].data_size = a.bytes(binding.Data)
		elementSizes[i] = C.size_t(cmp.Or(binding.ElementSize, binding.Range.Buffer.elementSize))
	}
	desc.bindings, desc.binding_count = lend(&a, bindings)
	desc.element_sizes, _ = lend(&a, elementSizes)
	return a.call(func() C.sinter_status { return C.sinter_graph_dispatch(g.handle, &desc) })
}

// Copy records a copy of whole 4-byte words.
func (g Graph) Copy(to, from Range) error {
	return call(func() C.sinter_status { return C.sinter_graph_copy(g.handle, to.c(), from.c()) })
}

// Fill records that every 4-byte word of a range is set.
func (g Graph) Fill(to Range, word uint32) error {
	return call(func() C.sinter_status { return C.sinter_graph_fill(g.handle, to.c(), C.uint32_t(word)) })
}

// Slot says which of a run's results is that of a read.
type Slot uint32

// Read records a read of a range as it is at this point of the frame.
func (g Graph) Read(from Range) (Slot, error) {
	var slot C.uint32_t
	err := call(func() C.sinter_status { return C.sinter_graph_read(g.handle, from.c(), &slot) })
	return Slot(slot), err
}

// ReadCounted records a read of as many elements as the uint32 at count says at this point of the frame.
func (g Graph) ReadCounted(from Range, elementSize uint32, count Range) (Slot, error) {
	desc := C.sinter_counted_read_desc{
		struct_size:  C.sizeof_sinter_counted_read_desc,
		element_size: C.uint32_t(elementSize),
		from:         from.c(),
		count:        count.c(),
	}
	var slot C.uint32_t
	err := call(func() C.sinter_status { return C.sinter_graph_read_counted(g.handle, &desc, &slot) })
	return Slot(slot), err
}

// Repeat records that the steps of body run up to maxCount times, while the uint32 at condition is not zero.
func (g Graph) Repeat(body Graph, maxCount uint32, condition Range) error {
	return g.repeat(body, maxCount, C.sinter_repeat_desc{condition: condition.c()})
}

// RepeatFixed records that the steps of body run count times. The uint32 at turn, if that is set, has each turn's number.
func (g Graph) RepeatFixed(body Graph, count uint32, turn Range) error {
	return g.RepeatCounted(body, Parameter{}, count, turn)
}

// RepeatCounted is the same for a count that each submit can set. With a maxCount of 1 it switches body on and off.
func (g Graph) RepeatCounted(body Graph, count Parameter, maxCount uint32, turn Range) error {
	return g.repeat(body, maxCount, C.sinter_repeat_desc{flags: C.SINTER_REPEAT_FIXED, counts: count.handle, turn: turn.c()})
}

func (g Graph) repeat(body Graph, maxCount uint32, desc C.sinter_repeat_desc) error {
	desc.struct_size, desc.body, desc.max_count = C.sizeof_sinter_repeat_desc, body.handle, C.uint32_t(maxCount)
	return call(func() C.sinter_status { return C.sinter_graph_repeat(g.handle, &desc) })
}

package sinter

// #include <sinter.h>
import "C"

import (
	"errors"
	"slices"
)

// Parameter is something that graphs record in place of a value, and that each submit can set with no new plan.
type Parameter struct {
	handle C.sinter_parameter
	// Buffer stands for it: record its ranges wherever a range can go. Closing the parameter closes it.
	Buffer Buffer
}

// Argument is a new value for a parameter. Only the field for the parameter's kind is looked at.
type Argument struct {
	Parameter Parameter
	Range     Range
	Data      []byte
	Counts    [3]uint32
}

func (a *arguments) value(argument *Argument) C.sinter_value {
	value := C.sinter_value{_range: argument.Range.c()}
	value.data, value.size = a.bytes(argument.Data)
	for axis, count := range argument.Counts {
		value.counts[axis] = C.uint32_t(count)
	}
	return value
}

// NewRangeParameter makes a parameter that starts as a range. Its values have that size, or any up to maxSize bytes
// if that is not 0.
func (p Pool) NewRangeParameter(label string, value Range, maxSize uint64) (Parameter, error) {
	return p.newParameter(label, C.SINTER_PARAMETER_RANGE, Argument{Range: value}, maxSize)
}

// NewBytesParameter makes a parameter for variables that are only read. All its values have the same size.
func (p Pool) NewBytesParameter(label string, value []byte) (Parameter, error) {
	// cgo would search the whole object around the caller's bytes.
	return p.newParameter(label, C.SINTER_PARAMETER_BYTES, Argument{Data: slices.Clone(value)}, 0)
}

// NewCountsParameter makes a parameter for [Dispatch.Counts] or [Graph.RepeatCounted].
func (p Pool) NewCountsParameter(label string, value [3]uint32) (Parameter, error) {
	return p.newParameter(label, C.SINTER_PARAMETER_COUNTS, Argument{Counts: value}, 0)
}

func (p Pool) newParameter(label string, kind C.uint32_t, first Argument, maxSize uint64) (Parameter, error) {
	var a arguments
	desc := C.sinter_parameter_desc{
		struct_size: C.sizeof_sinter_parameter_desc,
		kind:        kind,
		label:       a.text(label),
		value:       a.value(&first),
		max_size:    C.uint64_t(maxSize),
	}
	parameter := Parameter{Buffer: Buffer{elementSize: first.Range.Buffer.elementSize}}
	if err := a.call(func() C.sinter_status { return C.sinter_parameter_create(p.handle, &desc, &parameter.handle) }); err != nil {
		return Parameter{}, err
	}
	if err := call(func() C.sinter_status {
		return C.sinter_parameter_get_buffer(parameter.handle, &parameter.Buffer.handle)
	}); err != nil {
		return Parameter{}, errors.Join(err, parameter.Close())
	}
	return parameter, nil
}

// Close releases the parameter. Plans keep the values that they have for it.
func (p Parameter) Close() error {
	return errors.Join(p.Buffer.Close(), call(func() C.sinter_status { return C.sinter_parameter_release(p.handle) }))
}

package sinter

// #include <sinter.h>
import "C"

import "context"

// Plan is a graph that has been fused, placed and prepared, ready to be submitted any number of times.
type Plan struct{ handle C.sinter_plan }

// PlanFlags are the options of [Graph.Plan].
type PlanFlags uint64

const (
	// NoFusion gives every dispatch a launch of its own.
	NoFusion PlanFlags = C.SINTER_PLAN_NO_FUSION
	// NoCompile uses only the fused kernels that the pool has compiled already.
	NoCompile PlanFlags = C.SINTER_PLAN_NO_COMPILE
	// Eager fuses and spreads wherever that is legal, even where it does not pay. It is for tests.
	Eager PlanFlags = C.SINTER_PLAN_EAGER
	// Frozen keeps work from changing devices once the plan has been made.
	Frozen PlanFlags = C.SINTER_PLAN_FROZEN
	// Background starts as NoCompile does, and compiles the rest on another thread. See [Plan.Wait].
	Background PlanFlags = C.SINTER_PLAN_BACKGROUND
)

// Plan plans the steps recorded so far.
func (g Graph) Plan(flags PlanFlags) (plan Plan, err error) {
	desc := C.sinter_plan_desc{struct_size: C.sizeof_sinter_plan_desc, flags: C.uint64_t(flags)}
	err = call(func() C.sinter_status { return C.sinter_plan_create(g.handle, &desc, &plan.handle) })
	return plan, err
}

// Wait returns when no work on the plan is left in the background, or with the context's error. It also reports,
// once, if some of that work has failed.
func (p Plan) Wait(ctx context.Context) error {
	return waitInSlices(ctx, func(timeout C.uint64_t) C.sinter_status { return C.sinter_plan_wait(p.handle, timeout) })
}

// ReplaceKernel has to take the place of from, once it has been compiled in the background.
func (p Plan) ReplaceKernel(from, to Kernel) error {
	return call(func() C.sinter_status { return C.sinter_plan_replace_kernel(p.handle, from.handle, to.handle) })
}

// Close releases the plan. Its runs go on, and its work in the background ends.
func (p Plan) Close() error {
	return call(func() C.sinter_status { return C.sinter_plan_release(p.handle) })
}

// PlanStats says what planning made of a graph.
type PlanStats struct{ Steps, Dispatches, Launches, DevicesUsed int }

// Stats counts the plan's steps, and the launches that they became.
func (p Plan) Stats() (PlanStats, error) {
	stats := C.sinter_plan_stats{struct_size: C.sizeof_sinter_plan_stats}
	err := call(func() C.sinter_status { return C.sinter_plan_get_stats(p.handle, &stats) })
	return PlanStats{int(stats.steps), int(stats.dispatches), int(stats.launches), int(stats.devices_used)}, err
}

// Write is bytes to copy into a buffer when a run starts.
type Write struct {
	Buffer Buffer
	Offset uint64
	Data   []byte
}

// Submit applies the writes and starts a run, without waiting. If a write is refused, nothing happens.
func (p Plan) Submit(writes ...Write) (*Run, error) { return p.SubmitWith(nil, writes...) }

// SubmitWith is the same, after giving parameters new values. The plan keeps those for later submits.
func (p Plan) SubmitWith(values []Argument, writes ...Write) (*Run, error) {
	var a arguments
	given := make([]C.sinter_argument, len(values))
	for i := range values {
		given[i] = C.sinter_argument{parameter: values[i].Parameter.handle, value: a.value(&values[i])}
	}
	list := make([]C.sinter_write, len(writes))
	for i, write := range writes {
		list[i] = C.sinter_write{buffer: write.Buffer.handle, offset: C.uint64_t(write.Offset)}
		list[i].data, list[i].size = a.bytes(write.Data)
	}
	desc := C.sinter_submit_desc{struct_size: C.sizeof_sinter_submit_desc}
	desc.writes, desc.write_count = lend(&a, list)
	desc.arguments, desc.argument_count = lend(&a, given)
	return a.start(func(out *C.sinter_run) C.sinter_status { return C.sinter_plan_submit(p.handle, &desc, out) })
}

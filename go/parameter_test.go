package sinter_test

import (
	"context"
	"testing"

	"sinter"
)

func TestParametersAreSetOrRefusedTogether(t *testing.T) {
	pool := open(t)
	a, b := words(t, pool, "a", 0, 0, 0), words(t, pool, "b", 0, 0, 0)
	x := closing(t, must(pool.NewRangeParameter("x", a.Whole(), 12)))
	amount := closing(t, must(pool.NewBytesParameter("amount", sinter.Bytes[uint32](1))))
	groups := closing(t, must(pool.NewCountsParameter("groups", [3]uint32{3, 1, 1})))
	turns := closing(t, must(pool.NewCountsParameter("turns", [3]uint32{1})))
	graph, body := closing(t, must(pool.NewGraph(""))), closing(t, must(pool.NewGraph("")))
	check(body.Dispatch(sinter.Dispatch{
		Kernel:   closing(t, must(pool.NewKernel(sinter.KernelOptions{WGSL: addWGSL}))),
		Groups:   [3]uint32{3, 1, 1},
		Counts:   groups,
		Bindings: []sinter.Binding{{Name: "x", Range: x.Buffer.Whole()}, {Name: "amount", Range: amount.Buffer.Whole()}},
	}))
	check(graph.RepeatCounted(body, turns, 3, sinter.Range{}))
	first, second := must(graph.Read(a.Whole())), must(graph.Read(b.Whole()))
	plan := closing(t, must(graph.Plan(0)))
	expectWords(t, closing(t, must(plan.Submit())), first, 1, 1, 1)
	values := []sinter.Argument{
		{Parameter: x, Range: b.Range(4, 8)},
		{Parameter: amount, Data: sinter.Bytes[uint32](5)},
		{Parameter: groups, Counts: [3]uint32{1, 1, 1}},
		{Parameter: turns, Counts: [3]uint32{4}},
	}
	expectError(t, failure(plan.SubmitWith(values)), sinter.ErrRange, "turns")
	expectWords(t, closing(t, must(plan.Submit())), first, 2, 2, 2)
	values[3].Counts[0] = 3
	expectWords(t, closing(t, must(plan.SubmitWith(values))), second, 0, 15, 0)
}

func TestAPlanFollowsASizeAndAKernel(t *testing.T) {
	pool := open(t)
	x := words(t, pool, "x", 1, 2)
	before := closing(t, must(pool.NewKernel(sinter.KernelOptions{WGSL: addWGSL})))
	options := sinter.KernelOptions{WGSL: addWGSL, Constants: map[string]float64{"times": 10}, Deferred: true}
	graph, body := closing(t, must(pool.NewGraph(""))), closing(t, must(pool.NewGraph("")))
	bindings := []sinter.Binding{{Name: "x", Range: x.Whole()}, sinter.Inline[uint32]("amount", 1)}
	check(body.Dispatch(sinter.Dispatch{Kernel: before, Groups: [3]uint32{3, 1, 1}, Bindings: bindings}))
	check(graph.RepeatFixed(body, 2, sinter.Range{}))
	plan := closing(t, must(graph.Plan(sinter.Background)))
	check(x.Resize(12))
	closing(t, must(plan.Submit()))
	check(plan.ReplaceKernel(before, closing(t, must(pool.NewKernel(options)))))
	check(plan.Wait(context.Background()))
	closing(t, must(plan.Submit()))
	expectWords(t, closing(t, must(x.Whole().Read())), 0, 23, 24, 22)
}

// Plays a script of changing frames through the Go package. benches/workloads/script.py describes its format.
package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"log"
	"os"
	"strings"
	"time"

	"sinter"
)

const (
	buffer = iota
	kernel
	parameter
	graph
	dispatch
	switchBody
	plan
	frame
	start
	read
)

const isRange, isBytes, valueWords, mostObjects = 1, 3, 4, 4096

type player struct {
	file       []byte
	out        *bufio.Writer
	pool       sinter.Pool
	buffers    [mostObjects]sinter.Buffer
	kernels    [mostObjects]sinter.Kernel
	parameters [mostObjects]sinter.Parameter
	graphs     [2]sinter.Graph
	plans      [2]sinter.Plan
	bindings   []sinter.Binding
	arguments  []sinter.Argument
	began      time.Time
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func counts(w []uint64) [3]uint32 { return [3]uint32{uint32(w[0]), uint32(w[1]), uint32(w[2])} }

func (p *player) text(offset uint64) string {
	text, _, _ := bytes.Cut(p.file[offset:], []byte{0})
	return string(text)
}

func (p *player) value(w []uint64) sinter.Argument {
	switch w[0] {
	case isRange:
		return sinter.Argument{Range: p.buffers[w[1]].Range(w[2], w[3])}
	case isBytes:
		return sinter.Argument{Data: p.file[w[1]:][:w[2]]}
	}
	return sinter.Argument{Counts: counts(w[1:])}
}

func (p *player) newParameter(maxSize uint64, w []uint64) (sinter.Parameter, error) {
	switch value := p.value(w); w[0] {
	case isRange:
		return p.pool.NewRangeParameter("", value.Range, maxSize)
	case isBytes:
		return p.pool.NewBytesParameter("", value.Data)
	default:
		return p.pool.NewCountsParameter("", value.Counts)
	}
}

func (p *player) dispatch(w []uint64) {
	p.bindings = p.bindings[:0]
	for next := w[8:]; len(next) > 0; next = next[valueWords:] {
		value := p.value(next)
		p.bindings = append(p.bindings, sinter.Binding{Binding: uint32(len(p.bindings)), Range: value.Range, Data: value.Data})
	}
	step := sinter.Dispatch{Kernel: p.kernels[w[1]], Groups: counts(w[2:]), Counts: p.parameters[w[5]], Bindings: p.bindings}
	if w[6] != 0 {
		step.Indirect = p.buffers[w[6]].Range(w[7], 12)
	}
	check(p.graphs[w[0]].Dispatch(step))
}

func (p *player) frame(w []uint64) {
	p.arguments = p.arguments[:0]
	for next := w[1:]; len(next) > 0; next = next[1+valueWords:] {
		argument := p.value(next[1:])
		argument.Parameter = p.parameters[next[0]]
		p.arguments = append(p.arguments, argument)
	}
	run := must(p.plans[w[0]].SubmitWith(p.arguments))
	submitted := time.Since(p.began)
	check(run.Wait(context.Background()))
	check(run.Close())
	fmt.Fprintf(p.out, "frame %.2f %.2f\n", submitted.Seconds()*1e6, time.Since(p.began).Seconds()*1e6)
	p.began = time.Now()
}

func (p *player) play(command uint64, w []uint64) {
	switch command {
	case buffer:
		options := sinter.BufferOptions{Size: w[1], Scratch: w[3] != 0}
		if w[2] != 0 {
			options.Data = p.file[w[2]:][:w[1]]
		}
		p.buffers[w[0]] = must(p.pool.NewBuffer(options))
	case kernel:
		options := sinter.KernelOptions{WGSL: p.text(w[1])}
		if w[2] != 0 {
			options.Constants = map[string]float64{p.text(w[2]): float64(w[3])}
		}
		p.kernels[w[0]] = must(p.pool.NewKernel(options))
	case parameter:
		p.parameters[w[0]] = must(p.newParameter(w[1], w[2:]))
		p.buffers[w[0]] = p.parameters[w[0]].Buffer
	case graph:
		check(p.graphs[w[0]].Close())
		p.graphs[w[0]] = must(p.pool.NewGraph(""))
	case dispatch:
		p.dispatch(w)
	case switchBody:
		check(p.graphs[0].RepeatCounted(p.graphs[1], p.parameters[w[0]], 1, sinter.Range{}))
	case plan:
		old := p.plans[w[0]]
		p.plans[w[0]] = must(p.graphs[0].Plan(sinter.PlanFlags(w[1])))
		check(old.Close())
	case frame:
		p.frame(w)
	case start:
		check(p.plans[0].Wait(context.Background()))
		p.began = time.Now()
	case read:
		run := must(p.buffers[w[0]].Whole().Read())
		check(run.Wait(context.Background()))
		fmt.Fprintln(p.out, "read", strings.Trim(fmt.Sprint(must(sinter.Result[uint32](run, 0))), "[]"))
		check(run.Close())
	}
}

func main() {
	if len(os.Args) != 2 {
		log.Fatalf("usage: %s SCRIPT", os.Args[0])
	}
	p := player{file: must(os.ReadFile(os.Args[1])), out: bufio.NewWriter(os.Stdout), pool: must(sinter.Open(sinter.PoolOptions{}))}
	first, end := binary.NativeEndian.Uint64(p.file), binary.NativeEndian.Uint64(p.file[8:])
	words := make([]uint64, end-first)
	copy(sinter.Bytes(words...), p.file[8*first:])
	for ; len(words) > 0; words = words[2+words[1]:] {
		p.play(words[0], words[2:][:words[1]])
	}
	check(p.out.Flush())
}

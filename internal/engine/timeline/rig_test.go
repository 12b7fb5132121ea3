package timeline_test

import (
	"strings"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/staging"
	"github.com/tarn/tarn/internal/engine/timeline"
)

const bufferSize = 256

// rig stands in for the actors and the device around a timeline. Its clock moves only when a batch finishes.
type rig struct {
	*timeline.Timeline
	t      *testing.T
	shared *core.Shared
	table  *core.Table
	taints countingTaints
	now    core.Instant
	pages  device.Buffer
	// kernels are found by their IDs, and running has each lane's unfinished batches.
	kernels []*kernel
	running [][]device.Batch
}

// kernel has a name of one letter, so that an order of launches reads as a string.
type kernel struct {
	core.Program
	takes time.Duration
}

func newRig(t *testing.T, abilities device.Abilities) *rig {
	r := &rig{t: t, now: 1, running: make([][]device.Batch, abilities.Lanes)}
	r.shared = core.NewShared(device.Limits{Alignment: 8, BindGranule: 8}, zerolog.Nop())
	r.table, r.Timeline = &core.Table{Shared: r.shared}, timeline.New(r.shared, &r.taints, abilities, nil)
	return r
}

func (r *rig) stream(priority timeline.Priority) *timeline.Stream {
	return r.NewStream(&core.Table{Shared: r.shared}, priority)
}

func (r *rig) page(size int64) *core.Page {
	r.pages++
	p := &core.Page{ID: uint64(r.pages), Size: size}
	r.AddPage(p, core.Resident, r.pages)
	return p
}

func (r *rig) place(p *core.Page, offset, size int64) *core.Allocation {
	a := r.table.Next()
	a.Page, a.Offset, a.Size = p, offset, size
	r.table.Issue(a)
	return a
}

func (r *rig) buffer() *core.Allocation { return r.place(r.page(bufferSize), 0, bufferSize) }

func reads(a *core.Allocation) core.Access {
	return core.Access{Allocation: a, Size: a.Size, Direction: core.Reads}
}

func writes(a *core.Allocation) core.Access {
	return core.Access{Allocation: a, Size: a.Size, Direction: core.Writes}
}

func (r *rig) untimedKernel(name string, takes time.Duration) *kernel {
	k := &kernel{core.Program{Name: name, ID: device.Kernel(len(r.kernels))}, takes}
	r.kernels = append(r.kernels, k)
	r.AddKernel(&k.Program)
	return k
}

// kernel returns a kernel that has been timed with one buffer. The timeline must be empty.
func (r *rig) kernel(name string, takes time.Duration) *kernel {
	k := r.untimedKernel(name, takes)
	r.flood(r.stream(timeline.Normal), k, 1)
	r.runAll()
	return k
}

func (r *rig) log(s *timeline.Stream, op *core.Op) {
	r.t.Helper()
	if err := r.Log(s, op, nil, nil); err != nil {
		r.t.Fatal(err)
	}
}

func launchOf(k *kernel, accesses ...core.Access) *core.Op {
	return &core.Op{Kind: core.Launch, Program: &k.Program, Grid: device.Grid{X: 1, Y: 1, Z: 1}, Accesses: accesses}
}

// launch logs a launch and flushes it.
func (r *rig) launch(s *timeline.Stream, k *kernel, accesses ...core.Access) {
	r.t.Helper()
	r.log(s, launchOf(k, accesses...))
	r.Tick()
}

// flood launches a kernel many times, each with a new output.
func (r *rig) flood(s *timeline.Stream, k *kernel, launches int) {
	r.t.Helper()
	for range launches {
		r.launch(s, k, writes(r.buffer()))
	}
}

func (r *rig) start(b *timeline.Batch) device.Batch {
	batch := b.Encode(staging.Binding{}, &r.shared.Limits)
	r.Started(b, nil, r.now)
	r.running[batch.Lane] = append(r.running[batch.Lane], batch)
	return batch
}

// submit gives a lane all that it takes, and returns the kernels' names with a space between batches.
func (r *rig) submit(lane int) string {
	var batches []string
	for b := r.Take(lane, false); b != nil; b = r.Take(lane, false) {
		var names strings.Builder
		for _, c := range r.start(b).Commands {
			names.WriteString(r.kernels[c.Kernel].Name)
		}
		batches = append(batches, names.String())
	}
	return strings.Join(batches, " ")
}

// finishAfter reports a lane's oldest batch as finished.
func (r *rig) finishAfter(lane int, took time.Duration, prompt bool, failures ...device.Failure) (progress bool) {
	batch, previous := r.running[lane][0], r.now
	r.running[lane], r.now = r.running[lane][1:], r.now+core.Instant(took)
	return r.Finish(lane, batch.Fence, failures, timeline.Poll{Now: r.now, Previous: previous, Prompt: prompt})
}

// finish is finishAfter for a batch whose launches run one after another, and a prompt poll.
func (r *rig) finish(lane int, failures ...device.Failure) (progress bool) {
	var took time.Duration
	for _, c := range r.running[lane][0].Commands {
		took += r.kernels[c.Kernel].takes
	}
	return r.finishAfter(lane, took, true, failures...)
}

// runAll runs the first lane until it is idle, and returns the order of its launches.
func (r *rig) runAll() string {
	order := r.submit(0)
	for len(r.running[0]) > 0 {
		r.finish(0)
		order += r.submit(0)
	}
	return strings.ReplaceAll(order, " ", "")
}

func (r *rig) expect(what, got, want string) {
	r.t.Helper()
	if got != want {
		r.t.Errorf("%s: got %q, want %q", what, got, want)
	}
}

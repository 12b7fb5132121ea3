package timeline_test

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/timeline"
)

const (
	modelPages    = 2
	modelPageSize = 96
)

// modelOp is an operation with the direction in which it uses each byte of the pages.
type modelOp struct {
	stream *timeline.Stream
	bytes  [modelPages * modelPageSize]core.Direction
	// batch has the fence 0 until the operation is submitted.
	batch device.LaneFence
}

func (op *modelOp) mustFollow(earlier *modelOp) bool {
	for i, mine := range op.bytes {
		if theirs := earlier.bytes[i]; mine != 0 && theirs != 0 && (mine|theirs)&core.Writes != 0 {
			return true
		}
	}
	return op.stream == earlier.stream
}

// model checks each batch against every pair of operations.
type model struct {
	*rig
	random *rand.Rand
	pages  [modelPages]*core.Page
	ops    []*modelOp
	// follows has, for each batch, the last fence of each lane that is sure to finish no later than it.
	follows map[device.LaneFence][]device.Fence
	done    []device.Fence
	needs   int
}

// logRandom logs a launch whose grid is its number. Allocations overlap freely, as those of reused memory do.
func (m *model) logRandom(s *timeline.Stream, k *kernel) {
	op, launch := &modelOp{stream: s}, launchOf(k)
	for range 1 + m.random.IntN(2) {
		page, offset := m.random.IntN(modelPages), 8*m.random.Int64N(modelPageSize/8)
		a := m.place(m.pages[page], offset, 1+m.random.Int64N(min(24, modelPageSize-offset)))
		access := core.Access{Allocation: a, Offset: m.random.Int64N(a.Size)}
		access.Size = min(1+m.random.Int64N(a.Size), a.Size-access.Offset)
		access.Direction = [...]core.Direction{core.Reads, core.Reads, core.Writes, core.Reads | core.Writes}[m.random.IntN(4)]
		end := access.Offset + access.Size
		if end == a.Size {
			end = core.AlignUp(end, m.shared.Limits.BindGranule)
		}
		for i := access.Offset; i < end; i++ {
			op.bytes[int64(page)*modelPageSize+offset+i] |= access.Direction
		}
		launch.Accesses = append(launch.Accesses, access)
	}
	m.ops = append(m.ops, op)
	launch.Grid.X = uint32(len(m.ops))
	m.log(s, launch)
}

func (m *model) submitOne(lane int) {
	b := m.Take(lane, false)
	if b == nil {
		return
	}
	batch := m.start(b)
	name, follows := device.LaneFence{Lane: lane, Fence: batch.Fence}, slices.Clone(m.done)
	for _, need := range append([]device.LaneFence{{Lane: lane, Fence: batch.After}}, batch.Needs...) {
		for i, fence := range m.follows[need] {
			follows[i] = max(follows[i], fence)
		}
	}
	follows[lane], m.follows[name] = batch.Fence, follows
	justified := map[device.LaneFence]bool{}
	for _, c := range batch.Commands {
		op := m.ops[c.Grid.X-1]
		op.batch = name
		for i, earlier := range m.ops[:c.Grid.X-1] {
			if !op.mustFollow(earlier) {
				continue
			}
			justified[earlier.batch] = true
			if earlier.batch.Fence == 0 || earlier.batch.Fence > follows[earlier.batch.Lane] {
				m.t.Fatalf("operation %d in batch %v may run before operation %d in batch %v", c.Grid.X, name, i+1, earlier.batch)
			}
		}
	}
	for _, need := range batch.Needs {
		m.needs++
		if !justified[need] {
			m.t.Fatalf("batch %v waits for batch %v, with which it shares nothing", name, need)
		}
	}
}

func (m *model) finishOne(lane int) {
	unfinished := func(need device.LaneFence) bool { return m.done[need.Lane] < need.Fence }
	if len(m.running[lane]) > 0 && !slices.ContainsFunc(m.running[lane][0].Needs, unfinished) {
		m.done[lane]++
		m.finish(lane)
	}
}

func TestBatchesWaitForExactlyTheWorkWhoseBytesTheyShare(t *testing.T) {
	const operations, maxSteps = 120, 100_000
	needs := 0
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		lanes := 1 + random.IntN(4)
		m := &model{
			rig: newRig(t, device.Abilities{Lanes: lanes}), random: random,
			follows: map[device.LaneFence][]device.Fence{}, done: make([]device.Fence, lanes),
		}
		m.pages = [modelPages]*core.Page{m.page(modelPageSize), m.page(modelPageSize)}
		streams := make([]*timeline.Stream, 2+random.IntN(4))
		for i := range streams {
			streams[i] = m.stream(timeline.Priority(random.IntN(3)))
		}
		s, k, eagerness := streams[0], m.untimedKernel("k", time.Microsecond<<random.IntN(11)), 1+random.IntN(6)
		for step := 0; len(m.ops) < operations || m.Status().Unfinished > 0; step++ {
			switch choice := random.IntN(8 + eagerness); {
			case step == maxSteps:
				t.Fatalf("seed %d is stuck with %+v", seed, m.Status())
			case choice < 3:
				m.submitOne(random.IntN(lanes))
			case choice < 5:
				m.finishOne(random.IntN(lanes))
			case choice < 7:
				s = streams[random.IntN(len(streams))]
			case choice == 7:
				m.Tick()
			case len(m.ops) < operations:
				m.logRandom(s, k)
			}
		}
		needs += m.needs
	}
	if needs < 100 {
		t.Errorf("only %d batches needed another lane", needs)
	}
}

func TestARangeIsBusyOnlyWhileAnotherStreamHasWorkOnIt(t *testing.T) {
	r := newRig(t, device.Abilities{Lanes: 2})
	k, user, other, p := r.untimedKernel("k", time.Millisecond), r.stream(timeline.Normal), r.stream(timeline.Normal), r.page(1024)
	r.launch(user, k, reads(r.place(p, 256, 256)))
	if !r.Busy(other, p, 0, 1024) || !r.Busy(other, p, 511, 1) {
		t.Error("a range that another stream reads is not busy")
	}
	if r.Busy(other, p, 0, 256) || r.Busy(other, p, 512, 512) || r.Busy(user, p, 256, 256) {
		t.Error("a neighbouring range, or a stream's own, is busy")
	}
	r.runAll()
	if r.Busy(other, p, 0, 1024) {
		t.Error("a page is busy after its work has finished")
	}
}

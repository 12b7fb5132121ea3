package timeline_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/timeline"
)

func (r *rig) newSpill(all ...*core.Allocation) *timeline.Spill {
	return &timeline.Spill{Allocations: all, Helper: r.NewHelper(r.table, nil)}
}

// spill copies no bytes.
func (r *rig) spill(a *core.Allocation) {
	r.t.Helper()
	sp := r.newSpill(a)
	r.expectError(r.BeginSpill(sp, nil), nil)
	r.CommitSpill(sp)
	r.EndSpill(sp)
}

func TestASpillReadsNeighboursTogetherAndSkipsWhatWasNeverUsed(t *testing.T) {
	r := newRig(t, oneLane)
	s, k, p := r.stream(timeline.Normal), r.untimedKernel("k", time.Microsecond), r.page(1<<20)
	far, second, unused, first := r.place(p, 65536, 10), r.place(p, 512, 20), r.place(p, 32768, 30), r.place(p, 256, 40)
	r.launch(s, k, writes(far), writes(second), writes(first))
	sp := r.newSpill(far, second, unused, first)
	r.expectError(r.BeginSpill(sp, nil), nil)

	var ranges [][2]int64
	for _, read := range sp.Reads {
		from := read.Op.Accesses[0].Allocation
		ranges = append(ranges, [2]int64{from.Offset, from.Size})
		for i := range read.Into {
			read.Into[i] = byte((from.Offset+int64(i))%251 + 1)
		}
	}
	if want := [][2]int64{{256, 276}, {65536, 10}}; !slices.Equal(ranges, want) {
		t.Errorf("the reads are %v, want %v", ranges, want)
	}
	for i, a := range sp.Allocations {
		got := sp.Copies[i].Bytes
		if a == unused && got != nil || a != unused && (int64(len(got)) != a.Size || got[0] != byte(a.Offset%251+1)) {
			t.Errorf("the copy of %d bytes at %d is %v", a.Size, a.Offset, got)
		}
	}
}

func TestOperationsWaitForASpillAndThenNameWhatTheyNeed(t *testing.T) {
	r := newRig(t, oneLane)
	s, k, x, y := r.stream(timeline.Normal), r.untimedKernel("k", time.Microsecond), r.buffer(), r.buffer()
	sp, w, op := r.newSpill(x), timeline.NewWaiter(), launchOf(k, reads(x), writes(y), reads(x))
	r.expectError(r.BeginSpill(sp, nil), nil)
	r.expectError(r.Log(s, op, nil, w), timeline.ErrBlocked)
	r.CommitSpill(sp)
	r.EndSpill(sp)
	if !w.Signalled() {
		t.Error("the end of the spill woke nobody")
	}
	spilled, ok := errors.AsType[*timeline.SpilledError](r.Log(s, op, nil, w))
	if !ok || !slices.Equal(spilled.Needs, []*core.Allocation{x, y}) || spilled.Op != `kernel "k"` {
		t.Fatalf("got %+v", spilled)
	}
	hidden := r.place(r.page(1024), 512, bufferSize)
	page := hidden.Page
	r.CommitRestore(x, hidden)
	r.expectError(r.Log(s, op, nil, w), nil)
	if x.Page != page || x.Offset != 512 || x.Spilled() != nil || hidden.Page != nil {
		t.Errorf("the restored allocation is at %d in %+v, and the hidden one in %+v", x.Offset, x.Page, hidden.Page)
	}
}

func TestASpillLeavesPinnedAllocationsAndAnEvictionKeptOnes(t *testing.T) {
	for _, c := range []struct {
		pins, keeps int32
		evicts      bool
		want        error
	}{{1, 0, false, core.ErrBusy}, {0, 1, true, core.ErrBusy}, {0, 1, false, nil}, {0, 0, true, nil}} {
		r := newRig(t, oneLane)
		p := r.page(1024)
		free, a := r.place(p, 0, 8), r.place(p, 8, 8)
		a.Traits, a.Extra, a.Pins = core.Spillable, new(core.Extra), c.pins
		a.Keep(c.keeps)
		sp := r.newSpill(free, a)
		sp.Evicts = c.evicts
		r.expectError(r.BeginSpill(sp, nil), c.want)
		if locked := free.Flags&core.WriteLocked != 0; locked != (c.want == nil) {
			t.Errorf("%+v: its neighbour is locked: %t", c, locked)
		}
	}
}

func TestAFailedRestoreTaintsTheOutputsAndNotTheSpilledInput(t *testing.T) {
	r := newRig(t, oneLane)
	r.startErrorGraph()
	k, x, y, w := r.untimedKernel("k", time.Microsecond), r.buffer(), r.buffer(), timeline.NewWaiter()
	r.spill(x)
	w.NotRestored = errPlanted
	r.expectError(r.Log(r.stream(timeline.Normal), launchOf(k, reads(x), writes(y)), nil, w), errPlanted)
	r.expectError(r.taintOf(x), nil)
	r.expectError(r.taintOf(y), errPlanted)
}

func TestAHelpersFailureIsItsOutcomeAndTaintsNothing(t *testing.T) {
	r := newRig(t, oneLane)
	r.startErrorGraph()
	helper, from, to := r.NewHelper(r.table, nil), r.buffer(), r.buffer()
	from.Flags |= core.Used
	_, err := r.CopyForResize(helper, to, from, nil)
	r.expectError(err, nil)
	r.expectError(r.Outcome(helper, nil), timeline.ErrBlocked)
	r.Tick()
	r.start(r.Take(0, false))
	r.finishAfter(0, time.Microsecond, true, device.Failure{Fence: 1, Err: errPlanted})
	r.expectError(r.Outcome(helper, nil), errPlanted)
	r.expectError(r.taintOf(from), nil)
}

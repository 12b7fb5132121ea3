package timeline_test

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/timeline"
)

// record adds a graph that fills each of its temporaries, which nobody owns.
func (r *rig) record(group *core.GraphGroup, sizes ...int64) *core.GraphHandle {
	r.t.Helper()
	g := new(core.GraphHandle)
	recording := core.RecordingOf(g)
	recording.Shared, recording.Group = r.shared, group
	for _, size := range sizes {
		a := r.place(r.page(core.AlignUp(size, 8)), 0, size)
		a.Hold(a.Gen)
		r.expectError(a.FirstOwner().Release(), nil)
		recording.Ops = append(recording.Ops, core.Op{Kind: core.Fill, Accesses: []core.Access{writes(a)}})
		recording.Held, recording.Temporaries = append(recording.Held, a), append(recording.Temporaries, a)
	}
	_, err := r.AddRecording(r.stream(timeline.Normal), recording, nil)
	r.expectError(err, nil)
	return g
}

func (r *rig) expectError(err, want error) {
	r.t.Helper()
	if !errors.Is(err, want) {
		r.t.Fatalf("got the error %v, want %v", err, want)
	}
}

func (r *rig) liveBytes() (bytes int64) {
	for a := range r.table.Live() {
		bytes += a.Size
	}
	return bytes
}

func TestGraphsOfOneGroupNeedOnlyTheLargestOnesTemporaries(t *testing.T) {
	for _, graphs := range [][][]int64{
		{{64, 32}, {32, 16, 8}, {8}},
		{{8}, {32, 16, 8}, {64, 32}},
	} {
		r, group := newRig(t, oneLane), new(core.GraphGroup)
		for _, sizes := range graphs {
			r.record(group, sizes...)
		}
		if live := r.liveBytes(); live != 96 {
			t.Errorf("the graphs %v keep %d bytes", graphs, live)
		}
		r.record(new(core.GraphGroup), 8)
		if live := r.liveBytes(); live != 104 {
			t.Errorf("with another group's graph, %d bytes are kept", live)
		}
	}
}

func TestAGraphsTemporariesStayApartAndAliveAsGraphsComeAndGo(t *testing.T) {
	r, random, group := newRig(t, oneLane), rand.New(rand.NewPCG(1, 0)), new(core.GraphGroup)
	sizesOf := map[*core.Recording][]int64{}
	for range 500 {
		if n := len(group.Recordings); n > random.IntN(8) {
			r.UnrefRecording(group.Recordings[random.IntN(n)])
		}
		sizes := make([]int64, 1+random.IntN(5))
		for i := range sizes {
			sizes[i] = 1 + random.Int64N(8<<random.IntN(8))
		}
		sizesOf[core.RecordingOf(r.record(group, sizes...))] = sizes
		for _, recording := range group.Recordings {
			r.checkTemporaries(recording, sizesOf[recording])
		}
	}
	for len(group.Recordings) > 0 {
		r.UnrefRecording(group.Recordings[0])
	}
	if live, pinned := r.liveBytes(), r.table.Pinned.Load(); live != 0 || pinned != 0 || !group.Shares {
		t.Errorf("%d bytes are live and %d pinned after the last graph, and Shares is %t", live, pinned, group.Shares)
	}
}

func (r *rig) checkTemporaries(recording *core.Recording, sizes []int64) {
	r.t.Helper()
	for i, op := range recording.Ops {
		x, a := op.Accesses[0], op.Accesses[0].Allocation
		overlaps := func(other core.Op) bool {
			y := other.Accesses[0]
			return a == y.Allocation && x.Offset < y.Offset+y.Size && y.Offset < x.Offset+x.Size
		}
		switch {
		case x.Size != sizes[i] || x.Offset%8 != 0 || x.Offset+x.Size > a.Size || slices.ContainsFunc(recording.Ops[:i], overlaps):
			r.t.Fatalf("of the temporaries %v, number %d lies at %d in %d bytes", sizes, i, x.Offset, a.Size)
		case !a.Alive(a.Gen) || !r.Pinned(a) || !slices.Contains(recording.Held, a):
			r.t.Fatalf("of the temporaries %v, number %d is not held in place", sizes, i)
		}
	}
}

func TestAReplayDoesNotInheritAnotherGraphsTaints(t *testing.T) {
	r, group := newRig(t, oneLane), new(core.GraphGroup)
	r.startErrorGraph()
	s, large, small := r.stream(timeline.Normal), r.record(group, 64), r.record(group, 8)
	shared := core.RecordingOf(large).Held[0]
	r.Reject(s, &core.Op{Kind: core.Fill, Accesses: []core.Access{writes(shared)}, Err: errPlanted})
	r.expectError(r.taintOf(shared), errPlanted)
	run, err := r.BeginReplay(small)
	r.expectError(errors.Join(err, r.LogReplay(s, &run, nil)), nil)
	r.EndReplay(s, &run, nil)
	r.expectError(r.taintOf(shared), nil)
}

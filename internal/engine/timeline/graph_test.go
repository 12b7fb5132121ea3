package timeline_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/timeline"
)

// graphOf returns a graph of so many launches. The last reads input.
func (r *rig) graphOf(k *kernel, launches int, input *core.Allocation) *core.GraphHandle {
	g, output := new(core.GraphHandle), r.buffer()
	recording := core.RecordingOf(g)
	recording.Shared, recording.Ops = r.shared, slices.Repeat([]core.Op{*launchOf(k, writes(output))}, launches)
	recording.Ops[launches-1] = *launchOf(k, reads(input))
	for range launches {
		_ = r.RefKernel(&k.Program) // The rig never releases a kernel.
	}
	recording.Group = new(core.GraphGroup)
	if _, err := r.AddRecording(r.stream(timeline.Normal), recording, nil); err != nil {
		r.t.Fatal(err)
	}
	return g
}

func (r *rig) replay(s *timeline.Stream, g *core.GraphHandle) {
	r.t.Helper()
	run, err := r.BeginReplay(g)
	if err := errors.Join(err, r.LogReplay(s, &run, nil)); err != nil {
		r.t.Fatal(err)
	}
	r.EndReplay(s, &run, nil)
}

// shapes runs the first lane until it is idle, and returns each batch as its length, its graph and those that end.
func (r *rig) shapes() string {
	var all []string
	for r.submit(0); len(r.running[0]) > 0; r.submit(0) {
		b := r.running[0][0]
		all = append(all, strings.TrimSuffix(fmt.Sprint(len(b.Commands), "#", b.Graph, b.EndedGraphs), " []"))
		r.finish(0)
	}
	return strings.Join(all, ", ")
}

func TestAReplayGoesInWholeSegmentsOnlyToABackendWithGraphs(t *testing.T) {
	for graphs, want := range map[bool]string{true: "1#0, 70#1, 70#1, 1#0", false: "64#0, 64#0, 14#0"} {
		r := newRig(t, device.Abilities{Lanes: 1, Graphs: graphs})
		k, s := r.kernel("k", time.Microsecond), r.stream(timeline.Normal)
		g := r.graphOf(k, 70, r.buffer())
		r.flood(s, k, 1)
		r.replay(s, g)
		r.replay(s, g)
		r.flood(s, k, 1)
		r.expect("batches", r.shapes(), want)
	}
}

func TestAReplayWaitsUntilASegmentFitsWhole(t *testing.T) {
	r := newRig(t, device.Abilities{Lanes: 1, Graphs: true})
	s := r.stream(timeline.Normal)
	run, _ := r.BeginReplay(r.graphOf(r.kernel("k", time.Microsecond), 2500, r.buffer()))
	if err := r.LogReplay(s, &run, nil); !errors.Is(err, timeline.ErrBlocked) {
		t.Fatalf("got %v", err)
	}
	r.expect("the first step", r.shapes(), "500#1, 500#2, 500#3, 500#4")
	if err := r.LogReplay(s, &run, nil); err != nil {
		t.Fatal(err)
	}
	r.expect("the second", r.shapes(), "500#5")
}

func TestAnEndedGraphIsNamedOnceAndNeverUsedAgain(t *testing.T) {
	r := newRig(t, device.Abilities{Lanes: 1, Graphs: true})
	s := r.stream(timeline.Normal)
	g := r.graphOf(r.kernel("k", time.Microsecond), 70, r.buffer())
	r.replay(s, g)
	r.UnrefRecording(core.RecordingOf(g))
	r.expect("batches", r.shapes(), "64#0 [1], 6#0")
}

func TestASegmentYieldsToTurnsAndToWhatItNeeds(t *testing.T) {
	r := newRig(t, device.Abilities{Lanes: 1, Graphs: true})
	slow, quick, s, other := r.kernel("s", time.Millisecond), r.kernel("q", time.Microsecond), r.stream(timeline.Normal), r.stream(timeline.Normal)
	r.replay(s, r.graphOf(slow, 8, r.buffer()))
	r.flood(other, r.untimedKernel("o", 0), 1)
	r.expect("beside another stream", r.runAll(), "sosssssss")

	input := r.buffer()
	r.flood(s, slow, 1)
	r.flood(other, slow, 3)
	r.launch(other, slow, writes(input))
	r.replay(s, r.graphOf(quick, 8, input))
	if order := r.runAll(); !strings.HasSuffix(order, "sq") {
		t.Errorf("the last launch of the graph did not wait for its input: %s", order)
	}
}

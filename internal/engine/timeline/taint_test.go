package timeline_test

import (
	"errors"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/tarn/tarn/actors/graphactor"
	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/errorgraph"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/timeline"
)

var errPlanted = errors.New("planted")

// countingTaints counts the messages to an error graph, which only a rig that has started one can take.
type countingTaints struct {
	graph    *graphactor.Actor
	messages int
}

func (c *countingTaints) counted() *graphactor.Actor {
	c.messages++
	return c.graph
}

func (c *countingTaints) Apply(op errorgraph.Op, accesses []core.Access) bool {
	return c.counted().Apply(op, accesses)
}

func (c *countingTaints) Fail(op errorgraph.Op, accesses []core.Access, cause error) {
	c.counted().Fail(op, accesses, cause)
}

func (c *countingTaints) FailLate(op errorgraph.Op, cause error, later timeline.LaterWork) {
	c.counted().FailLate(op, cause, later)
}

func (c *countingTaints) Check(spans []errorgraph.Span) []errorgraph.Failure {
	return c.counted().Check(spans)
}

func (r *rig) startErrorGraph() {
	system := actor.NewActorSystem()
	r.taints.graph = graphactor.Start(system, r.shared)
	r.t.Cleanup(system.Shutdown)
	r.t.Cleanup(r.taints.graph.Stop)
}

func (r *rig) taintOf(a *core.Allocation) error {
	return r.Tainted(r.stream(timeline.Normal), &core.Op{Kind: core.Check, Accesses: []core.Access{reads(a)}})
}

func TestASuccessfulLaunchSendsNothingToTheErrorGraph(t *testing.T) {
	r := newRig(t, oneLane)
	r.startErrorGraph()
	s, k, x, y, spoiled := r.stream(timeline.Normal), r.untimedKernel("k", time.Microsecond), r.buffer(), r.buffer(), r.buffer()

	// sent returns how many messages 100 launches cause, from their start to their end.
	sent := func(dst *core.Allocation, rejection error) int {
		r.taints.messages = 0
		op := launchOf(k, reads(x), writes(dst))
		op.Err = rejection
		for range 100 {
			if err := r.Log(s, op, nil, nil); !errors.Is(err, rejection) {
				t.Fatalf("got %v, want %v", err, rejection)
			}
		}
		r.Tick()
		r.runAll()
		return r.taints.messages
	}
	if n := sent(spoiled, errPlanted); n != 100 || r.taints.graph.Failures() != 1 {
		t.Errorf("rejected launches sent %d messages and left %d failures", n, r.taints.graph.Failures())
	}
	if n := sent(y, nil); n != 0 {
		t.Errorf("launches sent %d messages while only another buffer was tainted", n)
	}
	if n := sent(spoiled, nil); n != 1 || r.taints.graph.Failures() != 0 {
		t.Errorf("launches sent %d messages and left %d failures, want only the one that repairs the buffer", n, r.taints.graph.Failures())
	}
}

func TestABatchReportedBeforeTheOneItNeedsStillGetsItsFailure(t *testing.T) {
	r := newRig(t, device.Abilities{Lanes: 2})
	r.startErrorGraph()
	k, x, y := r.untimedKernel("k", time.Millisecond), r.buffer(), r.buffer()
	r.launch(r.stream(timeline.Normal), k, writes(x))
	r.launch(r.stream(timeline.Normal), k, reads(x), writes(y))
	r.expect("the lanes", r.submit(0)+r.submit(1), "kk")
	if r.finish(1) || r.Status().Unfinished != 2 {
		t.Error("a batch left the log before the one that it needed")
	}
	if !r.finish(0, device.Failure{Fence: 1, Err: errPlanted}) || r.Status().Unfinished != 0 {
		t.Error("the batches did not leave the log together")
	}
	if err := r.taintOf(y); !errors.Is(err, errPlanted) {
		t.Errorf("what was made from the failed output has the taint %v", err)
	}
}

func TestALaunchThatFailsOnAnotherLanesUnwrittenBytesDoesNotTakeTheBlame(t *testing.T) {
	r := newRig(t, device.Abilities{Lanes: 2})
	r.startErrorGraph()
	k, x, y := r.untimedKernel("k", time.Millisecond), r.buffer(), r.buffer()
	r.launch(r.stream(timeline.Normal), k, writes(x))
	r.launch(r.stream(timeline.Normal), k, reads(x), writes(y))
	r.expect("the lanes", r.submit(0)+r.submit(1), "kk")
	errNonsense := errors.New("the input is nonsense")
	r.finish(1, device.Failure{Lane: 1, Fence: 1, Err: errNonsense})
	r.finish(0, device.Failure{Fence: 1, Err: errPlanted})
	if err := r.taintOf(y); !errors.Is(err, errPlanted) || errors.Is(err, errNonsense) {
		t.Errorf("the second launch's output has the taint %v", err)
	}
}

func TestALateFailureSkipsHeldReadersAndSparesRewrittenBytes(t *testing.T) {
	r := newRig(t, oneLane)
	r.startErrorGraph()
	failing, reader, writer := r.untimedKernel("f", 0), r.untimedKernel("r", 0), r.untimedKernel("w", 0)
	s, x, y := r.stream(timeline.Normal), r.buffer(), r.buffer()
	r.launch(s, failing, writes(x))
	r.submit(0)
	r.launch(s, reader, reads(x), writes(y))
	r.launch(s, writer, writes(x))
	r.finish(0, device.Failure{Fence: 1, Err: errPlanted})
	r.expect("the launches that ran", r.runAll(), "w")
	if errX, errY := r.taintOf(x), r.taintOf(y); errX != nil || !errors.Is(errY, errPlanted) {
		t.Errorf("the rewritten buffer has the taint %v, and the skipped output %v", errX, errY)
	}
}

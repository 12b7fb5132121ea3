package graphactor_test

import (
	"errors"
	"testing"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/rs/zerolog"

	"github.com/tarn/tarn/actors/graphactor"
	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/errorgraph"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/mailbox"
)

var errPlanted = errors.New("planted")

func start(t *testing.T) (*graphactor.Actor, *core.Shared) {
	system, shared := actor.NewActorSystem(), core.NewShared(device.Limits{}, zerolog.Nop())
	graph := graphactor.Start(system, shared)
	t.Cleanup(system.Shutdown)
	t.Cleanup(graph.Stop)
	return graph, shared
}

func span(buffer uint64, start, end int64) []errorgraph.Span {
	return []errorgraph.Span{{Buffer: buffer, Start: start, End: end}}
}

func TestTaintedBitsStayTrueToTheGraph(t *testing.T) {
	graph, _ := start(t)
	x, y := &core.Allocation{ID: 1}, &core.Allocation{ID: 2}
	accesses := []core.Access{{Allocation: x}, {Direction: core.Inline}, {Allocation: y}}
	expect := func(after string, wantX, wantY bool, failures int) {
		t.Helper()
		if x.Tainted.Load() != wantX || y.Tainted.Load() != wantY || graph.Failures() != failures {
			t.Errorf("after %s the bits are %t and %t, with %d failures", after, x.Tainted.Load(), y.Tainted.Load(), graph.Failures())
		}
	}
	graph.Fail(errorgraph.Op{Writes: span(x.ID, 0, 8)}, accesses, errPlanted)
	expect("a failure", true, false, 1)
	if graph.Apply(errorgraph.Op{Reads: span(x.ID, 0, 8), Writes: span(y.ID, 0, 8)}, accesses) {
		t.Error("a reader of tainted bytes may run")
	}
	expect("a skip", true, true, 1)
	graph.Apply(errorgraph.Op{Writes: span(x.ID, 0, 4)}, accesses)
	expect("half a repair", true, true, 1)
	graph.Apply(errorgraph.Op{Writes: span(x.ID, 4, 8)}, accesses)
	expect("a whole repair", false, true, 1)
	graph.Forget(y)
	expect("the last carrier's end", false, false, 0)
}

// laterWork makes buffer 2 from buffer 1, which has since ended.
type laterWork struct{}

func (laterWork) Replay(late *errorgraph.Graph) {
	late.Apply(errorgraph.Op{Reads: span(1, 0, 8), Writes: span(2, 0, 8)})
}

func (laterWork) MarkTainted(buffer uint64) bool { return buffer == 2 }

func TestALateFailureReachesOnlyTheBuffersThatExist(t *testing.T) {
	graph, _ := start(t)
	graph.FailLate(errorgraph.Op{Writes: span(1, 0, 8)}, errPlanted, laterWork{})
	ended, made := graph.Check(span(1, 0, 8)), graph.Check(span(2, 0, 8))
	if len(ended) != 0 || len(made) != 1 || !errors.Is(made[0].Cause, errPlanted) {
		t.Errorf("the ended buffer has %+v, and the one made from it %+v", ended, made)
	}
}

func TestStoppingTheActorFailsItsServiceAndRunsNothingMore(t *testing.T) {
	graph, shared := start(t)
	graph.Stop()
	if run := graph.Apply(errorgraph.Op{}, nil); run || !errors.Is(shared.Err(), mailbox.ErrStopped) {
		t.Errorf("Apply gave %t, and the service has the error %v", run, shared.Err())
	}
}

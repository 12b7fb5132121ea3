package errorgraph_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/tarn/tarn/errorgraph"
)

type (
	span  = errorgraph.Span
	spans = []errorgraph.Span
)

var errFirst, errSecond = errors.New("first cause"), errors.New("second cause")

func at(buffer uint64, start, end int64) span { return span{Buffer: buffer, Start: start, End: end} }
func all(buffer uint64) span                  { return at(buffer, 0, 100) }

func writing(outputs ...span) errorgraph.Op { return errorgraph.Op{Name: "write", Writes: outputs} }

func launch(name string, inputs spans, outputs ...span) errorgraph.Op {
	return errorgraph.Op{Name: name, Stream: "s", Reads: inputs, Writes: outputs}
}

func copying(dst, src span) errorgraph.Op {
	return errorgraph.Op{Name: "copy", Flow: errorgraph.Bytewise, Reads: spans{src}, Writes: spans{dst}}
}

// wantTaints compares a buffer's taints, written as "start-end:id".
func wantTaints(t *testing.T, g *errorgraph.Graph, buffer uint64, want string) {
	t.Helper()
	var got []string
	for rest := all(buffer); len(g.Check(rest)) > 0; {
		f := g.Check(rest)[0]
		got, rest.Start = append(got, fmt.Sprintf("%d-%d:%d", f.Start, f.End, f.ID)), f.End
	}
	if strings.Join(got, " ") != want {
		t.Errorf("buffer %d has the taints %q, want %q", buffer, got, want)
	}
}

func wantLen(t *testing.T, g *errorgraph.Graph, want int) {
	t.Helper()
	if g.Len() != want {
		t.Errorf("the graph has %d failures, want %d", g.Len(), want)
	}
}

func TestANewTaintDisplacesOthersAndTouchingOnesFuse(t *testing.T) {
	g := new(errorgraph.Graph)
	g.Fail(writing(at(1, 0, 10), at(1, 20, 30), at(1, 10, 20)), errFirst)
	wantTaints(t, g, 1, "0-30:1")
	g.Fail(writing(at(1, 5, 15), at(1, 30, 40)), errSecond)
	wantTaints(t, g, 1, "0-5:1 5-15:2 15-30:1 30-40:2")
}

func TestAWriteClearsExactlyItsRange(t *testing.T) {
	g := new(errorgraph.Graph)
	g.Fail(writing(all(1)), errFirst)
	g.Apply(writing(at(1, 10, 11), at(1, 50, 50), at(1, 99, 100)))
	wantTaints(t, g, 1, "0-10:1 11-99:1")
}

func TestEmptyRangesDoNothing(t *testing.T) {
	g := new(errorgraph.Graph)
	g.Fail(writing(at(1, 5, 5)), errFirst)
	wantLen(t, g, 0)
	g.Fail(writing(all(1)), errSecond)
	if !g.Apply(launch("k", spans{at(1, 5, 5)}, all(2))) || len(g.Check(at(1, 5, 5))) > 0 {
		t.Error("an empty range met a taint")
	}
}

func TestAFailureGoesWithItsLastCarrierAndItsNumberIsNotReused(t *testing.T) {
	g := new(errorgraph.Graph)
	g.Fail(writing(at(1, 0, 1), at(1, 5, 6), all(2)), errFirst)
	if n := g.Check(all(1))[0].Carriers; n != 2 {
		t.Errorf("the failure has %d carriers, want each buffer counted once", n)
	}
	g.Forget(2)
	g.Apply(writing(at(1, 0, 1)))
	wantLen(t, g, 1)
	g.Apply(writing(at(1, 5, 6)))
	wantLen(t, g, 0)
	g.Fail(writing(all(1)), errSecond)
	wantTaints(t, g, 1, "0-100:2")
}

func TestASkippedLaunchPassesOnItsFirstTaintedInput(t *testing.T) {
	g := new(errorgraph.Graph)
	g.Fail(writing(all(1)), errFirst)
	g.Fail(writing(at(2, 99, 100)), errSecond)
	if g.Apply(launch("k", spans{all(3), all(2), all(1)}, all(4), at(5, 1, 2))) {
		t.Error("a launch with a tainted input may run")
	}
	wantTaints(t, g, 4, "0-100:2")
	wantTaints(t, g, 5, "1-2:2")
	wantLen(t, g, 2)
	if !g.Apply(launch("k", spans{at(2, 0, 99)}, all(4))) {
		t.Error("a launch with only a tainted output may not run")
	}
	wantTaints(t, g, 4, "")
}

func TestACopyTakesTaintsAlongByteForByte(t *testing.T) {
	g := new(errorgraph.Graph)
	g.Fail(writing(at(1, 10, 20)), errFirst)
	g.Fail(writing(at(1, 30, 40)), errSecond)
	g.Apply(copying(at(1, 18, 38), at(1, 15, 35)))
	wantTaints(t, g, 1, "10-23:1 33-40:2")
}

func TestAReadGivesEachFailureOnceAndClearsNothing(t *testing.T) {
	g := new(errorgraph.Graph)
	g.Fail(writing(all(1), all(2)), errFirst)
	g.Fail(writing(at(1, 40, 50)), errSecond)
	for range 2 {
		err := &errorgraph.Error{Failures: g.Check(all(1), all(2))}
		if len(err.Failures) != 2 || !errors.Is(err, errFirst) || !errors.Is(err, errSecond) {
			t.Errorf("got %v, want both failures", err)
		}
	}
}

func TestTheMessageGivesTheCauseAndThenTheChain(t *testing.T) {
	g := new(errorgraph.Graph)
	weights, logits := span{Buffer: 1, Label: "weights", End: 8}, span{Buffer: 3, Label: "logits", End: 16}
	g.Fail(launch(`kernel "load"`, nil, weights), errFirst)
	g.Apply(launch(`kernel "matmul"`, spans{weights}, all(2)))
	g.Apply(launch(`kernel "aside"`, spans{weights}, all(9)))
	g.Apply(launch(`kernel "softmax"`, spans{all(2)}, logits))
	const want = `tarn: kernel "load" failed on stream "s": first cause
  then kernel "matmul" on stream "s" passed it from "weights" to buffer 2
  then kernel "softmax" on stream "s" passed it from buffer 2 to "logits"
  so bytes 0 to 16 of "logits" were never written`
	if got := (&errorgraph.Error{Failures: g.Check(logits)}).Error(); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestAChainKeepsTheLatest16SkipsAndCountsTheRest(t *testing.T) {
	g := new(errorgraph.Graph)
	g.Fail(writing(all(1)), errFirst)
	for buffer := uint64(1); buffer <= 20; buffer++ {
		g.Apply(launch("k", spans{all(buffer)}, all(buffer+1)))
	}
	failures := g.Check(all(21))
	if f := failures[0]; len(f.Chain) != 16 || f.Forgotten != 4 || f.Chain[0].Input != "buffer 5" {
		t.Errorf("got %+v", f)
	}
	if text := (&errorgraph.Error{Failures: failures}).Error(); !strings.Contains(text, "not kept: 4") {
		t.Errorf("the message hides that steps are missing:\n%s", text)
	}
}

func TestAChainFollowsTheBytesReadAndNotJustTheirBuffer(t *testing.T) {
	g := new(errorgraph.Graph)
	g.Fail(writing(all(1), at(2, 20, 30)), errFirst)
	g.Apply(launch("low", spans{all(1)}, at(2, 0, 10)))
	g.Apply(launch("high", spans{all(1)}, at(2, 50, 60)))
	g.Apply(launch("next", spans{at(2, 0, 15)}, all(3)))
	g.Apply(copying(at(4, 40, 100), at(2, 0, 60)))
	for _, c := range []struct {
		read span
		want []string
	}{
		{at(2, 0, 10), []string{"low"}},
		{at(2, 20, 30), nil},
		{all(3), []string{"low", "next"}},
		{at(4, 95, 96), []string{"high", "copy"}},
	} {
		var got []string
		for _, step := range g.Check(c.read)[0].Chain {
			got = append(got, step.Op)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("the chain to %+v is %q, want %q", c.read, got, c.want)
		}
	}
}

func TestTheMessageOfManyFailuresIsBounded(t *testing.T) {
	g := new(errorgraph.Graph)
	for i := range int64(100) {
		g.Fail(writing(at(1, i, i+1)), errFirst)
	}
	err := &errorgraph.Error{Failures: g.Check(all(1))}
	if text := err.Error(); len(err.Failures) != 100 || strings.Count(text, "failed") != 8 || !strings.HasSuffix(text, "and 92 more") {
		t.Errorf("%d failures gave:\n%s", len(err.Failures), text)
	}
}

func TestALateFailureTaintsOnlyWhatStillDependsOnIt(t *testing.T) {
	g := new(errorgraph.Graph)
	g.FailLate(writing(all(1)), errFirst, func(late *errorgraph.Graph) {
		late.Apply(launch("k", spans{all(1)}, all(2), all(3)))
		late.Apply(writing(at(1, 0, 60)))
	}, func(buffer uint64) bool { return buffer != 3 })
	wantTaints(t, g, 1, "60-100:1")
	wantTaints(t, g, 2, "0-100:1")
	wantTaints(t, g, 3, "")
	if f := g.Check(all(2))[0]; f.Carriers != 2 || len(f.Chain) != 1 {
		t.Errorf("got %+v, want 2 carriers and 1 step", f)
	}
	g.Forget(1)
	g.Forget(2)
	wantLen(t, g, 0)
}

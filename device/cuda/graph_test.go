//go:build linux

package cuda_test

import (
	"slices"
	"testing"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/testing/cudatest"
	"github.com/tarn/tarn/internal/testing/must"
)

func TestACapturedGraphReplaysAsACUDAGraph(t *testing.T) {
	const launches, replays = 600, 6
	_, service, s := serve(t)
	add, sum, last := must.Get(service.Compile(cudatest.Kernel("add"))), upload(t, s, uint32(0)), upload(t, s, uint32(0), 0)
	check(t, s.PrepareCapture())
	check(t, s.BeginCapture())
	check(t, s.Fill(last, 1))
	for i := range uint32(launches) {
		check(t, s.Launch(add, one, tarn.InOut(sum), tarn.Uniform(i)))
	}
	check(t, s.Copy(last, sum))
	graph := must.Get(s.EndCapture())
	counted := func(name string) int {
		if cudatest.Real() {
			return 0 // The real driver counts nothing. BenchmarkCUDAReplay shows the graph there.
		}
		return call(cudatest.StandIn(t), name)
	}
	before := counted("standinGraphLaunches")
	for round := range uint32(replays) {
		check(t, s.Replay(graph))
		want := []uint32{(round + 1) * launches * (launches - 1) / 2, 0x01010101}
		if got := must.Get(tarn.Download[uint32](t.Context(), s, last)); !slices.Equal(got, want) {
			t.Fatalf("replay %d gave %d, want %d", round+1, got, want)
		}
	}
	// It has two segments. The first replay may stop for staging, and the next shows the backend what repeats.
	if n := counted("standinGraphLaunches") - before; !cudatest.Real() && n < 2*(replays-2) {
		t.Errorf("%d CUDA graphs were launched", n)
	}
	check(t, graph.Release())
	must.Get(s.Read(t.Context(), sum))
	if n := counted("standinGraphs"); n != 0 {
		t.Errorf("%d CUDA graphs outlive tarn's", n)
	}
}

func TestAGraphThatTheDriverRefusesRunsStepByStep(t *testing.T) {
	r := newRig(t, cudatest.StandIn(t, "REFUSED_GRID=3"))
	cell, term, download := r.create(device.Main, 16), r.create(device.Uniform, 4), r.create(device.Download, 16)
	commands := []device.Command{fill(cell, 0x07070707), launch(r.compile("add"), device.Grid{X: 3, Y: 1, Z: 1}, cell, term), copyTo(download, cell)}
	for range 3 {
		clear(must.Get(r.Map(download.Buffer)))
		r.submitGraph(0, commands...)
		if failures := r.await(0); len(failures) != 1 || failures[0].Index != 1 || must.Get(r.Map(download.Buffer))[0] != 7 {
			t.Errorf("failures: %+v", failures)
		}
	}
}

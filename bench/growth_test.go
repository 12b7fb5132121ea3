package bench

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/device/host"
	"github.com/tarn/tarn/device/null"
	"github.com/tarn/tarn/errorgraph"
	"github.com/tarn/tarn/internal/formats/trace"
	"github.com/tarn/tarn/internal/tools/replay"
)

// atTwoSizes runs a benchmark at a size and at ten times that, to show how its cost grows.
func atTwoSizes(b *testing.B, size int, run func(b *testing.B, n int)) {
	for _, n := range []int{size, 10 * size} {
		b.Run(fmt.Sprint("n=", n), func(b *testing.B) { run(b, n) })
	}
}

// BenchmarkGrowthReplay times a whole replay, in which each of n streams has the same few rows.
func BenchmarkGrowthReplay(b *testing.B) {
	// Each stream is left with a hole that is too small for the next one's first request.
	const holes = "alloc,a#,8388608,#\nfree,a#,,\nalloc,b#,5242880,#\n"
	for _, c := range []struct {
		name, rows      string
		budgetPerStream int64
	}{
		{"small", "alloc,a#,1024,#\n", 0},
		{"large", "alloc,a#,1048576,#\n", 0},
		{"passed-on", "alloc,a#,1048576,#\nfree,a#,,\n", 0},
		{"holes", holes, 0},
		{"small-in-budget", "alloc,a#,1024,#\nfree,a#,,\n", 512},
		{"holes-in-budget", holes, 6 << 20},
	} {
		b.Run("buffers="+c.name, func(b *testing.B) {
			atTwoSizes(b, 6000, func(b *testing.B, n int) {
				text := []byte("op,id,bytes,stream\n")
				for i := range n {
					text = append(text, strings.ReplaceAll(c.rows, "#", fmt.Sprint(i))...)
				}
				t, err := trace.Read(strings.NewReader(string(text)), trace.Options{})
				check(b, err)
				var result replay.Result
				for b.Loop() {
					result, err = replay.Run(b.Context(), tarn.Config{Backend: null.New(null.Options{}), Budget: c.budgetPerStream * int64(n)}, t, replay.Options{})
					check(b, err)
				}
				b.ReportMetric(float64(result.Passes[0].PeakReserved)/float64(result.Passes[0].PeakLive), "reserved/live")
			})
		})
	}
}

// BenchmarkGrowthSync times one Sync of n buffers, each tainted by a failure of its own.
func BenchmarkGrowthSync(b *testing.B) {
	atTwoSizes(b, 5000, func(b *testing.B, n int) {
		service := open(b, tarn.Config{})
		s := newStream(b, service)
		k, err := service.Compile(tarn.Source{WGSL: `
			@group(0) @binding(0) var<storage, read_write> out: u32;
			@compute @workgroup_size(1) fn main() { out = 1u; }`})
		check(b, err)
		buffers := make([]tarn.Buffer, n)
		for i := range buffers {
			buffers[i] = alloc(b, s, 4)
			if s.Launch(k, tarn.Grid{X: service.Device().Limits.MaxGrid + 1}, tarn.Out(buffers[i])) == nil {
				b.Fatal("an impossible grid was accepted")
			}
		}
		for b.Loop() {
			syncTainted(b, s, buffers)
		}
	})
}

// BenchmarkGrowthLateSync times n launches that fail on the device, and one Sync of their outputs, which is queued
// before the last of the failures are known.
func BenchmarkGrowthLateSync(b *testing.B) {
	atTwoSizes(b, 5000, func(b *testing.B, n int) {
		service := open(b, tarn.Config{Backend: host.New(host.Options{})})
		s := newStream(b, service)
		k, err := service.Compile(tarn.Source{Host: func(tarn.Grid, [][]byte) error { return errors.New("failed") }})
		check(b, err)
		buffers := make([]tarn.Buffer, n)
		for i := range buffers {
			buffers[i] = alloc(b, s, 4)
		}
		for b.Loop() {
			for _, out := range buffers {
				check(b, s.Launch(k, tarn.Grid{X: 1}, tarn.Out(out)))
			}
			syncTainted(b, s, buffers)
		}
	})
}

func syncTainted(b *testing.B, s *tarn.Stream, buffers []tarn.Buffer) {
	err := s.Sync(b.Context(), buffers...)
	if taint, ok := errors.AsType[*tarn.TaintError](err); !ok || len(taint.Failures) != len(buffers) {
		b.Fatalf("got %v", err)
	}
}

// BenchmarkGrowthClear times clearing any one of a buffer's n taints, and making it again.
func BenchmarkGrowthClear(b *testing.B) {
	atTwoSizes(b, 2000, func(b *testing.B, n int) {
		var g errorgraph.Graph
		cause, writes := errors.New("failed"), make([]errorgraph.Op, n)
		for i := range writes {
			writes[i].Writes = []errorgraph.Span{{Buffer: 1, Start: int64(8 * i), End: int64(8*i + 4)}}
			g.Fail(writes[i], cause)
		}
		random := rand.New(rand.NewPCG(1, 2))
		for b.Loop() {
			write := writes[random.IntN(n)]
			g.Apply(write)
			if g.Len() != n-1 {
				b.Fatalf("%d failures are left", g.Len())
			}
			g.Fail(write, cause)
		}
	})
}

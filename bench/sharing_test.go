package bench

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/host"
)

// millisecond is a kernel that takes about that long on any backend.
var millisecond = tarn.Source{Name: "millisecond", WGSL: slower.WGSL, Host: func(tarn.Grid, [][]byte) error {
	time.Sleep(time.Millisecond)
	return nil
}}

func compile(b *testing.B, service *tarn.Service, source tarn.Source) *tarn.Kernel {
	k, err := service.Compile(source)
	check(b, err)
	return k
}

// BenchmarkOverlap times 100 sleeping kernels on each of n streams, on 8 lanes. Each reads shared weights, and has a
// temporary of its own.
func BenchmarkOverlap(b *testing.B) {
	for _, n := range []int{1, 8} {
		b.Run(fmt.Sprint("n=", n), func(b *testing.B) {
			service := open(b, tarn.Config{Backend: host.New(host.Options{Lanes: 8})})
			k, streams := compile(b, service, millisecond), make([]*tarn.Stream, n)
			weights, err := tarn.Upload(newStream(b, service), make([]byte, 1<<20))
			check(b, err)
			for i := range streams {
				streams[i] = newStream(b, service)
			}
			for b.Loop() {
				together(b, n, func(i int) error {
					for range 100 {
						out, err := streams[i].Alloc(1 << 20)
						err = errors.Join(err, streams[i].Launch(k, tarn.Grid{X: 1}, tarn.In(weights), tarn.Out(out)), out.Release())
						if err != nil {
							return err
						}
					}
					return streams[i].Sync(b.Context())
				})
			}
		})
	}
}

// BenchmarkBeside times a small launch and read on one queue, while other streams flood it with chained kernels of
// about 1 ms. It also reports the 99th percentile.
func BenchmarkBeside(b *testing.B) {
	for _, on := range []string{"host", "wgpu"} {
		for floods, priority := range map[int]tarn.Priority{1: tarn.PriorityNormal, 16: tarn.PriorityHigh} {
			b.Run(fmt.Sprint("on=", on, "/floods=", floods), func(b *testing.B) {
				var backend device.Storage
				if on == "wgpu" {
					backend = gpu(b)
				} else {
					backend = host.New(host.Options{})
				}
				beside(b, open(b, tarn.Config{Backend: backend}), floods, priority)
			})
		}
	}
}

func beside(b *testing.B, service *tarn.Service, floods int, priority tarn.Priority) {
	quick := increment
	quick.Host = func(_ tarn.Grid, args [][]byte) error {
		tarn.As[float32](args[1])[0] = tarn.As[float32](args[0])[0] + 1
		return nil
	}
	long, short := compile(b, service, millisecond), compile(b, service, quick)
	s, err := service.OpenStream(tarn.StreamConfig{Priority: priority})
	check(b, err)
	x, y := alloc(b, s, smallSize), alloc(b, s, smallSize)
	check(b, s.Fill(x, 0))

	flooding, stop := context.WithCancel(b.Context())
	var all sync.WaitGroup
	defer all.Wait()
	defer stop()
	for range floods {
		busy := newStream(b, service)
		in, out := alloc(b, busy, smallSize), alloc(b, busy, smallSize)
		all.Go(func() {
			// The streams always have 100 to 200 launches queued, which is as good as any flood and quicker to end.
			var last <-chan error
			for flooding.Err() == nil {
				for range 100 / floods {
					in, out = out, in
					if err := busy.Launch(long, tarn.Grid{X: 1}, tarn.In(in), tarn.Out(out)); err != nil {
						b.Error(err)
					}
				}
				next := busy.ReadAsync(flooding, make([]byte, 4), out)
				if last != nil {
					<-last
				}
				last = next
			}
		})
	}
	time.Sleep(20 * time.Millisecond)
	var times []time.Duration
	got := make([]float32, 1)
	for b.Loop() {
		start := time.Now()
		check(b, errors.Join(s.Launch(short, tarn.Grid{X: 1}, tarn.In(x), tarn.Out(y)), s.ReadInto(b.Context(), tarn.AsBytes(got), y)))
		x, y, times = y, x, append(times, time.Since(start))
	}
	if got[0] != float32(len(times)) {
		b.Fatal("wrong result")
	}
	slices.Sort(times)
	b.ReportMetric(float64(times[len(times)*99/100]), "p99-ns")
}

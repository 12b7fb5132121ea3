package bench

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/heap"
	"github.com/tarn/tarn/internal/formats/trace"
	"github.com/tarn/tarn/internal/tools/replay"
)

const warmPasses = 8

// BenchmarkPair times a warm allocation and its release on each trace, as the programs in peers/ do.
func BenchmarkPair(b *testing.B) {
	for _, name := range headline {
		b.Run("trace="+name+"/by=tarn", func(b *testing.B) {
			p := newPlayer(b, open(b, tarn.Config{}), name)
			for range warmPasses {
				check(b, pass(b, p))
			}
			medianPass(b, load(b, name), func() { check(b, pass(b, p)) })
		})
		b.Run("trace="+name+"/by=pool", func(b *testing.B) { benchmarkPool(b, load(b, name)) })
	}
}

// benchmarkPool does what peers/vma.cpp does: it replays a trace in one block of 64 GiB.
func benchmarkPool(b *testing.B, t *trace.Trace) {
	const block = 64 << 30
	h := heap.New(256, block)
	h.Add(&core.Page{ID: 1, Size: block})
	sizes, live := make([]int64, len(t.Allocs)), make([]*core.Allocation, len(t.Allocs))
	for i, a := range t.Allocs {
		sizes[i] = a.Bytes
	}
	var spare []*core.Allocation
	release := func(i int32) {
		h.Release(live[i])
		spare, live[i] = append(spare, live[i]), nil
	}
	medianPass(b, t, func() {
		for _, e := range t.Events {
			switch e.Kind {
			case trace.KindAlloc:
				if len(spare) == 0 {
					spare = append(spare, new(core.Allocation))
				}
				a := spare[len(spare)-1]
				spare, live[e.Index], a.Size = spare[:len(spare)-1], a, sizes[e.Index]
				if !h.Place(a) {
					b.Fatal("no room")
				}
			case trace.KindFree:
				release(e.Index)
			}
		}
		for i, a := range live {
			if a != nil {
				release(int32(i))
			}
		}
	})
}

// medianPass reports the median pass's time for each allocation, as the peers do.
func medianPass(b *testing.B, t *trace.Trace, pass func()) {
	var times []time.Duration
	for b.Loop() {
		start := time.Now()
		pass()
		times = append(times, time.Since(start))
	}
	slices.Sort(times)
	b.ReportMetric(float64(times[len(times)/2])/float64(len(t.Allocs)), "ns/op")
}

// BenchmarkStreams replays a trace on each of n streams of one service at once. The time is for a pair on any.
func BenchmarkStreams(b *testing.B) {
	const name = "resnet50-train"
	for _, n := range []int{1, 2, 8} {
		b.Run(fmt.Sprint("n=", n), func(b *testing.B) {
			if n > runtime.GOMAXPROCS(0) {
				b.Skip("too few cores")
			}
			service := open(b, tarn.Config{})
			players := make([]*replay.Player, n)
			for i := range players {
				players[i] = newPlayer(b, service, name)
			}
			// The streams share out the passes, so that none stands idle while one on a slower core finishes.
			run := func(each int) {
				var begun atomic.Int64
				together(b, n, func(i int) (err error) {
					for err == nil && begun.Add(1) <= int64(n*each) {
						err = pass(b, players[i])
					}
					return err
				})
			}
			run(20 * warmPasses)
			b.ResetTimer()
			run(b.N)
			per(b, n*len(load(b, name).Allocs))
		})
	}
}

// BenchmarkLive times a pair while n buffers of random sizes are live, with holes all over. Each step replaces one of
// 256 of them, or any. Replacing any touches memory that no cache holds once n is large.
func BenchmarkLive(b *testing.B) {
	for _, n := range []int{10_000, 100_000} {
		s, random := newStream(b, open(b, tarn.Config{})), rand.New(rand.NewPCG(1, 2))
		size := func() int64 { return 1 + random.Int64N(256<<random.IntN(10)) }
		live := make([]tarn.Buffer, n)
		for i := range live {
			live[i] = alloc(b, s, size())
		}
		replace := func(b *testing.B, among int) {
			i := random.IntN(among)
			check(b, live[i].Release())
			live[i] = alloc(b, s, size())
		}
		for range 5 * n {
			replace(b, n)
		}
		for _, among := range []int{256, n} {
			b.Run(fmt.Sprint("n=", n, "/among=", among), func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					replace(b, among)
				}
			})
		}
	}
}

// BenchmarkMillion allocates a million buffers, and measures the Go heap and a collection while they are live.
func BenchmarkMillion(b *testing.B) {
	const n = 1_000_000
	live := make([]tarn.Buffer, n)
	var before, during, after runtime.MemStats
	var took, collection time.Duration
	for range b.N {
		s := newStream(b, open(b, tarn.Config{}))
		runtime.GC()
		runtime.ReadMemStats(&before)
		start := time.Now()
		for i := range live {
			live[i] = alloc(b, s, 256+int64(i%8)*512)
		}
		took += time.Since(start)
		runtime.GC()
		runtime.ReadMemStats(&during)
		start = time.Now()
		runtime.GC()
		collection = time.Since(start)
		runtime.ReadMemStats(&after)
		for _, buffer := range live {
			check(b, buffer.Release())
		}
	}
	b.ReportMetric(float64(took)/float64(b.N)/n, "ns/op")
	b.ReportMetric(float64(during.HeapAlloc-before.HeapAlloc)/n, "heap-B/buffer")
	b.ReportMetric(float64(after.PauseTotalNs-during.PauseTotalNs), "gc-pause-ns")
	b.ReportMetric(float64(collection), "gc-cycle-ns")
}

// BenchmarkThousandStreams times a pair on each of 1,000 streams in turn.
func BenchmarkThousandStreams(b *testing.B) {
	service := open(b, tarn.Config{})
	streams := make([]*tarn.Stream, 1000)
	for i := range streams {
		streams[i] = newStream(b, service)
		alloc(b, streams[i], 100)
	}
	for b.Loop() {
		for _, s := range streams {
			check(b, alloc(b, s, 4096).Release())
		}
	}
	per(b, len(streams))
	b.ReportMetric(float64(totals(b, service).PeakReserved)/float64(len(streams)), "reserved-B/stream")
}

// BenchmarkAccount times a pair on any of n streams, which have no account or share one that has a limit.
func BenchmarkAccount(b *testing.B) {
	const pairs = 1 << 16
	for _, n := range []int{1, 8} {
		for _, limit := range []int64{0, 1 << 30} {
			b.Run(fmt.Sprint("n=", n, "/account=", limit > 0), func(b *testing.B) {
				service, config := open(b, tarn.Config{}), tarn.StreamConfig{}
				var err error
				if limit > 0 {
					config.Account, err = service.NewAccount(tarn.AccountConfig{Limit: limit})
					check(b, err)
				}
				streams := make([]*tarn.Stream, n)
				for i := range streams {
					streams[i], err = service.OpenStream(config)
					check(b, err)
					alloc(b, streams[i], 256)
				}
				for b.Loop() {
					together(b, n, func(i int) error {
						for size := range int64(pairs) {
							buffer, err := streams[i].Alloc(1 + size%4096)
							if err == nil {
								err = buffer.Release()
							}
							if err != nil {
								return err
							}
						}
						return nil
					})
				}
				per(b, n*pairs)
			})
		}
	}
}

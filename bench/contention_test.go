package bench

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/actors"
	"github.com/tarn/tarn/device/host"
	"github.com/tarn/tarn/dynamic"
)

// BenchmarkContended times a pair when 64 goroutines share one stream.
func BenchmarkContended(b *testing.B) {
	const launchers = 64
	s := newStream(b, open(b, tarn.Config{}))
	b.ResetTimer()
	together(b, launchers, func(int) error {
		for range b.N {
			buffer, err := s.Alloc(4096)
			err = errors.Join(err, buffer.Release())
			if err != nil {
				return err
			}
		}
		return nil
	})
	per(b, launchers)
}

// BenchmarkReleaseElsewhere times a pair whose release comes from another stream's launcher, on another goroutine.
func BenchmarkReleaseElsewhere(b *testing.B) {
	const handful = 64 // buffers in one channel send, so that the channel is not what is measured
	s := newStream(b, open(b, tarn.Config{}))
	handed := make(chan [handful]tarn.Buffer, 4)
	b.ResetTimer()
	together(b, 2, func(role int) (err error) {
		if role == 0 {
			for buffers := range handed {
				for _, buffer := range buffers {
					err = errors.Join(err, buffer.Release())
				}
			}
			return err
		}
		defer close(handed)
		for range b.N {
			var buffers [handful]tarn.Buffer
			for i := range buffers {
				buffers[i], err = s.Alloc(4096)
				if err != nil {
					return err
				}
			}
			handed <- buffers
		}
		return nil
	})
	per(b, handful)
}

// BenchmarkMessages times a pair for a launcher actor that sends its allocations and waits for each reply.
func BenchmarkMessages(b *testing.B) {
	for _, n := range []int{1, 64} {
		b.Run(fmt.Sprint("batch=", n), func(b *testing.B) {
			service := open(b, tarn.Config{})
			stream := newStream(b, service).PID()
			var request actors.Request = &actors.Alloc{Size: 4096}
			if n > 1 {
				request = &actors.Batch{Requests: slices.Repeat([]actors.Request{request}, n)}
			}
			left, done := b.N, make(chan error, 1)
			b.ResetTimer()
			service.ActorSystem().Root.Spawn(actor.PropsFromFunc(func(ctx actor.Context) {
				switch m := ctx.Message().(type) {
				case *actor.Started:
					ctx.Request(stream, request)
				case *actors.Reply:
					err := m.Err
					if n == 1 {
						err = errors.Join(err, m.Buffer.Release())
					}
					for _, r := range m.Replies {
						err = errors.Join(err, r.Buffer.Release())
					}
					left--
					if left > 0 && err == nil {
						ctx.Request(stream, request)
						return
					}
					ctx.Stop(ctx.Self())
					done <- err
				}
			}))
			check(b, <-done)
			per(b, n)
		})
	}
}

// BenchmarkTail gives the 99.9th percentile of a warm allocation: alone; while other streams read back, relocate and
// fail without pause; and while, besides, the whole service is cleaned up or the garbage collector runs without pause.
// It includes reading the clock.
func BenchmarkTail(b *testing.B) {
	type disturbance func(context.Context, *tarn.Service, *tarn.Stream) error
	for _, others := range []struct {
		name string
		do   []disturbance
	}{
		{"idle", nil},
		{"busy", []disturbance{readBack, relocate, fail}},
		{"cleanup", []disturbance{readBack, relocate, fail, cleanUp}},
		{"collector", []disturbance{readBack, relocate, fail, collect}},
	} {
		b.Run("others="+others.name, func(b *testing.B) {
			service := open(b, tarn.Config{Backend: host.New(host.Options{})})
			s := newStream(b, service)
			ctx, cancel := context.WithCancel(b.Context())
			var wg sync.WaitGroup
			errs := make([]error, len(others.do))
			for i, disturb := range others.do {
				other := newStream(b, service)
				wg.Go(func() {
					for errs[i] == nil {
						errs[i] = disturb(ctx, service, other)
					}
				})
			}
			var ring [64]tarn.Buffer
			size := func(i int) int64 { return 256 << (i % 13) }
			for i := range ring {
				ring[i] = alloc(b, s, size(i))
			}
			const samples = 1 << 21
			times := make([]time.Duration, samples)
			for i := range b.N * samples {
				slot := &ring[i%len(ring)]
				check(b, slot.Release())
				start := time.Now()
				*slot = alloc(b, s, size(i%len(ring)))
				times[i%samples] = time.Since(start)
			}
			cancel()
			wg.Wait()
			early := slices.ContainsFunc(errs, func(err error) bool { return !errors.Is(err, context.Canceled) })
			if done := totals(b, service); others.do != nil && (early || done.Moves == 0 || done.Failed == 0) {
				b.Fatalf("the other streams did not disturb throughout: %+v, %v", done, errs)
			}
			slices.Sort(times)
			b.ReportMetric(float64(times[samples-samples/1000]), "ns/op")
		})
	}
}

var readInto = make([]byte, 1<<20)

func readBack(ctx context.Context, _ *tarn.Service, s *tarn.Stream) error {
	buffer, err := s.Alloc(int64(len(readInto)), tarn.Zeroed())
	if err == nil {
		err = s.ReadInto(ctx, readInto, buffer)
	}
	return errors.Join(err, buffer.Release())
}

// relocate creates two pages, moves a buffer and destroys them. The default pools soon stop moving anything, so it
// uses the Largest preset, which empties its outdated pages whenever a capture is prepared.
func relocate(ctx context.Context, _ *tarn.Service, s *tarn.Stream) error {
	err := s.SetLayout(tarn.Layout{Preset: dynamic.Largest})
	small, errSmall := s.Alloc(1<<20, tarn.Zeroed())
	large, errLarge := s.Alloc(4 << 20)
	return errors.Join(err, errSmall, errLarge, s.PrepareCapture(), s.AbandonCapture(), small.Release(), large.Release(), s.Sync(ctx))
}

func cleanUp(ctx context.Context, service *tarn.Service, _ *tarn.Stream) error {
	return service.Cleanup(ctx)
}

func collect(ctx context.Context, _ *tarn.Service, _ *tarn.Stream) error {
	runtime.GC()
	return ctx.Err()
}

func fail(ctx context.Context, _ *tarn.Service, s *tarn.Stream) error {
	buffer, err := s.Alloc(4096)
	if err == nil && (s.Launch(nil, tarn.Grid{X: 1}, tarn.Out(buffer)) == nil || s.Sync(ctx, buffer) == nil) {
		err = errors.New("a launch without a kernel did not fail")
	}
	return errors.Join(err, buffer.Release(), ctx.Err())
}

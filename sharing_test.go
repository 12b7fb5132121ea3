package tarn_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/devicetest"
	"github.com/tarn/tarn/device/host"
)

// These tests run on a clock that moves only while every goroutine sleeps, so what they count does not depend on the
// machine.

// sleepers is a service whose kernel sleeps.
type sleepers struct {
	*fixture
	// sleep takes as many milliseconds as the grid's Y, less 1, and adds 1 to each byte of its first argument to make
	// its second. ran counts its launches by the grid's Z.
	sleep *tarn.Kernel
	ran   [4]atomic.Int64

	stopFloods context.CancelFunc
	flooding   context.Context
	floods     sync.WaitGroup
}

func withSleepers(t *testing.T, backend func() device.Storage, config tarn.Config, test func(*sleepers)) {
	synctest.Test(t, func(t *testing.T) {
		f := &sleepers{fixture: &fixture{t: t, faults: devicetest.NewFaulty(backend(), devicetest.Options{})}}
		config.Backend = f.faults
		var err error
		f.svc, err = tarn.Open(config)
		f.ok(err)
		f.flooding, f.stopFloods = context.WithCancel(t.Context())
		defer func() {
			f.stopFloods()
			f.floods.Wait()
			f.finish(config.Budget)
		}()
		f.s = f.stream("main")
		f.sleep, err = f.svc.Compile(tarn.Source{Name: "sleep", Host: func(grid tarn.Grid, args [][]byte) error {
			time.Sleep(time.Duration(grid.Y-1) * time.Millisecond)
			for i := range min(len(args[0]), len(args[1]), 64) {
				args[1][i] = args[0][i] + 1
			}
			f.ran[grid.Z].Add(1)
			return nil
		}})
		f.ok(err)
		test(f)
	})
}

func hostWith(lanes int) func() device.Storage {
	return func() device.Storage { return host.New(host.Options{Lanes: lanes}) }
}

// embedding is a user's wrapper, which has opted in to nothing.
type embedding struct{ *host.Backend }

func embeddingHost() device.Storage { return &embedding{host.New(host.Options{Lanes: 8})} }

// The tallies.
const (
	probes uint32 = 1 + iota
	floods
	background
)

func (f *sleepers) launch(s *tarn.Stream, tally, millis uint32, dst, src tarn.Buffer) error {
	return s.Launch(f.sleep, tarn.Grid{X: 1, Y: millis + 1, Z: tally}, tarn.In(src), tarn.Out(dst))
}

func (f *sleepers) at(priority tarn.Priority) *tarn.Stream {
	s, err := f.svc.OpenStream(tarn.StreamConfig{Priority: priority})
	f.ok(err)
	return s
}

// flood keeps a stream's queue full of launches of 1 ms, each with a temporary of its own.
func (f *sleepers) flood(priority tarn.Priority, tally uint32) {
	s := f.at(priority)
	in := f.filled(s, 64, 0)
	f.floods.Go(func() {
		for f.flooding.Err() == nil {
			out, err := s.Alloc(MiB)
			if err == nil {
				err = errors.Join(f.launch(s, tally, 1, out, in), out.Release())
			}
			if err != nil {
				f.t.Error(err)
				return
			}
		}
	})
}

// probe returns the most flooding kernels that any of many small launches and reads waited for.
func (f *sleepers) probe(s *tarn.Stream) (most int64) {
	for i := range byte(40) {
		time.Sleep(time.Duration(i) * 130 * time.Microsecond)
		before := f.ran[floods].Load()
		in, out := f.keep(tarn.Upload(s, []byte{i})), f.alloc(s, MiB)
		f.ok(f.launch(s, probes, 0, out, in))
		got, err := s.Read(f.t.Context(), f.view(out, 0, 1))
		f.ok(err)
		f.equal("result", int64(got[0]), int64(i+1))
		most = max(most, f.ran[floods].Load()-before)
		f.release(out)
	}
	return most
}

func onOneQueue(t *testing.T, test func(*sleepers)) {
	for name, backend := range map[string]func() device.Storage{"host": hostWith(1), "wrapper": embeddingHost} {
		t.Run(name, func(t *testing.T) { withSleepers(t, backend, tarn.Config{}, test) })
	}
}

func TestASmallLaunchAndReadWaitsForFewOfAFloodsKernels(t *testing.T) {
	onOneQueue(t, func(f *sleepers) {
		f.flood(tarn.PriorityNormal, floods)
		synctest.Wait()
		f.atMost("kernels waited for", f.probe(f.s), 10)
	})
}

func TestUrgentWorkGoesAheadOfManyFloods(t *testing.T) {
	onOneQueue(t, func(f *sleepers) {
		for range 16 {
			f.flood(tarn.PriorityNormal, floods)
		}
		synctest.Wait()
		f.atMost("kernels waited for", f.probe(f.at(tarn.PriorityHigh)), 6)
	})
}

func TestStreamsOfOnePriorityShareAQueueEvenlyAndALowOneIsNotStarved(t *testing.T) {
	onOneQueue(t, func(f *sleepers) {
		f.flood(tarn.PriorityHigh, probes)
		f.flood(tarn.PriorityHigh, floods)
		f.flood(tarn.PriorityLow, background)
		time.Sleep(1700 * time.Millisecond)
		for tally, want := range map[uint32]int64{probes: 800, floods: 800, background: 100} {
			if got := f.ran[tally].Load(); got < want*9/10 || got > want*11/10 {
				f.t.Errorf("stream %d ran %d kernels, want about %d", tally, got, want)
			}
		}
	})
}

func TestWhatUrgentWorkNeedsInheritsItsPriority(t *testing.T) {
	onOneQueue(t, func(f *sleepers) {
		for range 4 {
			f.flood(tarn.PriorityNormal, floods)
		}
		first, second := f.at(tarn.PriorityLow), f.at(tarn.PriorityLow)
		x, y, unneeded := f.filled(first, 64, 0), f.alloc(second, 64), f.alloc(second, 64)
		time.Sleep(10 * time.Millisecond)
		for range 20 {
			f.ok(f.launch(first, probes, 1, x, x))
		}
		f.ok(f.launch(second, probes, 1, y, x))
		for range 100 {
			f.ok(f.launch(second, background, 1, unneeded, y))
		}
		before := f.ran[floods].Load()
		got, err := f.at(tarn.PriorityHigh).Read(f.t.Context(), y)
		f.ok(err)
		f.equal("result", int64(got[0]), 21)
		f.atMost("flooding kernels waited for", f.ran[floods].Load()-before, 8)
		f.atMost("kernels that it did not need", f.ran[background].Load(), 2)
	})
}

func TestAFloodOfTransfersLeavesOthersStaging(t *testing.T) {
	withSleepers(t, hostWith(1), tarn.Config{}, func(f *sleepers) {
		busy := f.stream("busy")
		big, data := f.filled(busy, 4*MiB, 1), make([]byte, 4*MiB)
		for range 500 {
			f.ok(f.launch(busy, floods, 1, big, big))
		}
		var reads []<-chan error
		for range 10 {
			reads = append(reads, busy.ReadAsync(f.t.Context(), make([]byte, 4*MiB), big))
		}
		for range 6 {
			f.ok(busy.Write(big, data))
		}
		data[3*MiB] = 7
		f.contains(f.keep(tarn.Upload(f.s, data)), data)
		f.atMost("kernels waited for", f.ran[floods].Load(), 10)
		for _, read := range reads {
			f.ok(<-read)
		}
	})
}

// overlap returns how long some streams take for 50 launches each, which read shared weights and have a temporary.
func overlap(t *testing.T, lanes, streams int, size int64) (took time.Duration) {
	withSleepers(t, hostWith(lanes), tarn.Config{}, func(f *sleepers) {
		weights, start := f.filled(f.s, MiB, 1), time.Now()
		var all sync.WaitGroup
		for range streams {
			s := f.stream("")
			all.Go(func() {
				for range 50 {
					out, err := s.Alloc(size)
					if err := errors.Join(err, f.launch(s, floods, 1, out, weights), out.Release()); err != nil {
						f.t.Error(err)
					}
				}
				if err := s.Sync(f.t.Context()); err != nil {
					f.t.Error(err)
				}
			})
		}
		all.Wait()
		took = time.Since(start)
		f.equal("launches", f.ran[floods].Load(), int64(50*streams))
	})
	return took
}

func TestStreamsOverlapOnLanes(t *testing.T) {
	for _, size := range []int64{KiB, 4 * MiB} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			one := overlap(t, 8, 1, size)
			for streams, limit := range map[int]time.Duration{8: one * 5 / 4, 16: 2 * one * 5 / 4} {
				if took := overlap(t, 8, streams, size); took > limit {
					t.Errorf("%d streams took %v, and one took %v", streams, took, one)
				}
			}
		})
	}
}

// pipeline has one stream produce 100 buffers, which another consumes and releases.
func (f *sleepers) pipeline(size int64) time.Duration {
	consumer, start := f.stream("consumer"), time.Now()
	in, out := f.filled(f.s, 64, 0), f.alloc(consumer, 64)
	for range 100 {
		b, err := f.s.Alloc(size)
		f.ok(errors.Join(err, f.launch(f.s, floods, 1, b, in), f.launch(consumer, floods, 1, out, b), b.Release()))
	}
	f.holds(out, 2)
	return time.Since(start)
}

func TestAProducerOverlapsItsConsumerInBoundedMemory(t *testing.T) {
	withSleepers(t, hostWith(2), tarn.Config{}, func(f *sleepers) {
		f.atMost("milliseconds", f.pipeline(32*MiB).Milliseconds(), 110)
		f.atMost("peak", f.report().Totals.PeakReserved, 8*32*MiB)
	})
}

func TestUnderABudgetReuseWaitsRatherThanFails(t *testing.T) {
	withSleepers(t, hostWith(2), tarn.Config{Budget: 33 * MiB}, func(f *sleepers) { f.pipeline(32 * MiB) })
}

func TestAStuckLaneHoldsUpOnlyWhatNeedsIt(t *testing.T) {
	withSleepers(t, hostWith(4), tarn.Config{}, func(f *sleepers) {
		stuck, dependent := f.stream("stuck"), f.stream("dependent")
		weights, slow, after := f.filled(stuck, 64, 1), f.alloc(stuck, 4*MiB), f.alloc(dependent, 64)
		f.ok(errors.Join(f.launch(stuck, floods, 60_000, slow, weights), stuck.Flush()))
		f.ok(errors.Join(f.launch(dependent, floods, 0, after, slow), slow.Release()))
		start, out := time.Now(), f.alloc(f.s, 4*MiB)
		f.ok(f.launch(f.s, probes, 1, out, weights))
		f.holds(f.view(out, 0, 64), 2)
		f.atMost("milliseconds", time.Since(start).Milliseconds(), 2)
		f.holds(after, 3)
	})
}

func TestBadPrioritiesAndLanesAreRefused(t *testing.T) {
	f := onHost.plain(t)
	for _, priority := range []tarn.Priority{tarn.PriorityLow - 1, tarn.PriorityHigh + 1} {
		f.is(errorOf(f.svc.OpenStream(tarn.StreamConfig{Priority: priority})), tarn.ErrInvalid)
	}
	f.is(errorOf(tarn.Open(tarn.Config{Backend: host.New(host.Options{Lanes: device.MaxLanes + 1})})), tarn.ErrLimit)
	f.is(errorOf(tarn.Open(tarn.Config{Backend: &unpollable{host.New(host.Options{})}})), tarn.ErrInvalid)
}

// unpollable declares lanes that it has no way to report on.
type unpollable struct{ device.Storage }

func (u *unpollable) Abilities() device.Abilities { return device.Abilities{Backend: u, Lanes: 2} }

func TestAStreamThatKeepsFlushingStarvesNobody(t *testing.T) {
	withSleepers(t, hostWith(1), tarn.Config{}, func(f *sleepers) {
		busy := f.stream("busy")
		x := f.filled(busy, 64, 0)
		f.floods.Go(func() {
			for f.flooding.Err() == nil && errors.Join(f.launch(busy, floods, 1, x, x), busy.Flush()) == nil { //nolint:revive // the condition does the work
			}
		})
		synctest.Wait()
		// Each of a probe's three operations may find the 32 flushes that a stream can have in the queue.
		f.atMost("kernels waited for", f.probe(f.s), 3*32)
	})
}

func TestSyncWaitsForAReaderOfABufferThatHasSinceMoved(t *testing.T) {
	withSleepers(t, hostWith(4), tarn.Config{CleanupInterval: time.Second}, func(f *sleepers) {
		f.release(f.alloc(f.s, 32*MiB))
		b, reader := f.filled(f.s, MiB, 1), f.stream("reader")
		f.ok(f.launch(reader, floods, 10_000, f.alloc(reader, 64), b))
		time.Sleep(3 * time.Second)
		f.equal("moves", f.report().Totals.Moves, 1)
		f.ok(f.s.Sync(f.t.Context(), b))
		f.equal("readers finished", f.ran[floods].Load(), 1)
	})
}

func TestACleanupBehindAFloodKeepsNoReleasedBuffer(t *testing.T) {
	withSleepers(t, hostWith(1), tarn.Config{CleanupInterval: 10 * time.Millisecond}, func(f *sleepers) {
		f.release(f.alloc(f.s, 32*MiB))
		b := f.alloc(f.s, MiB)
		for range 500 {
			f.ok(f.launch(f.s, floods, 1, b, b))
		}
		time.Sleep(50 * time.Millisecond)
		synctest.Wait() // A cleanup begins at this very moment, and holds the buffer until it finds that it cannot move it.
		f.release(b)
		f.equal("live", f.report().Usage.Live, 0)
		f.atMost("kernels submitted", f.report().Totals.Submits, 60)
	})
}

func TestBackToBackLargeWritesLetAReaderIn(t *testing.T) {
	withSleepers(t, hostWith(1), tarn.Config{}, func(f *sleepers) {
		writer, data := f.stream("writer"), make([]byte, 28*MiB)
		b, other := f.alloc(writer, 28*MiB), f.alloc(writer, 64)
		f.floods.Go(func() {
			for range 20 {
				if err := errors.Join(f.launch(writer, floods, 1, other, other), writer.Write(b, data)); err != nil || f.flooding.Err() != nil {
					return
				}
			}
		})
		synctest.Wait()
		f.holds(f.view(b, 0, 4), 0)
		f.atMost("writes waited for", f.ran[floods].Load(), 3)
	})
}

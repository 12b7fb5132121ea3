package tarn_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/devicetest"
)

// piece is how much of a copy between services passes through host memory at a time.
const piece = 4 * MiB

// whole opens a fixture whose backend keeps its limits and its lanes.
func (p platform) whole(t *testing.T, config tarn.Config) *fixture {
	t.Helper()
	backend := p.backend(t)
	f, err := startOn(t, backend, backend, config)
	if err != nil {
		t.Fatal(err)
	}
	return f
}

// across runs a test with each kind of backend once as the source and once as the destination.
func across(t *testing.T, config tarn.Config, test func(t *testing.T, to, from *fixture)) {
	for _, pair := range [][2]platform{{onHost, onLanes}, {onLanes, onWGPU}, {onWGPU, onCUDA}, {onCUDA, onHost}} {
		t.Run(fmt.Sprint(pair[0], "_to_", pair[1]), func(t *testing.T) { test(t, pair[1].whole(t, config), pair[0].whole(t, config)) })
	}
}

func (f *fixture) copyFrom(from *fixture, dst, src tarn.Buffer) error {
	return tarn.CopyAcross(f.t.Context(), f.s, dst, from.s, src)
}

// taintOf returns the one failure that taints all of b.
func (f *fixture) taintOf(b tarn.Buffer, cause error) tarn.TaintError {
	f.t.Helper()
	tainted, ok := errors.AsType[*tarn.TaintError](errorOf(f.s.Read(f.t.Context(), b)))
	if !ok || len(tainted.Failures) != 1 || tainted.Failures[0].End-tainted.Failures[0].Start != b.Size() {
		f.t.Fatalf("got %v, want one failure on all %d bytes", tainted, b.Size())
	}
	f.is(tainted, cause)
	return *tainted
}

// taintWithErrRange makes a copy into b that is rejected.
func (f *fixture) taintWithErrRange(b, longer tarn.Buffer) {
	f.t.Helper()
	f.is(f.s.Copy(b, longer), tarn.ErrRange)
}

// onNthCopy calls action, once, from the submit of the backend's nth copy command from now.
func (f *fixture) onNthCopy(n int64, action func()) {
	var seen atomic.Int64
	f.faults.FailIf(devicetest.SlowCompletion, func(c device.Command) bool {
		if c.Op == device.Copy && seen.Add(1) == n {
			action()
		}
		return false
	})
}

// stuckCopy starts a copy of two pieces from a device that finishes nothing, and returns once it has begun to read.
func stuckCopy(ctx context.Context, to, from *fixture) (dst, src tarn.Buffer, outcome chan error) {
	dst, src, outcome = to.filled(to.s, 2*piece, 1), from.filled(from.s, 2*piece, 2), make(chan error, 1)
	from.ok(from.s.Sync(ctx))
	begun := make(chan struct{})
	from.faults.Hold()
	from.onNthCopy(1, func() { close(begun) })
	go func() { outcome <- tarn.CopyAcross(ctx, to.s, dst, from.s, src) }()
	<-begun
	return dst, src, outcome
}

func TestCopyAcrossCopiesViewsOfAnySizeAndNothingElse(t *testing.T) {
	across(t, tarn.Config{}, func(_ *testing.T, to, from *fixture) {
		data := noise(1, piece+KiB)
		src := from.keep(tarn.Upload(from.s, data))
		for _, size := range []int64{0, 1, 4099, piece, piece + 7} {
			dst := to.filled(to.s, size+9, 7)
			to.ok(to.copyFrom(from, to.view(dst, 1, size+5), from.view(src, 3, size)))
			to.contains(dst, bytes.Join([][]byte{{7}, data[3:][:size], bytes.Repeat([]byte{7}, 8)}, nil))
		}
	})
}

// With TARN_TEST_CUDA=1, and on a machine whose best wgpu adapter is a GPU, both services are on real hardware.
func TestCopyAcrossBetweenTwoServicesOnOneGPU(t *testing.T) {
	for _, p := range []platform{onWGPU, onCUDA} {
		t.Run(string(p), func(t *testing.T) {
			a, b := p.whole(t, tarn.Config{}), p.whole(t, tarn.Config{})
			t.Log("on", a.svc.Device().Name)
			const size = 3*piece + 3
			there, back := noise(1, size), noise(2, size)
			fromA, fromB := a.keep(tarn.Upload(a.s, there)), b.keep(tarn.Upload(b.s, back))
			inA, inB := a.alloc(a.s, size), b.alloc(b.s, size)
			outcome := make(chan error)
			go func() { outcome <- a.copyFrom(b, inA, fromB) }()
			a.ok(errors.Join(b.copyFrom(a, inB, fromA), <-outcome))
			a.contains(inA, back)
			b.contains(inB, there)

			a.taintWithErrRange(a.view(fromA, piece-1, 2), fromA)
			b.ok(b.copyFrom(a, inB, fromA))
			b.taintOf(b.view(inB, piece-1, 2), tarn.ErrRange)
			b.contains(b.view(inB, piece+1, size-piece-1), there[piece+1:])
		})
	}
}

func TestCopyAcrossIsInOrderWithOtherStreamsOnBothSides(t *testing.T) {
	across(t, tarn.Config{}, func(_ *testing.T, to, from *fixture) {
		const size = piece + 256
		producer, consumer := from.stream("producer"), to.stream("consumer")
		src, dst := from.filled(producer, size, 2), to.filled(consumer, size, 1)
		before, after := to.alloc(consumer, size), to.alloc(consumer, size)
		to.ok(consumer.Copy(before, dst))
		to.ok(to.copyFrom(from, dst, src))
		from.ok(producer.Fill(src, 3))
		from.release(src)
		to.ok(consumer.Copy(after, dst))
		to.release(dst)
		to.holds(before, 1)
		to.holds(after, 2)
	})
}

func TestCopyAcrossCarriesEachTaintToItsOwnBytes(t *testing.T) {
	across(t, tarn.Config{}, func(t *testing.T, to, from *fixture) {
		const size = 2*piece + 4*KiB
		data := noise(1, size)
		src, dst := from.keep(tarn.Upload(from.s, data)), to.alloc(to.s, size)
		to.taintWithErrRange(to.view(dst, 0, 100), dst) // the copy must clear it
		// One failure has two ranges, of which the second spans two pieces.
		from.taintWithErrRange(from.view(src, KiB, piece), src)
		from.ok(from.s.Write(from.view(src, 2*KiB, KiB), data[2*KiB:3*KiB]))
		// Another is found only while the copy waits.
		from.ok(from.s.Sync(t.Context()))
		from.faults.FailIf(devicetest.LateFailure, func(c device.Command) bool { return c.Op == device.Fill })
		from.ok(from.s.Fill(from.view(src, 2*piece+KiB, KiB), 0))

		to.ok(to.copyFrom(from, to.view(dst, 0, size-8), from.view(src, 8, size-8)))
		at := func(start, end int64) tarn.Buffer { return to.view(dst, start-8, end-start) }
		for _, good := range [][2]int64{{8, KiB}, {2 * KiB, 3 * KiB}, {piece + KiB, 2*piece + KiB}, {2*piece + 2*KiB, size}} {
			to.contains(at(good[0], good[1]), data[good[0]:good[1]])
		}
		first, second := to.taintOf(at(KiB, 2*KiB), tarn.ErrRange), to.taintOf(at(3*KiB, piece+KiB), tarn.ErrRange)
		to.equal("the failure of the second range", int64(second.Failures[0].ID), int64(first.Failures[0].ID))
		late := from.taintOf(from.view(src, 2*piece+KiB, KiB), devicetest.ErrInjected)
		to.taintOf(at(2*piece+KiB, 2*piece+2*KiB), late.Failures[0].Cause)
	})
}

func TestCopyAcrossToAndFroKeepsATaintsOriginAndDoesNotGrowIt(t *testing.T) {
	a, b := onHost.plain(t), onHost.plain(t)
	x, y := a.alloc(a.s, 64), b.alloc(b.s, 64)
	a.spoil(a.stream("origin"), x)
	var texts []string
	for range 3 {
		b.ok(b.copyFrom(a, y, x))
		a.ok(a.copyFrom(b, x, y))
		tainted := a.taintOf(x, tarn.ErrCompile)
		texts = append(texts, tainted.Error())
	}
	a.mentions(texts[2], "broken", `"origin"`, "another service")
	a.equal("the length of the message", int64(len(texts[2])), int64(len(texts[0])))
}

func TestCopyAcrossWithinOneServiceStaysOnTheDevice(t *testing.T) {
	f := onHost.plain(t)
	data := noise(1, KiB)
	b := f.keep(tarn.Upload(f.s, data))
	f.spoil(f.s, f.view(b, 0, 4))
	f.faults.FailNext(devicetest.FailedMap, 1)
	f.ok(tarn.CopyAcross(t.Context(), f.s, f.view(b, 8, KiB-8), f.stream("other"), f.view(b, 0, KiB-8)))
	f.faults.FailNext(devicetest.FailedMap, 0)
	f.taintOf(f.view(b, 8, 4), tarn.ErrCompile)
	f.contains(f.view(b, 12, KiB-12), data[4:KiB-8])
}

func TestCopyAcrossRefusesBadArguments(t *testing.T) {
	to, from := onHost.plain(t), onHost.plain(t)
	src, released, closed := from.filled(from.s, 8, 2), from.alloc(from.s, 8), from.stream("closed")
	from.release(released)
	from.ok(closed.Close())
	for _, c := range []struct {
		from *tarn.Stream
		src  tarn.Buffer
		want error
	}{
		{nil, src, tarn.ErrInvalid},
		{closed, src, tarn.ErrClosed},
		{from.s, released, tarn.ErrReleased},
		{to.s, src, tarn.ErrForeign},
		{from.s, from.alloc(from.s, 9), tarn.ErrRange},
	} {
		dst := to.filled(to.s, 8, 1)
		to.is(tarn.CopyAcross(t.Context(), to.s, dst, c.from, c.src), c.want)
		to.taintOf(dst, c.want)
	}

	dst, recording := to.filled(to.s, 8, 1), to.stream("recording")
	to.is(tarn.CopyAcross(t.Context(), nil, dst, from.s, src), tarn.ErrInvalid)
	to.is(tarn.CopyAcross(t.Context(), from.s, dst, from.s, src), tarn.ErrForeign)
	to.ok(recording.PrepareCapture())
	to.ok(recording.BeginCapture())
	to.is(tarn.CopyAcross(t.Context(), recording, dst, from.s, src), tarn.ErrCapture)
	to.ok(recording.Close())
	to.is(tarn.CopyAcross(t.Context(), recording, dst, from.s, src), tarn.ErrClosed)
	to.holds(dst, 1)
}

func TestAStuckCopyAcrossEndsAndLeavesNoOldByteReadable(t *testing.T) {
	errStop := errors.New("stop")
	for name, c := range map[string]struct {
		end  func(to, from *fixture, cancel func()) error
		want error
	}{
		"cancel":                {func(_, _ *fixture, cancel func()) error { cancel(); return nil }, context.Canceled},
		"abort the source":      {func(_, from *fixture, _ func()) error { return from.s.Abort(errStop) }, errStop},
		"abort the destination": {func(to, _ *fixture, _ func()) error { return to.s.Abort(errStop) }, errStop},
		"close the source":      {func(_, from *fixture, _ func()) error { return from.s.Close() }, tarn.ErrClosed},
		"close the destination": {func(to, _ *fixture, _ func()) error { return to.s.Close() }, tarn.ErrClosed},
	} {
		t.Run(name, func(t *testing.T) {
			to, from := onHost.whole(t, tarn.Config{}), onLanes.whole(t, tarn.Config{})
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			dst, src, outcome := stuckCopy(ctx, to, from)
			to.holds(to.filled(to.s, KiB, 5), 5) // the wait holds nothing of the destination's
			to.ok(c.end(to, from, cancel))
			to.is(<-outcome, c.want)
			from.faults.Release()
			to.s, from.s = to.stream("later"), from.stream("later")
			to.is(errorOf(to.s.Read(t.Context(), to.view(dst, 0, 1))), c.want)
			to.is(errorOf(to.s.Read(t.Context(), to.view(dst, dst.Size()-1, 1))), c.want)
			to.ok(to.copyFrom(from, dst, src))
			to.holds(dst, 2)
		})
	}
}

func TestACopyAcrossThatIsCancelledHalfwayHasRightBytesAndThenATaint(t *testing.T) {
	across(t, tarn.Config{}, func(t *testing.T, to, from *fixture) {
		const size = 6 * piece
		dst, src := to.filled(to.s, size, 1), from.filled(from.s, size, 2)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		from.onNthCopy(5, cancel) // with three pieces under way, two have been written by then
		to.is(tarn.CopyAcross(ctx, to.s, dst, from.s, src), context.Canceled)
		tainted, ok := errors.AsType[*tarn.TaintError](errorOf(to.s.Read(t.Context(), dst)))
		if !ok {
			t.Fatal("the destination is not tainted")
		}
		written := tainted.Failures[0].Start
		to.atMost("two pieces, beside the bytes written", 2*piece, written)
		to.holds(to.view(dst, 0, written), 2)
		to.taintOf(to.view(dst, written, size-written), context.Canceled)
	})
}

func TestLosingOneDeviceEndsACopyAcrossAndNotTheOtherDevice(t *testing.T) {
	lose := func(f *fixture) {
		f.faults.Lose()
		f.is(errorOf(f.stream("finds out").Alloc(64*MiB)), tarn.ErrDeviceLost)
	}
	t.Run("source", func(t *testing.T) {
		across(t, tarn.Config{}, func(t *testing.T, to, from *fixture) {
			dst, _, outcome := stuckCopy(t.Context(), to, from)
			from.faults.Lose()
			to.is(<-outcome, tarn.ErrDeviceLost)
			to.taintOf(dst, tarn.ErrDeviceLost)
			to.ok(to.s.Fill(dst, 3))
			to.holds(to.view(dst, piece, KiB), 3)
		})
	})
	t.Run("destination", func(t *testing.T) {
		across(t, tarn.Config{}, func(t *testing.T, to, from *fixture) {
			_, src, outcome := stuckCopy(t.Context(), to, from)
			lose(to)
			to.is(<-outcome, tarn.ErrDeviceLost)
			from.faults.Release()
			from.holds(from.view(src, piece, KiB), 2)
		})
	})
}

func TestCopyAcrossUsesBoundedHostMemory(t *testing.T) {
	if poolsLeak {
		t.Skip("under the race detector sync.Pool drops what it is given")
	}
	const size = 32 * piece
	to, from := onHost.plain(t), onHost.plain(t)
	dst, src := to.alloc(to.s, size), from.filled(from.s, size, 2)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	to.ok(to.copyFrom(from, dst, src))
	runtime.ReadMemStats(&after)
	to.atMost("bytes allocated", int64(after.TotalAlloc-before.TotalAlloc), size/2)
	to.holds(to.view(dst, size-KiB, KiB), 2)
}

func TestCopyAcrossUnderAFullBudgetLeavesTheSourceSpilled(t *testing.T) {
	const size = piece + MiB
	across(t, tarn.Config{Budget: size + MiB, SpillBudget: 3 * size}, func(_ *testing.T, to, from *fixture) {
		data := noise(1, size)
		src := from.keep(tarn.Upload(from.s, data, tarn.Spillable()))
		from.taintWithErrRange(from.view(src, 0, 4), src)
		from.filled(from.s, size, 0)
		dst, other := to.filled(to.s, size, 1, tarn.Spillable()), to.filled(to.s, size, 3, tarn.Spillable())
		to.ok(to.copyFrom(from, dst, src))
		to.taintOf(to.view(dst, 0, 4), tarn.ErrRange)
		to.contains(to.view(dst, 4, size-4), data[4:])
		to.holds(other, 3)

		// Here the destination cannot come back.
		from.is(from.copyFrom(to, src, other), tarn.ErrOutOfMemory)
		from.is(errorOf(from.s.Read(from.t.Context(), from.view(src, size-1, 1))), tarn.ErrOutOfMemory)
	})
}

func TestCopyAcrossChargesNoAccountAndEndsWhenOneCloses(t *testing.T) {
	for _, closing := range []string{"source", "destination"} {
		t.Run(closing, func(t *testing.T) {
			sides := map[string]*fixture{"source": onLanes.whole(t, tarn.Config{}), "destination": onHost.whole(t, tarn.Config{})}
			accounts := map[string]*tarn.Account{}
			for name, f := range sides {
				var err error
				accounts[name], err = f.svc.NewAccount(tarn.AccountConfig{Name: name, Limit: 2 * piece})
				f.ok(err)
				f.s, err = f.svc.OpenStream(tarn.StreamConfig{Account: accounts[name]})
				f.ok(err)
			}
			to, from := sides["destination"], sides["source"]
			dst, src, outcome := stuckCopy(t.Context(), to, from) // each buffer is all of its account's limit
			to.ok(accounts[closing].Close())
			to.is(<-outcome, tarn.ErrClosed)
			from.faults.Release()
			if closing == "source" {
				to.taintOf(dst, tarn.ErrClosed)
			} else {
				from.holds(src, 2)
			}
		})
	}
}

// Each worker has its own buffers and shares its streams. Half copy each way, while both devices fail at random, buffers
// evict each other, and some copies are cancelled.
func TestCopyAcrossInOppositeDirectionsUnderFaultsGivesRightBytesOrAnError(t *testing.T) {
	const workers, rounds, largest = 4, 4, piece + 64*KiB
	config := tarn.Config{Budget: 3 * largest, SpillBudget: 2 * workers * largest}
	across(t, config, func(t *testing.T, a, b *fixture) {
		rates := devicetest.Rates{devicetest.FailedCopy: 0.02, devicetest.FailedMap: 0.02, devicetest.SlowCompletion: 0.2}
		streams := map[*fixture][]*tarn.Stream{a: {a.s, a.stream("second")}, b: {b.s, b.stream("second")}}
		var group sync.WaitGroup
		var verified atomic.Int64
		start := make(chan struct{})
		for w := range workers {
			to, from := a, b
			if w%2 == 1 {
				to, from = b, a
			}
			dst, src := to.filled(to.s, largest, 0, tarn.Spillable()), from.filled(from.s, largest, 0, tarn.Spillable())
			writer, reader := streams[to][w/2], streams[from][w/2]
			group.Go(func() {
				<-start
				random := rand.New(rand.NewPCG(1, uint64(w)))
				for round := range rounds {
					size := []int64{largest, 1 + random.Int64N(MiB)}[round%2]
					data, got := noise(byte(w*rounds+round), size), make([]byte, size)
					part, _ := src.Slice(0, size) // it is in range
					if reader.Write(part, data) != nil {
						continue
					}
					ctx, cancel := context.WithCancel(t.Context())
					if random.IntN(4) == 0 {
						go cancel()
					}
					copied := tarn.CopyAcross(ctx, writer, dst, reader, part)
					cancel()
					switch err := writer.ReadInto(t.Context(), got, dst); {
					case err == nil && !bytes.Equal(got, data):
						t.Errorf("worker %d read wrong bytes in round %d, after a copy that returned %v", w, round, copied)
					case err == nil:
						verified.Add(1)
					case !errors.Is(err, devicetest.ErrInjected) && !errors.Is(err, context.Canceled) && !errors.Is(err, tarn.ErrOutOfMemory):
						t.Errorf("worker %d, round %d: %v", w, round, err)
					}
				}
			})
		}
		a.faults.SetRates(rates)
		b.faults.SetRates(rates)
		close(start)
		group.Wait()
		if verified.Load() == 0 {
			t.Error("no copy got through")
		}
	})
}

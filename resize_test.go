package tarn_test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/device/devicetest"
	"github.com/tarn/tarn/dynamic"
)

func (f *fixture) resize(b tarn.Buffer, size int64) tarn.Buffer {
	f.t.Helper()
	resized := f.keep(f.s.Resize(b, size))
	f.equal("the new size", resized.Size(), size)
	return resized
}

func (f *fixture) seeded(s *tarn.Stream, seed uint64, size int64, options ...tarn.AllocOption) tarn.Buffer {
	f.t.Helper()
	return f.keep(tarn.Upload(s, seededBytes(seed, size), options...))
}

func TestABufferGrowsToNearlyTheBudgetWithLittleMoving(t *testing.T) {
	onBoth(t, func(t *testing.T, p platform) {
		const steps, step, budget = 380, 64 * KiB, 400 * 64 * KiB
		f := p.start(t, hardware{}, tarn.Config{Budget: budget})
		log, want, b := f.observe(), seededBytes(1, steps*step), f.alloc(f.s, 0)
		for size := int64(0); size < steps*step; size += step {
			b = f.resize(b, size+step)
			f.ok(f.s.Write(f.view(b, size, step), want[size:][:step]))
		}
		f.contains(b, want)
		totals := f.report().Totals
		f.atMost("bytes moved", totals.BytesMoved, 10*b.Size())
		f.atMost("bytes that went by way of host memory", totals.BytesSpilled, totals.BytesMoved)
		// The totals would hide a copy that they failed to count, and a change of place cannot be hidden.
		var displaced int64
		var last tarn.Event
		for _, e := range log.take(tarn.BufferAllocated) {
			if e.Page != last.Page || e.Offset != last.Offset {
				displaced += last.Size
			}
			last = e
		}
		f.atMost("bytes that changed their place", displaced, totals.BytesMoved)
		t.Logf("%d moves took %.2f times the final size, %.2f by way of host memory, in %d pages", totals.Moves,
			float64(totals.BytesMoved)/float64(b.Size()), float64(totals.BytesSpilled)/float64(b.Size()), totals.PagesCreated)
	})
}

func TestResizeKeepsContentsLabelAndMode(t *testing.T) {
	onBoth(t, func(t *testing.T, p platform) {
		f := p.plain(t)
		log := f.observe()
		for _, mode := range []tarn.Mode{tarn.Auto, tarn.Persistent, tarn.Dedicated} {
			b := f.seeded(f.s.Window(mode), 1, 1001, tarn.Label("cache"))
			for _, size := range []int64{1001, 1002, 70_001, 5 * MiB, 5*MiB + 1, 999, 0, 3} {
				kept := min(size, b.Size())
				b = f.resize(b, size)
				f.holdsSeed(f.view(b, 0, kept), 1)
				f.ok(f.s.Write(b, seededBytes(1, size)))
				if usage := f.report().Usage; usage.Buffers != 1 || usage.Live != size {
					t.Fatalf("at %d bytes in mode %d, the usage is %+v", size, mode, usage)
				}
			}
			for _, e := range log.take(tarn.BufferAllocated) {
				if e.Mode != mode || e.Label != "cache" {
					t.Errorf("in mode %d, a buffer was announced as %+v", mode, e)
				}
			}
			f.release(b)
		}
	})
}

func TestResizeEndsTheOldHandleAndItsViews(t *testing.T) {
	f := onHost.plain(t)
	for _, size := range []int64{512, 8 * MiB} {
		old := f.filled(f.s, KiB, 1)
		view, b := f.view(old, 0, 8), f.resize(old, size)
		for _, ended := range []tarn.Buffer{old, view} {
			f.is(f.s.Fill(ended, 2), tarn.ErrReleased)
			f.is(errorOf(f.s.Resize(ended, 8)), tarn.ErrReleased)
			f.is(ended.Release(), tarn.ErrReleased)
		}
		f.holds(f.view(b, 0, 512), 1)
	}
}

func TestOnlyTheSoleOwnerOfAWholeBufferMayResize(t *testing.T) {
	f := onHost.plain(t)
	b := f.seeded(f.s, 1, KiB)
	f.is(errorOf(f.s.Resize(f.view(b, 0, 8), 16)), tarn.ErrInvalid)
	f.is(errorOf(f.s.Resize(tarn.Buffer{}, 16)), tarn.ErrInvalid)
	f.is(errorOf(onHost.plain(t).s.Resize(b, 16)), tarn.ErrForeign)
	second := f.keep(b.Retain())
	f.is(errorOf(f.s.Resize(b, 16)), tarn.ErrInvalid)
	f.is(errorOf(f.s.Resize(second, 16)), tarn.ErrInvalid)
	f.holdsSeed(b, 1)
	f.release(b)
	f.holdsSeed(f.resize(second, 16), 1)
	f.equal("buffers", f.report().Usage.Buffers, 1)
}

func TestResizeStaysInPlaceWhileThereIsRoomBehind(t *testing.T) {
	f := onHost.plain(t)
	log, b := f.observe(), f.seeded(f.s, 1, KiB)
	behind, last := f.alloc(f.s, KiB), f.filled(f.s, KiB, 9)
	first := log.take(tarn.BufferAllocated)[0]
	f.release(behind)
	for _, c := range []struct{ size, moved int64 }{{2 * KiB, 0}, {KiB, 0}, {2 * KiB, 0}, {2*KiB + 1, 2 * KiB}} {
		b = f.resize(b, c.size)
		e := log.take(tarn.BufferAllocated)[0]
		if stayed := e.Page == first.Page && e.Offset == first.Offset; stayed != (c.moved == 0) {
			t.Errorf("at %d bytes the buffer is at %d in page %d", c.size, e.Offset, e.Page)
		}
		f.equal("bytes moved", f.report().Totals.BytesMoved, c.moved)
		f.ok(f.s.Fill(f.view(b, KiB, c.size-KiB), 0))
	}
	f.holdsSeed(f.view(b, 0, KiB), 1)
	f.holds(last, 9)
}

func TestTaintsSurviveAResizeAsFarAsBothSizesReach(t *testing.T) {
	for cause, spoil := range spoilers {
		for _, c := range []struct {
			name      string
			size, end int64
			spill     bool
		}{
			{"in place", 5 * KiB, 3 * KiB, false}, {"by a copy", 8 * MiB, 3 * KiB, false},
			{"from host memory", 5 * KiB, 3 * KiB, true}, {"shrunk", 2 * KiB, 2 * KiB, false},
		} {
			t.Run(fmt.Sprint(cause, " ", c.name), func(t *testing.T) {
				f := onHost.start(t, hardware{}, roomForFour)
				b := f.filled(f.s, 4*KiB, 7, tarn.Spillable())
				spoil(f, f.view(b, KiB, 2*KiB))
				if c.spill {
					f.ok(f.s.Spill(b))
				}
				b = f.resize(b, c.size)
				if got := f.taintedRange(b, cause); got != [2]int64{KiB, c.end} {
					t.Errorf("the taint covers %v", got)
				}
				f.holds(f.view(b, 0, KiB), 7)
				f.holds(f.view(b, c.end, min(c.size, 4*KiB)-c.end), 7)
				b = f.resize(f.resize(b, KiB), 4*KiB)
				f.ok(f.s.Sync(t.Context(), b))
				f.equal("failures once their bytes are cut off", int64(f.report().Failures), 0)
			})
		}
	}
}

func TestResizeNeedsRoomOnlyForTheNewSize(t *testing.T) {
	const budget, size = 16 * MiB, 16 * MiB * 98 / 100
	for _, mode := range []tarn.Mode{tarn.Auto, tarn.Persistent, tarn.Dedicated} {
		f := onHost.start(t, hardware{}, tarn.Config{Budget: budget})
		b := f.resize(f.seeded(f.s.Window(mode), 1, 12*MiB), size)
		f.holdsSeed(f.view(b, 0, 12*MiB), 1)
		f.spilledBytes(0)
		f.holdsSeed(f.resize(b, 8*MiB), 1)
		f.alloc(f.s, size-8*MiB)
	}
}

func TestResizeNeedsRoomOnlyForTheNewSizeInOtherLayouts(t *testing.T) {
	for _, layout := range []tarn.Layout{{Preset: dynamic.Largest}, {Preset: dynamic.ExclusiveClasses}, {Pools: []dynamic.Pool{{Kind: dynamic.Direct}}}} {
		f := onHost.start(t, hardware{}, tarn.Config{Budget: 16 * MiB, Layout: layout})
		f.holdsSeed(f.view(f.resize(f.seeded(f.s, 1, 10*MiB), 14*MiB), 0, 10*MiB), 1)
		f.spilledBytes(0)
	}
}

func TestAfterAFailedResizeTheOldBufferIsStillGood(t *testing.T) {
	inject := func(fault devicetest.Fault) func(*fixture) func() {
		return func(f *fixture) func() { return failCopies(f, fault) }
	}
	refusePages := func(f *fixture) func() {
		f.faults.SetRates(devicetest.Rates{devicetest.RefusedCreate: 1})
		return func() { f.faults.SetRates(nil) }
	}
	// A buffer of 15 MiB has no room beside the old one, which must then go by way of host memory.
	for name, c := range map[string]struct {
		size  int64
		fault func(*fixture) (stop func())
		want  error
	}{
		"negative":                    {-1, nil, tarn.ErrInvalid},
		"too big":                     {2 * GiB, nil, tarn.ErrTooBig},
		"over the budget":             {17 * MiB, nil, tarn.ErrOutOfMemory},
		"failed copy":                 {8 * MiB, inject(devicetest.FailedCopy), devicetest.ErrInjected},
		"late failure":                {8 * MiB, inject(devicetest.LateFailure), devicetest.ErrInjected},
		"refused page":                {8 * MiB, refusePages, tarn.ErrOutOfMemory},
		"failed copy by way of host":  {15 * MiB, inject(devicetest.FailedCopy), devicetest.ErrInjected},
		"refused page by way of host": {15 * MiB, refusePages, tarn.ErrOutOfMemory},
	} {
		t.Run(name, func(t *testing.T) {
			f := onHost.start(t, hardware{}, tarn.Config{Budget: 16 * MiB})
			b := f.seeded(f.s, 1, 4*MiB)
			f.holdsSeed(b, 1)
			stop := func() {}
			if c.fault != nil {
				stop = c.fault(f)
			}
			f.is(errorOf(f.s.Resize(b, c.size)), c.want)
			stop()
			f.holdsSeed(b, 1)
			if report := f.report(); report.Usage.Buffers != 1 || report.Usage.Live != 4*MiB || report.Usage.Spilled != 0 || report.Failures != 0 {
				t.Errorf("the failure left %+v and %d failures", report.Usage, report.Failures)
			}
			f.holdsSeed(f.view(f.resize(b, 15*MiB), 0, 4*MiB), 1)
		})
	}
}

func TestAResizedBufferStaysSpillable(t *testing.T) {
	f := onHost.start(t, hardware{}, roomForFour)
	all := f.spillables(5)
	for seed, b := range all {
		all[seed] = f.view(f.resize(b, 12*MiB), 0, 4*MiB)
	}
	f.spilledBytes(48 * MiB)
	f.holdTheirSeeds(all)
}

func TestResizeLeavesAPinOrAGraphTheOldBytes(t *testing.T) {
	f := onHost.plain(t)
	src, dst := f.filled(f.s, KiB, 1), f.alloc(f.s, KiB)
	g := f.capture(f.s, func() { f.ok(f.add(f.s, dst, src, 1)) })
	resized := f.resize(src, 512)
	f.holds(resized, 1)
	f.ok(errors.Join(f.s.Fill(resized, 5), f.s.Fill(dst, 0), f.s.Replay(g)))
	f.holds(dst, 2)

	pin, err := f.s.Pin(tarn.In(resized))
	f.ok(err)
	f.holds(f.resize(resized, 256), 5)
	f.equal("pinned bytes", f.report().Usage.Pinned, 2*KiB+512)
	f.ok(errors.Join(pin.Unpin(), g.Release()))
	f.equal("live bytes", f.report().Usage.Live, KiB+256)
}

func TestResizeSpillAndPrefetchCannotBeRecorded(t *testing.T) {
	f := onHost.start(t, hardware{}, roomForFour)
	b := f.spillable(1, KiB)
	f.ok(errors.Join(f.s.PrepareCapture(), f.s.BeginCapture()))
	f.is(errorOf(f.s.Resize(b, 8)), tarn.ErrCapture)
	f.is(f.s.Spill(b), tarn.ErrCapture)
	f.is(f.s.Prefetch(b), tarn.ErrCapture)
	f.ok(f.s.AbandonCapture())
	f.holdsSeed(b, 1)
}

func TestAResizedBufferCountsForTheStreamThatResizedIt(t *testing.T) {
	for _, size := range []int64{512, 8 * MiB} {
		f := onHost.plain(t)
		other := f.stream("other")
		b := f.resize(f.seeded(other, 1, KiB), size)
		f.streamHas(other, 0, 0)
		f.streamHas(f.s, 1, size)
		f.ok(other.Close())
		f.holdsSeed(f.view(b, 0, 512), 1)
	}
}

func TestResizeWorksInEveryLayout(t *testing.T) {
	for name, config := range map[string]tarn.Config{
		"largest":       {Layout: tarn.Layout{Preset: dynamic.Largest}},
		"exclusive":     {Layout: tarn.Layout{Preset: dynamic.ExclusiveClasses}},
		"sub-slices":    {Layout: tarn.Layout{Preset: dynamic.SubSlices}},
		"direct":        {Layout: tarn.Layout{Pools: []dynamic.Pool{{Kind: dynamic.Direct}}}},
		"no relocation": {NoRelocation: true},
	} {
		t.Run(name, func(t *testing.T) {
			f := onHost.start(t, hardware{maxBuffer: 64 * MiB}, config)
			b := f.seeded(f.s, 1, 1000)
			for _, size := range []int64{1001, 2000, MiB, MiB + 300, 5 * MiB, MiB, 1000} {
				neighbour := f.filled(f.s, size, 9)
				b = f.resize(b, size)
				f.ok(f.s.Fill(f.view(b, 1000, size-1000), 0))
				f.holdsSeed(f.view(b, 0, 1000), 1)
				f.holds(neighbour, 9)
				f.release(neighbour)
			}
			f.release(b)
			f.cleanup()
			if usage := f.report().Usage; usage != (tarn.Usage{}) {
				t.Errorf("%+v is left", usage)
			}
		})
	}
}

// Each buffer stays within 24% of the budget, so no resize may be refused.
func TestStreamsResizeAtOnceUnderATightBudget(t *testing.T) {
	const budget = 8 * MiB
	f := onHost.start(t, hardware{}, tarn.Config{Budget: budget})
	var running sync.WaitGroup
	for seed := range uint64(4) {
		s, random, want := f.stream(fmt.Sprint(seed)), rand.New(rand.NewPCG(seed, 0)), seededBytes(seed, budget*24/100)
		b := f.alloc(s, 0)
		running.Go(func() {
			defer func() { _ = b.Release() }() // one that failed would show as a leak
			for step := range 60 {
				size := int64(len(want)) - random.Int64N(int64(len(want))>>random.IntN(4))
				resized, err := s.Resize(b, size)
				if err != nil {
					t.Errorf("stream %d, step %d: %v", seed, step, err)
					return
				}
				kept := min(size, b.Size())
				b = resized
				got, err := s.Read(t.Context(), b)
				if err := errors.Join(err, s.Write(b, want[:size])); err != nil || !bytes.Equal(got[:kept], want[:kept]) {
					t.Errorf("stream %d, step %d: the bytes are wrong, or %v", seed, step, err)
					return
				}
			}
		})
	}
	running.Wait()
}

func TestAPersistentBufferShrinksThoughTheBudgetIsFull(t *testing.T) {
	f := onHost.start(t, hardware{}, tarn.Config{Budget: 4 * MiB})
	s := f.s.Window(tarn.Persistent)
	b := f.filled(s, 64*KiB, 1)
	for size := int64(64 * KiB); size > KiB; {
		if filler, err := s.Alloc(size); err == nil {
			f.keep(filler, nil)
		} else {
			size /= 2
		}
	}
	f.holds(f.keep(s.Resize(b, 32*KiB)), 1)
}

// The observer is told while the old buffer has ended and the new one has yet to inherit its taints.
func TestAFailureThatIsFoundDuringAResizeInPlaceTaintsTheNewBuffer(t *testing.T) {
	f := onHost.plain(t)
	old := f.filled(f.s, 4*KiB, 1)
	f.holds(old, 1)
	writer, cause := f.stream("writer"), errors.New("cancelled")
	f.ok(writer.Fill(old, 2))
	aborted := make(chan error, 1)
	stop, err := f.svc.Observe(func(e tarn.Event) {
		if e.Kind == tarn.BufferAllocated && e.Size == 2*KiB {
			go func() { aborted <- writer.Abort(cause) }()
			f.ok(<-aborted)
		}
	})
	f.ok(err)
	resized := f.keep(f.s.Resize(old, 2*KiB))
	stop()
	f.is(errorOf(f.s.Read(t.Context(), resized)), cause)
}

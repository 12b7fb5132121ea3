package tarn_test

// Faults that users have met in other GPU systems, each restated for tarn.

import (
	"bytes"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"testing"
	"time"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/device/wgpu"
)

// placements follows a service's events, and fails the test if two live buffers ever overlap.
type placements struct {
	live, last map[string]tarn.Event // by number and by label
	largest    int64                 // page
}

func (f *fixture) watch() *placements {
	f.t.Helper()
	p := &placements{live: map[string]tarn.Event{}, last: map[string]tarn.Event{}}
	stop, err := f.svc.Observe(func(e tarn.Event) {
		id := fmt.Sprint(e.Buffer)
		switch e.Kind {
		case tarn.PageCreated, tarn.PageReserved:
			p.largest = max(p.largest, e.Size)
		case tarn.BufferReleased:
			delete(p.live, id)
		case tarn.BufferMoved:
			e.Label = p.live[id].Label
			delete(p.live, id)
			fallthrough
		case tarn.BufferAllocated:
			for _, o := range p.live {
				if o.Page == e.Page && o.Offset < e.Offset+e.Size && e.Offset < o.Offset+o.Size {
					f.t.Errorf("%+v overlaps %+v", e, o)
				}
			}
			p.live[id], p.last[e.Label] = e, e
		}
	})
	f.ok(err)
	f.t.Cleanup(stop)
	return p
}

func (p *placements) same(a, b string) bool {
	return p.last[a].Page == p.last[b].Page && p.last[a].Offset == p.last[b].Offset
}

func TestField01FailedAllocationLeavesTheServiceWorking(t *testing.T) {
	onBoth(t, func(t *testing.T, p platform) {
		f := p.start(t, hardware{maxBuffer: 64 * MiB}, tarn.Config{})
		a := f.filled(f.s, MiB, 1)
		_, err := f.s.Alloc(80 * MiB)
		f.is(err, tarn.ErrTooBig)
		if errors.Is(err, tarn.ErrOutOfMemory) {
			t.Errorf("%v is also out of memory", err)
		}
		f.holds(a, 1)
		b := f.alloc(f.s, MiB)
		f.ok(f.add(f.s, b, a, 1))
		f.holds(b, 2)
	})
}

func TestField02CleanupLeavesNoStalePageReference(t *testing.T) {
	onBoth(t, func(t *testing.T, p platform) {
		f := p.plain(t)
		var all []tarn.Buffer
		for i := range byte(8) {
			all = append(all, f.filled(f.s, 8*MiB, i+1))
		}
		second := f.stream("second")
		b := f.alloc(second, 8*MiB)
		f.ok(second.Copy(b, all[7]))
		f.release(all[:6]...)
		before := f.faults.Stats().LiveMainBytes
		f.cleanup()
		f.atMost("bytes after cleanup", f.faults.Stats().LiveMainBytes, before-8*MiB)
		x, y := f.filled(f.s, 8*MiB, 20), f.filled(f.s, 8*MiB, 21)
		for value, buffer := range map[byte]tarn.Buffer{7: all[6], 8: all[7], 20: x, 21: y} {
			f.holds(buffer, value)
		}
		f.holds(b, 8)
	})
}

func TestField03ReadAndWriteBindingsShareAPage(t *testing.T) {
	onBoth(t, func(t *testing.T, p platform) {
		f := p.plain(t)
		places := f.watch()
		a, b := f.filled(f.s, 4*KiB, 1, tarn.Label("a")), f.alloc(f.s, 4*KiB, tarn.Label("b"))
		f.equal("b's page", int64(places.last["b"].Page), int64(places.last["a"].Page))
		f.ok(f.add(f.s, b, a, 2))
		f.ok(f.add(f.s, a, b, 4))
		f.holds(a, 7)
		f.holds(b, 3)
	})
}

func TestField04ZeroSizeBindingIsHarmless(t *testing.T) {
	onBoth(t, func(t *testing.T, p platform) {
		f := p.plain(t)
		empty, neighbour := f.alloc(f.s, 0), f.filled(f.s, 256, 5)
		f.ok(f.s.Launch(f.kernel(invertSource), oneGroup, tarn.InOut(empty)))
		f.ok(f.s.Launch(f.kernel(invertSource), oneGroup, tarn.InOut(f.view(neighbour, 128, 0))))
		f.ok(f.add(f.s, empty, neighbour, 1))
		f.contains(empty, nil)
		f.release(empty)
		f.holds(neighbour, 5)
		f.equal("failed operations", f.report().Totals.Failed, 0)
	})
}

func TestField05PaddedSizesAreReusedInPersistentMemory(t *testing.T) {
	onBoth(t, func(t *testing.T, p platform) {
		f := p.plain(t)
		w := f.s.Window(tarn.Persistent)
		var first int64
		for round := range 100 {
			f.release(f.alloc(w, 1001), f.alloc(w, 4099), f.alloc(w, 65537))
			if round == 0 {
				first = f.report().Usage.Reserved
			}
			f.equal("reserved bytes", f.report().Usage.Reserved, first)
		}
		f.cleanup()
		f.equal("bytes after cleanup", f.faults.Stats().LiveMainBytes, 0)
	})
}

func TestField06ReuseFollowsACopyThroughAView(t *testing.T) {
	onBoth(t, func(t *testing.T, p platform) {
		f := p.plain(t)
		places, second := f.watch(), f.stream("second")
		b := f.alloc(second, MiB/2)
		a := f.filled(f.s, MiB, 7, tarn.Label("a"))
		f.ok(f.s.Sync(t.Context()))
		f.faults.Hold()
		f.ok(second.Copy(b, f.view(a, MiB/2, MiB/2)))
		f.release(a)
		next := f.filled(f.s, MiB, 9, tarn.Label("next"))
		f.ok(f.s.Flush())
		if !places.same("a", "next") {
			t.Error("the slice was not reused, so nothing was at stake")
		}
		f.faults.Release()
		f.holds(b, 7)
		f.holds(next, 9)
	})
}

func TestField07PendingReleaseIsNotOutOfMemory(t *testing.T) {
	// The first size reuses A's page. The second needs that page to be destroyed, and so has to wait.
	for _, size := range []int64{40 * MiB, 50 * MiB} {
		t.Run(shortSize(size), func(t *testing.T) {
			onBoth(t, func(t *testing.T, p platform) {
				f := p.start(t, hardware{}, tarn.Config{Budget: 64 * MiB})
				a, small := f.filled(f.s, 40*MiB, 3), f.alloc(f.s, 4*KiB)
				second := f.stream("second")
				f.faults.Hold()
				f.ok(f.add(second, small, a, 1))
				f.release(a)
				defer time.AfterFunc(50*time.Millisecond, f.faults.Release).Stop()
				next := f.filled(f.s, size, 9)
				f.faults.Release()
				f.holds(small, 4)
				f.holds(f.view(next, 0, MiB), 9)
			})
		})
	}
}

func TestField08GraphKeepsMemoryThatAnotherGraphShared(t *testing.T) {
	onBoth(t, func(t *testing.T, p platform) {
		f := p.plain(t)
		in, out, work := f.filled(f.s, 2*MiB, 1), f.alloc(f.s, 2*MiB), f.alloc(f.s, 2*MiB)
		through := func(n byte) func() {
			return func() { f.ok(errors.Join(f.add(f.s, work, in, n), f.add(f.s, out, work, n))) }
		}
		g, h := f.capture(f.s, through(2)), f.capture(f.s, through(10))
		f.release(work)
		f.ok(h.Release())
		f.cleanup()
		c := f.filled(f.s, 2*MiB, 99)
		f.ok(f.s.Replay(g))
		f.holds(out, 5)
		f.holds(c, 99)
		f.equal("live bytes with the graph", f.report().Usage.Live, 8*MiB)
		f.ok(g.Release())
		f.equal("live bytes without it", f.report().Usage.Live, 6*MiB)
		f.release(in, out, c)
		f.cleanup()
		f.equal("reserved bytes", f.report().Usage.Reserved, 0)
	})
}

func TestField09AbandonedCaptureLeaksNothing(t *testing.T) {
	onBoth(t, func(t *testing.T, p platform) {
		f := p.plain(t)
		x := f.filled(f.s, KiB, 1)
		before := f.report().Usage
		for range 20 {
			f.ok(f.s.PrepareCapture())
			f.release(f.alloc(f.s, 4*MiB))
			f.ok(f.s.BeginCapture())
			b := f.alloc(f.s, 4*MiB)
			f.spoil(f.s, b)
			f.ok(f.s.AbandonCapture())
			f.release(b)
		}
		f.cleanup()
		if after := f.report().Usage; after != before {
			t.Errorf("usage went from %v to %v", before, after)
		}
		g := f.capture(f.s, func() { f.ok(f.add(f.s, x, x, 1)) })
		f.ok(f.s.Replay(g))
		f.holds(x, 3)
	})
}

func TestField10IdlePageDoesNotBlockTheBudget(t *testing.T) {
	onBoth(t, func(t *testing.T, p platform) {
		f := p.start(t, hardware{}, tarn.Config{Budget: 32 * MiB})
		f.release(f.filled(f.s, 8*MiB, 1))
		f.alloc(f.s, 32*MiB)
		f.is(errorOf(f.s.Alloc(4*KiB)), tarn.ErrOutOfMemory)
		f.equal("peak reserved", f.report().Totals.PeakReserved, 32*MiB)
	})
}

func TestField11RelocationRacesWithAllocation(t *testing.T) {
	onBoth(t, func(t *testing.T, p platform) {
		f := p.plain(t)
		f.watch()
		var all []tarn.Buffer
		for i := range byte(64) {
			all = append(all, f.filled(f.s, 256*KiB, i))
		}
		for pair := range slices.Chunk(all, 2) {
			f.release(pair[0])
		}
		done := make(chan error, 1)
		go func() {
			got := make([]byte, 64*KiB)
			for i := range 1000 {
				want := bytes.Repeat([]byte{byte(i)}, len(got))
				b, err := tarn.Upload(f.s, want)
				err = errors.Join(err, f.s.ReadInto(t.Context(), got, b), b.Release())
				if err != nil || !bytes.Equal(got, want) {
					done <- errors.Join(fmt.Errorf("buffer %d read %s", i, runLengths(got)), err)
					return
				}
			}
			done <- nil
		}()
		for f.cleanup(); len(done) == 0; f.cleanup() {
			time.Sleep(time.Millisecond)
		}
		f.ok(<-done)
		for i := 1; i < len(all); i += 2 {
			f.holds(all[i], byte(i))
		}
		report := f.report()
		f.equal("buffers", report.Usage.Buffers, 32)
		f.equal("live bytes", report.Usage.Live, 8*MiB)
		if report.Totals.Moves == 0 {
			t.Error("nothing moved")
		}
	})
}

func TestField12UploadStagingIsBounded(t *testing.T) {
	onBoth(t, func(t *testing.T, p platform) {
		f := p.plain(t)
		b, data := f.alloc(f.s, MiB), make([]uint32, MiB/4)
		// While the device seems stuck, only the bound holds the writes back.
		f.faults.Hold()
		defer time.AfterFunc(300*time.Millisecond, f.faults.Release).Stop()
		for i := range uint32(1000) {
			data[0], data[len(data)-1] = i, ^i
			f.ok(f.s.Write(b, tarn.AsBytes(data)))
		}
		f.atMost("peak staging", f.report().Staging.Peak, 64*MiB)
		f.atMost("the backend's buffers", f.faults.Stats().LiveBuffers, 64)
		f.contains(b, tarn.AsBytes(data))
	})
}

func TestField13PlanRespectsTheBufferLimit(t *testing.T) {
	onBoth(t, func(t *testing.T, p platform) {
		f := p.start(t, hardware{maxBuffer: 16 * MiB}, tarn.Config{Budget: 96 * MiB})
		places := f.watch()
		workload := func() (all []tarn.Buffer) {
			for i := range byte(6) {
				all = append(all, f.filled(f.s, 6*MiB, i))
			}
			return all
		}
		end := f.svc.BeginDryRun()
		plan := f.plan(func() { f.release(workload()...) })
		end()
		f.ok(f.svc.UsePlan(plan))
		for i, b := range workload() {
			f.holds(b, byte(i))
		}
		f.atMost("the largest page", places.largest, 16*MiB)
		f.equal("planned bytes", plan.Reserved(), 36*MiB)
		f.equal("the backend's peak", f.faults.Stats().PeakMainBytes, plan.Reserved())
		f.equal("hits", f.report().Plan.Hits, 6)
	})
}

func TestField14FailedLaunchNeverPassesOffStaleData(t *testing.T) {
	onBoth(t, func(t *testing.T, p platform) {
		f := p.plain(t)
		second := f.stream("second")
		a, b, other := f.filled(f.s, 4*KiB, 1), f.filled(second, 4*KiB, 1), f.filled(f.s, 4*KiB, 6)
		f.spoil(f.s, a)
		f.ok(f.add(second, b, a, 0))
		for steps, buffer := range []tarn.Buffer{a, b} {
			data, err := second.Read(t.Context(), buffer)
			f.is(err, tarn.ErrCompile)
			if taint, ok := errors.AsType[*tarn.TaintError](err); !ok || data != nil || len(taint.Failures[0].Chain) != steps {
				t.Errorf("read %v with %v, want a taint %d steps from its cause", data, err, steps)
			}
		}
		f.holds(other, 6)
		f.ok(f.s.Write(a, make([]byte, 4*KiB)))
		f.holds(a, 0)
		f.is(f.s.Sync(t.Context(), b), tarn.ErrCompile)
	})
}

func TestField15NativeObjectsNeedNoGarbageCollector(t *testing.T) {
	onBoth(t, func(t *testing.T, p platform) {
		defer debug.SetGCPercent(debug.SetGCPercent(-1))
		f := p.plain(t)
		gpu, _ := f.inner.(*wgpu.Backend)
		src := f.filled(f.s, 4*KiB, 3)
		for i := range int64(10000) {
			// No two launches bind the same sizes, so a cache of bind groups that never forgot would keep growing.
			b, err := f.s.Alloc(4 * KiB)
			f.ok(err)
			f.ok(f.add(f.s, f.view(b, 0, 4+i%100*4), f.view(src, 0, 4+i/100*4), 1))
			f.release(b)
			if i%1000 == 0 && gpu != nil {
				f.atMost("bind groups", int64(gpu.Live().BindGroups), 5000)
				f.atMost("native buffers", int64(gpu.Live().Buffers), 128)
			}
		}
		f.holds(src, 3)
		totals := f.report().Totals
		f.equal("launches", totals.Launches, 10000)
		f.equal("failed operations", totals.Failed, 0)
		f.atMost("the backend's buffers", f.faults.Stats().LiveBuffers, 64)
	})
}

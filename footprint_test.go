package tarn_test

import (
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/dynamic"
)

func TestPeriodicCleanupReturnsASpikeFromAllThreeMemories(t *testing.T) {
	for name, layout := range map[string]tarn.Layout{"adaptive": {}, "largest": {Preset: dynamic.Largest}, "exclusive": {Preset: dynamic.ExclusiveClasses}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := onHost.start(t, hardware{}, tarn.Config{Layout: layout, CleanupInterval: time.Second, FlushDelay: time.Millisecond})
				idle, closed := f.stream("idle"), f.stream("closed")
				var spike []tarn.Buffer
				for _, s := range []*tarn.Stream{f.s, idle, closed, idle.Window(tarn.Dedicated)} {
					b := f.alloc(s, 8*MiB)
					f.ok(s.Write(b, make([]byte, 8*MiB)))
					f.ok(f.add(s, b, b, 1))
					f.holds(b, 1)
					spike = append(spike, b, f.alloc(s, KiB))
				}
				f.ok(closed.Close())
				f.release(spike...)
				if stats := f.faults.Stats(); stats.LiveMainBytes < 24*MiB {
					t.Fatalf("the spike has gone already: %+v", stats)
				}
				// Nothing calls the service meanwhile.
				time.Sleep(5 * time.Second)
				f.equal("the backend's buffers", f.faults.Stats().LiveBuffers, 0)
				f.equal("streams", int64(len(f.report().Streams)), 2)
			})
		})
	}
}

func TestPeriodicCleanupCompactsIdlePagesAndSparesBusyOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := onHost.start(t, hardware{}, tarn.Config{CleanupInterval: time.Second, FlushDelay: time.Millisecond})
		for range 20 {
			f.release(f.alloc(f.s, 64*MiB))
			time.Sleep(400 * time.Millisecond)
		}
		f.equal("pages created while busy", f.report().Totals.PagesCreated, 1)
		survivor := f.filled(f.s, MiB, 7)
		time.Sleep(5 * time.Second)
		f.atMost("bytes once idle", f.faults.Stats().LiveMainBytes, 8*MiB)
		f.holds(survivor, 7)
	})
}

func TestOneLargeRequestDoesNotSizeLaterPages(t *testing.T) {
	f := onHost.plain(t)
	f.release(f.alloc(f.s, 256*MiB))
	f.cleanup()
	f.alloc(f.s, MiB)
	f.atMost("reserved bytes", f.report().Usage.Reserved, 16*MiB)
}

func TestRelocationStallsNoOtherStream(t *testing.T) {
	onBoth(t, func(t *testing.T, p platform) {
		f := p.start(t, hardware{}, tarn.Config{Layout: tarn.Layout{Preset: dynamic.Largest}})
		other := f.stream("other")
		a, out := f.filled(f.s, MiB, 1), f.alloc(other, KiB)
		f.alloc(f.s, 3*MiB)
		// No batch finishes, so any call that waited for the copy would never return.
		f.faults.Hold()
		f.ok(f.add(other, a, a, 1))
		f.ok(f.s.PrepareCapture())
		f.equal("moves", f.report().Totals.Moves, 1)
		f.ok(f.add(other, out, a, 1))
		f.faults.Release()
		f.holds(out, 3)
	})
}

func TestThousandsOfSmallWeightsShareFewPages(t *testing.T) {
	onBoth(t, func(t *testing.T, p platform) {
		f := p.plain(t)
		var weights []tarn.Buffer
		for i := range int64(5000) {
			weights = append(weights, f.filled(f.s.Window(tarn.Persistent), 1000+i*7%9000, byte(i)))
		}
		report := f.report()
		f.atMost("pages", report.Totals.PagesCreated, 50)
		f.atMost("reserved bytes", report.Usage.Reserved, report.Usage.Live*6/5)
		for i := 0; i < len(weights); i += 97 {
			f.holds(weights[i], byte(i))
		}
	})
}

func TestMorePagesThanSixteenBitsStayDistinct(t *testing.T) {
	f, backend := onNull(t)
	pages := map[uint64]bool{}
	stop, err := f.svc.Observe(func(e tarn.Event) { pages[e.Page] = true })
	f.ok(err)
	var all []tarn.Buffer
	for range 70000 {
		b, err := f.s.Window(tarn.Dedicated).Alloc(1)
		all = append(all, b)
		if err != nil {
			t.Fatal(err)
		}
	}
	stop()
	f.equal("distinct pages", int64(len(pages)), 70000)
	f.release(all...)
	f.cleanup()
	f.equal("bytes left", backend.Counts().LiveMainBytes, 0)
}

// The fixture checks the backend's peak against the budget.
func TestBudgetHoldsAtTheBackendWhileBuffersMove(t *testing.T) {
	onBoth(t, func(t *testing.T, p platform) {
		const budget = 32 * MiB
		f := p.start(t, hardware{}, tarn.Config{Budget: budget})
		f.watch()
		streams, random := []*tarn.Stream{f.s, f.stream("b"), f.stream("c")}, rand.New(rand.NewPCG(1, 2))
		type marked struct {
			tarn.Buffer
			mark byte
		}
		var live []marked
		var total int64
		for i := range 400 {
			size, s := int64(KiB+random.IntN(64*KiB<<random.IntN(7))), streams[random.IntN(3)]
			for total+size > budget*6/10 {
				at := random.IntN(len(live))
				old := live[at]
				f.holds(f.view(old.Buffer, old.Size()-KiB, KiB), old.mark)
				f.release(old.Buffer)
				total, live[at], live = total-old.Size(), live[len(live)-1], live[:len(live)-1]
			}
			b := f.alloc(s, size)
			f.ok(s.Fill(f.view(b, size-KiB, KiB), byte(i)))
			live, total = append(live, marked{b, byte(i)}), total+size
		}
		if f.report().Totals.Moves == 0 {
			t.Error("nothing moved")
		}
	})
}

func TestDryRunReportsTheRealRunsPeak(t *testing.T) {
	run := func(f *fixture) tarn.Totals {
		random := rand.New(rand.NewPCG(3, 4))
		live := make([]tarn.Buffer, 40)
		for range 1000 {
			slot := &live[random.IntN(len(live))]
			_ = slot.Release() // it is the zero Buffer at first
			*slot = f.alloc(f.s, 1+random.Int64N(KiB<<random.IntN(15)))
		}
		return f.report().Totals
	}
	dry := onHost.start(t, hardware{capacity: 1}, tarn.Config{})
	dry.s.BeginDryRun()
	dry.equal("peak reserved", run(dry).PeakReserved, run(onHost.plain(t)).PeakReserved)
}

func TestDryRunDoesNotReachAnotherService(t *testing.T) {
	dry, f := onHost.plain(t), onHost.plain(t)
	end := dry.svc.BeginDryRun()
	f.stillWorks()
	// Ending twice must not end a later dry run.
	end()
	end()
	dry.svc.BeginDryRun()
	dry.filled(dry.s, KiB, 1)
	dry.equal("pages created", dry.report().Totals.PagesCreated, 0)
}

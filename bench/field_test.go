package bench

// Workloads on which tarn once refused what fitted, or reserved or created far too much. They need gigabytes, so they
// run on the null backend.

import (
	"errors"
	"math"
	"math/rand/v2"
	"sync"
	"testing"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/internal/formats/trace"
)

func (m *metered) atMost(t *testing.T, ratio float64) {
	t.Helper()
	t.Logf("reserved %.3f times the live peak, in %d buffers", m.ratio(), m.Counts().MainCreated)
	if m.ratio() > ratio {
		t.Errorf("that is above %.2f", ratio)
	}
}

// Goroutines take the trace's events in order, and each then runs beside the next. Only a release is waited for, by the
// allocations after it, so the live bytes are never above the trace's.
func TestFieldHOrdinaryChurnFitsItsBudgetFromAnyNumberOfGoroutines(t *testing.T) {
	tr := load(t, "churn")
	for _, goroutines := range []int{1, 8} {
		m := openMetered(t, tarn.Config{Budget: 3232 << 20})
		streams, buffers := m.streams(t, goroutines), make([]chan tarn.Buffer, len(tr.Allocs))
		var mu sync.Mutex // guards events, and the making of buffers' channels
		events := tr.Events
		next := func() (index int32, more bool, err error) {
			mu.Lock()
			defer mu.Unlock()
			for err == nil && len(events) > 0 {
				e := events[0]
				events = events[1:]
				switch e.Kind {
				case trace.KindAlloc:
					buffers[e.Index] = make(chan tarn.Buffer, 1)
					return e.Index, true, nil
				case trace.KindFree:
					err = m.release(<-buffers[e.Index])
				}
			}
			return 0, false, err
		}
		check(t, allAtOnce(goroutines, func(i int) error {
			for {
				index, more, err := next()
				if !more {
					return err
				}
				b, err := m.alloc(streams[i], tr.Allocs[index].Bytes)
				buffers[index] <- b
				if err != nil {
					return err
				}
			}
		}))
		if peak := m.reserved.peak.Load(); peak > 3232<<20 {
			t.Errorf("%d goroutines reserved %d bytes", goroutines, peak)
		}
	}
}

func TestFieldJSwitchingModelsReservesLittleMoreThanTheyNeed(t *testing.T) {
	switchModels := func(budget int64, largest float64) *metered {
		m := openMetered(t, tarn.Config{Budget: budget})
		s, random := newStream(t, m.service).Window(tarn.Persistent), rand.New(rand.NewPCG(1, 2))
		var sets [3][]tarn.Buffer
		for i := range 60 {
			set := &sets[i%len(sets)]
			for _, b := range *set {
				check(t, m.release(b))
			}
			*set = nil
			for range 60 {
				b, err := m.alloc(s, int64(4096*math.Pow(largest/4096, random.Float64())))
				check(t, err)
				*set = append(*set, b)
			}
		}
		return m
	}
	for _, largest := range []float64{1 << 20, 4 << 20, 16 << 20, 256 << 20} {
		m := switchModels(0, largest)
		m.atMost(t, 1.25)
		switchModels(m.live.peak.Load()*11/10, largest)
	}
}

// A cache that grows by copying outgrows each page that is made for it.
func TestFieldLCachesThatGrowByCopyingCreateLittleAndStayTight(t *testing.T) {
	for _, c := range []struct{ weights, caches, steps, token int64 }{
		{960 << 20, 48, 600, 16 << 10}, {256 << 20, 48, 3000, 4 << 10}, {0, 16, 4000, 8 << 10}, {1 << 30, 1, 5000, 64 << 10}, {0, 4, 3000, 64 << 10},
	} {
		m := openMetered(t, tarn.Config{})
		s, caches := newStream(t, m.service), make([]tarn.Buffer, c.caches)
		for range 30 {
			_, err := m.alloc(s, c.weights/30)
			check(t, err)
		}
		for step := int64(1); step <= c.steps; step++ {
			for i, old := range caches {
				var err error
				caches[i], err = m.alloc(s, step*c.token)
				if step > 1 {
					err = errors.Join(err, m.release(old))
				}
				check(t, err)
			}
		}
		m.atMost(t, 1.25)
		if created := m.Counts().MainCreated; created > c.caches*c.steps/40 {
			t.Errorf("%+v created %d buffers", c, created)
		}
	}
}

func TestFieldNParallelAllocationStaysTight(t *testing.T) {
	m := openMetered(t, tarn.Config{})
	check(t, m.allocateAtOnce(m.streams(t, 8), 1, 4000, 128))
	m.atMost(t, 1.25)
}

// Each cache's room must survive the others' moves, or they would move each other at every step.
func TestCachesThatGrowInTurnMoveLittleNearTheBudget(t *testing.T) {
	const budget, steps = 1 << 30, 1500
	for _, n := range []int64{1, 2, 4, 16, 48} {
		for _, percent := range []int64{50, 80, 95} {
			service := open(t, tarn.Config{Budget: budget, CleanupInterval: -1})
			s, caches, final := newStream(t, service), make([]tarn.Buffer, n), budget*percent/100
			for i := range caches {
				caches[i] = alloc(t, s, 0)
			}
			for step := int64(1); step <= steps; step++ {
				for i := range caches {
					var err error
					caches[i], err = s.Resize(caches[i], final/n*step/steps)
					check(t, err)
				}
			}
			all := totals(t, service)
			t.Logf("%d caches to %d%%: %.1f times moved, %.1f by way of the host", n, percent, float64(all.BytesMoved)/float64(final), float64(all.BytesSpilled)/float64(final))
			if all.BytesMoved > 10*final {
				t.Error("that is too much")
			}
		}
	}
}

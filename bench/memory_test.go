package bench

import (
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/internal/formats/trace"
)

// The figures here depend on no clock, so they are tests. Run them with -v for the table in docs/performance.md.

// repeatable leaves out the only thing that a clock drives.
var repeatable = tarn.Config{CleanupInterval: -1}

func bound(t *trace.Trace, oneStream, several float64) float64 {
	if len(t.Streams) > 1 {
		return several
	}
	return oneStream
}

func TestReservedMemoryStaysCloseToLiveMemory(t *testing.T) {
	var logSum, oneStream float64
	var headlineCreations int64
	for _, name := range allTraces(t) {
		tr, service := load(t, name), open(t, repeatable)
		p := newPlayer(t, service, name)
		var after [3]tarn.Totals
		for i := range after {
			check(t, pass(t, p))
			after[i] = totals(t, service)
		}
		var allocated int64
		for _, a := range tr.Allocs {
			allocated += a.Bytes
		}
		first, third := float64(after[0].PeakReserved)/float64(tr.PeakLive), float64(after[2].PeakReserved)/float64(tr.PeakLive)
		moved, churn := 100*float64(after[0].BytesMoved)/float64(allocated), after[2].PagesCreated-after[1].PagesCreated
		t.Logf("| %s | %.3f | %d | %.2f%% | %.3f | %d |", name, first, after[0].PagesCreated, moved, third, churn)
		if first > bound(tr, 1.12, 1.30) || moved > 3 || third > bound(tr, 1.15, 1.5) || churn > 10 {
			t.Errorf("%s is past a limit", name)
		}
		if len(tr.Streams) == 1 {
			logSum, oneStream = logSum+math.Log(first), oneStream+1
		}
		if slices.Contains(headline, name) {
			headlineCreations += after[0].PagesCreated
		}
	}
	const pyTorchCreations = 537
	mean := math.Exp(logSum / oneStream)
	t.Logf("geometric mean on one stream: %.3f; creations on the first five: %d", mean, headlineCreations)
	if mean > 1.06 || headlineCreations > pyTorchCreations*5/4 {
		t.Error("the mean or the creations are past their limit")
	}
}

func TestFixedShapeTrainingStopsCreating(t *testing.T) {
	for _, name := range []string{"resnet50-train", "vit-train"} {
		service := open(t, repeatable)
		var created int
		var atStep []int
		stop, err := service.Observe(func(e tarn.Event) {
			switch e.Kind {
			case tarn.PageCreated:
				created++
			case tarn.StepBegan:
				atStep = append(atStep, created)
			}
		})
		check(t, err)
		check(t, pass(t, newPlayer(t, service, name)))
		stop()
		if late := created - atStep[len(atStep)/2]; late != 0 {
			t.Errorf("%s creates %d buffers in its later half", name, late)
		}
	}
}

func TestEveryTraceFitsATenthAboveItsPeakAndIsRefusedBelowIt(t *testing.T) {
	for _, name := range allTraces(t) {
		for _, percent := range []int64{110, 99} {
			config := repeatable
			config.Budget = load(t, name).PeakLive * percent / 100
			service := open(t, config)
			err := newPlayer(t, service, name).Play(t.Context())
			if refused := errors.As(err, new(*tarn.OutOfMemoryError)); refused != (percent < 100) || !refused && err != nil {
				t.Errorf("%s at %d%%: %v", name, percent, err)
			}
			if peak := totals(t, service).PeakReserved; peak > config.Budget {
				t.Errorf("%s reserved %d with a budget of %d", name, peak, config.Budget)
			}
		}
	}
}

func TestManySmallOrIdleStreamsAddLittle(t *testing.T) {
	const name = "llama-decode"
	service := open(t, repeatable)
	for i := range 500 {
		s := newStream(t, service)
		if i%10 == 0 { // it was busy once
			check(t, alloc(t, s, 200<<20).Release())
		}
		alloc(t, s, 100)
	}
	check(t, pass(t, newPlayer(t, service, name)))
	if ratio := float64(totals(t, service).PeakReserved) / float64(load(t, name).PeakLive); ratio > 1.10 {
		t.Errorf("reserved %.3f times the live peak", ratio)
	}
}

// A cache that grows by copying outgrows each page that is made for it, and leaves a trail of small empty ones.
func TestCachesThatGrowByCopyingStayTight(t *testing.T) {
	service := open(t, repeatable)
	s := newStream(t, service)
	const weights, layers, steps, token = 960 << 20, 48, 600, 16 << 10
	for range 30 {
		alloc(t, s, weights/30)
	}
	var caches [layers]tarn.Buffer
	for step := int64(1); step <= steps; step++ {
		for i, old := range caches {
			caches[i] = alloc(t, s, step*token)
			if step > 1 {
				check(t, old.Release())
			}
		}
	}
	if ratio := float64(totals(t, service).PeakReserved) / (weights + layers*steps*token); ratio > 1.12 {
		t.Errorf("reserved %.3f times the live peak", ratio)
	}
}

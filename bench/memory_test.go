package bench

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"testing"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/null"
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

// pyTorchCreations is how many device buffers PyTorch's allocator creates, running the model of each recorded trace.
var pyTorchCreations = map[string]int64{
	"resnet50-train": 119, "gpt2-train-varlen": 180, "llama-decode": 62, "llama-lora-recompute": 87, "bert-serve-4streams": 89,
	"vit-train": 140, "convnext-train-varbatch": 140, "t5-train-varlen": 278, "bert-train-bf16-varlen": 186,
	"gpt2-generate-varbatch": 43, "deeplab-infer-varsize": 42, "moe-train": 144, "mixed-serve-3streams": 126,
	"mixed-serve-8streams": 204, "gat-train-sampled": 45, "qwen-long-decode": 120, "vision-threads-8streams": 163,
}

func percentOfAllocated(t *trace.Trace, bytes int64) float64 {
	var allocated int64
	for _, a := range t.Allocs {
		allocated += a.Bytes
	}
	return 100 * float64(bytes) / float64(allocated)
}

func TestReservedMemoryStaysCloseToLiveMemory(t *testing.T) {
	var logSum, oneStream float64
	for _, name := range slices.Sorted(maps.Keys(pyTorchCreations)) {
		tr, service := load(t, name), open(t, repeatable)
		p := newPlayer(t, service, name)
		var after [3]tarn.Totals
		for i := range after {
			check(t, pass(t, p))
			after[i] = totals(t, service)
		}
		first, third := float64(after[0].PeakReserved)/float64(tr.PeakLive), float64(after[2].PeakReserved)/float64(tr.PeakLive)
		moved, created, churn := percentOfAllocated(tr, after[0].BytesMoved), after[0].PagesCreated, after[2].PagesCreated-after[1].PagesCreated
		t.Logf("| %s | %.3f | %d | %d | %.2f%% | %.3f | %d |", name, first, created, pyTorchCreations[name], moved, third, churn)
		if first > bound(tr, 1.12, 1.15) || third > bound(tr, 1.15, 1.22) || moved > 3 || created > 2*pyTorchCreations[name] || float64(churn) > bound(tr, 10, 25) {
			t.Errorf("%s is past a limit", name)
		}
		if len(tr.Streams) == 1 {
			logSum, oneStream = logSum+math.Log(first), oneStream+1
		}
	}
	mean := math.Exp(logSum / oneStream)
	t.Logf("geometric mean on one stream: %.3f", mean)
	if mean > 1.04 {
		t.Error("the mean is past its limit")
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

// The log has the share of the allocated bytes that is moved, and in brackets the part that goes by way of the host.
func TestEveryTraceFitsABudgetJustAboveItsPeakAndIsRefusedBelowIt(t *testing.T) {
	for _, name := range allTraces(t) {
		tr, row := load(t, name), ""
		for _, permille := range []int64{900, 950, 990, 999, 1001} {
			config := repeatable
			config.Budget = tr.PeakLive * 1000 / permille
			service := open(t, config)
			err := newPlayer(t, service, name).Play(t.Context())
			if refused := errors.As(err, new(*tarn.OutOfMemoryError)); refused != (permille > 1000) || !refused && err != nil {
				t.Errorf("%s with a peak of %d‰ of the budget: %v", name, permille, err)
			}
			all := totals(t, service)
			if all.PeakReserved > config.Budget {
				t.Errorf("%s reserved %d with a budget of %d", name, all.PeakReserved, config.Budget)
			}
			if permille == 900 && pyTorchCreations[name] > 0 && (percentOfAllocated(tr, all.BytesMoved) > 3 || all.BytesSpilled > 0) {
				t.Errorf("%s works hard for room at 90%% of the budget: %+v", name, all)
			}
			if permille < 999 {
				row += fmt.Sprintf(" %.2f%% (%.2f%%) |", percentOfAllocated(tr, all.BytesMoved), percentOfAllocated(tr, all.BytesSpilled))
			}
		}
		t.Logf("| %s |%s", name, row)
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

// cheapPages declares what the CUDA backend does of its pages.
type cheapPages struct{ *null.Backend }

func (c cheapPages) Abilities() device.Abilities {
	return device.Abilities{Backend: c, PageGranule: 2 << 20, CheapPages: true}
}

func TestCheapPagesBuyTighterMemory(t *testing.T) {
	var means [2]float64
	for i, backend := range []func() device.Storage{
		func() device.Storage { return null.New(null.Options{}) },
		func() device.Storage { return cheapPages{null.New(null.Options{})} },
	} {
		var created int64
		for name := range pyTorchCreations {
			service := open(t, tarn.Config{Backend: backend(), CleanupInterval: -1})
			p := newPlayer(t, service, name)
			check(t, errors.Join(pass(t, p), pass(t, p), pass(t, p)))
			means[i] += math.Log(float64(totals(t, service).PeakReserved)/float64(load(t, name).PeakLive)) / float64(len(pyTorchCreations))
			created += totals(t, service).PagesCreated
		}
		t.Logf("after three passes the geometric mean is %.3f, with %d buffers created", math.Exp(means[i]), created)
	}
	if means[1] >= means[0] {
		t.Error("cheap pages gained nothing")
	}
}

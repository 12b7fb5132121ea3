package planner

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func mustPack(ctx context.Context, t failer, items []Item, opts Options) Packing {
	t.Helper()
	packing, err := Pack(ctx, items, opts)
	if err == nil {
		err = Verify(items, packing, opts)
	}
	if err == nil && len(items) <= 5000 {
		err = checkPacking(items, packing, opts)
	}
	if err != nil {
		t.Fatal(err)
	}
	return packing
}

func anyLimits(t *rapid.T, largestItem int64) Options {
	alignment := rapid.SampledFrom([]int64{1, 3, 4, 16}).Draw(t, "alignment")
	least := (largestItem/alignment + 1) * alignment
	return Options{Alignment: alignment, MaxBuffer: rapid.Int64Range(least, 8*least).Draw(t, "maxBuffer")}
}

func TestPackingsKeepWithinTheLimitsAndNeverOverlap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		items, opts := anyItems(60, 30, 100).Draw(t, "items"), anyLimits(t, 100)
		opts.Effort = rapid.SampledFrom([]Effort{Quick, Bounded, Exhaustive}).Draw(t, "effort")
		mustPack(afterWork(10_000_000), t, items, opts)
	})
}

func TestSearchAcrossBuffersStaysValidAndHelps(t *testing.T) {
	var quick, searched int64
	for seed := range uint64(20) {
		items := thinned(seeded(seed), cutTiling(seeded(seed), 150), 0.1)
		largest := slices.MaxFunc(items, func(a, b Item) int { return int(a.Size - b.Size) }).Size
		opts := Options{Alignment: 256, MaxBuffer: largest + int64(seed)<<14}
		searched += mustPack(afterWork(30_000_000), t, items, opts).Total
		opts.Effort = Quick
		quick += mustPack(t.Context(), t, items, opts).Total
	}
	if searched >= quick {
		t.Fatalf("%d bytes after searching, %d before", searched, quick)
	}
}

func TestNoBufferPassesTheDeviceLimit(t *testing.T) {
	items := slices.Repeat([]Item{{0, 1, 6 << 20}}, 6)
	got := mustPack(t.Context(), t, items, Options{Alignment: 256, MaxBuffer: 16 << 20})
	if want := []int64{12 << 20, 12 << 20, 12 << 20}; !slices.Equal(got.Buffers, want) {
		t.Fatalf("buffers %v, want %v", got.Buffers, want)
	}
}

func TestBoundedEffortEndsByItself(t *testing.T) {
	skipUnderRace(t)
	items := scattered(seeded(3), 40, 10)
	opts := Options{Alignment: 256, MaxBuffer: 1 << 20}
	first := mustPack(context.Background(), t, items, opts)
	if first.Total <= first.LowerBound+first.LowerBound/closeEnough {
		t.Fatal("the problem is too easy to use up the budget")
	}
}

func TestTheSameWorkGivesTheSamePacking(t *testing.T) {
	items := scattered(seeded(3), 300, 30)
	opts := Options{Alignment: 256, MaxBuffer: 4 << 20}
	first, again := mustPack(afterWork(150_000_000), t, items, opts), mustPack(afterWork(150_000_000), t, items, opts)
	if !reflect.DeepEqual(first, again) {
		t.Fatalf("totals %d and %d, or their places, differ", first.Total, again.Total)
	}
}

func TestExhaustiveEffortClosesTheGapThatBoundedLeaves(t *testing.T) {
	// Beside the large item, any waste in the tiling is below 0.1%.
	items := append(cutTiling(seeded(1), 100), Item{0, tilingSide, 1 << 32})
	opts := Options{Alignment: 256, MaxBuffer: 1 << 33}
	const least = 1<<32 + tilingCapacity
	if got := mustPack(t.Context(), t, items, opts); got.Total == least {
		t.Fatal("the first plan is optimal already")
	}
	opts.Effort = Exhaustive
	if got := mustPack(afterWork(ample), t, items, opts); got.Total != least || got.LowerBound != least {
		t.Fatalf("total %d, bound %d, want %d", got.Total, got.LowerBound, int64(least))
	}
}

func TestCancellingReturnsAValidPacking(t *testing.T) {
	skipUnderRace(t)
	items := scattered(seeded(1), 5000, 200)
	for _, work := range []int{0, 3_000_000, 200_000_000} {
		ctx := afterWork(work)
		mustPack(ctx, t, items, Options{Alignment: 256, MaxBuffer: 16 << 20, Effort: Exhaustive})
		if ctx.looks != -1 {
			t.Errorf("work %d: the context was left at %d, want -1: one look after its end", work, ctx.looks)
		}
	}
}

func TestTracesPackCloseToTheirPeak(t *testing.T) {
	// The planner does less well on these three, and must not get worse.
	harder := map[string]float64{"churn": 1.17, "gat-train-sampled": 1.043, "qwen-long-decode": 1.016}
	for _, path := range sharedFiles(t, "traces/*.csv.gz") {
		items := readTrace(t, path)
		got := mustPack(t.Context(), t, items, deviceLimits)
		if ratio := float64(got.Total) / float64(peakLive(items)); ratio > max(1.002, harder[stem(path)]) {
			t.Errorf("%s: total / peak live = %.4f", stem(path), ratio)
		}
	}
}

func TestSearchMendsTheCrowdedPartOfALongTrace(t *testing.T) {
	items := cutTiling(seeded(2), 200)
	for _, it := range scattered(seeded(2), 4000, 20) {
		items = append(items, Item{it.Lower + tilingSide, it.Upper + tilingSide, it.Size>>8 + 1})
	}
	if got := mustPack(t.Context(), t, items, deviceLimits); got.Total > tilingCapacity+tilingCapacity/closeEnough {
		t.Fatalf("total %d, want about %d", got.Total, tilingCapacity)
	}
}

func TestCachesThatGrowByCopyingPackCloseToTheirPeak(t *testing.T) {
	for _, c := range []struct{ caches, prompt, steps, maxBuffer int64 }{
		{48, 0, 200, 1 << 31}, {12, 100, 300, 1 << 31}, {64, 500, 50, 1 << 31}, {24, 0, 200, 32 << 20},
	} {
		var items []Item
		for i := range c.caches * c.steps {
			items = append(items, Item{i, i + c.caches + 1, (c.prompt + 1 + i/c.caches) << 14})
		}
		got := mustPack(afterWork(100_000_000), t, items, Options{Alignment: 256, MaxBuffer: c.maxBuffer})
		if ratio := float64(got.Total) / float64(peakLive(items)); ratio > 1.01 {
			t.Errorf("%+v: total / peak live = %.4f", c, ratio)
		}
	}
}

func TestCrowdsAndNestsWasteNothing(t *testing.T) {
	for name, items := range map[string][]Item{"crowd": crowd(100_000), "nest": nest(100_000), "nests": repeated(nest(1000), 100)} {
		if got := mustPack(t.Context(), t, items, Options{Alignment: 1, MaxBuffer: 1 << 30}); got.Total != peakLive(items) {
			t.Errorf("%s: total %d, want %d", name, got.Total, peakLive(items))
		}
	}
}

func TestFirstPlanMatchesPlainLargestFirst(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		items := scattered(seeded(rapid.Uint64().Draw(t, "seed")), 200, rapid.Int64Range(1, 200).Draw(t, "life"))
		for i := range items {
			items[i].Size = items[i].Size<<8 + int64(i) // no ties
		}
		got := mustPack(context.Background(), t, items, Options{Alignment: 1, MaxBuffer: MaxBytes, Effort: Quick})
		for i, want := range quadraticLargestFirst(items) {
			if got.Places[i].Offset != want {
				t.Fatalf("item %d is at %d, want %d", i, got.Places[i].Offset, want)
			}
		}
	})
}

func TestBadOptionsAreRefusedWithTheCause(t *testing.T) {
	for _, c := range []struct {
		opts Options
		want error
	}{
		{Options{Alignment: -1}, ErrInvalidOptions},
		{Options{Alignment: MaxBytes + 1}, ErrInvalidOptions},
		{Options{MaxBuffer: -1}, ErrInvalidOptions},
		{Options{Alignment: 256, MaxBuffer: 255}, ErrInvalidOptions},
		{Options{Effort: Exhaustive + 1}, ErrInvalidOptions},
		{Options{MaxBuffer: 299}, ErrItemTooLarge},
		{Options{Alignment: 256, MaxBuffer: 511}, ErrItemTooLarge},
	} {
		if _, err := Pack(t.Context(), []Item{{0, 1, 300}}, c.opts); !errors.Is(err, c.want) {
			t.Errorf("%+v: got %v, want %v", c.opts, err, c.want)
		}
	}
}

func TestSweepIsValid(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		items, opts := anyItems(150, 100, 100).Draw(t, "items"), anyLimits(t, 100)
		p := reduce(items, opts.Alignment)
		got := packing(p, sweep(p, largestFirst(p), opts.MaxBuffer/p.unit), p.peak, len(items))
		if err := checkPacking(items, got, opts); err != nil {
			t.Fatal(err)
		}
	})
}

func TestATangleOfLifetimesTakesLinearWork(t *testing.T) {
	items := scattered(seeded(1), 40_000, 40_000)
	s := newSolver(t.Context(), reduce(items, 1), MaxBytes)
	if limit := graceWork + (blockWork+100)*int64(len(items)); s.meter.work > limit {
		t.Errorf("work %d, want at most %d", s.meter.work, limit)
	}
	got := packing(s.problem, s.best, s.bound, len(items))
	if err := Verify(items, got, Options{}); err != nil || got.Total > got.LowerBound+got.LowerBound/10 {
		t.Errorf("total %d, bound %d, error %v", got.Total, got.LowerBound, err)
	}
}

func TestLittleWorkFollowsACancellation(t *testing.T) {
	p := reduce(scattered(seeded(1), 5000, 200), 1)
	for _, work := range []int{1_000_000, 50_000_000, 100_000_000} {
		ctx := afterWork(work)
		s := newSolver(ctx, p, MaxBytes)
		s.meter.work = 0
		s.improve(0, ample)
		noticed := s.meter.nextPoll - pollEvery
		if after := s.meter.work - noticed; !s.meter.ended || after > 1_000_000 {
			t.Errorf("ended %v, with %d more work", s.meter.ended, after)
		}
	}
	s := newSolver(afterWork(0), p, MaxBytes)
	s.meter.work, s.budget = 0, ample
	s.reorder(0)
	if s.meter.work > pollEvery {
		t.Errorf("a pass of first fit went on for %d work", s.meter.work)
	}
}

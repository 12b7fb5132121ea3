package planner

import (
	"context"
	"errors"
	"math"
	"runtime/debug"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

// countdown is a context that ends after a number of looks at it, so that a test
// can limit the work without a clock.
type countdown struct {
	context.Context
	looks int
}

func (c *countdown) Err() error {
	c.looks--
	if c.looks < 0 {
		return context.Canceled
	}
	return nil
}

func afterWork(work int) *countdown { return &countdown{context.Background(), work / pollEvery} }

// ample is far more work than any problem here needs.
const ample = 3_000_000_000

// skipUnderRace is for long computations on one goroutine, which the race
// detector makes ten times slower and can find nothing in.
func skipUnderRace(t *testing.T) {
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("too slow under the race detector")
	}
}

type failer interface {
	Helper()
	Fatal(args ...any)
}

func mustFit(ctx context.Context, t failer, items []Item, capacity int64) Layout {
	t.Helper()
	layout, err := Fit(ctx, items, capacity)
	if err == nil {
		err = checkLayout(items, layout)
	}
	if err != nil {
		t.Fatal(err)
	}
	return layout
}

func TestLayoutsNeverOverlap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		items := anyItems(80, 40, 1000).Draw(t, "items")
		capacity := rapid.Int64Range(0, 2*peakLive(items)).Draw(t, "capacity")
		layout := mustFit(afterWork(5_000_000), t, items, capacity)
		if layout.LowerBound < peakLive(items) {
			t.Fatalf("the bound, %d, is below the peak, %d", layout.LowerBound, peakLive(items))
		}
	})
}

// agreesWithBruteForce returns the least height.
func agreesWithBruteForce(t interface {
	failer
	Fatalf(format string, args ...any)
}, items []Item) int64 {
	t.Helper()
	least := leastHeight(items)
	if got := mustFit(afterWork(ample), t, items, 0); got.Height != least || !got.Optimal || got.Impossible {
		t.Fatalf("%v: minimising gave %+v, want height %d, optimal", items, got, least)
	}
	if got := mustFit(afterWork(ample), t, items, least); got.Height != least || got.Impossible {
		t.Fatalf("%v: capacity %d gave %+v, want a fit", items, least, got)
	}
	if least > 1 {
		if got := mustFit(afterWork(ample), t, items, least-1); got.Height != least || !got.Impossible {
			t.Fatalf("%v: capacity %d gave %+v, want impossible, with height %d", items, least-1, got, least)
		}
	}
	return least
}

func TestSmallProblemsAgreeWithBruteForce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		agreesWithBruteForce(t, anyItems(7, 6, 4).Draw(t, "items"))
	})
}

func TestSearchProvesHeightsAboveThePeak(t *testing.T) {
	skipUnderRace(t)
	proofs := 0
	for seed := range uint64(8000) {
		r := seeded(seed)
		items := thinned(r, brimful(r, 10+r.IntN(8), 5+r.Int64N(5)), float64(seed%2)/10)
		if agreesWithBruteForce(t, items) > peakLive(items) {
			proofs++
		}
	}
	if proofs < 20 {
		t.Fatalf("only %d problems needed more than their peak, too few to test the proofs", proofs)
	}
}

// Fit can reach a height by first fit or by fusing, which would hide a pruning
// rule that discards solutions. Here one plain descent has to find it.
func TestOneDescentIsComplete(t *testing.T) {
	for seed := range uint64(4000) {
		r := seeded(seed)
		items := thinned(r, brimful(r, 10+r.IntN(8), 5+r.Int64N(5)), float64(seed%3)/10)
		p := reduce(items, 1)
		least := leastHeight(items) / p.unit
		for ceiling, want := range map[int64]verdict{least - 1: refuted, least: solved} {
			s := newSearch(p, nil, &meter{ctx: t.Context(), limit: math.MaxInt64}, r)
			s.failures = math.MaxInt64
			list := make([]pending, len(p.blocks))
			for i, b := range p.blocks {
				list[i], s.priority[i] = pending{block: b, id: int32(i)}, 10*seeded(seed+uint64(i)).Float64()
			}
			if got := s.descend(list, ceiling); got != want {
				t.Fatalf("seed %d, ceiling %d: verdict %d, want %d", seed, ceiling, got, want)
			}
		}
	}
}

func TestPerfectTilingsFit(t *testing.T) {
	for seed := range uint64(6) {
		for name, items := range map[string][]Item{
			"cut":     cutTiling(seeded(seed), 450),
			"thinned": thinned(seeded(seed), cutTiling(seeded(seed), 450), 0.05),
			"swept":   sweptTiling(seeded(seed), 120, 14),
		} {
			if got := mustFit(afterWork(ample), t, items, tilingCapacity); got.Height > tilingCapacity {
				t.Errorf("%s, seed %d: height %d, want at most %d", name, seed, got.Height, tilingCapacity)
			}
		}
	}
}

func TestChallengingProblemsFitInAnyOrderAndDirection(t *testing.T) {
	for _, path := range sharedFiles(t, "plans/*.1048576.csv") {
		items := readProblem(t, path)
		for seed := range uint64(10) {
			if got := mustFit(afterWork(ample), t, disguised(items, seed), 1<<20); got.Height > 1<<20 {
				t.Errorf("%s, seed %d: height %d", stem(path), seed, got.Height)
			}
		}
	}
}

func TestAnImpossibleCapacityStillGetsALowLayout(t *testing.T) {
	got := mustFit(afterWork(ample), t, cutTiling(seeded(1), 200), tilingCapacity/2)
	if !got.Impossible || got.Height != tilingCapacity {
		t.Fatalf("impossible %v, height %d; want true, %d", got.Impossible, got.Height, tilingCapacity)
	}
}

func TestCancellingReturnsTheBestLayoutSoFar(t *testing.T) {
	items := scattered(seeded(1), 900, 100)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	first := mustFit(ended, t, items, 0)
	previous := first
	for _, work := range []int{0, 1_000_000, 30_000_000, 150_000_000} {
		ctx := afterWork(work)
		got := mustFit(ctx, t, items, first.LowerBound)
		if ctx.looks != -1 {
			t.Errorf("work %d: the context was left at %d, want -1: one look after its end", work, ctx.looks)
		}
		if got.Height > previous.Height || got.Optimal || got.Impossible {
			t.Errorf("work %d: height %d after %d, optimal %v, impossible %v", work, got.Height, previous.Height, got.Optimal, got.Impossible)
		}
		previous = got
	}
	if previous.Height == first.Height {
		t.Errorf("the search never improved on %d", first.Height)
	}
}

func TestExtremeTimesAndSizesDoNotOverflow(t *testing.T) {
	items := []Item{{math.MinInt64, math.MaxInt64, MaxBytes / 2}, {math.MinInt64, 0, MaxBytes/4 - 1}, {0, math.MaxInt64, MaxBytes / 4}}
	if got := mustFit(afterWork(ample), t, items, math.MaxInt64); got.Height != MaxBytes/4*3 {
		t.Fatalf("height %d, want %d", got.Height, int64(MaxBytes/4*3))
	}
}

func TestBadItemsAreRefusedWithTheCause(t *testing.T) {
	good := Item{0, 1, 1}
	for name, c := range map[string]struct {
		bad  Item
		want error
	}{
		"negative size":      {Item{0, 1, -1}, ErrInvalidItem},
		"backward lifetime":  {Item{1, 0, 1}, ErrInvalidItem},
		"one enormous size":  {Item{0, 1, math.MaxInt64}, ErrOverflow},
		"too much in total":  {Item{0, 1, MaxBytes}, ErrOverflow},
		"backward and empty": {Item{1, 0, 0}, ErrInvalidItem},
	} {
		items := []Item{good, c.bad}
		_, fitErr := Fit(t.Context(), items, 0)
		_, packErr := Pack(t.Context(), items, Options{Alignment: 256})
		for _, err := range []error{fitErr, packErr, Verify(items, Packing{}, Options{})} {
			var at *ItemError
			if !errors.Is(err, c.want) || !errors.As(err, &at) || at.Index != 1 {
				t.Errorf("%s: got %v, want %v at item 1", name, err, c.want)
			}
		}
	}
	if _, err := Fit(t.Context(), make([]Item, MaxItems+1), 0); !errors.Is(err, ErrTooManyItems) {
		t.Errorf("got %v, want %v", err, ErrTooManyItems)
	}
	if _, err := Fit(t.Context(), nil, -1); !errors.Is(err, ErrInvalidOptions) {
		t.Errorf("got %v, want %v", err, ErrInvalidOptions)
	}
}

package planner

import (
	"context"
	"errors"
	"math"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestVerifyAgreesWithThePairwiseCheck(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		items, opts := anyItems(200, 300, 40).Draw(t, "items"), anyLimits(t, 40)
		if len(items) == 0 {
			return
		}
		opts.Effort = Quick
		p := mustPack(context.Background(), t, items, opts)
		r := seeded(rapid.Uint64().Draw(t, "seed"))
		for range 20 {
			i := r.IntN(len(items))
			was := p.Places[i]
			p.Places[i] = p.Places[r.IntN(len(items))]
			p.Places[i].Offset += (r.Int64N(5) - 2) * opts.Alignment
			got, want := Verify(items, p, opts), checkPacking(items, p, opts)
			if (got == nil) != (want == nil) {
				t.Fatalf("Verify says %v, the pairwise check %v", got, want)
			}
			if got != nil {
				p.Places[i] = was
			}
		}
	})
}

func TestVerifyFindsAnOverlapAcrossManyDeadItems(t *testing.T) {
	// 10,000 items that are long gone lie between the two by address.
	for _, lowerFirst := range []int64{0, 1} {
		items := []Item{{2 - lowerFirst, 5, 20_000}, {1 + lowerFirst, 5, 1}}
		p := Packing{Buffers: []int64{20_000}, Total: 20_000, Places: []Place{{0, 0}, {0, 19_999}}}
		for i := range int64(10_000) {
			items, p.Places = append(items, Item{0, 1, 1}), append(p.Places, Place{0, 1 + i})
		}
		if err := Verify(items, p, Options{}); err == nil || !strings.Contains(err.Error(), "overlaps") {
			t.Errorf("got %v, want an overlap", err)
		}
	}
}

func TestVerifyNamesEachKindOfDamage(t *testing.T) {
	items := []Item{{0, 2, 10}, {1, 3, 16}, {2, 4, 32}, {0, 9, 0}}
	opts := Options{Alignment: 16, MaxBuffer: 64}
	sound := func() Packing {
		return Packing{Buffers: []int64{32, 32}, Places: []Place{{0, 0}, {0, 16}, {1, 0}, {NoBuffer, 0}}, Total: 64, LowerBound: 48}
	}
	if err := Verify(items, sound(), opts); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		damage func(p *Packing)
		want   string
	}{
		{func(p *Packing) { p.Places = p.Places[:3] }, "3 places for 4 items"},
		{func(p *Packing) { p.Buffers = make([]int64, 5) }, "5 buffers for 4 items"},
		{func(p *Packing) { p.Buffers[0] = -32 }, "not a positive multiple"},
		{func(p *Packing) { p.Buffers[0] = 33 }, "not a positive multiple"},
		{func(p *Packing) { p.Buffers[0] = 80 }, "the limit is 64"},
		{func(p *Packing) { p.Total = 48 }, "add up to 64"},
		{func(p *Packing) { p.LowerBound = 65 }, "lower bound"},
		{func(p *Packing) { p.Places[0].Buffer = 2 }, "does not exist"},
		{func(p *Packing) { p.Places[0].Buffer = NoBuffer }, "does not exist"},
		{func(p *Packing) { p.Places[0].Offset = -16 }, "inside buffer 0"},
		{func(p *Packing) { p.Places[0].Offset = math.MaxInt64 - 15 }, "inside buffer 0"},
		{func(p *Packing) { p.Places[2].Offset = 16 }, "inside buffer 1"},
		{func(p *Packing) { p.Places[0].Offset = 4 }, "not a multiple of 16"},
		{func(p *Packing) { p.Places[3].Buffer = 7 }, "it is empty"},
		{func(p *Packing) { p.Places[1].Offset = 0 }, "overlaps item 0"},
		{func(p *Packing) { p.Places[2].Buffer = 0 }, "overlaps item 1"},
	} {
		p := sound()
		c.damage(&p)
		if err := Verify(items, p, opts); !errors.Is(err, ErrInvalidPacking) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
	p := sound()
	p.Buffers = []int64{MaxBytes, MaxBytes}
	if err := Verify(items, p, Options{}); !errors.Is(err, ErrInvalidPacking) || !errors.Is(err, ErrOverflow) {
		t.Errorf("got %v, want an overflow", err)
	}
}

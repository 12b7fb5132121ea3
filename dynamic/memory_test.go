package dynamic_test

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/dynamic"
	"github.com/tarn/tarn/internal/core"
)

const (
	kib = 1 << 10
	mib = 1 << 20
)

// owner plays the stream and the device to a Memory. Its lists of pages and allocations are the model.
type owner struct {
	core.Supply
	t        *testing.T
	env      *core.Env
	memory   *dynamic.Memory
	pages    map[*core.Page]bool
	live     []*core.Allocation
	made     uint64
	attempts int // to move
	moves    int
	tight    bool
	noMoves  bool
}

func newOwner(t *testing.T, layout dynamic.Layout, align, maxPage int64) (o *owner, err error) {
	o = &owner{t: t, pages: map[*core.Page]bool{}}
	o.env = &core.Env{Supply: o, Align: align, MaxPage: maxPage, Relocate: true}
	o.memory, err = dynamic.New(layout, o.env)
	return o, err
}

func mustOwn(t *testing.T, layout dynamic.Layout, align, maxPage int64) *owner {
	t.Helper()
	o, err := newOwner(t, layout, align, maxPage)
	if err != nil {
		t.Fatal(err)
	}
	return o
}

func (o *owner) OverBudget(int64) bool { return o.tight }

func (o *owner) NewLazyPage(size int64) *core.Page {
	if size > o.env.MaxPage || size%o.env.Align != 0 {
		o.t.Fatalf("a page of %d bytes was asked for", size)
	}
	o.made++
	page := &core.Page{ID: o.made, Size: size}
	o.pages[page] = true
	return page
}

func (o *owner) Retire(page *core.Page) {
	if !o.pages[page] || slices.ContainsFunc(o.live, func(a *core.Allocation) bool { return a.Page == page }) {
		o.t.Fatalf("page %d was retired twice, or in use", page.ID)
	}
	delete(o.pages, page)
}

func (o *owner) relocate(reason core.Reason) {
	for _, p := range o.memory.OutdatedPages() {
		e := o.memory.PlanEvacuation(p.Page, reason)
		if e == nil {
			continue
		}
		o.attempts += min(len(e.Moves), 1)
		if o.noMoves && len(e.Moves) > 0 {
			e.Undo(o)
			continue
		}
		for _, m := range e.Moves {
			m.Allocation.Page, m.Allocation.Offset = m.Page, m.Offset
			o.moves++
		}
		o.memory.Commit(e)
		o.Retire(e.Page)
	}
}

func (o *owner) want(size int64) (core.Want, error) {
	for _, reason := range []core.Reason{core.MemoryWanted, core.ArenaFull} {
		if o.memory.RelocationDue(reason, size) {
			o.relocate(reason)
		}
	}
	return o.memory.Want(size)
}

func (o *owner) alloc(size int64) (*core.Allocation, error) {
	a := &core.Allocation{Size: size}
	if !o.memory.Reserve(a) {
		want, err := o.want(size)
		if err != nil {
			return nil, err
		}
		if want.Min < size || want.Size < want.Min {
			o.t.Fatalf("%d bytes want %+v", size, want)
		}
		page := o.NewLazyPage([]int64{want.Min, want.Size}[o.made%2])
		want.Pool.Grow(page, a)
	}
	o.live = append(o.live, a)
	return a, nil
}

func (o *owner) must(size int64) *core.Allocation {
	o.t.Helper()
	a, err := o.alloc(size)
	if err != nil {
		o.t.Fatal(err)
	}
	return a
}

func (o *owner) release(a *core.Allocation) {
	o.live = slices.DeleteFunc(o.live, func(b *core.Allocation) bool { return a == b })
	a.Page.Pool.Release(a)
}

func (o *owner) check() {
	var want, got core.Usage
	for i, a := range o.live {
		want.Add(core.Usage{Buffers: 1, Live: a.Size, Padding: core.AlignUp(a.Size, o.env.Align) - a.Size})
		if !o.pages[a.Page] || a.Offset%o.env.Align != 0 || a.Offset+a.Size > a.Page.Size {
			o.t.Fatalf("%d bytes lie at %d in page %d", a.Size, a.Offset, a.Page.ID)
		}
		for _, b := range o.live[:i] {
			if a.Page == b.Page && a.Offset < b.Offset+b.Size && b.Offset < a.Offset+a.Size {
				o.t.Fatalf("two allocations overlap in page %d", a.Page.ID)
			}
		}
	}
	for page := range o.pages {
		want.Reserved += page.Size
	}
	var free int64
	for _, pool := range o.memory.Report(core.Full) {
		got.Add(pool.Usage)
		if pool.Kind == "sliced" && pool.Cap > 0 && pool.Usage.Reserved > pool.Cap {
			o.t.Fatalf("a pool is past its cap: %v", pool)
		}
		for _, page := range pool.Pages {
			for _, block := range page.Blocks {
				if block.Free {
					free += block.Size
				}
			}
		}
	}
	if got != want || free != want.Reserved-want.Live-want.Padding {
		o.t.Fatalf("usage is %+v with %d in free blocks, want %+v", got, free, want)
	}
}

func TestPoolsAgreeWithAModelOfPagesAndAllocations(t *testing.T) {
	for name, layout := range map[string]dynamic.Layout{
		"adaptive": {}, "largest": {Preset: dynamic.Largest}, "exclusive": {Preset: dynamic.ExclusiveClasses}, "sub-slices": {Preset: dynamic.SubSlices},
		"list": {Pools: []dynamic.Pool{
			{Kind: dynamic.Sliced, PageSize: 64*kib + 1, MaxAlloc: 30 * kib, Cap: 130 * kib}, {Kind: dynamic.Sliced, PageSize: mib, MaxAlloc: 100 * kib},
			{Kind: dynamic.Exclusive, MaxAlloc: 3 * mib}, {Kind: dynamic.Direct, Cap: 64 * mib},
		}},
	} {
		for seed := range uint64(6) {
			t.Run(fmt.Sprint(name, " seed ", seed), func(t *testing.T) {
				random := rand.New(rand.NewPCG(seed, 0))
				o := mustOwn(t, layout, []int64{4, 32, 256}[seed%3], []int64{5*mib + 256, 511 * mib}[seed%2])
				for i := range 2500 {
					o.tight, o.noMoves = random.IntN(4) == 0, random.IntN(4) == 0
					switch n := random.IntN(100); {
					case n < 50 && len(o.live) < 50 || len(o.live) == 0:
						o.must(1 + random.Int64N(min(o.env.MaxPage, 1<<random.IntN(20+i/250))))
					case n < 94:
						// What was just released fits again without a new page, unless its pool is outdated or was a spill.
						a := o.live[random.IntN(len(o.live))]
						o.release(a)
						if n < 60 && name != "largest" && name != "list" {
							if made := o.made; o.must(a.Size) != nil && o.made != made {
								t.Fatalf("%d bytes were released and then needed a new page", a.Size)
							}
						}
					case n < 97:
						o.relocate(core.Reason(random.IntN(4)))
					default:
						o.memory.Cleanup(core.Cleanup(random.IntN(2)))
					}
					o.check()
				}
				for len(o.live) > 0 {
					o.release(o.live[0])
				}
				o.memory.Cleanup(core.Explicit)
				if len(o.pages) > 0 {
					t.Errorf("%d pages are left", len(o.pages))
				}
			})
		}
	}
}

func TestBadLayoutIsRefusedWithItsCause(t *testing.T) {
	one := func(p dynamic.Pool) dynamic.Layout { return dynamic.Layout{Pools: []dynamic.Pool{p}} }
	direct := []dynamic.Pool{{Kind: dynamic.Direct}}
	for cause, layout := range map[string]dynamic.Layout{
		"no layout preset":         {Preset: 4},
		"both a preset and a list": {Preset: dynamic.Largest, Pools: direct},
		"has 0 pools":              {Pools: []dynamic.Pool{}},
		"has 255 pools":            {Pools: slices.Repeat(direct, 255)},
		"no kind":                  one(dynamic.Pool{}),
		"negative":                 one(dynamic.Pool{Kind: dynamic.Direct, Cap: -1}),
		"largest buffer":           one(dynamic.Pool{Kind: dynamic.Sliced, PageSize: mib + 1}),
		"overflows":                one(dynamic.Pool{Kind: dynamic.Direct, Cap: math.MaxInt64}),
		"only a sliced pool":       one(dynamic.Pool{Kind: dynamic.Direct, PageSize: kib}),
		"exclusive pool cannot":    one(dynamic.Pool{Kind: dynamic.Exclusive, Cap: kib}),
		"no page size":             one(dynamic.Pool{Kind: dynamic.Sliced}),
		"more than its page":       one(dynamic.Pool{Kind: dynamic.Sliced, PageSize: kib, MaxAlloc: kib + 1}),
		"cap of 0 pages":           one(dynamic.Pool{Kind: dynamic.Sliced, PageSize: kib, Cap: 512}),
		"cap of 65536 pages":       one(dynamic.Pool{Kind: dynamic.Sliced, PageSize: kib, Cap: 65536 * kib}),
	} {
		if _, err := newOwner(t, layout, 256, mib); !errors.Is(err, core.ErrInvalid) || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %s", err, cause)
		}
	}
	mustOwn(t, dynamic.Layout{Pools: slices.Repeat([]dynamic.Pool{{Kind: dynamic.Sliced, PageSize: kib, Cap: 65535 * kib}}, 254)}, 256, mib)
}

func TestExclusiveClassesRiseGeometricallyToTheLargestPage(t *testing.T) {
	// With this largest page each class is twice the last, but for truncation.
	pools := mustOwn(t, dynamic.Layout{Preset: dynamic.ExclusiveClasses}, 256, 32*kib<<23).memory.Report(core.Summary)
	if len(pools) != 24 {
		t.Fatalf("there are %d classes", len(pools))
	}
	for i, pool := range pools {
		if pool.MaxAlloc != 32*kib<<i {
			t.Errorf("class %d accepts %d bytes", i, pool.MaxAlloc)
		}
	}
}

// fullArena has a live allocation in pools of 64 page sizes.
func fullArena(t *testing.T) *owner {
	o := mustOwn(t, dynamic.Layout{Preset: dynamic.Largest}, 256, 1024*mib)
	for i := range int64(64) {
		o.must((2*i + 1) * mib)
	}
	if pools := len(o.memory.Report(core.Summary)); pools != 1+64 || o.moves != 0 {
		t.Fatalf("there are %d pools after %d moves", pools, o.moves)
	}
	return o
}

func TestFullArenaRelocatesIntoNewPages(t *testing.T) {
	o := fullArena(t)
	o.must(200 * mib)
	o.check()
	if pools := len(o.memory.Report(core.Summary)); pools != 1+2 || o.moves != 63 {
		t.Errorf("there are %d pools after %d moves", pools, o.moves)
	}
}

func TestFullArenaRefusesOnlyWhileNothingCanMove(t *testing.T) {
	o := fullArena(t)
	o.noMoves, o.tight = true, true
	if _, err := o.alloc(200 * mib); !errors.Is(err, device.ErrOutOfMemory) || !strings.Contains(err.Error(), "64 different sizes") {
		t.Fatalf("got %v", err)
	}
	o.check()
	o.noMoves = false
	o.must(200 * mib)
	o.check()
}

func TestFruitlessRelocationUnderPressurePausesUntilThePagesChange(t *testing.T) {
	o := mustOwn(t, dynamic.Layout{Preset: dynamic.Largest}, 256, 1024*mib)
	o.must(mib)
	o.must(3 * mib)
	o.noMoves, o.tight = true, true
	for range 3 {
		if _, err := o.want(3 * mib); err != nil || o.attempts != 1 {
			t.Fatalf("%d moves were attempted (%v)", o.attempts, err)
		}
	}
	o.noMoves = false
	o.must(3 * mib)
	o.must(3 * mib)
	if o.moves != 1 {
		t.Errorf("%d allocations moved", o.moves)
	}
}

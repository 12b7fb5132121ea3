package persistent_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/persistent"
)

const alignment = 256

// rig is a memory with the pages that it has been given and has not retired.
type rig struct {
	core.Supply
	*persistent.Memory
	pages map[*core.Page]bool
}

func newRig(setting core.Persistence) *rig {
	r := &rig{pages: map[*core.Page]bool{}}
	r.Memory = persistent.New(&core.Env{Supply: r, Align: alignment, MaxPage: 1 << 30, Persistence: setting})
	return r
}

func (r *rig) Retire(p *core.Page) { delete(r.pages, p) }

func (r *rig) alloc(mode core.Mode, size int64) *core.Allocation {
	a := &core.Allocation{Size: size, Mode: mode}
	if mode == core.Dedicated || !r.Reserve(a) {
		want := r.Want(mode, size)
		p := &core.Page{Size: want.Size}
		r.pages[p] = true
		want.Pool.Grow(p, a)
	}
	if mode == core.Persistent {
		r.Placed(a)
	}
	return a
}

func release(a *core.Allocation) { a.Page.Pool.Release(a) }

func TestLiveSlicesStayApartInPagesThatExist(t *testing.T) {
	random, r := rand.New(rand.NewPCG(1, 0)), newRig(core.PersistenceEnabled)
	var live []*core.Allocation
	for range 3000 {
		switch choice := random.IntN(20); {
		case choice == 0:
			r.Cleanup()
		case choice < 11 && len(live) > 0:
			i := random.IntN(len(live))
			release(live[i])
			live = slices.Delete(live, i, i+1)
		default:
			a := r.alloc(core.Persistent, 1000<<random.IntN(14))
			overlaps := func(b *core.Allocation) bool {
				return a.Page == b.Page && a.Offset < b.Offset+b.Size && b.Offset < a.Offset+a.Size
			}
			if a.Offset%alignment != 0 || a.Offset+a.Size > a.Page.Size || slices.ContainsFunc(live, overlaps) {
				t.Fatalf("%d bytes at %d in a page of %d are misplaced", a.Size, a.Offset, a.Page.Size)
			}
			live = append(live, a)
		}
		if slices.ContainsFunc(live, func(a *core.Allocation) bool { return !r.pages[a.Page] }) {
			t.Fatal("a live slice lies in a retired page")
		}
	}
	for _, a := range live {
		release(a)
	}
	r.Cleanup()
	if usage := r.Report(core.Summary)[0].Usage; len(r.pages) != 0 || usage != (core.Usage{}) {
		t.Errorf("%d pages are left, with the usage %+v", len(r.pages), usage)
	}
}

func TestSmallRequestsSharePagesAndReuseTheirSlices(t *testing.T) {
	r := newRig(core.PersistenceEnabled)
	for range 100 {
		r.alloc(core.Persistent, 1000)
	}
	for range 10_000 {
		release(r.alloc(core.Persistent, 1000))
	}
	if len(r.pages) > 2 {
		t.Errorf("101 small slices took %d pages", len(r.pages))
	}
}

func TestADedicatedPageGoesWithItsAllocation(t *testing.T) {
	r := newRig(core.PersistenceEnabled)
	first, second := r.alloc(core.Dedicated, 1000), r.alloc(core.Dedicated, 1000)
	release(first)
	if len(r.pages) != 1 || !r.pages[second.Page] || second.Page.Size != 1024 {
		t.Errorf("%d pages are left, and the live one has %d bytes", len(r.pages), second.Page.Size)
	}
}

func TestTheSettingDecidesWhichModeServes(t *testing.T) {
	const auto, kept, dedicated = core.Auto, core.Persistent, core.Dedicated
	for setting, want := range map[core.Persistence][4]core.Mode{
		core.PersistenceEnabled:   {auto, auto, kept, dedicated},
		core.PersistenceSizeMatch: {auto, kept, kept, dedicated},
		core.PersistenceDisabled:  {auto, auto, auto, dedicated},
		core.PersistenceEnforced:  {kept, kept, kept, dedicated},
	} {
		const known, unknown = 1000, 5000
		r := newRig(setting)
		r.alloc(kept, known)
		got := [...]core.Mode{r.Serves(auto, unknown), r.Serves(auto, known), r.Serves(kept, unknown), r.Serves(dedicated, known)}
		if got != want {
			t.Errorf("setting %d serves with %v, want %v", setting, got, want)
		}
	}
}

func TestASizeMatchesOnlyWhileAPageThatHeldItRemains(t *testing.T) {
	r := newRig(core.PersistenceSizeMatch)
	release(r.alloc(core.Persistent, 1000))
	before := r.Serves(core.Auto, 1000)
	r.Cleanup()
	if after := r.Serves(core.Auto, 1000); before != core.Persistent || after != core.Auto {
		t.Errorf("the size is served in mode %d with its page, and in %d without", before, after)
	}
}

func TestReleasedNeighboursServeALargerRequest(t *testing.T) {
	r := newRig(core.PersistenceEnabled)
	first, second := r.alloc(core.Persistent, 1024), r.alloc(core.Persistent, 1024)
	r.alloc(core.Persistent, 1024)
	release(first)
	release(second)
	if a := r.alloc(core.Persistent, 2048); a.Page != first.Page || a.Offset != 0 {
		t.Errorf("the request went to offset %d, with %d pages", a.Offset, len(r.pages))
	}
}

func TestALargePageServesOnlyRequestsThatNearlyFillIt(t *testing.T) {
	const page = 32 << 20
	for size, reused := range map[int64]bool{page: true, page / 100 * 98: true, page / 100 * 90: false, 1000: false} {
		r := newRig(core.PersistenceEnabled)
		first := r.alloc(core.Persistent, page)
		release(first)
		if got := r.alloc(core.Persistent, size).Page == first.Page; got != reused {
			t.Errorf("%d bytes took the empty page: %t", size, got)
		}
	}
}

package dynamic

import (
	"cmp"
	"slices"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/heap"
)

const (
	arenaSlots      = 64
	arenaFirstPage  = 2 << 20
	arenaStep       = 1 << 20
	arenaSmallAlloc = 64 << 10
	arenaSmallPage  = 8 << 20
)

func arenaSmallPool(env *core.Env) pool {
	page := min(arenaSmallPage, env.MaxPage)
	small := newSliced(Pool{PageSize: page, MaxAlloc: min(arenaSmallAlloc, page)}, env)
	small.nearPage = false
	return small
}

func newArena(env *core.Env) *arena {
	a := &arena{env: env}
	a.current = a.poolOf(min(arenaFirstPage, env.MaxPage))
	return a
}

// arena has pages of one size, which grows to fit the largest request. Pools of earlier sizes are outdated: they
// serve no new requests, and go as they empty.
type arena struct {
	env      *core.Env
	current  *sliced
	outdated []*sliced
	// relieved is the state in which it last relocated ahead of need.
	relieved arenaState
}

type arenaState struct{ current, pools, outdated, pinned int }

func (a *arena) poolOf(pageSize int64) *sliced {
	return newSliced(Pool{PageSize: pageSize, MaxAlloc: pageSize}, a.env)
}

func (a *arena) accepts(int64) bool { return true }
func (a *arena) full() bool         { return false }

func (a *arena) place(alloc *core.Allocation) bool {
	a.dropEmpty()
	return a.current.place(alloc)
}

func (a *arena) dropEmpty() {
	a.outdated = slices.DeleteFunc(a.outdated, func(s *sliced) bool {
		s.cleanup(core.Explicit)
		return s.heap.Pages == 0
	})
}

func (a *arena) want(size int64) (core.Want, error) {
	if size <= a.current.PageSize {
		return a.current.want(size)
	}
	if len(a.outdated) == arenaSlots-1 {
		return core.Want{}, core.Errorf(device.ErrOutOfMemory, "pages of %d different sizes hold buffers that cannot move", arenaSlots)
	}
	page := min(core.AlignUp(core.AlignUp(size+arenaStep, arenaStep), a.env.Align), a.env.MaxPage)
	return core.Want{Min: page, Size: page, Pool: a}, nil
}

// Grow makes a larger page size current. It does so only now that it has a page, so a refusal changes nothing.
func (a *arena) Grow(page *core.Page, alloc *core.Allocation) {
	a.outdated, a.current = append(a.outdated, a.current), a.poolOf(page.Size)
	a.current.heap.Grow(page, alloc)
	a.dropEmpty()
}

func (a *arena) relocationDue(reason core.Reason, size int64) bool {
	if reason == core.ArenaFull {
		return size > a.current.PageSize && len(a.outdated) == arenaSlots-1
	}
	if !a.env.Supply.OverBudget(2 * a.current.PageSize) {
		return false
	}
	// Relocating ahead of need is likely to be as fruitless as the last time while the pages are the same, so it pauses
	// until they change.
	state := arenaState{current: a.current.heap.Pages, pools: len(a.outdated)}
	for _, p := range a.outdatedPages() {
		state.outdated++
		state.pinned += min(int(p.Page.Pins.Load()), 1)
	}
	changed := state != a.relieved
	a.relieved = state
	return changed
}

func (a *arena) outdatedPages() (pages []core.PageInfo) {
	for _, s := range a.outdated {
		pages = s.heap.AppendPages(pages)
	}
	slices.SortStableFunc(pages, func(x, y core.PageInfo) int { return cmp.Compare(x.Used, y.Used) })
	return pages
}

func (a *arena) planEvacuation(p *core.Page, reason core.Reason) *heap.Evacuation {
	grow := func(int64) *core.Page {
		if reason == core.MemoryWanted {
			return nil
		}
		return a.env.Supply.NewLazyPage(a.current.PageSize)
	}
	for _, s := range a.outdated {
		if e := s.heap.PlanEvacuation(p, a.current.heap, a.env.Supply, grow); e != nil {
			return e
		}
	}
	return nil
}

func (a *arena) cleanup(kind core.Cleanup) {
	a.dropEmpty()
	a.current.cleanup(kind)
}

func (a *arena) describe(reports []core.PoolReport, detail core.Detail) []core.PoolReport {
	reports = a.current.describe(reports, detail)
	for _, s := range a.outdated {
		reports = s.describe(reports, detail)
		reports[len(reports)-1].Kind = "outdated"
	}
	return reports
}

package dynamic

import (
	"cmp"
	"slices"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/core"
)

const (
	arenaSlots      = 64
	arenaFirstPage  = 2 << 20
	arenaStep       = 1 << 20
	arenaSmallAlloc = 64 << 10
	arenaSmallPage  = 8 << 20
)

func largestPools(env *core.Env) []pool {
	page := min(arenaSmallPage, env.MaxPage)
	small := newSliced(Pool{PageSize: page, MaxAlloc: min(arenaSmallAlloc, page)}, env)
	small.nearPage = false
	a := &arena{env: env}
	a.current = a.poolOf(min(arenaFirstPage, env.MaxPage))
	return []pool{small, a}
}

// arena has pages of one size, which grows to fit the largest request. Pools of earlier sizes are outdated: they
// serve nothing, and go as they empty.
type arena struct {
	env      *core.Env
	current  *sliced
	outdated []*sliced
	// stuck is the state in which relieve last moved nothing.
	stuck arenaState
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
	if a.env.Tight(2 * a.current.PageSize) {
		a.relieve()
	}
	if size <= a.current.PageSize {
		return a.current.want(size)
	}
	if len(a.outdated) == arenaSlots-1 {
		if a.relocate(core.ArenaFull); len(a.outdated) == arenaSlots-1 {
			return core.Want{}, core.Errorf(device.ErrOutOfMemory,
				"pages of %d different sizes hold buffers that cannot move", arenaSlots)
		}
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

// relieve relocates ahead of need. It is likely to be as fruitless as the last time while the pages are the same, so
// it pauses until they change. A relocation that stands between a request and an error never pauses.
func (a *arena) relieve() {
	state := arenaState{current: a.current.heap.Pages, pools: len(a.outdated)}
	for _, p := range a.candidates() {
		state.outdated++
		state.pinned += min(int(p.Page.Pins.Load()), 1)
	}
	if state == a.stuck {
		return
	}
	if a.stuck = state; a.relocate(core.MemoryWanted) {
		a.stuck = arenaState{}
	}
}

type candidate struct {
	core.PageInfo
	pool *sliced
}

// candidates lists the outdated pages, those with the fewest live bytes first.
func (a *arena) candidates() (pages []candidate) {
	for _, s := range a.outdated {
		for _, info := range s.heap.AppendPages(nil) {
			pages = append(pages, candidate{info, s})
		}
	}
	slices.SortStableFunc(pages, func(x, y candidate) int { return cmp.Compare(x.Used, y.Used) })
	return pages
}

// relocate reports whether it emptied any page.
func (a *arena) relocate(reason core.Reason) (emptied bool) {
	if !a.env.Relocate {
		return false
	}
	grow := func(int64) *core.Page {
		if reason == core.MemoryWanted {
			return nil
		}
		// A refusal leaves the page in place, which is all that the error could say.
		page, _ := a.env.Supply.NewPage(a.current.PageSize, core.Lazy)
		return page
	}
	for _, p := range a.candidates() {
		if p.pool.heap.Evacuate(p.Page, a.current.heap, a.env.Supply, grow) {
			a.env.Supply.Retire(p.Page)
			emptied = true
		}
	}
	a.dropEmpty()
	return emptied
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

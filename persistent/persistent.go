// Package persistent is one stream's persistent and dedicated memory, for weights and other long-lived buffers.
// Neither ever moves.
//
// Programs reach it through tarn.Stream.Window. [Memory] is a plain state machine for tarn's stream actors, and
// cannot be built from outside tarn.
package persistent

import (
	"cmp"
	"slices"

	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/heap"
)

// What is free on a page of persistent buffers is stranded, so there must be little of it.
const (
	// Requests of up to maxShared bytes share pages, since a device buffer costs far more to create than they do to
	// hold. Such a page is a fraction of its pool, so that the pages are few and the last one's unused end is small.
	maxShared    = 4 << 20
	minPage      = 256 << 10
	maxPage      = 64 << 20
	pageFraction = 8
	// No request takes a page that is larger than the one that it wants by more than this fraction.
	wasteFraction = 32
)

// Memory is two heaps of persistent buffers, and the dedicated ones.
type Memory struct {
	env          *core.Env
	small, large *heap.Heap
	dedicated    dedicated
	// sizes has the pages that have held each padded size. It is kept only for [core.PersistenceSizeMatch].
	sizes map[int64][]*core.Page
}

// New returns an empty memory.
func New(env *core.Env) *Memory {
	m := &Memory{
		env: env, small: heap.New(env.Align, env.MaxPage), large: heap.New(env.Align, env.MaxPage),
		dedicated: dedicated{Whole: heap.Whole{Align: env.Align}, supply: env.Supply},
	}
	m.small.Fixed, m.large.Fixed = true, true
	return m
}

// Heaps returns the persistent heaps, whose empty pages may pass to any pool.
func (m *Memory) Heaps() [2]*heap.Heap { return [2]*heap.Heap{m.small, m.large} }

// Dedicated returns the pool of dedicated buffers, and the bytes of its pages.
func (m *Memory) Dedicated() (core.Grower, int64) { return &m.dedicated, m.dedicated.Reserved }

// Serves returns the mode that serves a request made in a window of the given mode.
func (m *Memory) Serves(window core.Mode, bytes int64) core.Mode {
	switch setting := m.env.Persistence; {
	case window == core.Dedicated || setting == core.PersistenceEnabled:
		return window
	case setting == core.PersistenceDisabled:
		return core.Auto
	case setting == core.PersistenceEnforced || m.sizes[core.AlignUp(bytes, m.env.Align)] != nil:
		return core.Persistent
	}
	return window
}

// Reserve places a persistent allocation of positive size in existing room, and reports whether there was any.
func (m *Memory) Reserve(a *core.Allocation) bool {
	padded := core.AlignUp(a.Size, m.env.Align)
	if padded <= maxShared {
		return m.small.Place(a)
	}
	hole, found := m.large.Hole(padded)
	return found && hole.Size <= padded+padded/wasteFraction && m.large.Place(a)
}

// Placed hears of each persistent allocation.
func (m *Memory) Placed(a *core.Allocation) {
	padded := core.AlignUp(a.Size, m.env.Align)
	if m.env.Persistence != core.PersistenceSizeMatch || a.Page == nil || slices.Contains(m.sizes[padded], a.Page) {
		return
	}
	if m.sizes == nil {
		m.sizes = map[int64][]*core.Page{}
	}
	m.sizes[padded] = append(m.sizes[padded], a.Page)
}

// Lost hears that the heaps may have given up pages.
func (m *Memory) Lost() {
	for size, pages := range m.sizes {
		m.sizes[size] = slices.DeleteFunc(pages, func(p *core.Page) bool { return m.small.Info(p).Page == nil && m.large.Info(p).Page == nil })
		if len(m.sizes[size]) == 0 {
			delete(m.sizes, size)
		}
	}
}

// Want returns the page that would serve a request for which there is no room.
func (m *Memory) Want(mode core.Mode, bytes int64) core.Want {
	padded := core.AlignUp(bytes, m.env.Align)
	want := core.Want{Min: padded, Size: padded, Pool: m.large}
	if mode == core.Dedicated {
		want.Pool = &m.dedicated
		return want
	}
	if padded <= maxShared {
		target := min(max(m.small.Reserved/pageFraction, minPage), maxPage, m.env.MaxPage)
		want.Size, want.Pool = max(target/padded, 1)*padded, m.small
	}
	want.Adopt = want.Size + want.Size/wasteFraction
	return want
}

// Cleanup retires the persistent pages that hold nothing.
func (m *Memory) Cleanup() {
	m.small.Cleanup(core.Explicit, m.env.Supply)
	m.large.Cleanup(core.Explicit, m.env.Supply)
	m.Lost()
}

// Report describes the persistent pool, then the dedicated one.
func (m *Memory) Report(detail core.Detail) []core.PoolReport {
	report, large := m.small.Describe("persistent", detail), m.large.Describe("persistent", detail)
	report.Usage.Add(large.Usage)
	report.PeakPages, report.LargestAlloc = report.PeakPages+large.PeakPages, max(report.LargestAlloc, large.LargestAlloc)
	report.Pages = append(report.Pages, large.Pages...)
	slices.SortFunc(report.Pages, func(a, b core.PageReport) int { return cmp.Compare(a.ID, b.ID) })
	return []core.PoolReport{report, m.dedicated.Describe("dedicated", detail)}
}

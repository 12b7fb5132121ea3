// Package persistent is one stream's persistent and dedicated memory, for weights and other long-lived buffers.
// Neither ever moves.
//
// Programs reach it through tarn.Stream.Window. [Memory] is a plain state machine for tarn's stream actors, and
// cannot be built from outside tarn.
package persistent

import (
	"slices"

	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/heap"
)

// Small requests share pages, since a device buffer costs far more to create than they do to hold. A shared page is
// a fraction of the pool, so that the pages are few and the last one's unused end is small beside them.
const (
	maxShared    = 4 << 20
	minPage      = 256 << 10
	maxPage      = 64 << 20
	pageFraction = 8
)

// Memory cuts each persistent slice once, and from then on reuses it for requests of that padded size alone.
type Memory struct {
	env       *core.Env
	meter     core.Meter
	pages     []*page
	open      *page // has the most uncut room
	sizes     map[int64]*size
	dedicated dedicated
}

// size lists the free slices of one padded size. It exists while any slice of that size does.
type size struct {
	slices int
	free   []slice
}

type slice struct {
	page  *page
	index int32
}

type page struct {
	*core.Page
	memory *Memory
	cuts   []cut
	end    int64 // of the last cut
	live   int
}

type cut struct {
	offset, size int64
	free         bool
}

// New returns an empty memory.
func New(env *core.Env) *Memory {
	return &Memory{env: env, dedicated: dedicated{Whole: heap.Whole{Align: env.Align}, supply: env.Supply}}
}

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
	if s := m.sizes[padded]; s != nil && len(s.free) > 0 {
		last := s.free[len(s.free)-1]
		s.free = s.free[:len(s.free)-1]
		last.page.occupy(last.index, a)
		return true
	}
	if m.open == nil || m.open.room() < padded {
		return false
	}
	m.open.cut(a)
	return true
}

// Want returns the page that would serve a request for which there is no room.
func (m *Memory) Want(mode core.Mode, bytes int64) core.Want {
	padded := core.AlignUp(bytes, m.env.Align)
	want := core.Want{Min: padded, Size: padded, Pool: (*grower)(m)}
	if mode == core.Dedicated {
		want.Pool = &m.dedicated
	} else if padded <= maxShared {
		target := min(max(m.meter.Reserved/pageFraction, minPage), maxPage, m.env.MaxPage)
		want.Size = max(target/padded, 1) * padded
	}
	return want
}

type grower Memory

func (g *grower) Grow(added *core.Page, a *core.Allocation) {
	m := (*Memory)(g)
	p := &page{Page: added, memory: m}
	added.Pool, m.pages = p, append(m.pages, p)
	m.meter.AddPage(added)
	p.cut(a)
	if m.open == nil || p.room() > m.open.room() {
		m.open = p
	}
}

func (p *page) room() int64 { return p.Size - p.end }

func (p *page) cut(a *core.Allocation) {
	m := p.memory
	padded := core.AlignUp(a.Size, m.env.Align)
	if m.sizes == nil {
		m.sizes = map[int64]*size{}
	}
	if m.sizes[padded] == nil {
		m.sizes[padded] = &size{}
	}
	m.sizes[padded].slices++
	p.cuts = append(p.cuts, cut{offset: p.end, size: padded})
	p.end += padded
	p.occupy(int32(len(p.cuts)-1), a)
}

func (p *page) occupy(index int32, a *core.Allocation) {
	c := &p.cuts[index]
	c.free = false
	p.live++
	a.Page, a.Offset, a.Node = p.Page, c.offset, index
	p.memory.meter.Place(a.Size, c.size)
}

func (p *page) Release(a *core.Allocation) {
	c := &p.cuts[a.Node]
	c.free = true
	p.live--
	s := p.memory.sizes[c.size]
	s.free = append(s.free, slice{p, a.Node})
	p.memory.meter.Vacate(a.Size, c.size)
}

// Cleanup retires the persistent pages that hold nothing.
func (m *Memory) Cleanup() {
	m.pages = slices.DeleteFunc(m.pages, func(p *page) bool {
		if p.live > 0 {
			return false
		}
		for _, c := range p.cuts {
			m.sizes[c.size].slices--
		}
		if p == m.open {
			m.open = nil
		}
		m.meter.RemovePage(p.Page)
		m.env.Supply.Retire(p.Page)
		return true
	})
	for padded, s := range m.sizes {
		s.free = slices.DeleteFunc(s.free, func(f slice) bool { return f.page.live == 0 })
		if s.slices == 0 {
			delete(m.sizes, padded)
		}
	}
}

// Report describes the persistent pool, then the dedicated one.
func (m *Memory) Report(detail core.Detail) []core.PoolReport {
	report := m.meter.Report("persistent")
	for _, p := range m.pages {
		if detail == core.Summary {
			break
		}
		var blocks []core.Block
		for _, c := range p.cuts {
			blocks = append(blocks, core.Block{Size: c.size, Free: c.free})
		}
		if p.room() > 0 {
			blocks = append(blocks, core.Block{Size: p.room(), Free: true})
		}
		report.Pages = append(report.Pages, p.Describe(blocks))
	}
	return []core.PoolReport{report, m.dedicated.Describe("dedicated", detail)}
}

// Package dynamic is one stream's dynamic memory: the pools that serve ordinary allocations.
//
// Programs use [Layout] and what it is made of, through package tarn. [Memory] is a plain state machine for tarn's
// stream actors, and cannot be built from outside tarn.
package dynamic

import (
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/heap"
	"github.com/tarn/tarn/internal/engine/policy"
)

// pool is one of a layout's pools. Sizes passed to it are positive.
type pool interface {
	accepts(size int64) bool
	// place puts an allocation in existing room.
	place(*core.Allocation) bool
	// full reports whether the pool may not have another page.
	full() bool
	want(size int64) (core.Want, error)
	cleanup(core.Cleanup)
	describe(reports []core.PoolReport, detail core.Detail) []core.PoolReport
}

// Memory routes a stream's allocations to its pools. It never creates a page for a request: it says which it wants,
// and its owner finds one.
type Memory struct {
	env *core.Env
	// The Adaptive preset has these two heaps, and any other layout has pools.
	small, large *heap.Heap
	pools        []pool
	// exclusive lists the pools that age, by the number of reservations.
	exclusive    []*exclusive
	reservations int64
	// anyClass lets a request reuse a page of any class that accepts it.
	anyClass bool
}

// New builds the pools of a layout.
func New(layout Layout, env *core.Env) (*Memory, error) {
	specs, err := layout.resolve(env.Align, env.MaxPage)
	if err != nil {
		return nil, err
	}
	m := &Memory{env: env, anyClass: layout.Preset == ExclusiveClasses}
	switch {
	case layout.Preset == Largest:
		m.pools = largestPools(env)
	case specs == nil:
		m.small, m.large = heap.New(env.Align, env.MaxPage), heap.New(env.Align, env.MaxPage)
	}
	for _, spec := range specs {
		switch spec.Kind {
		case Sliced:
			m.pools = append(m.pools, newSliced(spec, env))
		case Direct:
			m.pools = append(m.pools, newDirect(spec, env))
		case Exclusive:
			e := newExclusive(spec, env)
			m.pools, m.exclusive = append(m.pools, e), append(m.exclusive, e)
		}
	}
	return m, nil
}

// HeapFor returns the heap that serves a size, or nil unless the layout is Adaptive.
func (m *Memory) HeapFor(size int64) *heap.Heap {
	if size <= policy.SmallAlloc {
		return m.small
	}
	return m.large
}

// Reserve places an allocation of positive size in existing room, and reports whether there was any.
func (m *Memory) Reserve(a *core.Allocation) bool {
	if m.small != nil {
		return m.HeapFor(a.Size).Place(a)
	}
	return m.route(a)
}

func (m *Memory) route(a *core.Allocation) bool {
	m.reservations++
	for _, e := range m.exclusive {
		e.age(m.reservations)
	}
	for _, p := range m.pools {
		if !p.accepts(a.Size) {
			continue
		}
		if p.place(a) {
			return true
		}
		if !m.anyClass && !p.full() {
			break
		}
	}
	return false
}

// Want returns the page that would serve a size for which Reserve found no room.
func (m *Memory) Want(size int64) (core.Want, error) {
	if m.small != nil {
		h := m.HeapFor(size)
		want := policy.Page(core.AlignUp(size, m.env.Align), h.Reserved)
		want.Size, want.Pool = min(core.AlignUp(want.Size, m.env.Align), m.env.MaxPage), h
		return want, nil
	}
	var last pool
	for _, p := range m.pools {
		if p.accepts(size) {
			if last = p; !p.full() {
				break
			}
		}
	}
	if last == nil {
		return core.Want{}, core.Errorf(core.ErrTooBig, "no pool of the stream's layout accepts %d bytes", size)
	}
	return last.want(size)
}

// Heaps returns the heaps whose pages may be compacted or passed to another stream: none unless it is Adaptive.
func (m *Memory) Heaps() (small, large *heap.Heap) { return m.small, m.large }

// Relocate moves allocations out of outdated pools, which only the Largest preset has.
func (m *Memory) Relocate(reason core.Reason) {
	for _, p := range m.pools {
		if a, ok := p.(*arena); ok {
			a.relocate(reason)
		}
	}
}

// Cleanup retires empty pages.
func (m *Memory) Cleanup(kind core.Cleanup) {
	if m.small != nil {
		m.small.Cleanup(kind, m.env.Supply)
		m.large.Cleanup(kind, m.env.Supply)
	}
	for _, p := range m.pools {
		p.cleanup(kind)
	}
}

// Report describes the pools in routing order.
func (m *Memory) Report(detail core.Detail) (reports []core.PoolReport) {
	if m.small != nil {
		reports = append(reports, m.small.Describe("adaptive", detail), m.large.Describe("adaptive", detail))
		reports[0].MaxAlloc = policy.SmallAlloc
	}
	for _, p := range m.pools {
		reports = p.describe(reports, detail)
	}
	return reports
}

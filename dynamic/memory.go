// Package dynamic is one stream's dynamic memory: the pools that serve ordinary allocations.
//
// Programs use [Layout] and what it is made of, through package tarn. [Memory] is a plain state machine for tarn's
// stream actors, and cannot be built from outside tarn.
package dynamic

import (
	"slices"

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
	env   *core.Env
	pools []pool
	// shared has the heaps whose pages may be compacted or passed to another stream. If adaptive is set, they are that
	// of small requests and that of the rest. Otherwise they are left from an earlier layout, and serve no requests.
	shared   []*heap.Heap
	adaptive bool
	// arena is nil unless the preset is Largest.
	arena *arena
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
		m.arena = newArena(env)
		m.pools = []pool{arenaSmallPool(env), m.arena}
	case specs == nil:
		small, large := newAdaptive(policy.SmallAlloc, env), newAdaptive(0, env)
		m.pools, m.shared, m.adaptive = []pool{small, large}, []*heap.Heap{small.heap, large.heap}, true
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
	switch {
	case !m.adaptive:
		return nil
	case size <= policy.SmallAlloc:
		return m.shared[0]
	}
	return m.shared[1]
}

// Reserve places an allocation of positive size in existing room, and reports whether there was any.
func (m *Memory) Reserve(a *core.Allocation) bool {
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

// ReserveInAnyPool is Reserve without its preference for the first pool that accepts the size. It uses outdated pools too.
func (m *Memory) ReserveInAnyPool(a *core.Allocation) bool {
	return slices.ContainsFunc(m.pools, func(p pool) bool { return p.accepts(a.Size) && p.place(a) }) ||
		m.arena != nil && slices.ContainsFunc(m.arena.outdated, func(p *sliced) bool { return p.accepts(a.Size) && p.place(a) })
}

// Want returns the page that would serve a size for which Reserve found no room.
func (m *Memory) Want(size int64) (core.Want, error) {
	var last pool
	for _, p := range m.pools {
		if p.accepts(size) {
			last = p
			if !p.full() {
				break
			}
		}
	}
	if last == nil {
		return core.Want{}, core.Errorf(core.ErrTooBig, "no pool of the stream's layout accepts %d bytes", size)
	}
	return last.want(size)
}

// Cleanup retires empty pages.
func (m *Memory) Cleanup(kind core.Cleanup) {
	for _, p := range m.pools {
		p.cleanup(kind)
	}
	for _, h := range m.outdatedHeaps() {
		h.Cleanup(core.Explicit, m.env.Supply)
	}
}

// Report describes the pools in routing order.
func (m *Memory) Report(detail core.Detail) (reports []core.PoolReport) {
	for _, p := range m.pools {
		reports = p.describe(reports, detail)
	}
	for _, h := range m.outdatedHeaps() {
		if h.Pages > 0 {
			reports = append(reports, h.Describe("outdated", detail))
		}
	}
	return reports
}

package dynamic

import (
	"math"

	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/heap"
)

const (
	agePeriod  = 5000 // reservations, for each GiB of a class's limit
	newPageAge = 4
	maxPageAge = 5
)

// exclusive gives each allocation a page. Free pages grow older with time and younger with reuse.
type exclusive struct {
	heap.Whole
	env         *core.Env
	maxAlloc    int64
	average     float64
	step, after int64 // pages age every step reservations, next after this many
}

func newExclusive(spec Pool, env *core.Env) *exclusive {
	step := agePeriod * int64(math.Round(1+float64(spec.MaxAlloc)/(1<<30))) / maxPageAge
	return &exclusive{Whole: heap.Whole{Align: env.Align}, env: env,
		maxAlloc: spec.MaxAlloc, average: float64(spec.MaxAlloc) / 2, step: step, after: step}
}

func (e *exclusive) accepts(size int64) bool { return size <= e.maxAlloc }
func (e *exclusive) full() bool              { return false }

func (e *exclusive) place(a *core.Allocation) bool {
	e.average = 0.99*e.average + 0.01*float64(a.Size)
	var best *heap.Single
	for _, p := range e.Free {
		if p.Size >= a.Size && (best == nil || p.Age < best.Age || p.Age == best.Age && p.ID < best.ID) {
			best = p
		}
	}
	if best == nil {
		return false
	}
	best.Age = max(best.Age-1, 0)
	e.Occupy(best, a)
	return true
}

func (e *exclusive) want(size int64) (core.Want, error) {
	size = core.AlignUp(size, e.env.Align)
	preferred := core.AlignUp(max(int64(e.average), size), e.env.Align)
	return core.Want{Min: size, Size: min(preferred, e.maxAlloc), Pool: e}, nil
}

// Grow implements [core.Grower].
func (e *exclusive) Grow(page *core.Page, a *core.Allocation) { e.Add(page, a).Age = newPageAge }

func (e *exclusive) age(reservations int64) {
	if reservations < e.after {
		return
	}
	e.after += e.step
	e.Retire(e.env.Supply, func(p *heap.Single) bool {
		p.Age++
		return p.Age >= maxPageAge
	})
}

func (e *exclusive) cleanup(kind core.Cleanup) { e.Cleanup(kind, e.env.Supply) }

func (e *exclusive) describe(reports []core.PoolReport, detail core.Detail) []core.PoolReport {
	report := e.Describe("exclusive", detail)
	report.MaxAlloc = e.maxAlloc
	return append(reports, report)
}

// direct gives each allocation a page of its own size.
type direct struct {
	heap.Whole
	env  *core.Env
	spec Pool
}

func newDirect(spec Pool, env *core.Env) *direct {
	return &direct{Whole: heap.Whole{Align: env.Align}, env: env, spec: spec}
}

func (d *direct) accepts(size int64) bool { return size <= d.spec.MaxAlloc }
func (d *direct) full() bool              { return false }

func (d *direct) place(a *core.Allocation) bool {
	size := core.AlignUp(a.Size, d.env.Align)
	if !d.HasFree(size) {
		return false
	}
	for _, p := range d.Free {
		if p.Size == size {
			d.Occupy(p, a)
			return true
		}
	}
	return false
}

func (d *direct) want(size int64) (core.Want, error) {
	size = core.AlignUp(size, d.env.Align)
	if d.spec.Cap > 0 {
		d.Retire(d.env.Supply, func(*heap.Single) bool { return d.Reserved+size > d.spec.Cap })
	}
	return core.Want{Min: size, Size: size, Pool: &d.Whole}, nil
}

func (d *direct) cleanup(kind core.Cleanup) { d.Cleanup(kind, d.env.Supply) }

func (d *direct) describe(reports []core.PoolReport, detail core.Detail) []core.PoolReport {
	report := d.Describe("direct", detail)
	report.MaxAlloc, report.Cap = d.spec.MaxAlloc, d.spec.Cap
	return append(reports, report)
}

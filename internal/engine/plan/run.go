package plan

import (
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/lockrank"
)

// lookahead is how many planned allocations a program may skip and still be followed.
const lookahead = 8

// Run serves allocations from a plan, for all streams. It relies on the plan for places, never for safety: it
// checks that a slot is vacant each time that it hands one out.
type Run struct {
	plan   *Plan
	retire func(*core.Page)

	mu      lockrank.Mutex // guards the rest, and each page
	pages   []*page
	next    int
	stopped bool
	report  core.PlanReport
}

type page struct {
	*core.Page
	run  *Run
	live int
	tenants
}

// NewRun starts a plan on the pages that it calls for.
func NewRun(plan *Plan, pages []*core.Page, retire func(*core.Page)) *Run {
	r := &Run{plan: plan, retire: retire, report: core.PlanReport{Reserved: plan.Total}}
	r.mu.Rank = lockrank.PlanRun
	for _, p := range pages {
		owned := &page{Page: p, run: r}
		p.Pool, r.pages = owned, append(r.pages, owned)
	}
	return r
}

// Place puts a in its planned slot, and reports whether it could. The record must be about to be issued.
func (r *Run) Place(a *core.Allocation) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stopped {
		return false
	}
	i := r.match(a.Size)
	if i < 0 {
		r.report.Mismatched++
		return false
	}
	r.next = (i + 1) % len(r.plan.Items)
	place := r.plan.Places[i]
	p := r.pages[place.Buffer]
	if !p.let(tenant{place.Offset, place.Offset + core.AlignUp(a.Size, r.plan.Align), a, a.Upcoming()}) {
		r.report.Occupied++
		return false
	}
	r.report.Hits++
	p.live++
	a.Page, a.Offset = p.Page, place.Offset
	return true
}

// match finds the next planned allocation of this size. An allocation that the plan does not know leaves the
// position where it is, so one more, one fewer or one resized disturbs little else.
func (r *Run) match(size int64) int {
	items := r.plan.Items
	for ahead := range min(lookahead+1, len(items)) {
		if i := (r.next + ahead) % len(items); items[i].Size == size {
			return i
		}
	}
	return -1
}

func (p *page) Release(*core.Allocation) {
	r := p.run
	r.mu.Lock()
	p.live--
	last := r.stopped && p.live == 0
	if last {
		r.report.Reserved -= p.Size
	}
	r.mu.Unlock()
	if last {
		r.retire(p.Page)
	}
}

// Rewind goes back to the plan's first allocation.
func (r *Run) Rewind() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.next = 0
}

// Stop ends the run. Each page is retired once it holds nothing.
func (r *Run) Stop() {
	var empty []*core.Page
	r.mu.Lock()
	for _, p := range r.pages {
		p.tenants = nil
		if p.live == 0 {
			empty = append(empty, p.Page)
			r.report.Reserved -= p.Size
		}
	}
	r.stopped, r.pages = true, nil
	r.mu.Unlock()
	for _, p := range empty {
		r.retire(p)
	}
}

// Report says how the run has gone.
func (r *Run) Report() core.PlanReport {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.report
}

package heap

import (
	"cmp"
	"slices"

	"github.com/tarn/tarn/internal/core"
)

// Whole is a set of pages that each hold at most one allocation. Its owner decides which free page to reuse.
type Whole struct {
	core.Meter
	Align int64
	// Free lists the pages without an allocation, in no order.
	Free  []*Single
	all   map[*Single]struct{}
	sizes map[int64]int // how many free pages have each
}

// Single is a page of a [Whole].
type Single struct {
	*core.Page
	// Age is for the owner's use.
	Age  int
	pool *Whole
	used int64
	at   int // in Free
	idle bool
}

// Add takes a new page for a.
func (w *Whole) Add(page *core.Page, a *core.Allocation) *Single {
	p := &Single{Page: page, pool: w, at: len(w.Free)}
	if w.all == nil {
		w.all, w.sizes = map[*Single]struct{}{}, map[int64]int{}
	}
	w.count(p, +1)
	w.all[p], w.Free, page.Pool = struct{}{}, append(w.Free, p), p
	w.AddPage(page)
	w.Occupy(p, a)
	return p
}

// Grow implements [core.Grower].
func (w *Whole) Grow(page *core.Page, a *core.Allocation) { w.Add(page, a) }

func (w *Whole) count(p *Single, change int) {
	w.sizes[p.Size] += change
	if w.sizes[p.Size] == 0 {
		delete(w.sizes, p.Size)
	}
}

// HasFree reports whether some free page has exactly this size.
func (w *Whole) HasFree(size int64) bool { return w.sizes[size] > 0 }

// Occupy places a in a free page.
func (w *Whole) Occupy(p *Single, a *core.Allocation) {
	w.count(p, -1)
	last := w.Free[len(w.Free)-1]
	last.at, w.Free[p.at] = p.at, last
	w.Free = w.Free[:len(w.Free)-1]
	p.used, p.idle = core.AlignUp(a.Size, w.Align), false
	a.Page, a.Offset = p.Page, 0
	w.Place(a.Size, p.used)
}

// Release implements [core.Pool].
func (p *Single) Release(a *core.Allocation) {
	w := p.pool
	w.Vacate(a.Size, p.used)
	w.count(p, +1)
	p.used, p.at, w.Free = 0, len(w.Free), append(w.Free, p)
}

// CanResize implements [core.Resizer].
func (p *Single) CanResize(_ *core.Allocation, size int64) bool { return size <= p.Size }

// Resize implements [core.Resizer].
func (p *Single) Resize(a *core.Allocation, size, _ int64) {
	p.pool.Vacate(a.Size, p.used)
	a.Size, p.used = size, core.AlignUp(size, p.pool.Align)
	p.pool.Place(size, p.used)
}

// Enlarge implements [core.Resizer].
func (p *Single) Enlarge(a *core.Allocation, to *core.Page) {
	p.pool.RemovePage(p.Page)
	p.pool.AddPage(to)
	p.Page, a.Page, to.Pool = to, to, p.Pool
}

// Reassign implements [core.Resizer]. The page does not know its allocation.
func (*Single) Reassign(_, _ *core.Allocation) {}

// Retire gives up the free pages that are unwanted.
func (w *Whole) Retire(supply core.Supply, unwanted func(*Single) bool) {
	w.Free = slices.DeleteFunc(w.Free, func(p *Single) bool {
		if !unwanted(p) {
			return false
		}
		delete(w.all, p)
		w.count(p, -1)
		w.RemovePage(p.Page)
		supply.Retire(p.Page)
		return true
	})
	for at, p := range w.Free {
		p.at = at
	}
}

// Cleanup retires free pages.
func (w *Whole) Cleanup(kind core.Cleanup, supply core.Supply) {
	w.Retire(supply, func(p *Single) bool {
		was := p.idle
		p.idle = true
		return was || kind == core.Explicit
	})
}

// Describe reports the pages as a pool of the given kind.
func (w *Whole) Describe(kind string, detail core.Detail) core.PoolReport {
	report := w.Report(kind)
	if detail == core.Summary {
		return report
	}
	for p := range w.all {
		blocks := []core.Block{{Size: p.used}, {Size: p.Size - p.used, Free: true}}
		blocks = slices.DeleteFunc(blocks, func(b core.Block) bool { return b.Size == 0 })
		report.Pages = append(report.Pages, p.Describe(blocks))
	}
	slices.SortFunc(report.Pages, func(a, b core.PageReport) int { return cmp.Compare(a.ID, b.ID) })
	return report
}

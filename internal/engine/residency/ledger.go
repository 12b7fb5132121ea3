// Package residency keeps the ledger of main memory: which pages exist, which have a device buffer, and what the
// budget has room for. It also sees moves through.
package residency

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/timeline"
	"github.com/tarn/tarn/internal/lockrank"
)

// Ledger counts a page from before its buffer is created until after it is destroyed. It calls no backend.
type Ledger struct {
	shared   *core.Shared
	timeline *timeline.Timeline
	// The budget is 0 if there is none. With no spillBudget, nothing may be spilled but to move it.
	budget, spillBudget int64

	// mu guards the rest. Pages' events are emitted under it, so that they come in order.
	mu       lockrank.Mutex
	pages    map[*core.Page]core.PageState
	lastPage uint64
	// reserved counts all pages, and retiring those that no pool has and that have yet to be destroyed.
	reserved, retiring int64
	// existing leaves out of reserved the pages that the driver has yet to grant. The peak is of these bytes.
	existing int64
	// claimed is room that an allocation is making for itself.
	claimed int64
	// kept has, for each retired page, the part of its bytes that stays reserved for a page that replaces it.
	kept map[*core.Page]int64
	// planned is the bytes of the pages that plans have, and spilled those of the buffers in host memory.
	planned, spilled int64
	totals           core.Totals
}

// New returns an empty ledger.
func New(shared *core.Shared, t *timeline.Timeline, budget, spillBudget int64) *Ledger {
	l := &Ledger{
		shared: shared, timeline: t, budget: budget, spillBudget: spillBudget, pages: map[*core.Page]core.PageState{},
		kept: map[*core.Page]int64{},
	}
	l.mu.Rank = lockrank.Ledger
	return l
}

// Budget returns the limit on the bytes of all pages, or 0.
func (l *Ledger) Budget() int64 { return l.budget }

// Reserved returns the bytes of the pages that pools have, and of those that wait to be destroyed.
func (l *Ledger) Reserved() (owned, retiring int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.reserved - l.retiring, l.retiring
}

// Planned returns the bytes of the pages that plans have.
func (l *Ledger) Planned() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.planned
}

// OverBudget reports whether reserving more bytes now would pass the budget.
func (l *Ledger) OverBudget(more int64) bool {
	owned, retiring := l.Reserved()
	return l.budget > 0 && owned+retiring+more > l.budget
}

// Claim keeps so many bytes of the budget for one allocation, in place of any earlier claim. Others may go on taking
// whatever it will not need once the retired pages are gone.
func (l *Ledger) Claim(bytes int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.claimed = bytes
}

// PageRequest asks for a page.
type PageRequest struct {
	Size  int64
	State core.PageState
	// IgnoreClaim lets it take room that is claimed.
	IgnoreClaim bool
	Planned     bool
	// Replaces, unless it is nil, is the page for which [Ledger.Replace] has kept its bytes. Until that one has been
	// destroyed, the request is [ErrStale].
	Replaces *core.Page
	// Ceiling, unless it is 0, is the most that the pools may have with this page. Past it, the page is [ErrStale].
	Ceiling int64
}

// ErrStale means that others have added pages since this one was decided on, or that the page which it replaces
// still exists.
var ErrStale = errors.New("residency: the request is out of date")

// BudgetError is the refusal of a budget of so many bytes.
type BudgetError int64

func (e BudgetError) Error() string {
	return fmt.Sprintf("%v: the budget is %s", device.ErrOutOfMemory, core.Bytes(int64(e)))
}

func (BudgetError) Unwrap() error { return device.ErrOutOfMemory }

// Reserve takes a page's bytes from the budget. Add or Unreserve must follow.
func (l *Ledger) Reserve(r PageRequest) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	taken := l.reserved
	if !r.IgnoreClaim {
		taken = max(taken, l.reserved-l.retiring+l.claimed)
	}
	switch _, exists := l.pages[r.Replaces]; {
	case exists:
		return ErrStale
	case r.Replaces != nil:
		return nil
	case r.Ceiling > 0 && l.reserved-l.retiring+r.Size > r.Ceiling:
		return ErrStale
	case l.budget > 0 && r.Size > l.budget-taken:
		return BudgetError(l.budget)
	}
	l.reserved += r.Size
	return nil
}

// Unreserve gives back the bytes of a page that the driver refused, after trying for so long.
func (l *Ledger) Unreserve(size int64, took time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.reserved -= size
	l.totals.CreateNanos += int64(took)
}

// Add makes a page of reserved bytes. It is lazy if buffer is 0, and otherwise took so long to create.
func (l *Ledger) Add(r PageRequest, buffer device.Buffer, took time.Duration) *core.Page {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lastPage++
	p := &core.Page{ID: l.lastPage, Size: r.Size, Planned: r.Planned}
	if p.Planned {
		l.planned += p.Size
	}
	l.count(p)
	if buffer == 0 {
		l.pages[p] = core.Lazy
		l.shared.Emit(core.Event{Kind: core.PageReserved, Page: p.ID, Size: p.Size})
	} else {
		l.created(p, took)
	}
	l.timeline.AddPage(p, l.pages[p], buffer)
	return p
}

func (l *Ledger) count(p *core.Page) {
	l.existing += p.Size
	l.totals.PeakReserved = max(l.totals.PeakReserved, l.existing)
}

func (l *Ledger) created(p *core.Page, took time.Duration) {
	l.pages[p] = core.Resident
	l.totals.PagesCreated++
	l.totals.BytesCreated += p.Size
	l.totals.CreateNanos += int64(took)
	l.shared.Emit(core.Event{Kind: core.PageCreated, Page: p.ID, Size: p.Size})
	l.shared.Log.Debug().Uint64("page", p.ID).Int64("bytes", p.Size).Msg("page created")
}

// NewLazyPage returns the target of a move, or nil if the budget has no room. Moving is how room is made, so no claim
// stands in its way.
func (l *Ledger) NewLazyPage(size int64) *core.Page {
	r := PageRequest{Size: size, IgnoreClaim: true}
	if l.Reserve(r) != nil {
		return nil
	}
	return l.Add(r, 0, 0)
}

// State returns where the bytes of a page are. It must not have been destroyed.
func (l *Ledger) State(p *core.Page) core.PageState {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.pages[p]
}

// Materialized gives a lazy page that an operation was missing its buffer, which took so long to create.
func (l *Ledger) Materialized(p *core.Page, buffer device.Buffer, took time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.created(p, took)
	l.timeline.EndMaterialize(p, buffer)
}

// Retire gives up an empty page, which is destroyed once the work on it has finished.
func (l *Ledger) Retire(p *core.Page) { l.Replace(p, 0) }

// Replace is Retire, but keeps so many of the page's bytes reserved for a smaller one, so that nobody else can take
// them. Once the page has been destroyed, ask for that one as what Replaces it, or Unreserve its bytes.
func (l *Ledger) Replace(p *core.Page, keep int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if p.Planned {
		l.planned -= p.Size
		l.shared.RoomMade(nil)
	}
	l.retiring += p.Size - keep
	l.kept[p] = keep
	if l.timeline.Retire(p) {
		l.remove(p)
	}
}

// Destroyed takes a retired page off the ledger.
func (l *Ledger) Destroyed(p *core.Page) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.remove(p)
}

func (l *Ledger) remove(p *core.Page) {
	e := core.Event{Kind: core.PageDropped, Page: p.ID, Size: p.Size}
	if l.pages[p] == core.Resident {
		e.Kind = core.PageDestroyed
		l.shared.Log.Debug().Uint64("page", p.ID).Int64("bytes", p.Size).Msg("page destroyed")
	}
	delete(l.pages, p)
	l.existing -= p.Size
	l.reserved -= p.Size - l.kept[p]
	l.retiring -= p.Size - l.kept[p]
	delete(l.kept, p)
	l.shared.Emit(e)
}

// ResetPeak forgets the peak of reserved bytes.
func (l *Ledger) ResetPeak() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.totals.PeakReserved = l.existing
}

// Describe starts a report with the ledger's figures.
func (l *Ledger) Describe(r *core.Report) {
	l.mu.Lock()
	defer l.mu.Unlock()
	r.Budget, r.SpillBudget, r.Usage.Reserved, r.Totals = l.budget, l.spillBudget, l.reserved, l.totals
}

// Watch starts a watcher, and tells it of the pages that exist.
func (l *Ledger) Watch(receive func(core.Event)) *core.Watcher {
	l.mu.Lock()
	defer l.mu.Unlock()
	w := l.shared.Watch(receive)
	for _, p := range slices.SortedFunc(maps.Keys(l.pages), func(a, b *core.Page) int { return cmp.Compare(a.ID, b.ID) }) {
		e := core.Event{Kind: core.PageCreated, Page: p.ID, Size: p.Size}
		if l.pages[p] == core.Lazy {
			e.Kind = core.PageReserved
		}
		l.shared.Catch(w, e)
	}
	return w
}

// MarkLazy fills in which of the reported pages have no device buffer.
func (l *Ledger) MarkLazy(streams ...core.StreamReport) {
	lazy := map[uint64]bool{}
	l.mu.Lock()
	for p, state := range l.pages {
		lazy[p.ID] = state == core.Lazy
	}
	l.mu.Unlock()
	for _, stream := range streams {
		for _, pool := range stream.Pools {
			for i := range pool.Pages {
				pool.Pages[i].Lazy = lazy[pool.Pages[i].ID]
			}
		}
	}
}

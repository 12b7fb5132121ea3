// Package plan records allocations' lifetimes, turns them into a static plan, stores it, and serves allocations
// from it.
package plan

import (
	"context"
	"sync"

	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/planner"
)

// Plan gives each allocation of a pass, in order, its place. It never changes.
type Plan struct {
	// Align and MaxPage are the limits that it was made for.
	Align, MaxPage int64
	Items          []planner.Item
	planner.Packing
}

// Recorder collects the lifetimes of the allocations that dynamic memory serves.
type Recorder struct {
	mu       sync.Mutex
	items    []planner.Item
	live     map[uint64]int
	now      int64
	overflow bool
}

// Observe takes the service's next event.
func (r *Recorder) Observe(e core.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case e.Kind == core.BufferAllocated && e.Mode == core.Auto && e.Size > 0 && !e.Unplanned:
		r.overflow = len(r.items) == planner.MaxItems
		if r.overflow {
			return
		}
		if r.live == nil {
			r.live = map[uint64]int{}
		}
		r.live[e.Buffer] = len(r.items)
		r.items = append(r.items, planner.Item{Lower: r.now, Size: e.Size})
		r.now++
	case e.Kind == core.BufferReleased:
		if i, ok := r.live[e.Buffer]; ok {
			r.items[i].Upper = r.now
			delete(r.live, e.Buffer)
		}
	}
}

// Plan plans what was recorded, after which there must be no more events. What is still live stays so to the end.
func (r *Recorder) Plan(ctx context.Context, align, maxPage int64) (*Plan, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.overflow {
		return nil, core.Errorf(core.ErrLimit, "a plan covers at most %d allocations", planner.MaxItems)
	}
	for _, i := range r.live {
		r.items[i].Upper = r.now
	}
	options := planner.Options{Alignment: align, MaxBuffer: maxPage}
	if _, ok := ctx.Deadline(); ok {
		options.Effort = planner.Exhaustive
	}
	packing, err := planner.Pack(ctx, r.items, options)
	if err != nil {
		return nil, core.Errorf(core.ErrPlan, "%w", err)
	}
	return &Plan{Align: align, MaxPage: maxPage, Items: r.items, Packing: packing}, nil
}

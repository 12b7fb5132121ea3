package tarn

import (
	"context"
	"io"

	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/plan"
)

// Plan gives each allocation of a repeating pass a fixed place, so that the pass runs with almost no waste, no
// search and no moves. It never changes, and several services may use one.
type Plan struct {
	plan plan.Plan
}

var errZeroPlan = core.Errorf(ErrPlan, "the zero Plan is not one")

// RecordPlan records the lifetimes of the Auto allocations that follow, on all streams, in a real or a dry run.
// finish stops recording and plans them: for about a second or, if ctx has a deadline, until then or until no better
// plan can exist. If ctx ends first, it returns the best plan so far. A plan covers up to 8,388,608 allocations.
func (s *Service) RecordPlan() (finish func(ctx context.Context) (*Plan, error), err error) {
	shared := s.engine.Shared
	if err := shared.Err(); err != nil {
		return nil, err
	}
	recorder := new(plan.Recorder)
	watcher := shared.Watch(recorder.Observe)
	return func(ctx context.Context) (*Plan, error) {
		shared.Unwatch(watcher)
		p, err := recorder.Plan(ctx, shared.Limits.Alignment, shared.MaxPage())
		if err != nil {
			return nil, err
		}
		return &Plan{*p}, nil
	}, nil
}

// UsePlan reserves a plan's pages and serves Auto allocations from them, starting over at the plan's end. It replaces
// the plan in use; nil just stops that one, whose pages go as their buffers are released.
//
// Straying from the plan is safe. An allocation of another size, or whose place is still taken, comes from the
// dynamic pools and is counted in [Report]. A plan made for other limits fails with [ErrPlan].
func (s *Service) UsePlan(p *Plan) error {
	switch {
	case p == nil:
		return s.engine.UsePlan(nil)
	case p.plan.Align == 0:
		return errZeroPlan
	}
	return s.engine.UsePlan(&p.plan)
}

// RewindPlan goes back to the start of the plan in use. Call it before a pass if the last may have been cut short.
func (s *Service) RewindPlan() { s.engine.RewindPlan() }

// Reserved returns the bytes of the plan's pages.
func (p *Plan) Reserved() int64 { return p.plan.Total }

// LowerBound returns a number of bytes below which no plan for the same pass can go.
func (p *Plan) LowerBound() int64 { return p.plan.LowerBound }

// WriteTo saves the plan, in a versioned format that later releases will read.
func (p *Plan) WriteTo(w io.Writer) (int64, error) {
	if p.plan.Align == 0 {
		return 0, errZeroPlan
	}
	return p.plan.WriteTo(w)
}

// ReadPlan loads and checks a saved plan. A damaged one fails with [ErrPlan] and the cause.
func ReadPlan(r io.Reader) (*Plan, error) {
	p, err := plan.Read(r)
	if err != nil {
		return nil, err
	}
	return &Plan{*p}, nil
}

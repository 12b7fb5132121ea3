package engine

import (
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/broker"
	"github.com/tarn/tarn/internal/engine/plan"
)

// UsePlan stops the plan in use and, unless it is given nil, starts another.
func (e *Engine) UsePlan(p *plan.Plan) error {
	if err := e.Shared.Err(); err != nil {
		return err
	}
	if p != nil && (p.Align != e.Env.Align || p.MaxPage != e.Env.MaxPage) {
		return core.Errorf(core.ErrPlan, "it was made for an alignment of %d and buffers of up to %d bytes, "+
			"and this device has %d and %d", p.Align, p.MaxPage, e.Env.Align, e.Env.MaxPage)
	}
	e.planChange.Lock()
	defer e.planChange.Unlock()
	defer e.Device.DestroyUnused()
	if old := e.Plan.Swap(nil); old != nil {
		old.Stop()
	}
	if p == nil {
		return nil
	}
	// The pages that the recorded pass left empty would otherwise lie beside the plan's.
	for _, s := range e.streams() {
		s.RetireEmptyDynamicPages()
	}
	state := core.Resident
	if e.DryRuns.Load() > 0 {
		state = core.Lazy
	}
	var pages []*core.Page
	further := p.Total
	for _, size := range p.Buffers {
		d := broker.Demand{Want: core.Want{Min: size, Size: size}, State: state, Further: further - size, Bytes: further, Name: "the plan"}
		further -= size
		if err := e.Broker.Find(&d); err != nil {
			for _, page := range pages {
				e.Device.Ledger.Retire(page)
			}
			return e.PublicError(err)
		}
		pages = append(pages, d.Page)
	}
	run := plan.NewRun(p, pages, e.Device.Ledger.Retire)
	e.Plan.Store(run)
	e.lastPlan.Store(run)
	return nil
}

// RewindPlan goes back to the start of the plan in use.
func (e *Engine) RewindPlan() {
	if run := e.Plan.Load(); run != nil {
		run.Rewind()
	}
}

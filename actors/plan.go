package actors

import (
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/plan"
)

func (s *service) UsePlan(p *plan.Plan) error {
	if err := s.shared.Err(); err != nil {
		return err
	}
	if p != nil && (p.Align != s.env.Align || p.MaxPage != s.env.MaxPage) {
		return core.Errorf(core.ErrPlan, "it was made for an alignment of %d and buffers of up to %d bytes, "+
			"and this device has %d and %d", p.Align, p.MaxPage, s.env.Align, s.env.MaxPage)
	}
	s.planMu.Lock()
	defer s.planMu.Unlock()
	if old := s.plan.Swap(nil); old != nil {
		old.Stop()
	}
	if p == nil {
		return nil
	}
	// The pages that the recorded pass left empty would otherwise lie beside the plan's.
	for _, st := range s.streams() {
		st.visit(waitForTurn, func() { st.state.Dynamic().Cleanup(core.Explicit) })
	}
	backing := core.Real
	if s.dryRuns.Load() > 0 {
		backing = core.Lazy
	}
	var pages []*core.Page
	for _, size := range p.Buffers {
		page, err := s.obtain(&demand{ctx: background, want: core.Want{Min: size, Size: size}, backing: backing, bytes: size, name: "the plan"})
		if err != nil {
			for _, page := range pages {
				s.device.Retire(page)
			}
			return err
		}
		pages = append(pages, page)
	}
	run := plan.NewRun(p, pages, s.device)
	s.plan.Store(run)
	s.lastPlan.Store(run)
	return nil
}

func (s *service) RewindPlan() {
	if run := s.plan.Load(); run != nil {
		run.Rewind()
	}
}

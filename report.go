package tarn

import "github.com/tarn/tarn/internal/core"

// Usage counts the service's main memory. It is far cheaper than Report.
func (s *Service) Usage() (Usage, error) {
	report, err := s.engine.Report(core.Summary)
	return Usage(report.Usage), err
}

// Report describes the service down to each slice.
func (s *Service) Report() (Report, error) { return s.report(core.Full) }

func (s *Service) report(detail core.Detail) (Report, error) {
	r, err := s.engine.Report(detail)
	if err != nil {
		return Report{}, err
	}
	return Report{
		Device: s.info.Name, Budget: r.Budget, SpillBudget: r.SpillBudget, Usage: Usage(r.Usage), Staging: SideReport(r.Staging),
		Uniform: SideReport(r.Uniform), Totals: Totals(r.Totals), Failures: r.Failures, Unfinished: r.Unfinished,
		Plan: PlanReport(r.Plan), Streams: convertAll(r.Streams, streamReport),
	}, nil
}

// ResetPeak starts Totals.PeakReserved again from what is reserved now.
func (s *Service) ResetPeak() {
	s.engine.Device.DestroyUnused()
	s.engine.Device.Ledger.ResetPeak()
}

// Usage counts the buffers that the stream allocated, and its pages. Streams lend each other holes, so some of those
// buffers may lie in others' pages.
func (s *Stream) Usage() (Usage, error) {
	report, err := s.report(core.Summary)
	return Usage(report.Usage), err
}

// Report describes the stream down to each slice.
func (s *Stream) Report() (StreamReport, error) {
	report, err := s.report(core.Full)
	if err != nil {
		return StreamReport{}, err
	}
	s.engine.Device.Ledger.MarkLazy(report)
	return streamReport(report), nil
}

func (s *Stream) report(detail core.Detail) (core.StreamReport, error) {
	report, err := s.actor.Report(detail)
	if err != nil {
		return core.StreamReport{}, err
	}
	return report, nil
}

func streamReport(r core.StreamReport) StreamReport {
	return StreamReport{
		Name: r.Name, Account: r.Account, Priority: Priority(r.Priority), Closed: r.Closed, Queued: r.Queued,
		Usage: Usage(r.Usage), Pools: convertAll(r.Pools, poolReport),
	}
}

func poolReport(r core.PoolReport) PoolReport {
	return PoolReport{
		Kind: r.Kind, PageSize: r.PageSize, MaxAlloc: r.MaxAlloc, Cap: r.Cap, Usage: Usage(r.Usage),
		PeakPages: r.PeakPages, LargestAlloc: r.LargestAlloc, Pages: convertAll(r.Pages, pageReport),
	}
}

func pageReport(r core.PageReport) PageReport {
	blocks := convertAll(r.Blocks, func(b core.Block) Block { return Block(b) })
	return PageReport{ID: r.ID, Size: r.Size, Lazy: r.Lazy, Pinned: r.Pinned, Blocks: blocks}
}

// convertAll never returns nil, so that JSON has a list.
func convertAll[From, To any](list []From, convert func(From) To) []To {
	converted := make([]To, len(list))
	for i, item := range list {
		converted[i] = convert(item)
	}
	return converted
}

package engine

import "github.com/tarn/tarn/internal/core"

// Report describes the service. It reads the parts one after another, and waits for none of them.
func (e *Engine) Report(detail core.Detail) (core.Report, error) {
	var report core.Report
	for _, s := range e.streams() {
		r, _ := s.Report(detail) // a closed stream is reported while it has memory
		report.Usage.Add(r.Usage)
		if !r.Closed || r.Usage != (core.Usage{}) {
			report.Streams = append(report.Streams, r)
		}
	}
	if run := e.lastPlan.Load(); run != nil {
		report.Plan = run.Report()
	}
	e.Device.Describe(&report)
	report.Failures = e.Graph.Failures()
	if detail == core.Full {
		e.Device.Ledger.MarkLazy(report.Streams...)
	}
	if err := e.Shared.Err(); err != nil {
		return core.Report{}, err
	}
	return report, nil
}

// Inspect calls see for each live allocation, with its stream's turn. It does so even if the service has stopped.
func (e *Engine) Inspect(see func(*core.Allocation)) error {
	for _, s := range e.streams() {
		s.Inspect(see)
	}
	return e.Shared.Err()
}

// Stranded calls see with the free bytes of each page that cannot be compacted, and says why it cannot. The label is that
// of a buffer in the page.
func (e *Engine) Stranded(see func(reason, label string, free int64)) {
	planned := e.Device.Ledger.Planned()
	for _, s := range e.streams() {
		s.Stranded(func(a *core.Allocation, reason string, free int64) {
			if a.Page != nil && a.Page.Planned {
				planned += free
			} else if free > 0 {
				see(reason, a.Label, free)
			}
		})
	}
	if planned > 0 {
		see("planned", "", planned)
	}
}

// Observe tells of the pages and buffers that exist, and then of each change.
func (e *Engine) Observe(receive func(core.Event)) (stop func(), err error) {
	if err := e.Shared.Err(); err != nil {
		return nil, err
	}
	w := e.Device.Ledger.Watch(receive)
	stop = func() { e.Shared.Unwatch(w) }
	if err := e.Inspect(func(a *core.Allocation) {
		e.Shared.Catch(w, a.Allocated())
		if a.Spilled() != nil {
			e.Shared.Catch(w, core.Event{Kind: core.BufferSpilled, Buffer: a.ID, Size: a.Size})
		}
	}); err != nil {
		stop()
		return nil, err
	}
	return stop, nil
}

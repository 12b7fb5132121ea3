package actors

import (
	"cmp"
	"slices"

	"github.com/tarn/tarn/errorgraph"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/queue"
)

// describe reports the stream. The caller has the turn.
func (s *stream) describe(detail core.Detail) core.StreamReport {
	report := s.state.Report(detail)
	report.Closed, report.Queued = s.closed != nil, s.box.UserMessageCount()
	return report
}

func (s *stream) Report(detail core.Detail) (report core.StreamReport, err error) {
	s.visit(waitForTurn, func() {
		if err = s.refusal(); err == nil {
			report = s.describe(detail)
		}
	})
	if detail == core.Full {
		s.service.device.do(func(q *queue.Queue) { q.MarkLazy(report) })
	}
	return report, err
}

func (s *service) Report(detail core.Detail) (core.Report, error) {
	report := core.Report{Device: s.name, Streams: []core.StreamReport{}}
	for _, st := range s.streams() {
		st.visit(waitForTurn, func() {
			r := st.describe(detail)
			if core.AddUsage(&report.Usage, r.Usage); !r.Closed || r.Usage != (core.Usage{}) {
				report.Streams = append(report.Streams, r)
			}
		})
	}
	if run := s.lastPlan.Load(); run != nil {
		report.Plan = run.Report()
	}
	s.graph.do(func(g *errorgraph.Graph) { report.Failures = g.Len() })
	err := s.device.call(func(q *queue.Queue) error {
		if s.device.flushDelay > 0 {
			q.Poll() // work that nobody waits for is otherwise not seen to finish
		}
		if q.Describe(&report); detail == core.Full {
			q.MarkLazy(report.Streams...)
		}
		return nil
	})
	if err != nil {
		return core.Report{}, err
	}
	return report, nil
}

func (s *service) ResetPeak() { s.device.do((*queue.Queue).ResetPeak) }

func (s *service) Inspect(visit func(*core.Allocation)) error {
	for _, st := range s.streams() {
		st.visit(waitForTurn, func() {
			for a := range st.home.Live() {
				visit(a)
			}
		})
	}
	return s.shared.Err()
}

func (s *service) Observe(receive func(core.Event)) (stop func(), err error) {
	var w *core.Watcher
	if err := s.device.call(func(q *queue.Queue) error { w = q.Watch(receive); return nil }); err != nil {
		return nil, err
	}
	stop = func() { s.shared.Unwatch(w) }
	if err := s.Inspect(func(a *core.Allocation) { s.shared.Catch(w, a.Allocated()) }); err != nil {
		stop()
		return nil, err
	}
	return stop, nil
}

// maxHolders is how many streams, labels or call sites an error lists.
const maxHolders = 5

// tally sums live allocations by some key.
type tally[K comparable] map[K]core.Holder

func (t tally[K]) add(key K, a *core.Allocation) {
	h := t[key]
	t[key] = core.Holder{Buffers: h.Buffers + 1, Bytes: h.Bytes + a.Size}
}

// largest merges the keys that have one name, and returns those that hold the most.
func (t tally[K]) largest(name func(K) string) (holders []core.Holder) {
	named := map[string]core.Holder{}
	for key, h := range t {
		n := name(key)
		named[n] = core.Holder{Name: n, Buffers: named[n].Buffers + h.Buffers, Bytes: named[n].Bytes + h.Bytes}
	}
	if _, unnamed := named[""]; unnamed && len(named) == 1 {
		return nil
	}
	for _, h := range named {
		holders = append(holders, h)
	}
	slices.SortFunc(holders, func(a, b core.Holder) int {
		return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.Name, b.Name))
	})
	return holders[:min(len(holders), maxHolders)]
}

// holders says who keeps memory alive.
func (s *service) holders(counts func(*core.Allocation) bool) (all core.LeakError) {
	byStream, byLabel, bySite := tally[string]{}, tally[string]{}, tally[*core.Site]{}
	_ = s.Inspect(func(a *core.Allocation) { // it visits them all even if the service has failed
		if !counts(a) {
			return
		}
		all.Buffers++
		all.Bytes += a.Size
		byStream.add(a.Home.Name, a)
		byLabel.add(a.Label, a)
		bySite.add(a.Site, a)
	})
	same := func(name string) string { return name }
	all.Streams, all.Labels, all.CallSites = byStream.largest(same), byLabel.largest(same), bySite.largest((*core.Site).String)
	return all
}

func (s *service) leaks() error {
	// A call that Close has just answered may not have dropped its hold yet, and that is no leak.
	unreleased := func(a *core.Allocation) (kept bool) {
		if kept = a.Owned(); !kept {
			s.device.do(func(*queue.Queue) { kept = a.Pins > 0 })
		}
		return kept
	}
	if all := s.holders(unreleased); all.Buffers > 0 {
		return &all
	}
	return nil
}

func (s *service) outOfMemory(d *demand, cause error) error {
	report, err := s.Report(core.Summary)
	if err != nil {
		return err
	}
	all := s.holders(func(*core.Allocation) bool { return true })
	return &core.OutOfMemoryError{
		Requested: d.bytes, Stream: d.name, Budget: s.budget, Usage: report.Usage, Cause: cause,
		Streams: all.Streams, Labels: all.Labels, CallSites: all.CallSites,
	}
}

package streamactor

import (
	"cmp"

	"github.com/tarn/tarn/internal/core"
)

// Report describes the stream even if it refuses messages, and then also returns why. Whether a page is lazy is for
// the ledger to fill in.
func (s *Actor) Report(detail core.Detail) (report core.StreamReport, refusal error) {
	s.visit(func() {
		report, refusal = s.state.Report(detail), s.refusal()
		report.Priority = s.Priority()
		if s.Account() != nil {
			report.Account = s.Account().Name
		}
		report.Closed, report.Queued = s.closed != nil, s.box.UserMessageCount()
	})
	return report, refusal
}

// Inspect calls see for each live allocation, with the stream's turn.
func (s *Actor) Inspect(see func(*core.Allocation)) {
	s.visit(func() {
		for a := range s.table.Live() {
			see(a)
		}
	})
}

// Stranded calls see for each page whose free bytes cannot be won back, with one of the allocations that keep it so, and
// the reason. A plan's pages are not the stream's, so for those it is called for each allocation, with minus its bytes.
func (s *Actor) Stranded(see func(a *core.Allocation, reason string, free int64)) {
	s.visit(func() {
		used, keeper := map[*core.Page]int64{}, map[*core.Page]*core.Allocation{}
		pinned := func(a *core.Allocation) bool { return a.Page.Pins.Load() > 0 && s.timeline.Pinned(a) }
		for a := range s.table.Live() {
			padded := core.AlignUp(a.Size, s.peers.Env.Align)
			switch {
			case a.Page == nil:
			case a.Page.Planned:
				see(a, s.state.Immovable(a), -padded)
			default:
				used[a.Page] += padded
				if keeper[a.Page] == nil && (s.state.Immovable(a) != "" || pinned(a)) {
					keeper[a.Page] = a
				}
			}
		}
		for page, a := range keeper {
			see(a, cmp.Or(s.state.Immovable(a), "pinned"), page.Size-used[page])
		}
	})
}

package streamactor

import (
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/broker"
)

// Report describes the stream even if it refuses messages, and then also returns why. Whether a page is lazy is for
// the ledger to fill in.
func (s *Actor) Report(detail core.Detail) (report core.StreamReport, refusal error) {
	s.visit(broker.WaitForTurn, func() {
		report, refusal = s.state.Report(detail), s.refusal()
		report.Closed, report.Queued = s.closed != nil, s.box.UserMessageCount()
	})
	return report, refusal
}

// Inspect calls see for each live allocation, with the stream's turn.
func (s *Actor) Inspect(see func(*core.Allocation)) {
	s.visit(broker.WaitForTurn, func() {
		for a := range s.table.Live() {
			see(a)
		}
	})
}

package residency

import (
	"time"

	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/timeline"
)

// Device runs a step of the timeline until it is done, and creates what it misses if the driver has room as it is.
type Device interface {
	AwaitWithoutReclaim(c core.Cancel, step func(*timeline.Waiter) error) error
}

// CopyMove has the backend accept the copies of a move. After a nil result, call [Ledger.CommitMove]. The caller has
// no turn.
func (l *Ledger) CopyMove(d Device, c core.Cancel, m *timeline.Move) error {
	err := d.AwaitWithoutReclaim(c, func(w *timeline.Waiter) error { return l.timeline.BeginMove(m, w) })
	if err != nil {
		return l.calledOff(m, err)
	}
	start := time.Now()
	err = d.AwaitWithoutReclaim(c, func(w *timeline.Waiter) error { return l.timeline.Submitted(m.Last, w) })
	l.mu.Lock()
	l.totals.MoveNanos += int64(time.Since(start))
	l.mu.Unlock()
	if err != nil {
		l.timeline.CallOffMove(m)
		return l.calledOff(m, err)
	}
	return nil
}

// CommitMove gives the allocations their new addresses: all of them or, with an error, none. The caller has the turn
// of their stream.
func (l *Ledger) CommitMove(m *timeline.Move) error {
	if err := l.timeline.CommitMove(m); err != nil {
		return l.calledOff(m, err)
	}
	for _, move := range m.Moves {
		l.CountMove(move.Allocation.Size)
	}
	return nil
}

func (l *Ledger) calledOff(m *timeline.Move, cause error) error {
	l.shared.Log.Debug().Err(cause).Uint64("page", m.Moves[0].Allocation.Page.ID).Msg("move called off")
	return cause
}

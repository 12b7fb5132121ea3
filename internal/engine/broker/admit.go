package broker

import (
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/residency"
)

// This file decides whether a spillable buffer that may wait can be let in. What is admitted must be able to run, and a
// buffer comes back only after others have gone out. So the spill budget must keep room for that exchange.

// Admission is a request for a spillable buffer.
type Admission struct {
	Size   int64
	Stream string
	// Counted is the part of [Broker.Admitting] that is its own.
	Counted int64
	// Stranded is set if it will take a hole on a page that cannot move, which counts as needed already.
	Stranded bool
}

// ClearlyAdmits is a quick check that an admission leaves enough room.
func (b *Broker) ClearlyAdmits(a Admission) bool {
	budget, spillBudget, align := b.Ledger.Budget(), b.Ledger.SpillBudget(), b.Shared.Limits.Alignment
	if budget == 0 || spillBudget == 0 {
		return true
	}
	size, others := core.AlignUp(a.Size, align), b.Admitting.Load()-a.Counted
	excess := b.Ledger.OwnedAndSpilled() + size + others - budget
	largest := max(size, others, core.AlignUp(b.Shared.LargestSpillable.Load(), align))
	return excess <= 0 || excess+2*largest <= spillBudget
}

// Admit returns a refusal that lasts if the buffer could leave one unable to come back. The caller has no turn.
func (b *Broker) Admit(a Admission) error {
	padded, spillBudget := core.AlignUp(a.Size, b.Shared.Limits.Alignment), b.Ledger.SpillBudget()
	for _, exact := range [...]bool{false, true} {
		// This comes first, so that a request which is not seen here is in the census.
		others := b.Admitting.Load() - a.Counted
		c := b.census(&Demand{}, exact)
		c.spillable.Add(padded, spillBudget)
		excess := c.needed + c.spilled + others - c.budget
		if !a.Stranded {
			excess += padded
		}
		// The sizes of the others are not known. Each wakes the waiters when its try ends.
		if excess <= 0 || others == 0 && c.spillable.CanMakeWay(excess) && c.spillable.ExchangeRoom(excess) <= spillBudget {
			return nil
		}
	}
	return &core.NoMemoryError{Requested: a.Size, Stream: a.Stream, Cause: residency.BudgetError(b.Ledger.Budget()), Page: padded}
}

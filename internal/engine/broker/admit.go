package broker

import (
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/residency"
)

// This file decides whether a spillable buffer that may wait can be let in. What is admitted must be able to run, and a
// buffer comes back only after others have gone out. So the spill budget must keep room for that exchange.

// ClearlyAdmits is a quick check that reports true only if Admit would return nil.
func (b *Broker) ClearlyAdmits(size, others int64) bool {
	budget, align := b.Ledger.Budget(), b.Shared.Limits.Alignment
	if budget == 0 || b.Ledger.SpillBudget() == 0 {
		return true
	}
	owned, _ := b.Ledger.Reserved()
	room, _ := b.Ledger.SpillRoom()
	size = core.AlignUp(size, align)
	largest := max(size, others, core.AlignUp(b.Shared.LargestSpillable.Load(), align))
	excess := owned + b.Ledger.SpillBudget() - room + size + others - budget
	return excess <= 0 || excess+2*largest <= b.Ledger.SpillBudget()
}

// Admit returns a refusal that lasts if a new spillable buffer could leave one unable to come back. others is the bytes
// of such buffers that are being allocated at the same time. The caller has no turn.
func (b *Broker) Admit(size, others int64, stream string) error {
	padded, spillBudget := core.AlignUp(size, b.Shared.Limits.Alignment), b.Ledger.SpillBudget()
	var sizes core.SpillableSizes
	sizes.Add(padded, spillBudget)
	sizes.Add(others, spillBudget)
	excess := b.Ledger.Planned() + padded + others - b.Ledger.Budget()
	for s := range b.Streams {
		held := s.Holdings(false, nil)
		excess += held.Needed + held.Spilled
		sizes.Merge(held.Spillable)
	}
	if excess <= 0 || sizes.ExchangeRoom(excess) <= spillBudget {
		return nil
	}
	return &core.NoMemoryError{Requested: size, Stream: stream, Cause: residency.BudgetError(b.Ledger.Budget()), Page: padded}
}

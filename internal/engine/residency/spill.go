package residency

import (
	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/core"
)

// SpillBudget never changes.
func (l *Ledger) SpillBudget() int64 { return l.spillBudget }

// OwnedAndSpilled returns the bytes of the pages that pools have and of the spill budget that is taken, at one moment.
func (l *Ledger) OwnedAndSpilled() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.reserved - l.retiring + l.spilled
}

// SpillRoom returns the bytes that may still be spilled, and whether any are.
func (l *Ledger) SpillRoom() (room int64, spilling bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.spillBudget - l.spilled, l.spilled > 0
}

// ReserveSpill takes bytes from the spill budget until [Ledger.Unspill].
func (l *Ledger) ReserveSpill(bytes int64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if bytes > l.spillBudget-l.spilled {
		return core.Errorf(device.ErrOutOfMemory, "cannot spill %s: SpillBudget is %s, of which %s is taken",
			core.Bytes(bytes), core.Bytes(l.spillBudget), core.Bytes(l.spilled))
	}
	l.spilled += bytes
	return nil
}

// Unspill undoes ReserveSpill.
func (l *Ledger) Unspill(bytes int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.spilled -= bytes
}

// CountSpill adds to the total of bytes that have gone to host memory.
func (l *Ledger) CountSpill(bytes int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.totals.BytesSpilled += bytes
}

// CountMove adds a buffer to the totals of those that have gone to another place on the device.
func (l *Ledger) CountMove(bytes int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.totals.Moves++
	l.totals.BytesMoved += bytes
}

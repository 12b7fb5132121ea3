package broker_test

import (
	"errors"
	"testing"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/residency"
)

func TestTheSmallestEmptyPageThatFitsIsAdopted(t *testing.T) {
	r := newRig(t, budgets{}, true)
	r.give(2*mib, 0)
	r.give(16*mib, 0)
	want := r.give(8*mib, 0)
	r.give(32*mib, 0)
	r.give(4*mib, 4*mib)
	if got, err := r.find(4 * mib); got != want {
		t.Errorf("got %+v and %v, want %+v", got, err, want)
	}
}

func TestAPageWithAnotherStreamsWorkIsAdoptedOnlyForLackOfRoom(t *testing.T) {
	for budget, adopted := range map[int64]bool{0: false, 4 * mib: true} {
		r := newRig(t, budgets{device: budget}, true)
		busy := r.give(4*mib, 0)
		released := &core.Allocation{Table: new(core.Table), Page: busy, Size: 8}
		fill := &core.Op{Kind: core.Fill, Accesses: []core.Access{{Allocation: released, Size: 8, Direction: core.Writes}}}
		if err := r.Timeline.Log(r.other.work, fill, nil, nil); err != nil {
			t.Fatal(err)
		}
		if got, err := r.find(4 * mib); err != nil || (got == busy) != adopted {
			t.Errorf("with a budget of %d, got %+v and %v; the busy page is %+v", budget, got, err, busy)
		}
	}
}

func TestEmptyAndSparsePagesGoBeforeARequestIsRefused(t *testing.T) {
	for _, relocate := range []bool{true, false} {
		r := newRig(t, budgets{device: 16 * mib}, relocate)
		r.give(4*mib, 0)
		r.give(4*mib, mib)
		r.give(8*mib, 8*mib)
		page, err := r.find(6 * mib)
		refusal, refused := errors.AsType[*core.NoMemoryError](err)
		switch {
		case relocate && (page == nil || page.Size < 6*mib):
			t.Errorf("got %+v and %v, though moving makes room", page, err)
		case !relocate && (!refused || refusal.Requested != 6*mib || refusal.Stream != "asker" || !errors.Is(err, device.ErrOutOfMemory)):
			t.Errorf("got %+v and %v, though nothing may move", page, err)
		}
		owned, _ := r.Ledger.Reserved()
		if err := r.Ledger.Reserve(residency.PageRequest{Size: 16*mib - owned}); err != nil {
			t.Errorf("the search still keeps room for itself: %v", err)
		}
	}
}

func TestCleanupLeavesOnlyTheWellUsedPages(t *testing.T) {
	r := newRig(t, budgets{}, true)
	r.give(2*mib, 0)
	r.give(4*mib, mib)
	r.give(8*mib, 7*mib)
	err := r.Cleanup(core.Cancel{})
	if owned, retiring := r.Ledger.Reserved(); err != nil || owned != 8*mib || retiring != 0 {
		t.Errorf("Cleanup gave %v, and left %d bytes owned and %d retiring", err, owned, retiring)
	}
}

func TestAHoleIsLentOnlyToALargeRequestThatMayBorrow(t *testing.T) {
	for _, c := range []struct {
		size         int64
		borrow, lent bool
	}{{8 * mib, true, true}, {8 * mib, false, false}, {256, true, false}} {
		r := newRig(t, budgets{}, false)
		r.give(32*mib, mib)
		d := r.demand(c.size)
		d.Want.Borrow = c.borrow
		if err := r.Find(d); err != nil || (d.Page == nil) != c.lent || (len(r.steps) == 1) != c.lent {
			t.Errorf("%+v: got the page %+v and %v, after the steps %q", c, d.Page, err, r.steps)
		}
	}
}

func TestASmallRequestBorrowsRatherThanBeRefused(t *testing.T) {
	r := newRig(t, budgets{device: 32 * mib}, false)
	r.give(32*mib, mib)
	d := r.demand(256)
	d.Want.Borrow = true
	if err := r.Find(d); err != nil {
		t.Error(err)
	}
	r.expectSteps("lend 1")
}

func TestPagesShrinkByWayOfTheHostUntilARequestFits(t *testing.T) {
	r := newRig(t, budgets{device: 32 * mib}, true)
	r.cramped = true
	r.give(8*mib, 7*mib)
	r.give(8*mib, 5*mib)
	r.give(8*mib, 8*mib)
	r.give(8*mib, 5*mib)
	if page, err := r.find(6 * mib); err != nil || page.Size != 6*mib {
		t.Errorf("got %+v and %v", page, err)
	}
	r.expectSteps("shrink 2", "shrink 4")
}

func TestARefusalNamesTheFailureThatKeptRoomFromBeingMade(t *testing.T) {
	r := newRig(t, budgets{device: 8 * mib}, true)
	r.cramped, r.failure = true, errors.New("planted")
	r.give(8*mib, 5*mib)
	if _, err := r.find(2 * mib); !errors.Is(err, device.ErrOutOfMemory) || !errors.Is(err, r.failure) {
		t.Errorf("got %v", err)
	}
}

func TestARequestThatCannotFitDisturbsNothing(t *testing.T) {
	// With every step taken there would be room for 16 MiB.
	for _, c := range []struct{ size, further int64 }{{16*mib + 256, 0}, {8 * mib, 8*mib + 256}} {
		r := newRig(t, budgets{32 * mib, 4 * mib}, true)
		r.give(4*mib, 0)
		r.give(16*mib, 12*mib)
		r.giveVictim(4*mib, 1)
		r.giveVictim(4*mib, 2)
		d := r.demand(c.size)
		d.Further = c.further
		err := r.Find(d)
		if owned, _ := r.Ledger.Reserved(); !errors.Is(err, device.ErrOutOfMemory) || owned != 28*mib {
			t.Errorf("%+v: got %v, and %d bytes are left", c, err, owned)
		}
		r.expectSteps()
		if _, err := r.find(16 * mib); err != nil {
			t.Errorf("what fits exactly gave %v", err)
		}
	}
}

func TestTheColdestVictimsThatTheSpillBudgetHoldsAreEvicted(t *testing.T) {
	r := newRig(t, budgets{32 * mib, 12 * mib}, true)
	r.giveVictim(4*mib, 4)
	r.giveVictim(4*mib, 3)
	r.giveVictim(20*mib, 1)
	r.giveVictim(4*mib, 2)
	if _, err := r.find(8 * mib); err != nil {
		t.Error(err)
	}
	r.expectSteps("evict 4", "evict 2")
}

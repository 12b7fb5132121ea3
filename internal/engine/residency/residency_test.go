package residency_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/rs/zerolog"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/residency"
	"github.com/tarn/tarn/internal/engine/staging"
	"github.com/tarn/tarn/internal/engine/timeline"
)

// rig is a ledger with a budget of 1000 bytes and a spill budget of 500, and a device that accepts batches and
// never finishes them.
type rig struct {
	*residency.Ledger
	t        *testing.T
	shared   *core.Shared
	timeline *timeline.Timeline
	// failures are what the device says of each batch, and a wait ends with interruption unless that is nil.
	failures     []device.Failure
	interruption error
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t, shared: core.NewShared(device.Limits{}, zerolog.Nop())}
	r.timeline = timeline.New(r.shared, nil, device.Abilities{Lanes: 1}, nil)
	r.Ledger = residency.New(r.shared, r.timeline, 1000, 500)
	return r
}

func (r *rig) AwaitWithoutReclaim(_ core.Cancel, step func(*timeline.Waiter) error) error {
	if err := step(nil); !errors.Is(err, timeline.ErrBlocked) {
		return err
	}
	if r.interruption != nil {
		return r.interruption
	}
	b := r.timeline.Take(0, false)
	b.Encode(staging.Binding{}, &r.shared.Limits)
	r.timeline.Started(b, r.failures, 1)
	return step(nil)
}

func (r *rig) page(size int64) *core.Page {
	r.t.Helper()
	if err := r.Reserve(residency.PageRequest{Size: size}); err != nil {
		r.t.Fatal(err)
	}
	return r.Add(residency.PageRequest{Size: size}, 1, 0)
}

// expectRoom checks the size of the largest page that can be reserved.
func (r *rig) expectRoom(when string, size int64, ignoreClaim bool) {
	r.t.Helper()
	if err := r.Reserve(residency.PageRequest{Size: size + 1, IgnoreClaim: ignoreClaim}); !errors.Is(err, device.ErrOutOfMemory) {
		r.t.Fatalf("%s, reserving %d bytes gave %v", when, size+1, err)
	}
	if err := r.Reserve(residency.PageRequest{Size: size, IgnoreClaim: ignoreClaim}); err != nil {
		r.t.Fatalf("%s, reserving %d bytes gave %v", when, size, err)
	}
	r.Unreserve(size, 0)
}

func TestAPageCountsAgainstTheBudgetUntilItIsDestroyed(t *testing.T) {
	r := newRig(t)
	resident, lazy := r.page(300), r.NewLazyPage(200)
	r.expectRoom("with two pages", 500, false)
	if r.OverBudget(500) || !r.OverBudget(501) || r.NewLazyPage(501) != nil {
		t.Error("OverBudget or NewLazyPage disagrees with Reserve")
	}
	r.Retire(lazy)
	r.Retire(resident)
	r.expectRoom("with both retired", 700, false)
	if owned, retiring := r.Reserved(); owned != 0 || retiring != 300 {
		t.Errorf("%d bytes are owned and %d retiring", owned, retiring)
	}
	r.Destroyed(resident)
	r.expectRoom("with both gone", 1000, false)
}

func TestAClaimKeepsOnlyTheRoomThatRetiredPagesWillNotMake(t *testing.T) {
	r := newRig(t)
	p := r.page(300)
	r.Claim(500)
	r.expectRoom("beside a claim", 200, false)
	r.expectRoom("for the claimant", 700, true)
	r.Retire(p)
	r.expectRoom("beside a claim and a retired page", 500, false)
	r.Claim(0)
	r.expectRoom("after the claim", 700, false)
}

func TestAReplacedPageKeepsRoomForItsSuccessorAlone(t *testing.T) {
	for _, refused := range []bool{false, true} {
		r := newRig(t)
		p := r.page(900)
		successor := residency.PageRequest{Size: 600, Replaces: p}
		r.Replace(p, successor.Size)
		if owned, retiring := r.Reserved(); owned != 600 || retiring != 300 {
			t.Errorf("%d bytes are owned and %d retiring", owned, retiring)
		}
		r.expectRoom("before the page has gone", 100, true)
		if err := r.Reserve(successor); !errors.Is(err, residency.ErrStale) {
			t.Errorf("reserving the successor beside the page gave %v", err)
		}
		r.Destroyed(p)
		r.expectRoom("once it has gone", 400, true)
		if err := r.Reserve(successor); err != nil {
			t.Fatal(err)
		}
		if refused {
			r.Unreserve(successor.Size, 0)
			r.expectRoom("when the driver has refused the successor", 1000, true)
		} else {
			r.Add(successor, 2, 0)
			r.expectRoom("beside the successor", 400, true)
		}
	}
}

func TestAPagePastItsCeilingIsStaleAndTakesNothing(t *testing.T) {
	r := newRig(t)
	r.page(300)
	r.Retire(r.page(100))
	if err := r.Reserve(residency.PageRequest{Size: 201, Ceiling: 500}); !errors.Is(err, residency.ErrStale) {
		t.Errorf("past the ceiling, got %v", err)
	}
	if err := r.Reserve(residency.PageRequest{Size: 200, Ceiling: 500}); err != nil {
		t.Errorf("at the ceiling, got %v", err)
	}
	r.expectRoom("after both", 400, false)
}

func TestPlannedPagesAreCountedUntilTheyRetire(t *testing.T) {
	r, request := newRig(t), residency.PageRequest{Size: 200, Planned: true}
	r.page(300)
	if err := r.Reserve(request); err != nil {
		t.Fatal(err)
	}
	p := r.Add(request, 2, 0)
	before := r.Planned()
	r.Retire(p)
	if before != 200 || r.Planned() != 0 {
		t.Errorf("%d bytes were planned, and %d are now", before, r.Planned())
	}
}

func TestTheSpillBudgetIsNeverExceeded(t *testing.T) {
	r := newRig(t)
	for _, c := range []struct {
		bytes, room int64
		want        error
	}{
		{300, 200, nil}, {201, 200, device.ErrOutOfMemory}, {200, 0, nil}, {1, 0, device.ErrOutOfMemory},
	} {
		err := r.ReserveSpill(c.bytes)
		if room, spilling := r.SpillRoom(); !errors.Is(err, c.want) || room != c.room || !spilling {
			t.Errorf("%+v gave %v, and left room for %d", c, err, room)
		}
	}
	r.expectRoom("beside spilled bytes", 1000, false)
	r.Unspill(500)
	if room, spilling := r.SpillRoom(); room != 500 || spilling {
		t.Errorf("with everything back there is room for %d, and spilling is %t", room, spilling)
	}
}

func TestAWatcherHearsOfExistingPagesAndThenOfChanges(t *testing.T) {
	r := newRig(t)
	resident, lazy := r.page(300), r.NewLazyPage(200)
	var got []core.Event
	r.Watch(func(e core.Event) { got = append(got, e) })
	r.Retire(resident)
	r.Retire(lazy)
	r.Destroyed(resident)
	want := []core.Event{
		{Kind: core.PageCreated, Page: 1, Size: 300}, {Kind: core.PageReserved, Page: 2, Size: 200},
		{Kind: core.PageDropped, Page: 2, Size: 200}, {Kind: core.PageDestroyed, Page: 1, Size: 300},
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestAMoveChangesAllAddressesOrNone(t *testing.T) {
	planted := errors.New("planted")
	for _, c := range []struct {
		name                            string
		failures                        []device.Failure
		interruption                    error
		required, written, pinned, want bool
	}{
		{name: "undisturbed", required: true, want: true},
		{name: "refused by the device", required: true, failures: []device.Failure{{Fence: 1, Index: 1, Err: planted}}},
		{name: "interrupted", required: true, interruption: planted},
		{name: "written meanwhile", written: true},
		{name: "pinned meanwhile", pinned: true},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := newRig(t)
			r.failures, r.interruption = c.failures, c.interruption
			from, to, table, move := r.page(256), r.page(256), &core.Table{Shared: r.shared}, &timeline.Move{Required: c.required}
			for i := range int64(2) {
				a := table.Next()
				a.Page, a.Offset, a.Size = from, 64*i, 64
				table.Issue(a)
				move.Moves = append(move.Moves, core.Move{Allocation: a, Page: to, Offset: 128 + 64*i})
			}
			write := func() {
				op := &core.Op{Kind: core.Fill, Accesses: []core.Access{{Allocation: move.Moves[1].Allocation, Size: 1, Direction: core.Writes}}}
				if err := r.timeline.Log(r.timeline.NewStream(table, timeline.Normal), op, nil, nil); err != nil {
					t.Errorf("a write gave %v", err)
				}
			}
			err := r.CopyMove(r, core.Cancel{}, move)
			if c.written {
				write()
			}
			if c.pinned {
				from.Pins.Add(1)
			}
			if err == nil {
				err = r.CommitMove(move)
			}
			var report core.Report
			r.Describe(&report)
			for _, m := range move.Moves {
				a := m.Allocation
				if (err == nil) != c.want || (a.Page == to) != c.want || (a.Offset == m.Offset) != c.want || (report.Totals.BytesMoved == 128) != c.want {
					t.Errorf("the move gave %v, counts %d bytes, and left a buffer at %d in page %d", err, report.Totals.BytesMoved, a.Offset, a.Page.ID)
				}
			}
			write()
		})
	}
}

func TestThePeakLeavesOutAPageThatTheDriverGoesOnToRefuse(t *testing.T) {
	r := newRig(t)
	r.Retire(r.page(50))
	if err := r.Reserve(residency.PageRequest{Size: 800}); err != nil {
		t.Fatal(err)
	}
	r.ResetPeak()
	r.page(100)
	r.Unreserve(800, 0)
	var report core.Report
	r.Describe(&report)
	if got, want := report.Totals.PeakReserved, report.Usage.Reserved; got != want {
		t.Errorf("the peak is %d, want %d", got, want)
	}
}

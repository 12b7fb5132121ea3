package streams_test

import (
	"testing"

	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/streams"
)

func (r *rig) expectUsage(when string, want core.Usage) {
	r.t.Helper()
	r.Collect()
	if got := r.Report(core.Summary).Usage; got != want {
		r.t.Errorf("%s the usage is %+v, want %+v", when, got, want)
	}
}

// withTraits asks for 1,000 bytes.
func withTraits(traits core.Traits) *core.Request {
	return &core.Request{Size: 1000, AllocFlags: core.AllocFlags{Traits: traits}}
}

// spill stands in for the actor and the timeline.
func (r *rig) spill(a *core.Allocation) {
	a.Page.Pool.Release(a)
	a.Page, a.Extra.Host = nil, new(core.HostCopy)
	r.Spilled(a)
}

func TestALentHoleCountsForTheBorrowerAndItsPageForTheLender(t *testing.T) {
	lender, borrower := newRig(t), newRig(t)
	lender.serve(&core.Request{Size: 1024}, 4096)
	holes := lender.AppendRoom(nil, core.Want{Min: 1024, Adopt: 1 << 30, Borrow: true}, false)
	if len(holes) != 1 || holes[0].Offset != 1024 || holes[0].Size != 3072 {
		t.Errorf("the lender offers %+v", holes)
	}
	if holes := lender.AppendRoom(nil, core.Want{Min: 1024, Adopt: 1 << 30}, true); holes != nil {
		t.Errorf("a pool that may not borrow is offered %+v", holes)
	}
	b, _ := lender.Alloc(&core.Request{Size: 1000}, nil, &core.Grant{For: borrower.table})
	lender.expectUsage("for the lender", core.Usage{Buffers: 1, Live: 1024, Reserved: 4096})
	borrower.expectUsage("for the borrower", core.Usage{Buffers: 1, Live: 1000, Padding: 24})
	if borrower.Empty() {
		t.Error("a stream is empty while it has borrowed a hole")
	}
	if _, served := lender.Alloc(&core.Request{Size: 2049}, nil, &core.Grant{For: borrower.table}); served {
		t.Error("a request was served from a hole that has since been used")
	}
	lender.expect(b.Release(), nil)
	borrower.expectUsage("after the release", core.Usage{})
	lender.Collect()
	lender.alloc(1024) // it takes the lent allocation's record
	lender.expectUsage("when the record is reused", core.Usage{Buffers: 2, Live: 2048, Reserved: 4096})
}

func TestASpilledAllocationIsLiveAndItsHiddenPlaceIsNot(t *testing.T) {
	r := newRig(t)
	b := r.serve(withTraits(core.Spillable), 4096)
	a, spilled := core.AllocationOf(b), core.Usage{Buffers: 1, Live: 1000, Spilled: 1000, Reserved: 4096}
	r.spill(a)
	r.expectUsage("after the spill", spilled)
	if held := r.Holdings(0); held.Needed != 0 || held.Victims != nil {
		t.Errorf("a spilled allocation leaves %+v", held)
	}
	place := r.serve(withTraits(core.Hidden), 0)
	r.expectUsage("with a place to come back to", spilled)

	hidden := core.AllocationOf(place)
	a.Page, a.Offset, a.Extra.Host, hidden.Page = hidden.Page, hidden.Offset, nil, nil
	r.Restored(a, hidden, new(core.HostCopy))
	r.expect(place.Release(), nil)
	r.expectUsage("after the restore", core.Usage{Buffers: 1, Live: 1000, Padding: 24, Reserved: 4096})

	r.spill(a)
	r.expect(b.Release(), nil)
	r.expectUsage("after a release in host memory", core.Usage{Reserved: 4096})
	if r.unspilled != 2000 {
		t.Errorf("%d bytes went back to the spill budget", r.unspilled)
	}
}

func TestHoldingsNeedTheFreeBytesOnlyOfPagesThatCannotMove(t *testing.T) {
	r := newRig(t)
	movable := core.AllocationOf(r.serve(&core.Request{Size: 1000}, 4096))
	r.serve(&core.Request{Size: 1, AllocFlags: core.AllocFlags{Mode: core.Persistent}}, 8192)
	r.serve(&core.Request{Size: 1, AllocFlags: core.AllocFlags{Mode: core.Dedicated}}, 0)
	for pins, needed := range []int64{1024 + 8192 + 256, 4096 + 8192 + 256} {
		movable.Page.Pins.Store(int32(pins))
		if held := r.Holdings(0); held.Reserved != 4096+8192+256 || held.Needed != needed {
			t.Errorf("with %d pins, %d bytes are reserved and %d needed, want %d needed", pins, held.Reserved, held.Needed, needed)
		}
	}
}

func TestVictimsAreTheSpillableAllocationsThatNobodyKeepsColdestFirst(t *testing.T) {
	r := newRig(t)
	r.serve(&core.Request{Size: 8}, 4096)
	var all []*core.Allocation
	for range 3 {
		all = append(all, core.AllocationOf(r.serve(withTraits(core.Spillable), 0)))
	}
	all[0].Touch()
	all[1].Keep(+1)
	victims := r.Holdings(0).Victims
	if len(victims) != 2 || victims[0].Allocation != all[2] || victims[1].Allocation != all[0] || victims[0].Gain != 1024 {
		t.Errorf("the victims are %+v", victims)
	}
}

func TestResizeInPlaceNeedsRoomAndNoOtherHolder(t *testing.T) {
	for _, c := range []struct {
		size  int64
		holds int
		done  bool
	}{{4096, 1, true}, {1, 1, true}, {4097, 1, false}, {2048, 2, false}} {
		r := newRig(t)
		old := r.serve(&core.Request{Size: 1000}, 4096)
		from, inherited := core.AllocationOf(old), false
		for range c.holds {
			from.Hold(from.Gen)
		}
		b, done := r.ResizeInPlace(old, &core.Request{Size: c.size, Replaces: from}, r.table, streams.Succession{
			Seize: core.Seize, Inherit: func(to *core.Allocation) { inherited = to.Page == from.Page && to.Offset == from.Offset },
		})
		if done != c.done || inherited != c.done {
			t.Fatalf("%+v: done is %t, and inherited %t", c, done, inherited)
		}
		if !done {
			r.expectUsage("after a refusal", core.Usage{Buffers: 1, Live: 1000, Padding: 24, Reserved: 4096})
			r.expect(old.Release(), nil)
			continue
		}
		r.expectUsage("after a resize", core.Usage{Buffers: 1, Live: c.size, Padding: core.AlignUp(c.size, 256) - c.size, Reserved: 4096})
		if _, peak := r.Demand(); peak != max(c.size, 1000) {
			t.Errorf("%+v: the peak is %d", c, peak)
		}
		r.expect(old.Release(), core.ErrReleased)
		r.expect(b.Release(), nil)
		r.expectUsage("after the release", core.Usage{Reserved: 4096})
	}
}

// Its hidden place counts as needed, so a search that did not wait for it would refuse what fits.
func TestAnAllocationThatIsReleasedWhileItsPageIsReplacedIsLeaving(t *testing.T) {
	r := newRig(t)
	b := r.serve(withTraits(core.Spillable), 4096)
	a := core.AllocationOf(b)
	h := r.Dynamic().HeapFor(a.Size)
	a.Hold(a.Gen)
	r.spill(a)
	r.Refill(h, &core.Page{Size: 1024}, []*core.Allocation{a})
	if leaving := r.Leaving(); leaving != 0 {
		t.Errorf("%d bytes are leaving before the release", leaving)
	}
	r.expect(b.Release(), nil)
	if needed, leaving := r.Holdings(0).Needed, r.Leaving(); needed != 1024 || leaving != 1024 {
		t.Errorf("%d bytes are needed and %d are leaving, want 1024 of each", needed, leaving)
	}
}

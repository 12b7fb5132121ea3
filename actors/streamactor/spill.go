package streamactor

import (
	"errors"

	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/broker"
	"github.com/tarn/tarn/internal/engine/heap"
	"github.com/tarn/tarn/internal/engine/residency"
	"github.com/tarn/tarn/internal/engine/staging"
	"github.com/tarn/tarn/internal/engine/timeline"
)

// ownerOf returns the stream whose pools have an allocation, or will have it when it comes back.
func ownerOf(a *core.Allocation) *Actor { return actorOf(a.Table) }

func actorOf(table *core.Table) *Actor {
	s, _ := table.Actor.(*Actor)
	return s
}

// Spill sends the allocation of an operation to host memory.
func (s *Actor) Spill(op *core.Op) error {
	c := s.untilClosed()
	return s.call(c, func() error { return s.spill(c, op) })
}

func (s *Actor) spill(c core.Cancel, op *core.Op) (err error) {
	if err := s.checkUnrecorded(op); err != nil {
		return err
	}
	a := op.Accesses[0].Allocation
	if a.Traits&core.Spillable == 0 {
		return core.Errorf(core.ErrInvalid, "only a buffer that was allocated as Spillable can be spilled")
	}
	s.box.Park(func() {
		s.peers.Broker.FreeSpillRoom(a.Size)
		err = ownerOf(a).Evict(broker.Eviction{Cancel: c, Victim: core.Victim{Allocation: a, Gen: a.Gen}, For: s.work, Asked: true})
		s.shared.RoomMade(nil)
	})
	return err
}

// Evict implements [broker.Stream].
func (s *Actor) Evict(ask broker.Eviction) error {
	if err := s.relocating.Enter(ask.Cancel); err != nil {
		return err
	}
	defer s.relocating.Leave()
	a, ledger := ask.Victim.Allocation, s.peers.Device.Ledger
	if !a.Hold(ask.Victim.Gen) {
		return nil
	}
	defer a.Drop()
	budgeted := a.Size
	if ask.Passing {
		budgeted = 0
	}
	var going bool
	var err error
	s.visit(func() {
		if a.Page != nil {
			err = ledger.ReserveSpill(budgeted)
			going = err == nil
		}
		if going {
			s.state.SetGoing(a)
		}
	})
	if !going {
		return err
	}
	sp := &timeline.Spill{
		Allocations: []*core.Allocation{a}, Helper: s.timeline.NewHelper(s.table, ask.For), Evicts: !ask.Passing && !ask.Asked, Passing: ask.Passing,
	}
	// The backend may keep what it pins, which is not worth it for bytes that only pass through.
	if a.Size >= staging.ChunkSize && !ask.Passing {
		sp.Slots = s.peers.Device.TakeSpill(ask.Cancel, a.Size)
	}
	err = s.download(ask.Cancel, sp)
	for _, unused := range sp.Slots {
		unused.Unref()
	}
	if err != nil {
		s.visit(func() {
			s.state.SetGoing(nil)
			ledger.Unspill(budgeted)
		})
		return err
	}
	defer s.timeline.EndSpill(sp)
	s.visit(func() {
		s.state.SetGoing(nil)
		pool := a.Page.Pool
		s.commitSpill(sp)
		pool.Release(a)
		s.table.Unpack()
	})
	return nil
}

// download locks some allocations and copies their bytes to host memory. After a nil result, call EndSpill.
func (s *Actor) download(c core.Cancel, sp *timeline.Spill) error {
	d := s.peers.Device
	if err := d.AwaitWithoutReclaim(c, func(w *timeline.Waiter) error { return s.timeline.BeginSpill(sp, w) }); err != nil {
		return err
	}
	span := s.beginMemorySpan("spill", sp.Allocations)
	var err error
	for i := 0; i < len(sp.Reads) && err == nil; i++ {
		r := new(timeline.Read)
		err = d.AwaitWithoutReclaim(c, func(w *timeline.Waiter) error { return s.timeline.BeginRead(sp.Helper, sp.Reads[i].Op, r, w) })
		if err == nil {
			err = s.copyChunks(c, r, sp.Reads[i].Into)
		}
	}
	if err == nil {
		err = s.outcome(c, sp.Helper)
	}
	span.End(err)
	if err != nil {
		sp.Copies[0].Release() // No other can have parts.
		s.timeline.EndSpill(sp)
	}
	return err
}

// beginMemorySpan starts the span of a copy of allocations that the caller holds. It has a label if there is just one.
func (s *Actor) beginMemorySpan(name string, all []*core.Allocation) core.OpenSpan {
	var label string
	var bytes int64
	for _, a := range all {
		bytes += a.Size
	}
	if len(all) == 1 {
		label = all[0].Label
	}
	return s.table.BeginSpan(core.MemorySpan, name, label, bytes)
}

func (s *Actor) outcome(c core.Cancel, helper *timeline.Stream) error {
	return s.peers.Device.AwaitWithoutReclaim(c, func(w *timeline.Waiter) error { return s.timeline.Outcome(helper, w) })
}

func (s *Actor) commitSpill(sp *timeline.Spill) {
	s.timeline.CommitSpill(sp)
	for _, a := range sp.Allocations {
		s.state.Spilled(a)
		s.peers.Device.Ledger.CountSpill(a.Size)
	}
}

// Shrink implements [broker.Stream]. The allocations stay locked until they are back, so nobody sees them spilled unless
// the driver refuses the new page or a copy.
func (s *Actor) Shrink(ask broker.Emptying) (shrunk bool, failure error) {
	if !s.beginRelocating(ask) {
		return false, nil
	}
	defer s.relocating.Leave()
	ledger := s.peers.Device.Ledger
	var e *heap.Evacuation
	s.visit(func() {
		if info := s.state.Info(ask.Page); info.Page != nil && info.Free() > 0 && (ask.OnlyIf == nil || ask.OnlyIf(info)) {
			e = s.state.Withdraw(ask.Page)
		}
	})
	if e == nil {
		return false, nil
	}
	sp, bytes := &timeline.Spill{Allocations: e.Residents, Helper: s.timeline.NewHelper(s.table, ask.For), Passing: true}, e.Bytes()
	if bytes == 0 {
		s.visit(e.Commit)
		ledger.Retire(e.Page)
		return true, nil
	}
	if err := s.download(ask.Cancel, sp); err != nil {
		s.visit(func() { e.Undo(supply{s}) })
		return false, err
	}
	for _, a := range sp.Allocations {
		a.Hold(a.Gen)
		defer a.Drop()
	}
	defer s.timeline.EndSpill(sp)
	s.visit(func() {
		s.commitSpill(sp)
		e.Commit()
	})
	ledger.Replace(e.Page, bytes)
	return true, s.refill(sp, e, bytes)
}

// refill brings the allocations of a page that has been replaced back, into a page of so many bytes. It cannot be
// cancelled, since they were not meant to stay spilled.
func (s *Actor) refill(sp *timeline.Spill, e *heap.Evacuation, bytes int64) error {
	var never core.Cancel
	d, r := s.peers.Device, residency.PageRequest{Size: bytes, Replaces: e.Page}
	if sp.Lazy {
		r.State = core.Lazy
	}
	page, err := d.ReplacePage(sp.Helper, r)
	if err != nil {
		return err
	}
	var places []core.Buffer
	s.visit(func() { places = s.state.Refill(e.Heap(), page, sp.Allocations) })
	if err := s.bringBack(never, sp.Helper, sp.Allocations, sp.Copies, places); err != nil {
		return err
	}
	for _, a := range sp.Allocations {
		d.Ledger.CountMove(a.Size)
	}
	return nil
}

// bringBack writes spilled allocations' bytes into hidden ones, and gives each its hidden one's place. It releases
// those in any case. The caller is in the relocating gate.
func (s *Actor) bringBack(c core.Cancel, helper *timeline.Stream, all []*core.Allocation, copies []*core.HostCopy, places []core.Buffer) (err error) {
	span := s.beginMemorySpan("restore", all)
	for i := 0; i < len(all) && err == nil; i++ {
		err = s.uploadCopy(c, helper, core.AllocationOf(places[i]), copies[i])
	}
	if err == nil {
		err = s.outcome(c, helper)
	}
	span.End(err)
	s.visit(func() {
		s.state.EndRefill()
		for i, a := range all {
			place := core.AllocationOf(places[i])
			if err == nil && place.Page == nil {
				err = errPlaceLost
			}
			if err == nil {
				s.timeline.CommitRestore(a, place)
				s.state.Restored(a, place, copies[i])
			}
			_ = places[i].Release() // it fails only once the service has closed
		}
	})
	return err
}

// errPlaceLost says that the place found for a buffer has gone: another call was replacing its page, and the driver
// refused the new page or a copy. That failure is the other call's, so whoever meets this finds another place.
var errPlaceLost = errors.New("tarn: the place for a buffer was lost")

// uploadCopy logs, on a helper, the write of a spilled allocation's contents into its new place.
func (s *Actor) uploadCopy(c core.Cancel, helper *timeline.Stream, to *core.Allocation, host *core.HostCopy) error {
	if host.Parts == nil {
		return s.upload(c, helper, to, host.Bytes)
	}
	return s.peers.Device.AwaitWithoutReclaim(c, func(w *timeline.Waiter) error {
		w.NotRestored = errPlaceLost
		return s.timeline.WriteParts(helper, to, host, w)
	})
}

// upload logs, on a helper, the write of a new allocation's first bytes.
func (s *Actor) upload(c core.Cancel, helper *timeline.Stream, to *core.Allocation, data []byte) error {
	if len(data) == 0 {
		return nil
	}
	op := &core.Op{Kind: core.Write, Accesses: []core.Access{{Allocation: to, Size: int64(len(data)), Direction: core.Writes}}}
	err := s.peers.Device.AwaitWithoutReclaim(c, func(w *timeline.Waiter) error {
		w.NotRestored = errPlaceLost
		if len(data) <= staging.SmallWrite {
			return s.timeline.Log(helper, op, data, w)
		}
		return s.timeline.BeginWrite(helper, op, w)
	})
	if err != nil || len(data) <= staging.SmallWrite {
		return err
	}
	return (&largeWrite{s, c, helper, op.Accesses[0], data}).finish()
}

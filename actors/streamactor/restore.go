package streamactor

import (
	"errors"
	"fmt"

	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/broker"
	"github.com/tarn/tarn/internal/engine/timeline"
)

// Prefetch brings the allocation of an operation back from host memory.
func (s *Actor) Prefetch(op *core.Op) error {
	c := s.untilClosed()
	return s.call(c, func() error { return s.prefetch(c, op) })
}

func (s *Actor) prefetch(c core.Cancel, op *core.Op) error {
	if err := s.checkUnrecorded(op); err != nil {
		return err
	}
	return s.log(c, func(w *timeline.Waiter) error { return s.timeline.Resident(s.work, op, w) })
}

// await is the device actor's Await, which also brings back the spilled allocations that the step names. The caller has
// no turn.
//
// One operation at a time does that, and keeps all its allocations resident until it is logged. So two that cannot
// both be resident take turns, and do not evict each other's for ever.
func (s *Actor) await(c core.Cancel, step func(*timeline.Waiter) error) error {
	err := s.peers.Device.Await(c, step)
	for {
		spilled, ok := errors.AsType[*timeline.SpilledError](err)
		if !ok {
			return err
		}
		err = s.restoreFor(c, spilled, step)
	}
}

func (s *Actor) restoreFor(c core.Cancel, spilled *timeline.SpilledError, step func(*timeline.Waiter) error) error {
	gate := s.peers.Broker.Restoring
	if err := gate.Enter(c); err != nil {
		return err
	}
	defer gate.Leave()
	defer s.shared.RoomMade(nil) // the spill budget has more
	for _, a := range spilled.Needs {
		a.Keep(+1)
		defer a.Keep(-1)
	}
	refusal := s.restoreAll(c, spilled.Needs)
	if refusal != nil {
		if ended := c.Err(); ended != nil {
			return ended
		}
		refusal = fmt.Errorf("tarn: the %s needs buffers that cannot all come back from host memory: %w", spilled.Op, refusal)
	}
	return s.peers.Device.Await(c, func(w *timeline.Waiter) error {
		w.NotRestored = refusal
		return step(w)
	})
}

func (s *Actor) restoreAll(c core.Cancel, all []*core.Allocation) error {
	copies, further := make([]*core.HostCopy, len(all)), int64(0)
	for i, a := range all {
		if err := s.peers.Device.Await(c, func(w *timeline.Waiter) (err error) {
			copies[i], err = s.timeline.SpilledCopy(s.work, a, w)
			return err
		}); err != nil {
			return err
		}
		if copies[i] != nil {
			further += core.AlignUp(a.Size, s.peers.Env.Align)
		}
	}
	for i, a := range all {
		if copies[i] == nil {
			continue
		}
		further -= core.AlignUp(a.Size, s.peers.Env.Align)
		err := errPlaceLost
		for errors.Is(err, errPlaceLost) {
			if ended := c.Err(); ended != nil {
				return ended
			}
			d := &broker.Demand{Cancel: c, Work: s.work, Restores: true, Further: further, Bytes: a.Size + further, Name: s.Name()}
			err = ownerOf(a).restore(d, a, copies[i])
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// restore brings back one of the stream's allocations, for a demand of any stream. The caller has no turn.
func (s *Actor) restore(d *broker.Demand, a *core.Allocation, host *core.HostCopy) error {
	d.Stream, d.Request = s, &core.Request{Size: a.Size, AllocFlags: core.AllocFlags{Mode: a.Mode, Traits: core.Hidden}}
	served := false
	s.visit(func() {
		d.Buffer, served = s.state.Alloc(d.Request, nil, nil)
		d.Want, _ = s.state.Want(d.Request) // a hidden request always has one
	})
	if !served {
		if err := s.peers.Broker.Find(d); err != nil {
			return s.peers.PublicError(err)
		}
	}
	if err := s.relocating.Enter(d.Cancel); err != nil {
		_ = d.Buffer.Release() // the error that matters is the one in hand
		return err
	}
	defer s.relocating.Leave()
	return s.bringBack(d.Cancel, s.timeline.NewHelper(s.table, d.Work), []*core.Allocation{a}, []*core.HostCopy{host}, []core.Buffer{d.Buffer})
}

package streamactor

import (
	"errors"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/broker"
	"github.com/tarn/tarn/internal/engine/timeline"
)

// AllocPlain is Alloc with only a size. It carries nothing else, since what is stored under the turn must reach the
// cache before the turn can be given up.
func (s *Actor) AllocPlain(size int64) (core.Buffer, error) {
	if a := s.tryPlain(size); a != nil {
		return a.FirstOwner(), nil
	}
	return s.Alloc(size, "", nil, core.AllocFlags{})
}

func (s *Actor) tryPlain(size int64) (a *core.Allocation) {
	s.box.Interpose()
	handled := false
	defer func() {
		if !handled {
			s.shared.Panicked(recover())
		}
		s.box.Leave()
	}()
	if !s.box.Behind() && s.refusal() == nil && s.peers.Plan.Load() == nil {
		a = s.state.AllocPlain(size)
	}
	handled = true
	return a
}

// Alloc takes the fields of a [core.Request], so that they travel in registers.
func (s *Actor) Alloc(size int64, label string, site *core.Site, flags core.AllocFlags) (b core.Buffer, err error) {
	if flags.Try {
		s.box.Interpose()
		if s.box.Parked() {
			s.box.Leave()
			return b, core.Errorf(core.ErrBusy, "stream %q is waiting for the device", s.Name())
		}
	} else if !s.box.Take(s.untilClosed()) {
		return b, s.untilClosed().Err()
	}
	handled := false
	defer func() {
		if !handled {
			s.shared.Panicked(recover())
			err = s.refusal()
		}
		s.box.Leave()
		if flags.Try {
			s.peers.Device.AttendLater()
		} else if flags.Zeroed || flags.Mode != core.Auto {
			s.peers.Device.Attend(core.Cancel{})
		}
	}()
	err = s.refusal()
	if err == nil {
		r := &s.request
		r.Size, r.Label, r.Site, r.AllocFlags = size, label, site, flags
		b, err = s.allocate(s.untilClosed(), r)
	}
	handled = true
	return b, err
}

// allocatePlain takes the short way for a request that has only a size, or returns nil.
func (s *Actor) allocatePlain(r *core.Request) *core.Allocation {
	if r.AllocFlags != (core.AllocFlags{}) || r.Label != "" || r.Site != nil || s.peers.Plan.Load() != nil {
		return nil
	}
	return s.state.AllocPlain(r.Size)
}

// allocate is the handler of an allocation.
func (s *Actor) allocate(c core.Cancel, r *core.Request) (b core.Buffer, err error) {
	if r.Scope == core.AlwaysReal && s.activity.HasLazyPages.Load() {
		r.Mode = core.Dedicated // the pools' pages are lazy, and may be more than the device can hold
	}
	b, served := s.state.Alloc(r, s.peers.Plan.Load(), nil)
	if !served {
		if s.forSender {
			return b, errWouldWait
		}
		b, err = s.allocateCold(c, r)
	}
	if err != nil || !r.Zeroed {
		return b, err
	}
	if err := s.zero(c, b, r.Try); err != nil {
		_ = b.Release() // the error that matters is the one in hand
		return core.Buffer{}, err
	}
	return b, nil
}

// allocateCold serves a request that found no room.
func (s *Actor) allocateCold(c core.Cancel, r *core.Request) (core.Buffer, error) {
	if maxPage := s.peers.Env.MaxPage; !r.Valid(maxPage) {
		return core.Buffer{}, r.Problem(maxPage)
	}
	if s.state.Limited() {
		pastQuota := !s.state.Affords(r.Cost()) && s.table.Pending.Load() == 0
		// A recording may yet reuse a buffer that the account has been charged for.
		if err := s.charge(c, r); err != nil && !s.state.Recording() {
			return core.Buffer{}, err
		}
		defer s.state.EndCharge()
		if pastQuota {
			if b, served := s.state.Alloc(r, s.peers.Plan.Load(), nil); served {
				return b, nil
			}
		}
	}
	if s.state.Recording() && !r.Try {
		// A recording reuses only what nothing else holds, and a move holds its allocations for a while.
		var b core.Buffer
		err := s.betweenMoves(c, func() error {
			b, _ = s.state.Alloc(r, nil, nil)
			return nil
		})
		if err != nil || !core.IsZero(b) {
			return b, err
		}
	}
	if s.state.Postponing() && !r.Try {
		s.box.Park(s.peers.Device.Poll)
		if b, served := s.state.AllocFromPostponed(r); served {
			return b, nil
		}
	}
	want, err := s.want(c, r)
	if err == nil {
		return s.grow(c, r, want)
	}
	// There can be no new page, so waiting for another stream's work is the lesser evil.
	if s.state.Postponing() {
		s.state.FreeAll()
		if b, served := s.state.Alloc(r, nil, nil); served {
			return b, nil
		}
	}
	return core.Buffer{}, s.peers.PublicError(err)
}

// want returns the page that would serve a request.
func (s *Actor) want(c core.Cancel, r *core.Request) (core.Want, error) {
	if r.Try {
		return core.Want{}, core.ErrNoRoomNow
	}
	for _, reason := range [...]core.Reason{core.MemoryWanted, core.ArenaFull} {
		if r.Mode == core.Auto && !s.state.Recording() && s.state.Dynamic().RelocationDue(reason, r.Size) {
			s.box.Park(func() { s.emptyOutdated(c, reason, true) })
		}
	}
	return s.state.Want(r)
}

// grow has the broker find room, and place the request in it. The stream parks meanwhile, so the broker can ask any
// stream, this one included.
func (s *Actor) grow(c core.Cancel, r *core.Request, want core.Want) (_ core.Buffer, err error) {
	d := &s.demand
	d.Renew(broker.Demand{Cancel: c, Want: want, Stream: s, Work: s.work, Request: r, Bytes: r.Size, Name: s.Name()})
	if s.dry(r.Scope) {
		d.State = core.Lazy
		s.activity.HasLazyPages.Store(true)
	}
	s.box.Park(func() {
		err = s.peers.Broker.Find(d)
		if err != nil {
			err = s.refuse(r, err)
		}
	})
	return d.Buffer, err
}

// refuse returns the error of a request that has failed, as its caller is to have it. The caller has no turn.
func (s *Actor) refuse(r *core.Request, err error) error {
	// A resize that asked for room to grow tries again without.
	if r.Waits || r.Room > r.Size {
		return err
	}
	err = s.peers.PublicError(err)
	if s.peers.Monitor != nil && errors.Is(err, device.ErrOutOfMemory) {
		s.peers.Monitor.Refused(s, err)
	}
	return err
}

// zero fills a new buffer. A dry run does so too: the buffer may outlast it, and a lazy page needs only a note.
func (s *Actor) zero(c core.Cancel, b core.Buffer, try bool) error {
	op := &s.zeroing
	op.SetFill(s.shared, b, 0)
	defer op.Done()
	switch {
	case op.Err != nil:
		return op.Err
	case s.state.Recording():
		return s.record(op)
	case !try:
		return s.log(c, func(w *timeline.Waiter) error { return s.timeline.Zero(s.work, op, w) })
	}
	err := s.timeline.Zero(s.work, op, nil)
	switch {
	case errors.Is(err, timeline.ErrBlocked):
		return core.Errorf(core.ErrBusy, "the queue of stream %q is full", s.Name())
	case timeline.Unfinished(err):
		return core.ErrNoRoomNow // a capture has handed out a buffer that is spilled
	}
	return err
}

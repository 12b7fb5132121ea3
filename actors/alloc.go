package actors

import "github.com/tarn/tarn/internal/core"

// AllocPlain is Alloc with only a size. It carries nothing else, since what is stored under the turn must reach the
// cache before the turn can be given up.
func (s *stream) AllocPlain(size int64) (core.Buffer, error) {
	if a := s.tryPlain(size); a != nil {
		return a.FirstOwner(), nil
	}
	return s.Alloc(size, "", nil, core.Manner{})
}

func (s *stream) tryPlain(size int64) (a *core.Allocation) {
	s.box.turn.Lock()
	handled := false
	defer func() {
		if !handled {
			s.box.crash(recover())
		}
		s.box.turn.Unlock()
	}()
	if !s.box.behind() && s.refusal() == nil && s.service.plan.Load() == nil {
		a = s.state.AllocPlain(size)
	}
	handled = true
	return a
}

// Alloc takes the turn and does what an Alloc message does. It does not go through Proto.Actor's dispatch, which
// would add a fifth to its time.
func (s *stream) Alloc(size int64, label string, site *core.Site, manner core.Manner) (b core.Buffer, err error) {
	if s.box.turn.Lock(); s.box.behind() {
		if !manner.Try {
			s.box.takeInOrder(nil)
		} else if s.box.parked {
			s.box.turn.Unlock()
			return b, core.Errorf(core.ErrBusy, "stream %q is waiting for the device", s.home.Name)
		}
	}
	handled := false
	defer func() {
		if !handled {
			s.box.crash(recover())
			err = s.refusal()
		}
		s.box.turn.Unlock()
	}()
	if err = s.refusal(); err == nil {
		r := &s.request
		r.Size, r.Label, r.Site, r.Manner = size, label, site, manner
		if manner.Scope == core.AlwaysReal && s.madeLazy.Load() {
			r.Mode = core.Dedicated // the pools' pages are lazy, and may be more than the device can hold
		}
		var served bool
		if b, served = s.state.Alloc(r, s.service.plan.Load(), nil); !served || manner.Zeroed {
			b, err = s.complete(r, b)
		}
	}
	handled = true
	return b, err
}

// complete does what is left to do if a request found no room, and so b is the zero Buffer, or wants zeros.
func (s *stream) complete(r *core.Request, b core.Buffer) (_ core.Buffer, err error) {
	if !r.Valid(s.service.env.MaxPage) {
		return b, r.Problem(s.service.env.MaxPage)
	}
	if core.IsZero(b) {
		b, err = s.grow(r)
	}
	if err == nil && r.Zeroed {
		if err = s.zero(b, r); err != nil {
			_ = b.Release() // the error that matters is the one in hand
			return core.Buffer{}, err
		}
	}
	return b, err
}

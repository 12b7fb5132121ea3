package streamactor

import (
	"errors"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/policy"
	"github.com/tarn/tarn/internal/engine/timeline"
	"github.com/tarn/tarn/streams"
)

// Resize replaces old, which op holds, by a buffer of size bytes. It may take that hold from op.
func (s *Actor) Resize(op *core.Op, old core.Buffer, size int64) (b core.Buffer, err error) {
	c := s.untilClosed()
	err = s.call(c, func() (err error) {
		b, err = s.resize(c, op, old, size)
		return err
	})
	return b, err
}

func (s *Actor) resize(c core.Cancel, op *core.Op, old core.Buffer, size int64) (core.Buffer, error) {
	for {
		if b, err := s.tryResize(c, op, old, size); !errors.Is(err, errPlaceLost) && !errors.Is(err, errKept) {
			return b, err
		}
		if err := c.Err(); err != nil {
			return core.Buffer{}, err
		}
	}
}

// errKept says that a pin, a capture or another owner has come to keep the old buffer, so its charge cannot end.
var errKept = errors.New("tarn: the buffer was pinned or retained while it was being resized")

func (s *Actor) tryResize(c core.Cancel, op *core.Op, old core.Buffer, size int64) (b core.Buffer, err error) {
	if err := s.checkUnrecorded(op); err != nil {
		return b, err
	}
	if err := core.CheckWholeOwner(old); err != nil {
		return b, err
	}
	from := op.Accesses[0].Allocation
	r := &core.Request{Size: size, Replaces: from, AllocFlags: core.AllocFlags{Mode: from.Mode, Scope: op.Scope, Traits: from.Traits & core.Spillable}}
	r.Label, r.Site = from.Label, from.Site
	if !r.Valid(s.peers.Env.MaxPage) {
		return b, r.Problem(s.peers.Env.MaxPage)
	}
	if err := s.log(c, func(w *timeline.Waiter) error { return s.timeline.Room(s.work, w) }); err != nil {
		return b, err
	}
	if err := s.chargeForResize(c, r); err != nil {
		return b, err
	}
	if s.state.Limited() {
		defer s.state.EndCharge()
		defer s.state.EndReplacing()
	}
	b, done := s.resizeInPlace(old, r)
	if !done && !s.dry(op.Scope) {
		b, done = s.resizeByMapping(c, old, r)
	}
	if done {
		op.Accesses = op.Accesses[:0]
		return b, nil
	}
	b, err = s.resizeByCopy(c, op, old, r)
	if err == nil {
		return b, nil
	}
	s.state.EndReplacing()
	// It may have gone to host memory to make room. If it cannot come back now, its next use tries again.
	passing := false
	s.box.Park(func() { ownerOf(from).visit(func() { passing = from.Spilled() != nil && from.Spilled().Passing }) })
	if passing {
		_ = s.prefetch(c, op)
	}
	// Stranding the rest of its slice is better than refusing to shrink it.
	r.AnyHole = true
	if errors.Is(err, device.ErrOutOfMemory) && size < from.Size && s.chargeForResize(c, r) == nil {
		if b, done := s.resizeInPlace(old, r); done {
			op.Accesses = op.Accesses[:0]
			return b, nil
		}
	}
	return core.Buffer{}, err
}

// chargeForResize must be called again after an allocation has failed, since that ends the charge.
func (s *Actor) chargeForResize(c core.Cancel, r *core.Request) error {
	if !s.state.Limited() {
		return nil
	}
	s.state.Discount(r)
	return s.charge(c, r)
}

func (s *Actor) resizeByCopy(c core.Cancel, op *core.Op, old core.Buffer, r *core.Request) (core.Buffer, error) {
	from, align := r.Replaces, s.peers.Env.Align
	r.Replacement = &core.Replacement{Bytes: core.AlignUp(from.Size, align), Done: make(chan struct{})}
	if r.Traits&core.Spillable != 0 {
		r.Replacement.Bytes += core.AlignUp(r.Size, align)
	}
	defer close(r.Replacement.Done)
	defer s.table.Replacing.Store(nil)
	b, err := s.allocateWithRoom(c, r)
	if err != nil {
		return b, err
	}
	s.box.Park(func() { err = s.fill(c, core.AllocationOf(b), from) })
	core.AllocationOf(b).Keep(-1)
	if err == nil {
		s.endingOld(r, false, func() bool {
			switch {
			case !r.Forgives:
				err = old.Release()
			case s.timeline.ReleaseForGood(old):
				ownerOf(from).state.Forgive(from)
			default:
				err = errKept
			}
			if err != nil {
				return false
			}
			op.Done()
			return true
		})
	}
	if err != nil {
		if r.Forgives {
			s.state.Forgive(core.AllocationOf(b))
		}
		_ = b.Release() // the error that matters is the one in hand
		return b, err
	}
	return b, nil
}

func (s *Actor) resizeInPlace(old core.Buffer, r *core.Request) (b core.Buffer, done bool) {
	from, owner := r.Replaces, ownerOf(r.Replaces)
	r.Room, _ = policy.Room(r.Size, r.Mode, 0, 0)
	s.endingOld(r, true, func() bool {
		b, done = owner.state.ResizeInPlace(old, r, s.table, s.succession(from))
		return done
	})
	if done {
		core.AllocationOf(b).Keep(-1)
	}
	return b, done
}

func (s *Actor) succession(from *core.Allocation) streams.Succession {
	return streams.Succession{Seize: s.timeline.Seize, Inherit: func(to *core.Allocation) { s.timeline.Inherit(s.work, to, from) }}
}

// endingOld runs a step that reports whether it has ended the allocation that is being replaced, with the turn of its owner
// if it needs that. If another stream of the account asked for it, its quota passes to this one before that can use it again.
func (s *Actor) endingOld(r *core.Request, needsOwner bool, step func() (ended bool)) {
	switch owner, asker := ownerOf(r.Replaces), actorOf(r.Replaces.Asker()); {
	case r.Forgives && (asker != s || owner != s):
		s.box.Park(func() {
			together(streamsOf(s.peers, s.Account()), func() {
				s.box.Guard(func() {
					if step() {
						s.state.EndReplacing()
						s.state.TakeQuota(asker.state, r.Discount)
					}
				})
			})
		})
	case needsOwner && owner != s:
		s.box.Park(func() { owner.visit(func() { step() }) })
	default:
		s.state.Collect()
		step()
	}
}

// resizeByMapping grows a buffer that has a page to itself by growing the page, which copies nothing and waits for no
// work. Whatever stands in the way of that, the caller still has its other way.
func (s *Actor) resizeByMapping(c core.Cancel, old core.Buffer, r *core.Request) (b core.Buffer, done bool) {
	d, from, owner := s.peers.Device, r.Replaces, ownerOf(r.Replaces)
	granule := d.RemapGranule()
	// Passing a quota from one stream to another needs all their turns, which the remapping cannot have.
	passes := owner.Account() != s.Account() || s.state.Limited() && from.Asker() != s.table
	if granule == 0 || r.Size <= from.Size || from.Size < granule || passes {
		return b, false
	}
	s.box.Park(func() {
		// The gate keeps the allocation on its page, and so the page from being retired.
		if owner.relocating.Enter(c) != nil {
			return
		}
		defer owner.relocating.Leave()
		var page *core.Page
		var offset int64
		owner.visit(func() {
			if owner.state.Alone(from) {
				page, offset = from.Page, from.Offset
			}
		})
		if page == nil || offset+r.Size <= page.Size {
			return
		}
		size := core.AlignUp(offset+policy.MappedRoom(r.Size), granule)
		if d.Ledger.OverBudget(size-page.Size) || size > s.peers.Env.MaxPage {
			size = core.AlignUp(offset+r.Size, granule)
		}
		if size > s.peers.Env.MaxPage {
			return
		}
		r.Room = size - offset
		_ = d.Enlarge(c, page, size, func(enlarged func() *core.Page) bool { // done says all that matters of it
			owner.visit(func() { b, done = owner.state.ResizeWithPage(old, r, s.table, s.succession(from), enlarged) })
			return done
		})
	})
	if done {
		core.AllocationOf(b).Keep(-1)
	}
	return b, done
}

// allocateWithRoom gives a buffer that is growing room to go on in place, so that its moves are amortized.
func (s *Actor) allocateWithRoom(c core.Cancel, r *core.Request) (core.Buffer, error) {
	r.Room = 0
	if r.Size > r.Replaces.Size && (r.Mode != core.Auto || s.state.Dynamic().Adaptive()) {
		s.box.Park(func() { r.Room, r.ViaHost = s.peers.Broker.Room(r) })
	}
	b, err := s.allocate(c, r)
	if errors.Is(err, device.ErrOutOfMemory) && r.Room > r.Size {
		r.Room = 0
		return s.allocate(c, r)
	}
	return b, err
}

// fill gives a new allocation the contents and taints of the one that it replaces. It waits for the copy, since the old
// one must stay good if that fails. The caller has no turn.
func (s *Actor) fill(c core.Cancel, to, from *core.Allocation) error {
	helper := s.timeline.NewHelper(s.table, s.work)
	var host *core.HostCopy
	err := s.peers.Device.Await(c, func(w *timeline.Waiter) (err error) {
		w.NotRestored = errPlaceLost
		host, err = s.timeline.CopyForResize(helper, to, from, w)
		return err
	})
	size := min(to.Size, from.Size)
	if err == nil && host != nil && host.Bytes != nil {
		err = s.upload(c, helper, to, host.Bytes[:size])
	}
	if err == nil {
		err = s.outcome(c, helper)
	}
	if err != nil {
		return err
	}
	if host != nil {
		s.timeline.Inherit(s.work, to, from)
	}
	s.peers.Device.Ledger.CountMove(size)
	return nil
}

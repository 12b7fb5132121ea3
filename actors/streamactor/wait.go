package streamactor

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/broker"
	"github.com/tarn/tarn/internal/engine/waiting"
)

// AllocWait is Alloc, but waits for room in the budget and in the stream's account. It has the stream's turn only while
// it tries.
func (s *Actor) AllocWait(ctx context.Context, r core.Request) (core.Buffer, error) {
	c := core.Cancel{Call: ctx, Stream: s.open}
	b, w, err := caller{s, c, false}.serveOrJoin(r)
	if w == nil {
		return b, err
	}
	return s.waitInLine(c, r, w)
}

// serveOrJoin answers a request that need not wait. For any other it returns a place in the queue, for waitInLine.
func (c caller) serveOrJoin(r core.Request) (b core.Buffer, w *waiting.Waiter, err error) {
	if err := c.cancel.Err(); err != nil {
		return b, nil, err
	}
	if !c.couldFit(&r) {
		b, err = c.try(r, 0)
		return b, nil, err
	}
	queue := c.peers.Waiters
	arrival, request := queue.Arrive(), waiting.Request{Stream: c.Name(), Account: c.Account(), Priority: c.Priority(), Bytes: r.Size}
	if b, tried, err := c.tryBeforeJoining(r); tried {
		if err == nil {
			return b, nil, nil
		}
		again := false
		c.withoutTurn(func() {
			again, request.AtLimit = c.worthWaiting(err)
			if !again {
				err = c.settle(err)
			}
		})
		if !again {
			return b, nil, err
		}
	}
	return b, queue.Join(request, arrival), nil
}

// tryBeforeJoining tries unless anyone is waiting. Many streams may do so at once, so each counts the others' spillable
// buffers as admitted.
func (c caller) tryBeforeJoining(r core.Request) (b core.Buffer, tried bool, err error) {
	if c.shared.Waiting.Load() {
		return b, false, nil
	}
	var counted int64
	if r.Traits&core.Spillable != 0 {
		counted = core.AlignUp(r.Size, c.peers.Env.Align)
		c.peers.Broker.Admitting.Add(counted)
		defer func() {
			c.peers.Broker.Admitting.Add(-counted)
			c.shared.RoomMade(nil) // a waiter may have counted it twice
		}()
		// A waiter that has joined since may have tried without counting it.
		if c.shared.Waiting.Load() {
			return b, false, nil
		}
	}
	r.Waits = true
	b, err = c.try(r, counted)
	return b, true, err
}

// waitInLine is called without the turn, and leaves the queue.
func (s *Actor) waitInLine(c core.Cancel, r core.Request, w *waiting.Waiter) (core.Buffer, error) {
	start := time.Now()
	r.Waits = true
	wait := s.work.BeginWait("wait for memory", r.Size)
	b, err := s.waitForRoom(c, r, w)
	wait.End(err)
	s.peers.Waiters.Leave(w)
	err = s.settle(err)
	if s.peers.Monitor != nil {
		s.peers.Monitor.Waited(s, time.Since(start), err)
	}
	return b, err
}

// couldFit is false for a request that no release would help, and for one that needs no room.
func (s *Actor) couldFit(r *core.Request) bool {
	budget, account := s.peers.Device.Ledger.Budget(), s.Account()
	return r.Valid(s.peers.Env.MaxPage) && r.Size > 0 && (budget == 0 || core.AlignUp(r.Size, s.peers.Env.Align) <= budget) &&
		(account == nil || account.Limit == 0 || r.Size <= account.Limit)
}

func (s *Actor) waitForRoom(c core.Cancel, r core.Request, w *waiting.Waiter) (core.Buffer, error) {
	for call, stream := c.Done(); ; {
		select {
		case <-w.Turn():
		case <-call:
		case <-stream:
		case <-s.shared.Stopped():
		}
		if err := cmp.Or(s.shared.Err(), c.Err()); err != nil {
			return core.Buffer{}, err
		}
		admitted := &s.peers.Broker.Admitted
		before := admitted.Load()
		b, err := caller{s, c, false}.try(r, 0)
		again, atLimit := s.worthWaiting(err)
		// Spillable waiters whose tries overlap may not have counted each other, so only the first to end keeps its buffer.
		if err == nil && (s.peers.Waiters.Overtaken(w) || r.Traits&core.Spillable != 0 && !admitted.CompareAndSwap(before, before+1)) {
			err = b.Release()
			again = err == nil
			b = core.Buffer{}
		}
		if !again {
			return b, err
		}
		s.peers.Waiters.Refused(w, atLimit)
	}
}

// try takes the bytes of the request that are counted in the broker's Admitting.
func (c caller) try(r core.Request, counted int64) (b core.Buffer, err error) {
	err = c.withTurn(func() (err error) {
		c.request = r
		b, err = c.admit(c.cancel, &c.request, counted)
		return err
	})
	return b, err
}

// admit is allocate, but refuses a spillable buffer that may wait if one might then be unable to come back.
func (s *Actor) admit(c core.Cancel, r *core.Request, counted int64) (b core.Buffer, err error) {
	a := broker.Admission{Size: r.Size, Stream: s.Name(), Counted: counted}
	// A capture hands out the buffers that it holds again, and its graph will keep them on the device.
	if !r.Waits || r.Traits&core.Spillable == 0 || s.state.Capturing() || s.peers.Broker.ClearlyAdmits(a) {
		return s.allocate(c, r)
	}
	// The account comes first, since a waiter that is at its limit holds up no other account's.
	if s.state.Limited() {
		if err := s.charge(c, r); err != nil {
			return b, err
		}
		defer s.state.EndCharge()
	}
	a.Stranded = s.state.WouldTakeStranded(r.Size)
	s.box.Park(func() { err = s.peers.Broker.Admit(a) })
	if err != nil {
		return b, err
	}
	return s.allocate(c, r)
}

// worthWaiting says whether a release would help a request that got an error, and whether it must be the account's.
func (s *Actor) worthWaiting(err error) (again, atLimit bool) {
	if _, full := errors.AsType[*core.AccountFullError](err); full {
		return true, true
	}
	refusal, refused := errors.AsType[*core.NoMemoryError](err)
	return refused && s.peers.Broker.Lasts(refusal), false
}

// settle gives the last error of a request that would have waited its public form.
func (s *Actor) settle(err error) error {
	if _, refused := errors.AsType[*core.NoMemoryError](err); refused {
		return s.refuse(&core.Request{}, err)
	}
	return err
}

package streamactor

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/waiting"
)

// AllocWait is Alloc, but waits for room in the budget and in the stream's account. It has the stream's turn only while
// it tries.
func (s *Actor) AllocWait(ctx context.Context, r core.Request) (b core.Buffer, err error) {
	c, queue := core.Cancel{Call: ctx, Stream: s.open}, s.peers.Waiters
	if err := c.Err(); err != nil {
		return b, err
	}
	if !s.couldFit(&r) {
		return s.try(c, r)
	}
	r.Waits = true
	arrival, request := queue.Arrive(), waiting.Request{Stream: s.Name(), Account: s.Account(), Priority: s.Priority(), Bytes: r.Size}
	if !s.shared.Waiting.Load() {
		b, err = s.try(c, r)
		again, atLimit := s.worthWaiting(err)
		if !again {
			return b, s.settle(err)
		}
		request.AtLimit = atLimit
	}
	start, w := time.Now(), queue.Join(request, arrival)
	wait := s.work.BeginWait("wait for memory", r.Size)
	b, err = s.waitForRoom(c, r, w)
	wait.End(err)
	queue.Leave(w)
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
		b, err := s.try(c, r)
		again, atLimit := s.worthWaiting(err)
		if err == nil && s.peers.Waiters.Overtaken(w) {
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

func (s *Actor) try(c core.Cancel, r core.Request) (b core.Buffer, err error) {
	err = s.call(c, func() (err error) {
		s.request = r
		b, err = s.allocate(c, &s.request)
		return err
	})
	return b, err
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

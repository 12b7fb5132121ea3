package streamactor

import (
	"cmp"
	"slices"

	"github.com/tarn/tarn/internal/core"
)

// This file holds an account to its limit. A request is charged before it has its room, which the budget or the driver may
// yet refuse. So one that would fit without such a pending charge waits for its answer, and then tries again.

// charge sets the bytes of a request aside in the stream's account. After a nil result, call EndCharge. Only a request
// that would pass the limit, as the quotas stand, stops the account's other streams to take back what they do not use.
func (s *Actor) charge(c core.Cancel, r *core.Request) (err error) {
	cost := r.Cost()
	if s.table.Pending.Load() > 0 {
		return nil
	}
	if len(s.retries) > 0 && !r.Try {
		s.awaitRetries(c)
	}
	if s.state.Charge(cost) {
		return nil
	}
	account := s.Account()
	full := &core.AccountFullError{Account: account.Name, Stream: s.Name(), Requested: r.Size, Limit: account.Limit}
	s.box.Park(func() {
		var t exactCharge
		defer func() { t.endRetry() }()
		for err == nil {
			last := t
			t = s.chargeExactly(cost, full)
			last.endRetry()
			switch {
			case t.charged:
				return
			case t.fits: // a stream that was opened meanwhile has taken quota, and must be asked too
			case r.Try || cost > account.Limit:
				err = s.refuse(r, full)
			case len(t.moving) > 0:
				for _, other := range t.moving {
					other.CatchUp(c, false)
				}
			// A waiter is woken when a charge ends.
			case t.asking == nil || r.Waits || !t.asking.activity.Await(c, t.answered):
				err = s.refuse(r, full)
			}
			err = cmp.Or(err, s.shared.Err(), c.Err())
		}
	})
	return err
}

// awaitRetries lets those that waited for the stream's last charge go first. A stream that keeps asking in vain would
// otherwise keep them waiting.
func (s *Actor) awaitRetries(c core.Cancel) {
	retries := s.retries
	s.retries = nil
	s.state.EndCharge() // a resize may not have woken them yet
	s.box.Park(func() {
		for _, retried := range retries {
			c.Await(retried)
		}
	})
}

// exactCharge is what came of a charge for which the account's streams were stopped.
type exactCharge struct {
	// fits is set if the cost fits beside the streams that were asked.
	charged, fits bool
	// moving has the streams whose moves hold buffers that have been released, and are still charged for.
	moving []*Actor
	// asking is set if the cost would fit but for requests under way, which the budget or the driver may yet refuse. It is
	// the stream of one of them, and answered is closed when that one has its answer.
	asking   *Actor
	answered <-chan struct{}
	// retried is among the retries of asking.
	retried chan struct{}
}

// endRetry follows the next try, or the end of the request.
func (t exactCharge) endRetry() {
	if t.retried != nil {
		close(t.retried)
	}
}

func (s *Actor) chargeExactly(cost int64, full *core.AccountFullError) (t exactCharge) {
	streams := streamsOf(s.peers, s.Account())
	together(streams, func() {
		t.moving = slices.DeleteFunc(slices.Clone(streams), func(other *Actor) bool { return !other.relocating.Held() || !other.state.HoldsReleased() })
		for _, other := range streams {
			other.state.Collect() // so that whatever was not seen being held has gone
		}
		var asking *Actor
		var asked int64
		full.Live = 0
		for _, other := range streams {
			kept, pending := other.state.GiveBackQuota()
			full.Live += kept
			if pending > 0 {
				asking, asked = other, asked+pending
			}
		}
		excess := full.Live + s.state.Lacking(cost) - full.Limit
		t.charged, t.fits = s.state.Charge(cost), excess <= 0
		if !t.charged && asking != nil && excess <= asked {
			t.asking, t.answered, t.retried = asking, asking.state.ChargeEnded(), make(chan struct{})
			asking.retries = append(slices.DeleteFunc(asking.retries, isClosed), t.retried)
		}
	})
	return t
}

func isClosed(event <-chan struct{}) bool {
	select {
	case <-event:
		return true
	default:
		return false
	}
}

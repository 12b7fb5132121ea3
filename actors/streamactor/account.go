package streamactor

import (
	"cmp"
	"slices"

	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/lockrank"
)

// streamsOf returns an account's streams that are open or have memory.
func streamsOf(peers *Peers, account *core.Account) []*Actor {
	return slices.DeleteFunc(slices.Clone(peers.Streams()), func(s *Actor) bool { return s.Account() != account })
}

// together runs fn with the turns of all these streams, and with what was released collected. Bytes that one stream
// releases and the next allocates then cannot count twice. The caller has no turn.
func together(streams []*Actor, fn func()) {
	turns := make([]*lockrank.Mutex, len(streams))
	for i, s := range streams {
		turns[i] = s.Turn()
	}
	defer lockrank.LockAll(turns)()
	for _, s := range streams {
		s.box.Guard(s.state.Collect)
	}
	fn()
}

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

// AccountUsage counts the buffers that an account's streams asked for, and their pages.
func AccountUsage(peers *Peers, account *core.Account) (usage core.Usage) {
	streams := streamsOf(peers, account)
	together(streams, func() {
		for _, s := range streams {
			own := s.state.Report(core.Summary).Usage
			own.Live = s.state.Charged()
			own.Spilled = min(own.Spilled, own.Live) // a buffer that a resize has replaced counts as spilled until it ends
			usage.Add(own)
		}
	})
	return usage
}

func accountClosedError(account *core.Account) error {
	return core.Errorf(core.ErrClosed, "account %q has been closed", account.Name)
}

// CloseAccount aborts and closes the streams of an account that is marked as closed, and ends their pins, graphs and
// buffers.
func CloseAccount(peers *Peers, account *core.Account) {
	streams, cause := streamsOf(peers, account), accountClosedError(account)
	// All are aborted before any is waited for, since one's work may be what another's call is waiting behind.
	for _, s := range streams {
		s.aborting.Store(&cause)
		s.timeline.Abort(s.work, cause)
		s.endOpen(cause)
		s.endEpoch(cause)
	}
	peers.Device.AttendLater()
	for _, s := range streams {
		_ = s.Close() // it fails only if the stream or the service was closed already
		s.timeline.Abort(s.work, cause)
	}
	for _, s := range streams {
		for pin := range s.pins.Range {
			if p, ok := pin.(*Pin); ok {
				_ = p.End(cause) // it fails only if the pin or the service has ended
			}
		}
		for _, r := range s.timeline.Recordings(&s.graphs) {
			r.Release()
		}
		s.Inspect((*core.Allocation).Revoke)
	}
	for _, s := range streams {
		s.visit(func() {}) // dedicated pages go when their buffers are collected
	}
	peers.Device.Attend(core.Cancel{})
}

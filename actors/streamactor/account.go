package streamactor

import (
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

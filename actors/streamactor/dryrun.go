package streamactor

import (
	"github.com/tarn/tarn/internal/core"
)

// In a dry run, new pages are lazy, and launches, copies, fills and replays are checked and dropped. One begins or
// ends after the messages already sent.

// dry reports whether a call is part of a dry run.
func (s *Actor) dry(scope core.Scope) bool {
	return scope != core.AlwaysReal && (s.dryRuns.Load() > 0 || s.peers.DryRuns.Load() > 0)
}

// DryRun adds to the number of dry runs on the stream.
func (s *Actor) DryRun(change int32) {
	s.box.Drain()
	s.dryRuns.Add(change)
	s.afterDryRun()
}

// postedDryRun is the handler of a message that begins or ends a dry run. It ends only those that messages began.
func (s *Actor) postedDryRun(change int32) error {
	if s.postedDryRuns+int(change) < 0 {
		return core.Errorf(core.ErrInvalid, "no message has begun a dry run on stream %q", s.Name())
	}
	s.postedDryRuns += int(change)
	s.dryRuns.Add(change)
	s.box.Park(s.afterDryRun)
	return nil
}

// DryRunAll adds to the number of dry runs that cover all streams.
func DryRunAll(peers *Peers, change int32) {
	for _, s := range peers.Streams() {
		s.box.Drain()
	}
	peers.DryRuns.Add(change)
	for _, s := range peers.Streams() {
		s.afterDryRun()
	}
}

// afterDryRun gives up the empty pages of a dry run that has ended. They may be more than the device can hold, and
// real work must not land in them.
func (s *Actor) afterDryRun() {
	if !s.dry(core.AsStream) && s.activity.HasLazyPages.Swap(false) {
		s.visit(func() { s.state.Cleanup(core.Explicit) })
	}
}

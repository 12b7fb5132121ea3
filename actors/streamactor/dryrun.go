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

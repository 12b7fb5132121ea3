package timeline

import "github.com/tarn/tarn/internal/core"

// Some backends run a batch of small, independent launches side by side, in about the time of one. Launches that are
// slow enough to get a batch each would never be seen to do that. So a run that looks like such a burst is given one
// batch whatever is predicted for it, until that has been tried in vain.
const (
	burstLaunches = 32
	// These are the most that such a launch has in workgroups, and in bytes of each output.
	burstGroups = 64
	burstOutput = 64 << 10
)

// burstAhead reports whether a stream's next entries make such a run, and are too slow for one batch otherwise.
func (t *Timeline) burstAhead(first *entry) bool {
	if !t.bursts || first.estimate == nil || first.untimed() || first.estimate.serial || burstLaunches*first.estimate.cost <= maxBatch {
		return false
	}
	e := first
	for range burstLaunches {
		if e == nil || e.number > t.flushed || !e.suitsBurst() || e.readsOutputSince(first) {
			return false
		}
		e = e.next
	}
	return true
}

func (e *entry) suitsBurst() bool {
	if e.estimate == nil || e.untimed() || e.indirect || uint64(e.grid.X)*uint64(e.grid.Y)*uint64(e.grid.Z) > burstGroups {
		return false
	}
	for i := range e.uses {
		u := &e.uses[i]
		if u.allocation != nil && u.route != core.InPlace || u.direction&core.Writes != 0 && (!u.fresh || u.size > burstOutput) {
			return false
		}
	}
	return true
}

func (e *entry) readsOutputSince(first *entry) bool {
	for earlier := first; earlier != e; earlier = earlier.next {
		for i := range earlier.uses {
			output := &earlier.uses[i]
			for j := 0; j < len(e.uses) && output.direction&core.Writes != 0; j++ {
				if e.uses[j].allocation != nil && e.uses[j].id == output.id {
					return true
				}
			}
		}
	}
	return false
}

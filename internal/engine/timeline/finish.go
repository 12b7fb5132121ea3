package timeline

import (
	"slices"

	"github.com/tarn/tarn/device"
)

// Finish takes in what a poll of a lane has found, and reports whether any batch left the log.
func (t *Timeline) Finish(lane int, done device.Fence, failures []device.Failure, poll Poll) (progress bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.failCommands(failures)
	l := &t.lanes[lane]
	if done <= l.reported {
		return false
	}
	t.learn(l, l.batches[l.reported-l.finished:done-l.finished], poll)
	l.reported = done
	for more := true; more; {
		more = false
		for i := range t.lanes {
			more = t.removeFinished(&t.lanes[i]) || more
		}
		progress = progress || more
		more = more && len(t.lanes) > 1
	}
	t.waiters.wake(finished)
	return progress
}

// removeFinished takes a lane's finished batches out of the log. Lanes are polled one by one, so a batch may be
// reported before one that it needed. It then stays until that one's failures have had their chance to reach it.
func (t *Timeline) removeFinished(l *lane) bool {
	n := 0
	for ; l.finished < l.reported && !t.needsUnfinished(l.batches[n]); n++ {
		b := l.batches[n]
		for _, f := range b.failures {
			t.fail(f.entry, f.cause)
		}
		if len(t.lanes) > 1 {
			b.prefetchEntries()
		}
		b.emitSpans()
		var readAt int64
		for _, e := range b.entries {
			if e.read != nil {
				readAt += e.read.arrive(e, readAt)
			}
			t.remove(e)
		}
		l.finished, l.cost = b.fence, l.cost-b.share()
		if !b.atOnce {
			l.inTurn--
		}
		t.recycle(b)
	}
	l.batches = slices.Delete(l.batches, 0, n)
	return n > 0
}

func (t *Timeline) needsUnfinished(b *Batch) bool {
	return slices.ContainsFunc(b.needs, func(n device.LaneFence) bool { return t.lanes[n.Lane].finished < n.Fence })
}

package cuda

import (
	"cmp"
	"slices"
	"time"

	"github.com/tarn/tarn/device"
)

// Poll implements [device.Storage].
func (b *Backend) Poll() (device.Fence, []device.Failure, error) { return b.PollLane(0) }

// PollLane implements [device.LanePoller].
func (b *Backend) PollLane(lane int) (device.Fence, []device.Failure, error) {
	l, err := b.lane(lane)
	if err != nil {
		return 0, nil, b.lose(err)
	}
	_, issued := l.fences()
	if issued == l.finished || l.queries.skip() {
		return l.finished, nil, nil
	}
	// An issuer that loses the device marks its job as issued, but may not have recorded the job's event.
	if err := b.lostError(); err != nil {
		return 0, nil, err
	}
	var failures []device.Failure
	for l.finished < issued {
		j := l.unfinished[0]
		done, err := b.driver.Finished(j.event)
		if done {
			err = cmp.Or(b.readTimes(j), b.unrefGraph(j.graph))
			failures = append(failures, l.finishOldest()...)
		}
		if err != nil {
			return 0, nil, b.lose(err)
		}
		if !done {
			l.queries.missed()
			break
		}
		l.queries = backoff{}
	}
	return l.finished, failures, nil
}

func (l *lane) finishOldest() []device.Failure {
	j := l.unfinished[0]
	l.mu.Lock()
	l.unfinished = slices.Delete(l.unfinished, 0, 1)
	l.mu.Unlock()
	l.finished, l.calls = j.fence, l.calls-j.calls
	for _, needed := range j.needs {
		needed.unref()
	}
	j.unref()
	return j.failures
}

// backoff spaces out the queries of a job that has been running for long. Each takes a microsecond or two, by which it
// delays a caller that is polling for another lane.
type backoff struct {
	// since is when the job was first found unfinished, and next when it is worth asking again.
	since, next time.Time
	skipped     int
}

const (
	// A job is seen to finish late by at most this share of its time, and by at most maxRest or maxSkipped polls.
	restShare  = 16
	maxRest    = 50 * time.Microsecond
	maxSkipped = 16
)

func (q *backoff) missed() {
	now := time.Now()
	if q.since.IsZero() {
		q.since = now
	}
	q.next, q.skipped = now.Add(min(now.Sub(q.since)/restShare, maxRest)), 0
}

func (q *backoff) skip() bool {
	q.skipped++
	return !q.since.IsZero() && q.skipped <= maxSkipped && time.Until(q.next) > 0
}

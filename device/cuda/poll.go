package cuda

import (
	"slices"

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
	if issued == l.finished {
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
			err = b.unrefGraph(j.graph)
			failures = append(failures, l.finishOldest()...)
		}
		if err != nil {
			return 0, nil, b.lose(err)
		}
		if !done {
			break
		}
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

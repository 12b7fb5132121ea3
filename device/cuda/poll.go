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
	err = b.inContext(func() error {
		for l.finished < issued {
			done, err := b.driver.Finished(l.unfinished[0].event)
			if !done {
				return err
			}
			g := l.unfinished[0].graph
			failures = append(failures, l.finishOldest()...)
			if err := b.unrefGraph(g); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return 0, nil, b.lose(err)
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

package wgpu

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/tarn/tarn/device"
)

const (
	// worthDeferring is how many commands take longer to encode than a goroutine takes to wake.
	worthDeferring = 64
	// maxMerged bounds the batches in one submit, and so how long deviceMu is held and the device goes unfed.
	maxMerged = 4
	// worthMerging is the fewest commands in a batch that shares a submit. Merged batches are all found finished at
	// once, and tarn makes smaller ones where their kernels are slow and it needs to hear of each.
	worthMerging = 16
	// retryInterval is how often the goroutine looks at a busy device, in case nobody polls.
	retryInterval = 200 * time.Microsecond
)

// backlog lets a goroutine of the backend's own encode batches, which takes wgpu several times as long as it takes
// tarn to make them. Batches go in, and progress comes out, without deviceMu.
type backlog struct {
	wake, gone chan struct{}

	// mu guards the fields below.
	mu      sync.Mutex
	waiting []device.Batch // oldest first
	// Every failure up to finished has been reported or is listed.
	finished device.Fence
	failures []device.Failure
}

// stepResult says when the backlog's goroutine should take its next step.
type stepResult uint8

const (
	stepAgain stepResult = iota
	stepWhenNotified
	stepSoon
)

// open starts the goroutine. A step may wait for the device only once the backlog is closing.
func (l *backlog) open(step func(closing bool) stepResult) {
	l.wake, l.gone = make(chan struct{}, 1), make(chan struct{})
	go func() {
		defer close(l.gone)
		retry := time.NewTimer(math.MaxInt64)
		defer retry.Stop()
		for open := true; open; {
			select {
			case _, open = <-l.wake:
			case <-retry.C:
			}
			result := stepAgain
			for result == stepAgain {
				result = step(!open)
			}
			if result == stepSoon {
				retry.Reset(retryInterval)
			}
		}
	}()
}

// close waits for the goroutine to empty the backlog and end.
func (l *backlog) close() {
	close(l.wake)
	<-l.gone
}

func (l *backlog) add(batch device.Batch) {
	l.mu.Lock()
	l.waiting = append(l.waiting, batch)
	l.mu.Unlock()
	l.notify()
}

// notify makes the goroutine take a step.
func (l *backlog) notify() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

func (l *backlog) empty() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.waiting) == 0
}

// take moves the oldest batches into room, as many as fit and are worth merging. The caller holds deviceMu.
func (l *backlog) take(room []device.Batch) []device.Batch {
	l.mu.Lock()
	defer l.mu.Unlock()
	n := copy(room, l.waiting)
	if i := slices.IndexFunc(room[:n], func(b device.Batch) bool { return len(b.Commands) < worthMerging }); i >= 0 {
		n = max(i, 1)
	}
	l.waiting = slices.Delete(l.waiting, 0, n)
	return room[:n]
}

// note adds to what there is to report.
func (l *backlog) note(finished device.Fence, failures []device.Failure) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.finished = max(l.finished, finished)
	if len(failures) > 0 {
		l.failures = append(l.failures, failures...)
		slices.SortFunc(l.failures, func(a, b device.Failure) int {
			return cmp.Or(cmp.Compare(a.Fence, b.Fence), cmp.Compare(a.Index, b.Index))
		})
	}
}

// takeFailures returns all that have not been reported.
func (l *backlog) takeFailures() (failures []device.Failure) {
	l.mu.Lock()
	defer l.mu.Unlock()
	failures, l.failures = l.failures, nil
	return failures
}

// takeProgress keeps back the failures of unfinished batches, since earlier ones may still be found.
func (l *backlog) takeProgress() (finished device.Fence, failures []device.Failure) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for len(l.failures) > 0 && l.failures[0].Fence <= l.finished {
		failures, l.failures = append(failures, l.failures[0]), l.failures[1:]
	}
	return l.finished, failures
}

// backlogStep is a step of the backlog's goroutine. No caller is there to recover from a panic, so it does.
func (b *Backend) backlogStep(closing bool) stepResult {
	b.deviceMu.Lock()
	defer b.deviceMu.Unlock()
	defer func() {
		if cause := recover(); cause != nil {
			b.stop(fmt.Errorf("%w: after a panic in the backend: %v", errLost, cause))
		}
	}()
	if !b.prepared.Load() && !b.prepareOldest() {
		return stepWhenNotified
	}
	if closing {
		b.submitPrepared()
	}
	submitted := b.trySubmitPrepared()
	b.collectFinished()
	if !submitted {
		return stepSoon
	}
	return stepAgain
}

// startAll submits every batch that was deferred, which may wait for the device.
func (b *Backend) startAll() {
	for b.prepared.Load() || b.prepareOldest() {
		b.submitPrepared()
		b.collectFinished()
	}
}

// prepareOldest prepares some of the backlog, and reports whether there was any.
func (b *Backend) prepareOldest() bool {
	var room [maxMerged]device.Batch
	batches := b.backlog.take(room[:])
	if len(batches) > 0 {
		b.prepare(batches)
	}
	return len(batches) > 0
}

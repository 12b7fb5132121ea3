package wgpu

import (
	"cmp"
	"fmt"
	"slices"
	"sync"

	"github.com/tarn/tarn/device"
)

const (
	// worthDeferring is how many commands take longer to encode than a goroutine takes to wake.
	worthDeferring = 64
	// maxMerged bounds the batches in one submit, and so how long deviceMu is held and the device goes unfed.
	maxMerged = 4
)

// backlog lets a goroutine of the backend's own encode batches, which takes wgpu several times as long as it takes
// tarn to make them. Batches go in, and progress comes out, without deviceMu.
type backlog struct {
	wake, gone chan struct{}

	mu      sync.Mutex
	waiting []device.Batch // oldest first
	// Every failure up to finished has been reported or is listed.
	finished device.Fence
	failures []device.Failure
}

// open starts the goroutine, which calls work until that reports that there was none.
func (l *backlog) open(work func() bool) {
	l.wake, l.gone = make(chan struct{}, 1), make(chan struct{})
	go func() {
		defer close(l.gone)
		for range l.wake {
			for more := true; more; {
				more = work()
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

// take moves the oldest batches into room, as many as fit. The caller holds deviceMu.
func (l *backlog) take(room []device.Batch) []device.Batch {
	l.mu.Lock()
	defer l.mu.Unlock()
	n := copy(room, l.waiting)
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
func (b *Backend) backlogStep() bool {
	b.deviceMu.Lock()
	defer b.deviceMu.Unlock()
	defer func() {
		if cause := recover(); cause != nil {
			b.stop(fmt.Errorf("%w: after a panic in the backend: %v", errLost, cause))
		}
	}()
	return b.startOldest()
}

func (b *Backend) startAll() {
	for !b.backlog.empty() {
		b.startOldest()
	}
}

// startOldest submits some of the backlog, and reports whether there was any.
func (b *Backend) startOldest() bool {
	var room [maxMerged]device.Batch
	batches := b.backlog.take(room[:])
	if len(batches) == 0 {
		return false
	}
	b.start(batches)
	b.collectFinished()
	return true
}

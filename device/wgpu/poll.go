package wgpu

import (
	"time"

	"github.com/tarn/tarn/device"
)

// Poll reports progress without waiting.
func (b *Backend) Poll() (device.Fence, []device.Failure, error) {
	// While the backlog's goroutine has work it polls as it goes, and must not be kept from deviceMu. It has none while
	// a prepared batch waits for the device.
	if b.prepared.Load() || b.backlog.empty() {
		b.tryPoll()
	}
	if err := b.failure(); err != nil {
		return 0, nil, err
	}
	finished, failures := b.backlog.takeProgress()
	return finished, failures, nil
}

// tryPoll does nothing if deviceMu is taken. It submits a batch that waited for the device, which would otherwise idle
// until the backlog's goroutine next looks.
func (b *Backend) tryPoll() {
	if !b.deviceMu.TryLock() {
		return
	}
	defer b.deviceMu.Unlock()
	if !b.prepared.Load() {
		_ = b.pollDevice() // an error is kept in b.stopped
	} else if b.trySubmitPrepared() {
		b.backlog.notify()
	}
	b.collectFinished()
}

// collectFinished does what is left to do for the batches that wgpu has found finished, and lets Poll report them.
func (b *Backend) collectFinished() {
	if b.stopped != nil {
		return
	}
	finished := b.finished()
	b.finishMaps(finished)
	b.readStamps(finished)
	b.backlog.note(finished, b.inspectGrids(finished))
}

func (b *Backend) finished() device.Fence { return device.Fence(b.dev.Done()) }

// probeInterval spaces out the checks of an adopted device, each of which opens an error scope.
const probeInterval = 10 * time.Millisecond

// pollDevice lets wgpu notice finished work. The check comes first because polling a lost device frees all its buffers,
// while other goroutines may still be using their mapped bytes.
func (b *Backend) pollDevice() error {
	err := b.stopped
	if !b.dev.Shared {
		err = b.check()
	} else if now := time.Now(); now.After(b.nextProbe) {
		b.nextProbe = now.Add(probeInterval)
		err = b.check()
	}
	if err == nil && b.finished() < b.submitted {
		b.dev.Poll()
	}
	return err
}

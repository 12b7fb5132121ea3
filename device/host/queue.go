package host

import (
	"errors"
	"fmt"
	"sync"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/internal/cpuexec"
)

var errGoexit = errors.New("kernel called runtime.Goexit")

// queue runs batches in order on one goroutine, the worker.
type queue struct {
	progress chan struct{}
	worker   sync.WaitGroup

	// mu is never held while a command runs.
	mu       sync.Mutex
	wake     sync.Cond
	waiting  []device.Batch
	stopping bool
	done     device.Fence
	failures []device.Failure

	// Only the worker touches the rest. Its place is kept here so that a successor can carry on from it.
	runner         cpuexec.Runner
	taken          []device.Batch
	batch, command int
}

func startQueue(runner cpuexec.Runner) *queue {
	q := &queue{runner: runner, progress: make(chan struct{}, 1)}
	q.wake.L = &q.mu
	q.worker.Go(q.work)
	return q
}

func (q *queue) push(batch device.Batch) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.stopping {
		return fmt.Errorf("%w: the backend is closed", device.ErrLost)
	}
	q.waiting = append(q.waiting, batch)
	q.wake.Signal()
	return nil
}

func (q *queue) poll() (device.Fence, []device.Failure) {
	q.mu.Lock()
	defer q.mu.Unlock()
	failures := q.failures
	q.failures = nil
	return q.done, failures
}

// stop returns when every batch has run and the worker is gone.
func (q *queue) stop() {
	q.mu.Lock()
	q.stopping = true
	q.wake.Signal()
	q.mu.Unlock()
	q.worker.Wait()
}

func (q *queue) work() {
	returned := false
	defer func() {
		// Nothing can stop a Goexit, so a new worker takes over.
		if !returned {
			q.fail(errGoexit)
			q.command++
			q.worker.Go(q.work)
		}
	}()
	for q.batch < len(q.taken) || q.take() {
		batch := &q.taken[q.batch]
		for ; q.command < len(batch.Commands); q.command++ {
			if err := q.runner.Run(&batch.Commands[q.command]); err != nil {
				q.fail(err)
			}
		}
		q.finish(batch.Fence)
		*batch = device.Batch{}
		q.batch, q.command = q.batch+1, 0
	}
	returned = true
}

// take waits for more batches, and reports whether there are any. Swapping two slices spares an allocation.
func (q *queue) take() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.waiting) == 0 && !q.stopping {
		q.wake.Wait()
	}
	q.taken, q.waiting, q.batch = q.waiting, q.taken[:0], 0
	return len(q.taken) > 0
}

func (q *queue) fail(err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.failures = append(q.failures, device.Failure{Fence: q.taken[q.batch].Fence, Index: q.command, Err: err})
}

func (q *queue) finish(fence device.Fence) {
	q.mu.Lock()
	q.done = fence
	q.mu.Unlock()
	select {
	case q.progress <- struct{}{}:
	default:
	}
}

package host

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/internal/cpuexec"
)

var errGoexit = errors.New("kernel called runtime.Goexit")

// lane runs its batches in order on one goroutine, the worker.
type lane struct {
	group  *laneGroup
	index  int
	worker sync.WaitGroup

	// mu guards the fields from here to failures. It is never held while a command runs, or together with the lock of
	// another lane.
	mu sync.Mutex
	// arrived wakes this lane's worker, and advanced wakes the workers of other lanes that wait for finished to grow.
	arrived, advanced   sync.Cond
	waiting             []device.Batch
	stopping            bool
	submitted, finished device.Fence
	failures            []device.Failure

	// Only the worker touches the rest. Its place is kept here so that a successor can carry on from it.
	runner         cpuexec.Runner
	taken          []device.Batch
	batch, command int
}

func startLane(group *laneGroup, index int, runner cpuexec.Runner) *lane {
	l := &lane{group: group, index: index, runner: runner}
	l.arrived.L, l.advanced.L = &l.mu, &l.mu
	l.worker.Go(l.work)
	return l
}

func (l *lane) push(batch device.Batch) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.stopping {
		return fmt.Errorf("%w: the backend is closed", device.ErrLost)
	}
	l.waiting, l.submitted = append(l.waiting, batch), batch.Fence
	l.arrived.Signal()
	return nil
}

func (l *lane) hasSubmitted(fence device.Fence) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return fence <= l.submitted
}

func (l *lane) poll() (device.Fence, []device.Failure) {
	l.mu.Lock()
	defer l.mu.Unlock()
	failures := l.failures
	l.failures = nil
	return l.finished, failures
}

// await returns when the batch with this fence has finished.
func (l *lane) await(fence device.Fence) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.finished < fence {
		l.advanced.Wait()
	}
}

// stop returns when every batch has run and the worker is gone.
func (l *lane) stop() {
	l.mu.Lock()
	l.stopping = true
	l.arrived.Signal()
	l.mu.Unlock()
	l.worker.Wait()
}

func (l *lane) work() {
	returned := false
	defer func() {
		// Nothing can stop a Goexit, so a new worker takes over.
		if !returned {
			l.fail(errGoexit)
			l.command++
			l.worker.Go(l.work)
		}
	}()
	for l.batch < len(l.taken) || l.take() {
		batch := &l.taken[l.batch]
		for _, need := range batch.Needs {
			l.group.lanes[need.Lane].await(need.Fence)
		}
		for ; l.command < len(batch.Commands); l.command++ {
			if err := l.run(batch); err != nil {
				l.fail(err)
			}
		}
		l.finish(batch.Fence)
		*batch = device.Batch{}
		l.batch, l.command = l.batch+1, 0
	}
	returned = true
}

// run runs the worker's next command, and times it if its batch asks for that.
func (l *lane) run(batch *device.Batch) error {
	c := &batch.Commands[l.command]
	if l.command >= len(batch.Times) {
		return l.runner.Run(c)
	}
	start := time.Now()
	err := l.runner.Run(c)
	batch.Times[l.command] = device.Interval{Start: start, End: time.Now()}
	return err
}

// take waits for more batches, and reports whether there are any. Swapping two slices spares an allocation.
func (l *lane) take() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for len(l.waiting) == 0 && !l.stopping {
		l.arrived.Wait()
	}
	l.taken, l.waiting, l.batch = l.waiting, l.taken[:0], 0
	return len(l.taken) > 0
}

func (l *lane) fail(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.failures = append(l.failures, device.Failure{Lane: l.index, Fence: l.taken[l.batch].Fence, Index: l.command, Err: err})
}

func (l *lane) finish(fence device.Fence) {
	l.mu.Lock()
	l.finished = fence
	l.mu.Unlock()
	l.advanced.Broadcast()
	l.group.signal()
}

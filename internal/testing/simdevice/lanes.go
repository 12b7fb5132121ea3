package simdevice

import (
	"fmt"

	"github.com/tarn/tarn/device"
)

type lane struct {
	queue               []queued
	submitted, finished device.Fence
	// failures wait for the next poll of this lane, though a poll of any lane may have run their commands.
	failures []device.Failure
	// waitedPolls counts the polls, of any lane, since this one last took a step or had nothing to do.
	waitedPolls int
}

type queued struct {
	device.Batch
	// serial numbers the batches of all lanes from 1 in the order submitted.
	serial uint64
	// next is the index of the command that runs next.
	next int
}

func (b *Backend) hasLane(lane int) bool { return lane >= 0 && lane < len(b.lanes) }

// Submit only queues the batch. It refuses one that could never run.
func (b *Backend) Submit(batch device.Batch) ([]device.Failure, error) {
	if !b.hasLane(batch.Lane) {
		return nil, fmt.Errorf("%w: a batch for lane %d of %d", device.ErrLost, batch.Lane, len(b.lanes))
	}
	for _, need := range batch.Needs {
		if !b.hasLane(need.Lane) || need.Fence > b.lanes[need.Lane].submitted {
			return nil, fmt.Errorf("%w: a batch needs batch %d of lane %d, which was not submitted", device.ErrLost, need.Fence, need.Lane)
		}
	}
	b.serial++
	b.steps += len(batch.Commands) + 1
	l := &b.lanes[batch.Lane]
	l.queue, l.submitted = append(l.queue, queued{Batch: batch, serial: b.serial}), batch.Fence
	return nil, nil
}

// Poll is PollLane for lane 0.
func (b *Backend) Poll() (device.Fence, []device.Failure, error) { return b.PollLane(0) }

// PollLane runs anything from none to all of the queued commands, of all lanes, and then reports on one lane. Every
// lane that has work runs a command or ends a batch within 16 polls times the number of lanes, whichever lanes are
// polled. A backend with one lane never does nothing four times in a row.
func (b *Backend) PollLane(lane int) (device.Fence, []device.Failure, error) {
	if !b.hasLane(lane) {
		return 0, nil, fmt.Errorf("%w: a poll of lane %d of %d", device.ErrLost, lane, len(b.lanes))
	}
	b.runSome()
	l := &b.lanes[lane]
	failures := l.failures
	l.failures = nil
	return l.finished, failures, nil
}

// blocker returns a lane that the oldest batch of a busy lane still waits for.
func (b *Backend) blocker(lane int) (other int, blocked bool) {
	for _, need := range b.lanes[lane].queue[0].Needs {
		if b.lanes[need.Lane].finished < need.Fence {
			return need.Lane, true
		}
	}
	return 0, false
}

func (b *Backend) ready(lane int) bool {
	if len(b.lanes[lane].queue) == 0 {
		return false
	}
	_, blocked := b.blocker(lane)
	return !blocked
}

// step runs the next command of a ready lane, or ends its oldest batch.
func (b *Backend) step(lane int) {
	l := &b.lanes[lane]
	b.steps--
	l.waitedPolls = 0
	head := &l.queue[0]
	if i := head.next; i < len(head.Commands) {
		head.next++
		if err := b.execute(&head.Commands[i]); err != nil {
			l.failures = append(l.failures, device.Failure{Lane: lane, Fence: head.Fence, Index: i, Err: err})
		}
		return
	}
	l.finished = head.Fence
	*head, l.queue = queued{}, l.queue[1:]
	b.dropDestroyed()
}

// forceStep steps a busy lane, after running all that it waits for. The recursion ends because a batch needs only
// older ones.
func (b *Backend) forceStep(lane int) {
	for other, blocked := b.blocker(lane); blocked; other, blocked = b.blocker(lane) {
		b.forceStep(other)
	}
	b.step(lane)
}

// finishedUpTo reports whether every batch with this serial number or a lower one has finished.
func (b *Backend) finishedUpTo(serial uint64) bool {
	for i := range b.lanes {
		if queue := b.lanes[i].queue; len(queue) > 0 && queue[0].serial <= serial {
			return false
		}
	}
	return true
}

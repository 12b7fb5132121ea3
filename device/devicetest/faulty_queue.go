package devicetest

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/tarn/tarn/device"
)

func (f *faulty) Submit(batch device.Batch) ([]device.Failure, error) {
	err := f.enter("Submit")
	defer f.leave()
	if err != nil {
		return nil, err
	}
	if err := f.checkOrder(&batch); err != nil {
		return nil, f.loseToViolation("Submit of fence %d, %v", batch.Fence, err)
	}
	if f.due(DeviceLoss) || f.matchesAny(DeviceLoss, batch.Commands) {
		f.Lose()
		return nil, f.lostErr()
	}
	tracked := &trackedBatch{given: batch, copied: cloneBatch(batch)}
	l := &f.lanes[batch.Lane]
	l.submitted, l.unfinished = batch.Fence, append(l.unfinished, tracked)
	if f.due(SlowCompletion) || f.matchesAny(SlowCompletion, batch.Commands) {
		f.locked(func() {
			f.count(SlowCompletion)
			tracked.slowPolls = 1 + f.random.IntN(maxSlowPolls)
		})
	}

	var failures []device.Failure
	id, commands := device.LaneFence{Lane: batch.Lane, Fence: batch.Fence}, tracked.copied.Commands
	batch.Commands, batch.Needs = make([]device.Command, 0, len(commands)), tracked.copied.Needs
	for i := range commands {
		c := &commands[i]
		failure := device.Failure{Lane: batch.Lane, Fence: batch.Fence, Index: i}
		if err := f.checkCommand(id, c); err != nil {
			failure.Err = f.violation("command %d of %s: %v", i, f.batchName(id), err)
			failures = append(failures, failure)
			continue
		}
		fault, ok := f.faultFor(commands[i : i+1])
		if !ok {
			batch.Commands, tracked.places = append(batch.Commands, *c), append(tracked.places, i)
			continue
		}
		failure.Err = f.inject(fault)
		if fault == LateFailure {
			tracked.late = append(tracked.late, failure)
		} else {
			failures = append(failures, failure)
		}
	}

	batch.Times = f.timesForInner(tracked)
	own, err := f.inner.Submit(batch)
	if err != nil {
		return nil, f.lose(err)
	}
	for _, failure := range own {
		if _, err := f.place(&failure); err != nil {
			return nil, err
		}
		failures = append(failures, failure)
	}
	sortFailures(failures)
	return failures, nil
}

func cloneBatch(batch device.Batch) device.Batch {
	batch.Commands, batch.Needs = slices.Clone(batch.Commands), slices.Clone(batch.Needs)
	for i := range batch.Commands {
		batch.Commands[i].Args = slices.Clone(batch.Commands[i].Args)
	}
	return batch
}

// faultFor decides the fate of the one command in its argument.
func (f *faulty) faultFor(one []device.Command) (Fault, bool) {
	for _, chance := range [...]struct {
		fault Fault
		op    device.Op
	}{{FailedEncode, device.Launch}, {FailedCopy, device.Copy}, {LateFailure, device.Launch}} {
		if f.matchesAny(chance.fault, one) || one[0].Op == chance.op && f.due(chance.fault) {
			return chance.fault, true
		}
	}
	return 0, false
}

// place turns the index in one of inner's failures into the caller's, and returns its batch.
func (f *faulty) place(failure *device.Failure) (*trackedBatch, error) {
	if f.hasLane(failure.Lane) {
		if l := &f.lanes[failure.Lane]; failure.Fence > l.finished && failure.Fence <= l.submitted {
			if batch := l.unfinished[failure.Fence-l.finished-1]; failure.Index >= 0 && failure.Index < len(batch.places) {
				failure.Index = batch.places[failure.Index]
				return batch, nil
			}
		}
	}
	return nil, f.lose(fmt.Errorf("%w: the wrapped backend reported %+v, which is no unfinished command", device.ErrLost, *failure))
}

func sortFailures(failures []device.Failure) {
	slices.SortFunc(failures, func(a, b device.Failure) int {
		return cmp.Or(cmp.Compare(a.Lane, b.Lane), cmp.Compare(a.Fence, b.Fence), cmp.Compare(a.Index, b.Index))
	})
}

func (f *faulty) Poll() (device.Fence, []device.Failure, error) { return f.poll("Poll", 0) }

func (f *faulty) PollLane(lane int) (device.Fence, []device.Failure, error) {
	return f.poll("PollLane", lane)
}

// poll reports each failure together with its batch, which is as late as the contract allows. Each lane is slowed by
// itself, so a batch may be reported before one that it needed.
func (f *faulty) poll(method string, lane int) (device.Fence, []device.Failure, error) {
	err := f.enter(method)
	defer f.leave()
	if !f.hasLane(lane) {
		return 0, nil, f.loseToViolation("%s of lane %d of %d", method, lane, len(f.lanes))
	}
	l := &f.lanes[lane]
	if err != nil {
		return l.finished, nil, err
	}
	done, own, err := f.pollInner(lane)
	if err != nil {
		return l.finished, nil, f.lose(err)
	}
	for _, failure := range own {
		batch, err := f.place(&failure)
		if err != nil {
			return l.finished, nil, err
		}
		batch.late = append(batch.late, failure)
	}
	var held bool
	f.locked(func() { held = f.held })
	var failures []device.Failure
	for !held && l.finished < min(done, l.submitted) {
		batch := l.unfinished[0]
		if batch.slowPolls > 0 {
			batch.slowPolls--
			// Inner has signalled for the last time about this batch.
			f.signal()
			break
		}
		l.finished++
		l.unfinished[0], l.unfinished = nil, l.unfinished[1:]
		f.checkUnchanged(batch)
		batch.reportTimes()
		failures = append(failures, batch.late...)
	}
	sortFailures(failures)
	return l.finished, failures, nil
}

func (f *faulty) pollInner(lane int) (device.Fence, []device.Failure, error) {
	if lane == 0 {
		return f.inner.Poll()
	}
	poller, ok := f.inner.(device.LanePoller)
	if !ok {
		return 0, nil, fmt.Errorf("%w: the wrapped backend declares %d lanes but has no PollLane", device.ErrLost, f.abilities.Lanes)
	}
	return poller.PollLane(lane)
}

// loseToViolation is for a breach that only the error of Submit or of a poll can report, which means a lost device.
func (f *faulty) loseToViolation(format string, args ...any) error {
	return f.lose(fmt.Errorf("%w: %w", device.ErrLost, f.violation(format, args...)))
}

package devicetest

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/tarn/tarn/device"
)

type trackedBatch struct {
	// given is the caller's slice, and copied what it held at Submit.
	given, copied []device.Command
	// places has the caller's index for each command passed on.
	places []int
	// late has the failures to report when the batch finishes.
	late []device.Failure
	// slowPolls is how many more polls must miss that it has finished.
	slowPolls int
}

func (f *faulty) Submit(batch device.Batch) ([]device.Failure, error) {
	err := f.enter("Submit")
	defer f.call.Unlock()
	switch {
	case err != nil:
		return nil, err
	case batch.Fence != f.submitted+1 || batch.After >= batch.Fence:
		broken := f.violation("Submit of fence %d, to run after %d, when the last was %d", batch.Fence, batch.After, f.submitted)
		return nil, f.lose(fmt.Errorf("%w: %w", device.ErrLost, broken))
	case f.due(DeviceLoss) || f.matchesAny(DeviceLoss, batch.Commands):
		f.Lose()
		return nil, f.lostErr()
	}
	f.submitted++
	tracked := &trackedBatch{given: batch.Commands, copied: slices.Clone(batch.Commands)}
	f.unfinished = append(f.unfinished, tracked)
	if f.due(SlowCompletion) || f.matchesAny(SlowCompletion, batch.Commands) {
		f.locked(func() {
			f.count(SlowCompletion)
			tracked.slowPolls = 1 + f.random.IntN(maxSlowPolls)
		})
	}

	var failures []device.Failure
	batch.Commands = make([]device.Command, 0, len(tracked.copied))
	for i := range tracked.copied {
		c := &tracked.copied[i]
		c.Args = slices.Clone(c.Args)
		failure := device.Failure{Fence: batch.Fence, Index: i}
		if err := f.admit(c); err != nil {
			failure.Err = f.violation("command %d of batch %d: %v", i, batch.Fence, err)
			failures = append(failures, failure)
			continue
		}
		fault, ok := f.faultFor(tracked.copied[i : i+1])
		if !ok {
			batch.Commands, tracked.places = append(batch.Commands, *c), append(tracked.places, i)
			continue
		}
		if failure.Err = f.inject(fault); fault == LateFailure {
			tracked.late = append(tracked.late, failure)
		} else {
			failures = append(failures, failure)
		}
	}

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
	if failure.Fence > f.finished && failure.Fence <= f.submitted {
		if batch := f.unfinished[failure.Fence-f.finished-1]; failure.Index >= 0 && failure.Index < len(batch.places) {
			failure.Index = batch.places[failure.Index]
			return batch, nil
		}
	}
	return nil, f.lose(fmt.Errorf("%w: the wrapped backend reported %+v, which is no unfinished command", device.ErrLost, *failure))
}

func sortFailures(failures []device.Failure) {
	slices.SortFunc(failures, func(a, b device.Failure) int {
		return cmp.Or(cmp.Compare(a.Fence, b.Fence), cmp.Compare(a.Index, b.Index))
	})
}

// Poll reports each failure together with its batch, which is as late as the contract allows.
func (f *faulty) Poll() (device.Fence, []device.Failure, error) {
	err := f.enter("Poll")
	defer f.call.Unlock()
	if err != nil {
		return f.finished, nil, err
	}
	done, own, err := f.inner.Poll()
	if err != nil {
		return f.finished, nil, f.lose(err)
	}
	for _, failure := range own {
		batch, err := f.place(&failure)
		if err != nil {
			return f.finished, nil, err
		}
		batch.late = append(batch.late, failure)
	}
	var held bool
	f.locked(func() { held = f.held })
	var failures []device.Failure
	for !held && f.finished < min(done, f.submitted) {
		batch := f.unfinished[0]
		if batch.slowPolls > 0 {
			batch.slowPolls--
			// Inner has signalled for the last time about this batch.
			f.signal()
			break
		}
		f.finished++
		f.unfinished[0], f.unfinished = nil, f.unfinished[1:]
		if !slices.EqualFunc(batch.given, batch.copied, sameCommand) {
			_ = f.violation("the commands of batch %d changed before it finished", f.finished)
		}
		failures = append(failures, batch.late...)
	}
	sortFailures(failures)
	return f.finished, failures, nil
}

func sameCommand(a, b device.Command) bool {
	return a.Op == b.Op && a.Pattern == b.Pattern && a.Dst == b.Dst && a.Src == b.Src &&
		a.Kernel == b.Kernel && a.Grid == b.Grid && a.Indirect == b.Indirect && a.Fresh == b.Fresh && slices.Equal(a.Args, b.Args)
}

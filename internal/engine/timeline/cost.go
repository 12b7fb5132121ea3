package timeline

import (
	"math/bits"
	"time"

	"github.com/tarn/tarn/internal/core"
)

// No backend says how long a kernel takes, so that is learnt from when its batches finish. Guessing too low lets a
// flood fill the device's queue, while guessing too high only makes a few batches short. So an estimate rises at once
// and falls by halves, and a kernel that has never been timed counts as a whole quantum.

const (
	// sizeClasses is how many estimates a kernel has, for launches of different sizes.
	sizeClasses = 48
	// Copies and fills are not timed. They are taken to run at the speed of a transfer to the device.
	copyCost      = time.Microsecond
	bytesPerNano  = 16
	leastEstimate = 100 * time.Nanosecond
	// From maxCost up it makes no difference how long work takes, and an estimate that high still falls quickly.
	maxCost = window
)

// estimate is the time that a kernel takes at one size.
type estimate struct {
	cost time.Duration // 0 until it has been timed
	// setBy is the stream whose launch last raised it. Another may pass the kernel a uniform that makes it quick, so
	// its launches lower the estimate only slowly.
	setBy *core.Table
	// learnt is the call of learn that last changed it.
	learnt uint64
	// serial is set once a burst of its launches has saved no time.
	serial bool
}

// predict gives an entry that runs its cost or its estimate.
func (t *Timeline) predict(e *entry) {
	if e.kernel == nil {
		e.cost = min(copyCost+time.Duration(e.uses[0].size/bytesPerNano), maxCost)
		return
	}
	t.totals.launches++
	var bytes int64
	for i := range e.uses {
		bytes += e.uses[i].size
	}
	groups := uint64(e.grid.X) * uint64(e.grid.Y) * uint64(e.grid.Z)
	e.estimate = &e.kernel.estimates[min((bits.Len64(groups)+bits.Len64(uint64(bytes)))/2, sizeClasses-1)]
}

func (e *entry) untimed() bool { return e.estimate != nil && e.estimate.cost == 0 }

func (e *entry) predictedCost() time.Duration {
	switch {
	case e.void:
		return 0
	case e.estimate == nil:
		return e.cost
	case e.estimate.cost == 0:
		return quantum
	}
	return e.estimate.cost
}

// Poll is the moment at which the backend was asked for its progress.
type Poll struct {
	Now, Previous core.Instant
	// Prompt is set if whatever it found finished cannot have finished long before.
	Prompt bool
}

// learn takes in that some of a lane's batches have finished since it was last polled.
func (t *Timeline) learn(l *lane, batches []*Batch, poll Poll) {
	took := time.Duration(poll.Now - l.started)
	// Otherwise the time is only an upper bound: it may include waiting for a poll, or for another lane.
	exact := poll.Prompt && !l.loose
	var predicted time.Duration
	untimed := 0
	for _, b := range batches {
		predicted, untimed, exact = predicted+b.cost, untimed+b.untimed, exact && len(b.needs) == 0
	}
	l.started, l.loose = poll.Now, !poll.Prompt
	if l.loose {
		l.started = max(poll.Previous, batches[len(batches)-1].submittedAt)
	}
	t.learning++
	for _, b := range batches {
		for _, sample := range b.samples {
			switch e := sample.estimate; {
			case e.learnt == t.learning:
			case untimed == 0:
				e.update(time.Duration(float64(sample.predicted)*float64(took)/float64(predicted)), exact, sample.table)
				e.learnt, e.serial = t.learning, e.serial || b.burst && exact && took > 3*predicted/4
			case e.cost == 0:
				e.update(took/time.Duration(untimed), true, sample.table)
			}
		}
	}
}

// sample is what was predicted for a run of launches in a batch.
type sample struct {
	estimate  *estimate
	predicted time.Duration
	table     *core.Table
}

func (e *estimate) update(took time.Duration, exact bool, by *core.Table) {
	took = min(max(took, leastEstimate), maxCost)
	switch {
	case took > e.cost && exact:
		e.cost, e.setBy = took, by
	case took > e.cost:
	case by == e.setBy:
		e.cost -= (e.cost - took) / 2
	default:
		e.cost -= (e.cost - took) / 8
	}
}

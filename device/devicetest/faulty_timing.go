package devicetest

import "github.com/tarn/tarn/device"

// timesForInner returns the Times of the batch that is passed on, which lacks the commands that were made to fail. A
// request that breaks the contract is a violation, and is not passed on.
func (f *faulty) timesForInner(batch *trackedBatch) []device.Interval {
	given := &batch.given
	name := device.LaneFence{Lane: given.Lane, Fence: given.Fence}
	switch {
	case len(given.Times) == 0:
	case !f.abilities.Timing:
		_ = f.violation("%s asks for times, which the backend has not declared", f.batchName(name))
	case len(given.Times) != len(given.Commands):
		_ = f.violation("%s has %d times for %d commands", f.batchName(name), len(given.Times), len(given.Commands))
	default:
		batch.times = make([]device.Interval, len(batch.places))
	}
	return batch.times
}

// reportTimes gives the caller the times of a batch as it is reported finished, which is as late as the contract allows.
func (b *trackedBatch) reportTimes() {
	for i, at := range b.times {
		b.given.Times[b.places[i]] = at
	}
}

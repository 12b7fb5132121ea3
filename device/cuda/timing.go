package cuda

import (
	"slices"
	"time"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/internal/deviceclock"
	"github.com/tarn/tarn/internal/cudadriver"
)

// A timed job records an event before each step and after the last, and so never runs as a CUDA graph. The poll that
// finds it finished asks for the time between those events. CUDA gives no event's own time, so all lanes measure from one
// event, the origin.

// maxSinceOrigin bounds the time from the origin, which CUDA gives as a float32. Within it that is exact to about 0.1 µs.
const maxSinceOrigin = time.Second

// stamps is the part of a job that times it. Its issuer writes events, recorded and issued, as it does the job's event.
type stamps struct {
	// times is the batch's, and is empty unless the job is timed.
	times []device.Interval
	// events are kept for the job's next use. The first so many have been recorded for this one.
	events   []cudadriver.Event
	recorded int
	issued   time.Time
}

// timer reads the stamps of all lanes. Only the polls touch it.
type timer struct {
	// origin has finished, or is 0. It stands for originAt on the device's clock.
	origin   cudadriver.Event
	originAt time.Duration
	clock    deviceclock.Clock
	readings []deviceclock.Reading
}

// askForTimes times a job that has been resolved, if its batch asks for that.
func (j *job) askForTimes(batch *device.Batch) {
	if len(batch.Times) == len(batch.Commands) && len(j.steps) > 0 {
		j.stamps.times = batch.Times
		j.calls += len(j.steps) + 1
	}
}

func (j *job) timed() bool { return len(j.stamps.times) > 0 }

// issueTimed is issueEach for all of a timed job.
func (b *Backend) issueTimed(j *job) error {
	j.stamps.issued = time.Now()
	for i := range j.steps {
		if err := b.stamp(j, i); err != nil {
			return err
		}
		if err := b.issueEach(j, j.steps[i:i+1]); err != nil {
			return err
		}
	}
	return b.stamp(j, len(j.steps))
}

// stamp records the event before a step. It fails only if the device is lost: once the driver has refused an event, the
// rest of the job merely goes unmeasured.
func (b *Backend) stamp(j *job, step int) (err error) {
	s := &j.stamps
	if s.recorded < step {
		return nil
	}
	if step == len(s.events) {
		s.events = append(s.events, 0)
	}
	if s.events[step] == 0 {
		s.events[step], err = b.driver.NewTimedEvent()
	}
	if err == nil {
		err = b.driver.Record(j.lane.stream, s.events[step])
	}
	if err == nil {
		s.recorded++
	}
	return onlyFatal(err)
}

func onlyFatal(err error) error {
	if cudadriver.Fatal(err) {
		return err
	}
	return nil
}

// readTimes fills in the times of a job that has finished. Its error is fatal.
func (b *Backend) readTimes(j *job) error {
	if j.stamps.recorded < 2 {
		return nil
	}
	return b.inContext(func() error { return onlyFatal(b.timer.read(b.driver, j)) })
}

func (t *timer) read(driver *cudadriver.Driver, j *job) error {
	events := j.stamps.events[:j.stamps.recorded]
	start := t.originAt
	if t.origin != 0 {
		since, err := driver.Between(t.origin, events[0])
		if err != nil {
			return err
		}
		start += since
	}
	t.readings = t.readings[:0]
	at := start
	// Each step is measured by itself, so that a short one loses no precision behind a long one.
	for i, s := range j.steps[:len(events)-1] {
		took, err := driver.Between(events[i], events[i+1])
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(j.failures, func(f device.Failure) bool { return f.Index == s.index }) {
			t.readings = append(t.readings, deviceclock.Reading{Index: s.index, Start: at, End: at + took})
		}
		at += took
	}
	t.clock.Place(j.stamps.times, t.readings, j.stamps.issued, time.Now())
	if t.origin == 0 || start-t.originAt > maxSinceOrigin {
		t.origin, events[0], t.originAt = events[0], t.origin, start
	}
	return nil
}

// freeTimer needs the context.
func (b *Backend) freeTimer() error {
	if b.timer.origin == 0 {
		return nil
	}
	return b.driver.DestroyEvent(b.timer.origin)
}

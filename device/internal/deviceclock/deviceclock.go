// Package deviceclock puts the readings of a device's clock on the host's, without asking the device anything.
//
// Work cannot start before it is submitted, or end after it is seen to have finished. Each batch thus bounds the
// difference between the clocks, and the estimate of that changes only when it breaks a bound. It starts as early as
// it can be, because an idle device starts work at once, while a poll may come at any time. Later batches correct it, and
// make it follow any drift.
package deviceclock

import (
	"time"

	"github.com/tarn/tarn/device"
)

// Reading is when a command ran, since any fixed moment on the device's clock.
type Reading struct {
	// Index is the command's place in its batch.
	Index      int
	Start, End time.Duration
}

// Clock is the estimate for one device. The zero Clock is ready to use, by one goroutine at a time.
type Clock struct {
	// zero is the moment at which the device's clock read 0.
	zero time.Time
}

// Place sets the intervals of commands that ran in order, between two moments. It leaves out a reading that ends before
// it starts, which a device gives when its counter is reset.
func (c *Clock) Place(times []device.Interval, readings []Reading, submitted, finished time.Time) {
	if len(readings) == 0 {
		return
	}
	if latest := finished.Add(-readings[len(readings)-1].End); c.zero.After(latest) {
		c.zero = latest
	}
	if earliest := submitted.Add(-readings[0].Start); c.zero.Before(earliest) {
		c.zero = earliest
	}
	previous := submitted
	place := func(reading time.Duration) time.Time {
		switch at := c.zero.Add(reading); {
		case at.After(finished):
			previous = finished
		case at.After(previous):
			previous = at
		}
		return previous
	}
	for _, r := range readings {
		if r.End >= r.Start {
			times[r.Index] = device.Interval{Start: place(r.Start), End: place(r.End)}
		}
	}
}

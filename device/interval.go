package device

import "time"

// Interval is when a command ran, on the clock of [time.Now]. The zero Interval means that it was not measured.
//
// Its length is the device's own measurement. Where it lies may be an estimate, since a device has a clock of its own,
// but it is between the call of Submit and the return of the poll that reports the batch. The intervals of one batch
// are in order, and do not overlap.
type Interval struct{ Start, End time.Time }

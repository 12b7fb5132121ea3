package deviceactor

import (
	"syscall"
	"time"
)

// nap sleeps for less than a millisecond, to which Go would round its own sleeps up here.
func nap(d time.Duration) {
	_ = syscall.Nanosleep(new(syscall.NsecToTimespec(int64(d))), nil) // a signal only cuts it short
}

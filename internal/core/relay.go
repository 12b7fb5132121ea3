package core

import (
	"sync/atomic"

	"github.com/tarn/tarn/device"
)

// Relay makes an account stand in for a device, as a server's does for its client. The client keeps the taints, so the
// account's streams keep none: they run every operation, and pass on what became of it.
type Relay struct {
	// Tag and Timed apply to the operations that the account logs from now on.
	Tag   atomic.Uint64
	Timed atomic.Bool
	Outcomes
}

// Outcomes hears of an operation before anyone can know that it has finished. Its methods are called under the
// timeline's lock, so they must be quick and must not use the service.
type Outcomes interface {
	// Failed may come more than once for a tag, since a large write has parts.
	Failed(tag uint64, cause error)
	// Ran gives the time of a timed launch.
	Ran(tag uint64, at device.Interval)
	// Corrupted means that the account's memory is no longer to be read: it has lost bytes, or may have got another's.
	Corrupted(cause error)
}

// Relay returns that of the table's account, or nil.
func (t *Table) Relay() *Relay {
	if t.Account == nil {
		return nil
	}
	return t.Account.Relay
}

package core

import (
	"sync/atomic"

	"github.com/tarn/tarn/device"
)

// Account is a tenant: a limit on live bytes, and the owner of some streams. Any goroutine may use it.
//
// A shared count would make its streams contend on every allocation. So each stream has a quota, within which it
// allocates on its own, and the quotas add up to no more than the limit.
type Account struct {
	// Relay is nil unless the account serves another process. It is set before any of its streams has work.
	Relay *Relay
	// These never change. Limit is 0 if there is none.
	Name  string
	Limit int64

	Closed atomic.Bool
	// Releases counts the times that it may have come to have room, while any allocation was waiting.
	Releases atomic.Uint64
	granted  atomic.Int64
}

// Grant returns at least so many bytes of quota, or 0 if the quotas leave too little of the limit.
func (a *Account) Grant(bytes int64) int64 {
	for {
		granted := a.granted.Load()
		spare := a.Limit - granted - bytes
		if spare < 0 {
			return 0
		}
		if grant := bytes + spare/4; a.granted.CompareAndSwap(granted, granted+grant) {
			return grant
		}
	}
}

// GiveBack undoes Grant.
func (a *Account) GiveBack(bytes int64) { a.granted.Add(-bytes) }

// AccountFullError says that a request would pass its account's limit.
type AccountFullError struct {
	Account, Stream        string
	Requested, Limit, Live int64
}

func (e *AccountFullError) Error() string { return "an account is at its limit" }
func (e *AccountFullError) Unwrap() error { return device.ErrOutOfMemory }

// RoomMade tells the allocations that are waiting that the budget may have more room. So may account, unless it is nil.
// It may be called with any lock.
func (s *Shared) RoomMade(account *Account) {
	if s.Waiting.Load() {
		s.WakeWaiters(account, true)
	}
}

// ChargeEnded is RoomMade for an account alone, when the budget has no more room than it had.
func (s *Shared) ChargeEnded(account *Account) {
	if s.Waiting.Load() {
		s.WakeWaiters(account, false)
	}
}

package stress

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/tarn/tarn"
)

// tenant is an account, with bounds on what it is charged. Its clients use it at the same time.
type tenant struct {
	// account is nil for the clients that have none, and limit is 0 if there is none.
	account *tarn.Account
	limit   int64
	// tag is the high half of every byte that its clients write.
	tag byte
	// closing is set from just before the account is closed.
	closing atomic.Bool

	// mu guards the rest.
	mu sync.Mutex
	// least counts a buffer only between its calls, and most also during them.
	least, most int64
	// tight counts the changes that have left most over the limit.
	tight uint64
}

// count changes the bounds, and returns an error if the limit has surely been passed.
func (t *tenant) count(least, most int64) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.least, t.most = t.least+least, t.most+most
	if t.most > t.limit {
		t.tight++
	}
	// Closing ends buffers that their clients still count.
	if t.limit > 0 && t.least > t.limit && !t.closing.Load() {
		return fmt.Errorf("account %q has %d live bytes, past its limit of %d", t.account.Name(), t.least, t.limit)
	}
	return nil
}

// watchLimit returns a function that reports whether the account may have been at its limit at any moment since now.
func (t *tenant) watchLimit() (wasTight func() bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	since, over := t.tight, t.most > t.limit
	return func() bool {
		t.mu.Lock()
		defer t.mu.Unlock()
		return t.limit > 0 && (over || t.tight > since)
	}
}

// ended reports whether the closing of the account explains err.
func (t *tenant) ended(err error) bool {
	return t.closing.Load() && (errors.Is(err, tarn.ErrClosed) || errors.Is(err, tarn.ErrReleased))
}

// checkUsage returns an error if the account says that it has more than so many live bytes.
func (t *tenant) checkUsage(most int64) error {
	usage, err := t.account.Usage()
	if err == nil && usage.Live > most {
		err = fmt.Errorf("account %q is charged for %d bytes, and should be for at most %d", t.account.Name(), usage.Live, most)
	}
	return err
}

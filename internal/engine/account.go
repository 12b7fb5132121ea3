package engine

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"sync"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/tarn/tarn/actors/streamactor"
	"github.com/tarn/tarn/internal/core"
)

const maxAccounts = 1 << 16

// Account is an account with its closing.
type Account struct {
	core.Account
	closing sync.Once
	// gone is closed once all that the account had has ended.
	gone chan struct{}
}

// NewAccount opens an account.
func (e *Engine) NewAccount(name string, limit int64) (*Account, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	switch err := e.Shared.Err(); {
	case err != nil:
		return nil, err
	case limit < 0:
		return nil, core.Errorf(core.ErrInvalid, "an account's limit is %d bytes", limit)
	case len(name) > core.MaxName:
		return nil, core.Errorf(core.ErrLimit, "an account's name has %d bytes, and may have %d", len(name), core.MaxName)
	case len(e.accounts) >= maxAccounts:
		return nil, core.Errorf(core.ErrLimit, "a service can have %d accounts open", maxAccounts)
	}
	e.accountsMade++
	a := &Account{Account: core.Account{Name: cmp.Or(name, "account "+strconv.Itoa(e.accountsMade)), Limit: limit}, gone: make(chan struct{})}
	e.accounts[a] = struct{}{}
	return a, nil
}

// Accounts returns those that are open.
func (e *Engine) Accounts() []*Account {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Collect(maps.Keys(e.accounts))
}

// CloseAccount returns once all that an account had has ended, whoever began that.
func (e *Engine) CloseAccount(a *Account) {
	a.closing.Do(func() {
		e.mu.Lock()
		a.Closed.Store(true) // with the lock, so that no stream of its opens from here on
		delete(e.accounts, a)
		e.mu.Unlock()
		streamactor.CloseAccount(&e.Peers, &a.Account)
		close(a.gone)
	})
}

// CloseAccountWith closes an account when an actor stops or crashes.
func (e *Engine) CloseAccountWith(a *Account, pid *actor.PID) {
	ended := make(chan struct{})
	end := sync.OnceFunc(func() { close(ended) })
	// An actor that is restarted has lost its state, but tells no watcher.
	crashes := e.System.EventStream.Subscribe(func(event any) {
		if crash, ok := event.(*actor.SupervisorEvent); ok && crash.Directive != actor.ResumeDirective && crash.Child.Equal(pid) {
			end()
		}
	})
	watcher := e.System.Root.SpawnPrefix(actor.PropsFromFunc(func(ctx actor.Context) {
		switch ctx.Message().(type) {
		case *actor.Started:
			ctx.Watch(pid)
		case *actor.Stopping:
			ctx.Unwatch(pid)
		case *actor.Terminated:
			end()
		}
	}), "tarn-account")
	e.Shared.Go(func() {
		select {
		case <-ended:
			e.CloseAccount(a)
		case <-a.gone:
		case <-e.Shared.Stopped():
		}
		e.System.EventStream.Unsubscribe(crashes)
		_ = e.System.Root.StopFuture(watcher).Wait() // it does nothing that could take long
	})
}

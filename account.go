package tarn

import (
	"github.com/asynkron/protoactor-go/actor"

	"github.com/tarn/tarn/actors/streamactor"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine"
)

// AccountConfig sets up an account. The zero AccountConfig is a good one.
type AccountConfig struct {
	// Name, of up to 1,024 bytes, stands for the account in errors, reports and metrics. It is made up if empty.
	// Those cannot tell apart two accounts of one name.
	Name string
	// Limit is the most live bytes that the account's streams may have asked for, in any mode, spilled ones included. It
	// is 0 for none. Limits may add up to more than the budget.
	Limit int64
}

// Account is a tenant: a limit on live bytes, and the owner of the streams that are opened with it in a [StreamConfig].
// Its new buffers never hold bytes that anyone outside it left behind. A handle that it is given works as on any stream,
// which is how tenants share weights.
type Account struct {
	engine  *engine.Engine
	account *engine.Account
}

var errNoAccount = core.Errorf(ErrInvalid, "the account is not one that NewAccount returned")

// NewAccount opens an account. Up to 65,536 can be open.
func (s *Service) NewAccount(config AccountConfig) (*Account, error) {
	account, err := s.engine.NewAccount(config.Name, config.Limit)
	if err != nil {
		return nil, err
	}
	return &Account{s.engine, account}, nil
}

func (a *Account) valid() bool { return a != nil && a.account != nil }

// Name returns the account's name.
func (a *Account) Name() string {
	if !a.valid() {
		return ""
	}
	return a.account.Name
}

// Usage counts the buffers that the account's streams asked for, and those streams' pages. Once it has closed, that is
// only what others' graphs, pins and moves still hold, and pages that have yet to be taken back.
func (a *Account) Usage() (Usage, error) {
	if !a.valid() {
		return Usage{}, errNoAccount
	}
	if err := a.engine.Shared.Err(); err != nil {
		return Usage{}, err
	}
	return Usage(streamactor.AccountUsage(&a.engine.Peers, &a.account.Account)), nil
}

// Close aborts and closes the account's streams, and ends all its buffers, graphs and pins, so that their later use gives
// [ErrReleased]. That includes handles that others have retained. Having buffers left is no error, nor is closing twice.
func (a *Account) Close() error {
	if !a.valid() {
		return errNoAccount
	}
	if err := a.engine.Shared.Err(); err != nil && !a.engine.Shared.Failed(err) {
		return err
	}
	a.engine.CloseAccount(a.account)
	return nil
}

// CloseWith closes the account when an actor of the service's [Service.ActorSystem] stops, or crashes and is restarted.
// It does not wait. If the actor has already stopped, the account closes at once.
func (a *Account) CloseWith(pid *actor.PID) error {
	switch {
	case !a.valid():
		return errNoAccount
	case pid == nil:
		return core.Errorf(ErrInvalid, "CloseWith needs an actor")
	}
	if err := a.engine.Shared.Err(); err != nil {
		return err
	}
	a.engine.CloseAccountWith(a.account, pid)
	return nil
}

package stress

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tarn/tarn"
)

const clientsPerTenant = 3

// tenantCounts says what the clients did.
type tenantCounts struct {
	waits, cancelledWaits, atLimit, aborted, closedAccounts atomic.Int64
}

// runTenants has the whole budget for its clients. The housekeeper stops halfway, since the end of a plan wakes waiters.
func (r *run) runTenants(ctx context.Context, pulse *pulse) {
	if r.Faults {
		r.faulty.SetRates(faultRates)
		defer r.faulty.SetRates(nil)
	}
	start, from := time.Now(), r.operations.Load()
	past := func(halves int64) func() bool {
		return func() bool {
			return ctx.Err() != nil || time.Since(start) >= r.Duration/6*time.Duration(halves) && r.operations.Load()-from >= r.Operations*halves/4
		}
	}
	defer r.startTenants(0)()
	var housekeeper sync.WaitGroup
	defer housekeeper.Wait()
	housework, stop := context.WithCancel(ctx)
	housekeeper.Go(func() { r.keepHouse(housework) })
	r.waitUntil(pulse, past(1))
	stop()
	r.waitUntil(pulse, past(2))
}

// startTenants runs rounds of clients until stop, which waits for them.
//
// A client holds nothing while it waits, and nothing when its round ends, so every waiter must be served. No round begins
// before the last has ended. A waiter that has missed a release is then not rescued by later ones, and the watchdog sees it.
func (r *run) startTenants(sequence uint64) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var group sync.WaitGroup
	group.Go(func() {
		dice := rand.New(rand.NewPCG(^r.Seed, sequence))
		tenants, opened := make([]*tenant, max(r.Streams/2, 2)), 0
		for ctx.Err() == nil {
			for i, t := range tenants {
				if t == nil || t.closing.Load() || t.limit == 0 && dice.IntN(4) == 0 {
					r.closeTenant(t)
					tenants[i] = r.openTenant(dice, opened)
					opened++
				}
			}
			r.runRound(dice, tenants)
		}
		for _, t := range tenants {
			r.closeTenant(t)
		}
	})
	return func() {
		cancel()
		group.Wait()
	}
}

func (r *run) runRound(dice *rand.Rand, tenants []*tenant) {
	var round sync.WaitGroup
	for _, t := range tenants {
		for range clientsPerTenant {
			c := &client{run: r, tenant: t, Rand: rand.New(rand.NewPCG(dice.Uint64(), 0))}
			round.Go(c.serve)
		}
	}
	round.Wait()
}

// openTenant returns one with a limit, without one, or without an account. The limits add up to more than the budget.
func (r *run) openTenant(dice *rand.Rand, number int) *tenant {
	t := &tenant{tag: byte(1+number%15) << 4}
	switch kind := dice.IntN(6); {
	case kind == 0:
		return t
	case kind > 1:
		t.limit = []int64{64 * kib, mib, r.budget / 2, r.budget}[kind-2]
	}
	account, err := r.service.NewAccount(tarn.AccountConfig{Limit: t.limit})
	if err != nil {
		r.problem(err)
		return &tenant{tag: t.tag}
	}
	t.account = account
	return t
}

func (r *run) closeTenant(t *tenant) {
	if t != nil && t.account != nil {
		r.problem(t.account.Close())
	}
}

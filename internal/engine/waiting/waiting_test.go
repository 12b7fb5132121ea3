package waiting_test

import (
	"slices"
	"testing"

	"github.com/rs/zerolog"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/waiting"
)

type rig struct {
	*waiting.Queue
	t       *testing.T
	shared  *core.Shared
	waiters []*waiting.Waiter
}

func newRig(t *testing.T) *rig {
	shared := core.NewShared(device.Limits{}, zerolog.Nop())
	return &rig{Queue: waiting.New(shared), t: t, shared: shared}
}

func (r *rig) join(account *core.Account, priority int8) *waiting.Waiter {
	r.waiters = append(r.waiters, r.Join(waiting.Request{Account: account, Priority: priority}, r.Arrive()))
	return r.waiters[len(r.waiters)-1]
}

// turns checks which waiters have been given one since it was last called.
func (r *rig) turns(want ...int) {
	r.t.Helper()
	var got []int
	for i, w := range r.waiters {
		select {
		case <-w.Turn():
			got = append(got, i)
		default:
		}
	}
	if !slices.Equal(got, want) {
		r.t.Fatalf("waiters %v have a turn, want %v", got, want)
	}
}

func TestTheFirstWaiterTriesOnceForEachRelease(t *testing.T) {
	r := newRig(t)
	first, second := r.join(nil, 0), r.join(nil, 0)
	r.turns(0)
	r.Refused(first, false)
	r.turns()
	r.shared.RoomMade(nil)
	r.turns(0)
	r.shared.RoomMade(nil) // its try may have missed this one
	r.turns()
	r.Refused(first, false)
	r.turns(0)
	r.Leave(first)
	r.turns(1)
	r.Leave(second)
	if r.shared.Waiting.Load() {
		t.Error("releases are still reported to an empty queue")
	}
}

func TestAWaiterAtItsLimitHearsOnlyOfItsAccountsReleases(t *testing.T) {
	r, account := newRig(t), new(core.Account)
	limited, _, other := r.join(account, 0), r.join(account, 0), r.join(nil, 0)
	r.turns(0)
	r.Refused(limited, true)
	r.turns(2)
	if r.Overtaken(other) {
		t.Error("another account's limit holds a waiter up")
	}
	r.Refused(other, false)
	r.shared.RoomMade(new(core.Account))
	r.turns(2)
	r.shared.RoomMade(account)
	r.turns(0)
}

func TestAMoreUrgentWaiterOvertakesOneThatIsTrying(t *testing.T) {
	r := newRig(t)
	normal := r.join(nil, 0)
	r.turns(0)
	urgent := r.join(nil, 1)
	r.turns(1)
	if !r.Overtaken(normal) || r.Overtaken(urgent) {
		t.Error("the urgent waiter is not first")
	}
}

func TestAnAccountThatKeepsReleasingAtItsLimitHoldsUpNoOthers(t *testing.T) {
	r, account := newRig(t), new(core.Account)
	limited, _, _ := r.join(account, 0), r.join(account, 0), r.join(nil, 0)
	r.turns(0)
	r.shared.RoomMade(account)
	r.Refused(limited, true)
	r.turns(0, 2)
}

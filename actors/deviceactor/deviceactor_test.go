package deviceactor_test

import (
	"context"
	"errors"
	"testing"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/rs/zerolog"
	"go.uber.org/goleak"

	"github.com/tarn/tarn/actors/deviceactor"
	"github.com/tarn/tarn/actors/graphactor"
	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/devicetest"
	"github.com/tarn/tarn/device/null"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/residency"
	"github.com/tarn/tarn/internal/engine/timeline"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const pageSize = 1024

var never core.Cancel

// rig is a device actor with one stream, and a budget of two pages.
type rig struct {
	*deviceactor.Actor
	t        *testing.T
	backend  devicetest.Faulty
	table    *core.Table
	stream   *timeline.Stream
	reclaims int
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t, backend: devicetest.NewFaulty(null.New(null.Options{}), devicetest.Options{})}
	system, shared := actor.NewActorSystem(), core.NewShared(r.backend.Info().Limits, zerolog.Nop())
	graph := graphactor.Start(system, shared)
	r.Actor = deviceactor.Start(deviceactor.Config{
		System: system, Shared: shared, Taints: graph, Backend: r.backend, Abilities: device.AbilitiesOf(r.backend), Budget: 2 * pageSize,
	})
	r.Reclaim = func(core.Cancel) { r.reclaims++ }
	r.table = &core.Table{Shared: shared}
	r.stream = r.Timeline.NewStream(r.table, timeline.Normal)
	t.Cleanup(func() {
		lost := errors.Is(shared.Err(), device.ErrLost)
		r.backend.Release()
		shared.Close()
		shared.WaitForTasks()
		err := r.Close()
		graph.Stop()
		system.Shutdown()
		stats, violations := r.backend.Stats(), r.backend.Violations()
		if !stats.Closed || len(violations) > 0 || !lost && (err != nil || stats.LiveBuffers > 0 || r.Timeline.Status().Unfinished > 0) {
			t.Errorf("Close gave %v, and left %+v with the violations %q", err, stats, violations)
		}
	})
	return r
}

func (r *rig) expect(err, want error) {
	r.t.Helper()
	if !errors.Is(err, want) {
		r.t.Fatalf("got the error %v, want %v", err, want)
	}
}

func (r *rig) page(state core.PageState, want error) *core.Page {
	r.t.Helper()
	p, err := r.NewPage(never, residency.PageRequest{Size: pageSize, State: state})
	r.expect(err, want)
	return p
}

func (r *rig) fill(p *core.Page) error {
	a := r.table.Next()
	a.Page, a.Size = p, p.Size
	r.table.Issue(a)
	op := &core.Op{Kind: core.Fill, Accesses: []core.Access{{Allocation: a, Size: a.Size, Direction: core.Writes}}}
	return r.Await(never, func(w *timeline.Waiter) error { return r.Timeline.Log(r.stream, op, nil, w) })
}

func (r *rig) expectPages(want int64) {
	r.t.Helper()
	if got := r.backend.Stats().LiveMainBytes; got != want*pageSize {
		r.t.Fatalf("the backend has %d bytes, want %d pages", got, want)
	}
}

// declaringLanes declares lanes that cannot be polled.
type declaringLanes struct{ device.Storage }

func (d declaringLanes) Abilities() device.Abilities { return device.Abilities{Backend: d, Lanes: 2} }

func TestCheckRefusesABackendThatBreaksTheContract(t *testing.T) {
	backend := null.New(null.Options{})
	good := backend.Info().Limits
	odd, coarse := good, good
	odd.Alignment, coarse.BindGranule = 384, 2*good.Alignment
	for limits, want := range map[device.Limits]error{good: nil, odd: core.ErrInvalid, coarse: core.ErrInvalid} {
		if _, err := deviceactor.Check(backend, limits); !errors.Is(err, want) {
			t.Errorf("the limits %+v gave %v, want %v", limits, err, want)
		}
	}
	if _, err := deviceactor.Check(declaringLanes{backend}, good); !errors.Is(err, core.ErrInvalid) {
		t.Errorf("lanes that cannot be polled gave %v", err)
	}
}

// declaring is a backend with no optional interface but its declaration.
type declaring struct {
	device.Storage
	abilities device.Abilities
}

func (d *declaring) Abilities() device.Abilities {
	abilities := d.abilities
	abilities.Backend = d
	return abilities
}

func TestCheckRefusesAbilitiesThatCannotBeTrue(t *testing.T) {
	limits := device.Limits{Alignment: 256, MaxBuffer: 1 << 20}
	for _, abilities := range []device.Abilities{
		{HighLanes: 1}, {LowLanes: -1}, {PageGranule: 3 << 10}, {PageGranule: 128}, {PageGranule: 1 << 10, Remaps: true},
	} {
		if _, err := deviceactor.Check(&declaring{abilities: abilities}, limits); !errors.Is(err, core.ErrInvalid) {
			t.Errorf("%+v gave %v", abilities, err)
		}
	}
	if _, err := deviceactor.Check(&declaring{abilities: device.Abilities{PageGranule: 1 << 10}}, limits); err != nil {
		t.Error(err)
	}
}

func TestAPageThatTheDriverRefusesTakesNoBudget(t *testing.T) {
	r := newRig(t)
	r.backend.FailNext(devicetest.RefusedCreate, 1)
	r.page(core.Resident, device.ErrOutOfMemory)
	r.page(core.Resident, nil)
	r.page(core.Lazy, nil)
	r.page(core.Resident, device.ErrOutOfMemory)
	r.expectPages(1)
}

func TestALazyPageIsCreatedOnFirstUseAfterOneReclaimAtMost(t *testing.T) {
	r := newRig(t)
	p := r.page(core.Lazy, nil)
	r.backend.FailNext(devicetest.RefusedCreate, 3)
	r.expect(r.fill(p), device.ErrOutOfMemory)
	r.expectPages(0)
	r.expect(r.fill(p), nil)
	r.expectPages(1)
	if r.reclaims != 2 {
		t.Errorf("two operations reclaimed %d times", r.reclaims)
	}
}

func TestARetiredPageIsDestroyedOnlyAfterItsWork(t *testing.T) {
	r := newRig(t)
	p := r.page(core.Resident, nil)
	r.backend.Hold()
	r.expect(r.fill(p), nil)
	r.Ledger.Retire(p)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	r.expect(r.AwaitRetired(core.Cancel{Call: ended}, nil, false), context.Canceled)
	r.expect(r.Trim(never, core.Explicit), nil)
	r.expectPages(1)
	if n := r.Timeline.Status().Waiters; n != 0 {
		t.Errorf("%d waiters are left after giving up", n)
	}
	r.backend.Release()
	r.expect(r.AwaitRetired(never, nil, false), nil)
	r.expectPages(0)
}

func TestALostDeviceEndsWaitsAndLaterCalls(t *testing.T) {
	r := newRig(t)
	r.expect(r.fill(r.page(core.Resident, nil)), nil)
	r.backend.FailNext(devicetest.DeviceLoss, 1)
	r.expect(r.AwaitFinished(never, r.stream, r.Timeline.Latest()), device.ErrLost)
	r.page(core.Lazy, device.ErrLost)
}

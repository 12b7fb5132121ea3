// Package deviceactor is the device actor, which makes every call into the backend, one at a time unless the backend
// has agreed to more. It submits what the timeline has ready, polls, and creates and destroys buffers and kernels.
//
// Its turn is held across those calls, so nothing on the warm path waits for it. A launcher that finds the turn free
// submits a full batch itself. Otherwise, and for a caller with a deadline, the poller does.
//
// It connects tarn's own packages: it takes internal types, so no program can use it.
package deviceactor

import (
	"cmp"
	"errors"
	"math/bits"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/mailbox"
	"github.com/tarn/tarn/internal/engine/residency"
	"github.com/tarn/tarn/internal/engine/staging"
	"github.com/tarn/tarn/internal/engine/timeline"
	"github.com/tarn/tarn/internal/lockrank"
)

// Actor is the device actor.
type Actor struct {
	// Timeline and Ledger are the state that it acts on. They have locks of their own.
	Timeline *timeline.Timeline
	Ledger   *residency.Ledger
	// Reclaim returns what memory it can to a device that is full. It is set before any stream exists.
	Reclaim func(core.Cancel)

	box     mailbox.Mailbox
	shared  *core.Shared
	driver  driver
	staging *staging.Memory
	// timer flushes after flushDelay. It is nil if there is none.
	timer      *time.Timer
	flushDelay time.Duration
	// wake tells the poller that there is work for it.
	wake chan struct{}
	// spinning is set while a waiter polls for itself.
	spinning atomic.Bool
	// waiters are recycled because a launcher that outruns the device waits once in every batch.
	waiters sync.Pool
	// concurrent is shared by the calls that run beside others, and keeps the backend from closing under them.
	concurrent sync.RWMutex

	// The turn guards the rest.
	lanes []lane
	// worthAsking says which of them may have a batch in this round.
	worthAsking []bool
	// lost is set once the backend may get no call but Close.
	lost bool
	// polled is when the backend was last polled, and watching is set if the poller has been at work ever since.
	polled   core.Instant
	watching bool
	// status is the timeline's after the last advance, and progress says whether anything happened in that.
	status   timeline.Status
	progress bool
}

// The messages. Those that are answered have a reply in them.
type (
	// advance polls, submits what is ready, and destroys what is unused.
	advance struct{ by advancer }
	// collect is advance without the submitting, and polls only if told to.
	collect struct{ poll bool }
	trim    struct{ kind core.Cleanup }

	newPage struct {
		residency.PageRequest
		page *core.Page
		reply
	}
	// create makes what an operation misses.
	create struct {
		*timeline.MissingError
		reply
	}
	takeUpload struct {
		size int64
		slot *staging.Slot
		reply
	}
	takeSpill takeUpload
	compile   struct {
		source  device.Source
		program *core.Program
		reply
	}
	shutDown struct{ reply }

	reply struct{ err error }
)

// Config is what the actor is started with.
type Config struct {
	System  *actor.ActorSystem
	Shared  *core.Shared
	Taints  timeline.Taints
	Backend device.Storage
	// Abilities are the backend's, from [Check].
	Abilities           device.Abilities
	Budget, SpillBudget int64
	FlushDelay          time.Duration // 0 means never
}

// Check returns a backend's abilities, or says how it breaks the contract.
func Check(backend device.Storage, l device.Limits) (device.Abilities, error) {
	power := func(n int64) bool { return n > 0 && bits.OnesCount64(uint64(n)) == 1 }
	ok := power(l.Alignment) && l.Alignment >= 4 && l.MaxBuffer >= l.Alignment
	if _, compute := backend.(device.Compute); compute {
		ok = ok && power(l.BindAlignment) && power(l.BindGranule) && power(l.UniformAlignment) &&
			max(l.BindAlignment, l.BindGranule) <= l.Alignment
	}
	abilities := device.AbilitiesOf(backend)
	_, remaps := backend.(device.Remapper)
	switch _, polls := backend.(device.LanePoller); {
	case !ok:
		return abilities, core.Errorf(core.ErrInvalid, "the backend's limits break the rules of device.Limits: %+v", l)
	case abilities.Lanes > device.MaxLanes:
		return abilities, core.Errorf(core.ErrLimit, "the backend has %d lanes, and may have %d", abilities.Lanes, device.MaxLanes)
	case min(abilities.HighLanes, abilities.LowLanes) < 0 || abilities.HighLanes >= abilities.Lanes-abilities.LowLanes:
		return abilities, core.Errorf(core.ErrInvalid, "the backend has %d high and %d low lanes, of %d: one must be neither",
			abilities.HighLanes, abilities.LowLanes, abilities.Lanes)
	case abilities.PageGranule != 0 && (!power(abilities.PageGranule) || abilities.PageGranule < l.Alignment):
		return abilities, core.Errorf(core.ErrInvalid, "the backend's PageGranule of %d is no power of 2 from its Alignment up", abilities.PageGranule)
	case abilities.Remaps && (!remaps || abilities.PageGranule == 0):
		return abilities, core.Errorf(core.ErrInvalid, "the backend declares Remaps, and is no device.Remapper or has no PageGranule")
	case abilities.Lanes > 1 && !polls:
		return abilities, core.Errorf(core.ErrInvalid, "the backend has %d lanes, and is no device.LanePoller", abilities.Lanes)
	}
	return abilities, nil
}

// Start spawns the actor, with an empty timeline and ledger.
func Start(config Config) *Actor {
	a := &Actor{
		shared: config.Shared, driver: newDriver(config.Backend, config.Abilities), flushDelay: config.FlushDelay,
		wake: make(chan struct{}, 1), lanes: make([]lane, config.Abilities.Lanes), worthAsking: make([]bool, config.Abilities.Lanes),
	}
	a.waiters.New = func() any { return timeline.NewWaiter() }
	var startTimer func()
	if a.flushDelay > 0 {
		a.timer = time.AfterFunc(time.Hour, func() {
			a.Timeline.Tick()
			a.wakePoller()
		})
		a.timer.Stop()
		startTimer = func() { a.timer.Reset(a.flushDelay) }
	}
	a.Timeline = timeline.New(a.shared, config.Taints, config.Abilities, startTimer)
	a.Ledger = residency.New(a.shared, a.Timeline, config.Budget, config.SpillBudget)
	a.staging = staging.New(&a.driver, &a.shared.Limits, len(a.lanes))
	a.box.Spawn(config.System, a.shared, lockrank.DeviceTurn, "device", a)
	if a.driver.simulated == nil {
		a.shared.Go(a.runPoller)
	}
	return a
}

// Receive implements [actor.Actor].
func (a *Actor) Receive(ctx actor.Context) {
	// After a panic the backend's state is unknown, so nobody may go on using it or waiting for it.
	handled := false
	defer func() { a.lost = a.lost || !handled }()
	switch m := ctx.Message().(type) {
	case advance:
		a.advance(m.by)
	case collect:
		if m.poll {
			a.poll()
		}
		a.destroyUnused()
	case trim:
		if !a.lost {
			a.staging.Trim(m.kind, a.Timeline.Trim())
		}
	case *newPage:
		a.destroyUnused()
		m.page, m.err = a.newPage(m.PageRequest)
		m.err = a.check(m.err)
	case *create:
		m.err = a.create(m.MissingError)
	case *takeUpload:
		m.slot, m.err = a.takeUpload(m.size)
	case *takeSpill:
		m.slot, m.err = a.staging.TakeSpill(m.size)
		m.err = a.check(m.err)
	case *remap:
		m.err = a.remap(m)
	case *compile:
		m.err = a.compileAlone(m.source, m.program)
	case *shutDown:
		m.err = a.shutDown()
	case *actor.Stopping:
		a.shared.Fail(mailbox.ErrStopped)
	}
	handled = true
}

// ask sends a message and waits until it has been handled. It returns why it was not, which a service that has
// stopped is too.
func (a *Actor) ask(c core.Cancel, message any) error {
	if !a.box.Take(c) {
		return c.Err()
	}
	return a.invoke(message)
}

// ErrOccupied means that the actor is in a long driver call. A compile can take seconds.
var ErrOccupied = errors.New("deviceactor: the backend is occupied")

// askBriefly is ask for a caller that has another way on. It waits for about a millisecond at most.
func (a *Actor) askBriefly(message any) error {
	const spins, naps = 50, 20
	for try := 0; !a.box.TryInterpose(); try++ {
		switch {
		case try < spins:
			spin(true)
		case try < spins+naps:
			nap(minNap)
		default:
			return ErrOccupied
		}
	}
	if a.box.Parked() {
		a.box.Leave()
		return ErrOccupied
	}
	return a.invoke(message)
}

// try sends a message only if the actor is free, and reports whether it was.
func (a *Actor) try(message any) bool {
	if !a.box.TryInterpose() {
		return false
	}
	if a.box.Parked() {
		a.box.Leave()
		return false
	}
	_ = a.invoke(message) // its callers look at the service themselves
	return true
}

// invoke gives up the turn that its caller has.
func (a *Actor) invoke(message any) error {
	defer a.box.Leave()
	if a.shared.Err() != nil || !a.box.Invoke(message) {
		return a.shared.Err()
	}
	return nil
}

// beside makes a call that the backend takes beside others. It runs on the caller's goroutine, without the turn.
func (a *Actor) beside(call func() error) (err error) {
	a.concurrent.RLock()
	defer a.concurrent.RUnlock()
	if err := a.shared.Err(); err != nil {
		return err
	}
	returned := false
	a.box.Guard(func() {
		err = call()
		returned = true
	})
	if errors.Is(err, device.ErrLost) {
		a.shared.Fail(timeline.Lost(err))
	} else if returned {
		return err
	}
	a.box.Interpose()
	defer a.box.Leave()
	a.lost = true
	return a.shared.Err()
}

// check takes in the error of a backend call, which may be the first sign of a lost device.
func (a *Actor) check(err error) error {
	if errors.Is(err, device.ErrLost) {
		a.lose(err)
		return a.shared.Err()
	}
	return err
}

func (a *Actor) lose(cause error) {
	a.lost = true
	a.shared.Fail(timeline.Lost(cause))
}

// Describe fills in the device's part of a report.
func (a *Actor) Describe(r *core.Report) {
	// Work that nobody waits for is otherwise not seen to finish. A driver call in progress is not waited for long.
	message := collect{poll: a.flushDelay > 0}
	if _, retiring := a.Ledger.Reserved(); retiring > 0 {
		_ = a.askBriefly(message) // the report is right either way
	} else {
		a.try(message)
	}
	a.Ledger.Describe(r)
	a.Timeline.Describe(r)
	r.Staging, r.Uniform = a.staging.Describe()
}

// Close runs all the work that was accepted, and closes the backend. The service has closed, and its tasks have
// ended.
func (a *Actor) Close() error {
	a.concurrent.Lock()
	defer a.concurrent.Unlock()
	a.drain()
	message := new(shutDown)
	a.box.Take(core.Cancel{})
	a.box.Invoke(message)
	a.box.Leave()
	a.box.Stop()
	return message.err
}

// drain waits until the device has finished or is lost, and no reader is copying out of staging.
func (a *Actor) drain() {
	for start := core.Now(); ; {
		a.Timeline.Tick()
		a.box.Take(core.Cancel{})
		handled := a.box.Invoke(advance{byPoller})
		lost, busy := a.lost || !handled, a.busy()
		a.box.Leave()
		switch status := a.Timeline.Status(); {
		case status.Lent == 0 && (lost || status.Unfinished == 0):
			return
		case busy && !lost && a.driver.progress != nil:
			<-a.driver.progress
		case a.driver.simulated == nil:
			nap(napFor(time.Duration(core.Now() - start)))
		}
	}
}

// shutDown leaves the buffers of a lost device to the backend.
func (a *Actor) shutDown() error {
	if a.timer != nil {
		a.timer.Stop()
	}
	if !a.lost {
		a.staging.Trim(core.Explicit, a.Timeline.Trim())
		a.Timeline.EndAll()
		a.destroyUnused()
	}
	a.lost = true
	return a.driver.close()
}

// Trim destroys the staging and uniform buffers that nothing uses.
func (a *Actor) Trim(c core.Cancel, kind core.Cleanup) error {
	return cmp.Or(a.ask(c, collect{poll: true}), a.ask(c, trim{kind}))
}

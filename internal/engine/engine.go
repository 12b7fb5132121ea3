package engine

import (
	"cmp"
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/asynkron/protoactor-go/eventstream"
	"github.com/rs/zerolog"

	"github.com/tarn/tarn/actors/deviceactor"
	"github.com/tarn/tarn/actors/graphactor"
	"github.com/tarn/tarn/actors/streamactor"
	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/dynamic"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/broker"
	"github.com/tarn/tarn/internal/engine/plan"
	"github.com/tarn/tarn/internal/engine/waiting"
	"github.com/tarn/tarn/internal/lockrank"
)

// Config is tarn.Config with every default filled in. A period of 0 means never.
type Config struct {
	Backend                     device.Storage
	Limits                      device.Limits
	Budget, SpillBudget         int64
	Layout                      dynamic.Layout
	Persistence                 core.Persistence
	Relocate                    bool
	FlushDelay, CleanupInterval time.Duration
	Log                         zerolog.Logger
	// System is nil if the service is to have its own.
	System *actor.ActorSystem
	// These are those of [streamactor.Peers].
	Sites       *core.Sites
	PublicError func(error) error
	Monitor     streamactor.Monitor
}

// Engine is a running set of actors. Package tarn documents the methods that it shares with its Service.
type Engine struct {
	streamactor.Peers
	ownsSystem  bool
	deadLetters *eventstream.Subscription
	roster

	planChange lockrank.Mutex // is held while a plan is installed, and so while the device makes room for it
	lastPlan   atomic.Pointer[plan.Run]
}

// Start runs a service.
func Start(config Config) (*Engine, error) {
	abilities, err := deviceactor.Check(config.Backend, config.Limits)
	if err != nil {
		return nil, err
	}
	e := &Engine{ownsSystem: config.System == nil}
	e.Shared, e.System, e.Sites, e.PublicError = core.NewShared(config.Limits, config.Log), config.System, config.Sites, config.PublicError
	e.Env = core.Env{
		Align: config.Limits.Alignment, MaxPage: e.Shared.MaxPage(), Relocate: config.Relocate,
		Persistence: config.Persistence, Lanes: abilities.Lanes, PageGranule: abilities.PageGranule,
	}
	e.Waiters, e.Streams, e.Monitor = waiting.New(e.Shared), e.streams, config.Monitor
	e.mu.Rank, e.planChange.Rank = lockrank.Roster, lockrank.PlanChange
	e.accounts = map[*Account]struct{}{}
	e.list.Store(new([]*streamactor.Actor))
	if err := e.SetLayout(config.Layout); err != nil {
		return nil, err
	}
	if e.ownsSystem {
		e.System = newActorSystem(config.Log)
	}
	e.Graph = graphactor.Start(e.System, e.Shared)
	e.Device = deviceactor.Start(deviceactor.Config{
		System: e.System, Shared: e.Shared, Taints: e.Graph, Backend: config.Backend, Abilities: abilities,
		Budget: config.Budget, SpillBudget: config.SpillBudget, FlushDelay: config.FlushDelay,
	})
	e.Broker = broker.New(broker.Config{
		Shared: e.Shared, Device: e.Device, Ledger: e.Device.Ledger, Timeline: e.Device.Timeline, Streams: e.eachStream,
		Relocate: config.Relocate, PageGranule: abilities.PageGranule, CheapPages: abilities.CheapPages,
		HasPeers: abilities.Peers.Freed != nil,
	})
	e.Device.Reclaim = e.Broker.MakeRoom
	e.deadLetters = e.System.EventStream.Subscribe(func(event any) {
		if letter, ok := event.(*actor.DeadLetterEvent); ok && streamactor.Messages != nil {
			streamactor.Messages.Undelivered(letter)
		}
	})
	if config.CleanupInterval > 0 {
		e.Shared.Go(func() { e.cleanPeriodically(config.CleanupInterval) })
	}
	if abilities.Peers != (device.Peers{}) {
		e.Shared.Go(func() { e.hearPeers(abilities.Peers) })
	}
	return e, nil
}

func (e *Engine) hearPeers(peers device.Peers) {
	for {
		select {
		case <-e.Shared.Stopped():
			return
		case <-peers.Freed:
			e.Shared.RoomMade(nil)
		case done := <-peers.Wanted:
			e.Broker.ReturnEmpty(core.Cancel{})
			done()
		}
	}
}

func newActorSystem(log zerolog.Logger) *actor.ActorSystem {
	// Proto.Actor announces routine things at its info level.
	if log.GetLevel() > zerolog.DebugLevel {
		log = log.Level(max(log.GetLevel(), zerolog.WarnLevel))
	}
	return actor.NewActorSystem(actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger {
		return slog.New(zerolog.NewSlogHandler(log))
	}))
}

// Compile fills in a kernel, even if it fails.
func (e *Engine) Compile(source device.Source, k *core.KernelHandle) error {
	p := core.ProgramOf(k)
	p.Shared, p.Name = e.Shared, cmp.Or(source.Name, source.Entry, "unnamed")
	p.Err = e.Device.Compile(source, p)
	return p.Err
}

// DryRun adds to the number of dry runs that cover all streams.
func (e *Engine) DryRun(change int32) { streamactor.DryRunAll(&e.Peers, change) }

// Cleanup returns all the memory that it can to the device.
func (e *Engine) Cleanup(ctx context.Context) error {
	if err := cmp.Or(e.Shared.Err(), ctx.Err()); err != nil {
		return err
	}
	c := core.Cancel{Call: ctx}
	return e.Shared.Interruptibly(c, func() error {
		defer e.prune()
		return e.Broker.Cleanup(c)
	})
}

func (e *Engine) cleanPeriodically(interval time.Duration) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-e.Shared.Stopped():
			return
		case <-ticker.C:
		}
		e.prune()
		if e.Broker.CleanupIdle() != nil {
			return // the service has stopped
		}
	}
}

// Close stops the actors and frees everything. It calls leaked for each allocation that had not been released.
func (e *Engine) Close(leaked func(*core.Allocation)) error {
	if !e.Shared.Close() {
		return core.ErrServiceClosed
	}
	e.mu.Lock() // any OpenStream that got past its check has finished by now
	all := e.streams()
	e.mu.Unlock()
	for _, s := range all {
		s.Stop()
	}
	e.Shared.WaitForTasks()
	for _, s := range all {
		s.Inspect(func(a *core.Allocation) {
			// A call that Close has just answered may not have dropped its hold yet, and that is no leak.
			if a.Owned() || e.Device.Timeline.Pinned(a) {
				leaked(a)
			}
		})
	}
	err := e.Device.Close()
	e.Graph.Stop()
	e.System.EventStream.Unsubscribe(e.deadLetters)
	if e.ownsSystem {
		e.System.Shutdown()
	}
	return err
}

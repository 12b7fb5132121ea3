package actors

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"math/bits"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/rs/zerolog"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine"
	"github.com/tarn/tarn/internal/engine/plan"
	"github.com/tarn/tarn/internal/queue"
	"github.com/tarn/tarn/streams"
)

const maxStreams = 1 << 16

var errStopped = core.Errorf(core.ErrInternal, "one of the service's actors was stopped from outside")

// service supervises the actors. Waiting goes one way: launcher, stream, device, error graph. Nobody waits for a
// stream's turn while holding any turn.
type service struct {
	shared *core.Service
	env    *core.Env
	name   string
	budget int64
	log    zerolog.Logger
	sites  *core.Sites
	system *actor.ActorSystem
	owned  bool // the actor system is the service's own
	device *deviceActor
	graph  *graphActor

	plan    atomic.Pointer[plan.Run]
	dryRuns atomic.Int32
	// roster lists the streams that are open or have memory. It is replaced or appended to, never changed.
	roster atomic.Pointer[[]*stream]
	open   atomic.Int32

	broker
	readers, janitor sync.WaitGroup
	done             chan struct{}

	mu      sync.Mutex // is taken before any turn
	layout  engine.Layout
	created int
	pruned  int // the roster's length after the last prune

	planMu   sync.Mutex // is taken before any turn, and held while the device makes room for a plan
	lastPlan atomic.Pointer[plan.Run]
}

// Start runs a service. It is for package tarn, whose Open is the way in.
func Start(config engine.Config) (engine.Service, error) {
	info := config.Backend.Info()
	_, compute := config.Backend.(device.Compute)
	if err := checkLimits(info.Limits, compute); err != nil {
		return nil, err
	}
	s := &service{
		shared: &core.Service{Limits: info.Limits}, name: info.Name, budget: config.Budget, log: config.Log,
		sites: config.Sites, system: config.System, layout: cloneLayout(config.Layout), graph: &graphActor{},
		done: make(chan struct{}),
	}
	s.roster.Store(new([]*stream))
	s.device = &deviceActor{service: s.shared, graph: s.graph, poller: make(chan struct{}, 1), flushDelay: config.FlushDelay}
	s.env = &core.Env{
		Supply: s.device, Align: info.Limits.Alignment, MaxPage: s.shared.MaxPage(),
		Relocate: config.Relocate, Persistence: config.Persistence, Tight: s.tight,
	}
	if err := s.checkLayout(config.Layout); err != nil {
		return nil, err
	}
	if s.owned = s.system == nil; s.owned {
		// Proto.Actor announces routine things at its info level.
		quiet := s.log.Level(max(s.log.GetLevel(), zerolog.WarnLevel))
		if s.log.GetLevel() <= zerolog.DebugLevel {
			quiet = s.log
		}
		s.system = actor.NewActorSystem(actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger {
			return slog.New(zerolog.NewSlogHandler(quiet))
		}))
	}
	if signaler, ok := config.Backend.(device.Signaler); ok {
		s.device.progress = signaler.Progress()
	}
	s.device.queue = queue.New(s.shared, config.Backend, s.graph.do, config.Budget, s.log)
	s.device.timer = time.AfterFunc(time.Hour, s.device.tick)
	s.device.timer.Stop()
	s.graph.box.crashed, s.device.box.crashed, s.shared.Crashed = s.crash, s.crash, s.crash
	s.device.reclaim = func(ctx context.Context) {
		if s.compact(ctx, core.Explicit) == nil {
			s.giveBack(ctx)
		}
	}
	s.graph.box.spawn(s.system, "errors", s.graph)
	s.device.box.spawn(s.system, "device", s.device)
	if config.CleanupInterval > 0 {
		s.janitor.Go(func() { s.cleanPeriodically(config.CleanupInterval) })
	}
	s.log.Info().Str("device", info.Name).Int64("budget", config.Budget).Msg("service open")
	return s, nil
}

func checkLimits(l device.Limits, compute bool) error {
	power := func(n int64) bool { return n > 0 && bits.OnesCount64(uint64(n)) == 1 }
	ok := power(l.Alignment) && l.Alignment >= 4 && l.MaxBuffer >= l.Alignment
	if compute {
		ok = ok && power(l.BindAlignment) && power(l.BindGranule) && power(l.UniformAlignment) &&
			max(l.BindAlignment, l.BindGranule) <= l.Alignment
	}
	if !ok {
		return core.Errorf(core.ErrInvalid, "the backend's limits break the rules of device.Limits: %+v", l)
	}
	return nil
}

func (s *service) checkLayout(layout engine.Layout) error {
	_, err := streams.New(nil, s.env, layout)
	return err
}

func cloneLayout(l engine.Layout) engine.Layout {
	l.Pools = slices.Clone(l.Pools)
	return l
}

// crash stops all work after a broken invariant. It may be called with any turn.
func (s *service) crash(cause error) {
	if s.shared.Err() != nil {
		return
	}
	s.shared.Fail(cause)
	s.log.Error().Err(cause).Msg("service failed")
	go s.wakeAll()
}

// wakeAll makes those who wait for the device notice that the service has failed. It works on a stopped actor too.
func (s *service) wakeAll() {
	s.device.box.turn.Lock()
	defer s.device.box.turn.Unlock()
	s.device.queue.Wake()
}

func (s *service) Shared() *core.Service      { return s.shared }
func (s *service) System() *actor.ActorSystem { return s.system }
func (s *service) streams() []*stream         { return *s.roster.Load() }

func (s *service) DryRun(change int32) {
	for _, st := range s.streams() {
		st.box.drain()
	}
	s.dryRuns.Add(change)
	for _, st := range s.streams() {
		st.afterDryRun()
	}
}

func (s *service) NewStream(name string) (engine.Stream, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch err := s.shared.Err(); {
	case err != nil:
		return nil, err
	case len(name) > core.MaxName:
		return nil, core.Errorf(core.ErrLimit, "a stream's name has %d bytes, and may have %d", len(name), core.MaxName)
	case s.open.Load() >= maxStreams:
		return nil, core.Errorf(core.ErrLimit, "a service can have %d streams open", maxStreams)
	}
	if len(s.streams()) > 2*s.pruned+16 {
		s.prune()
	}
	s.created++
	home := &core.Home{Service: s.shared, Name: cmp.Or(name, "stream "+strconv.Itoa(s.created))}
	state, err := streams.New(home, s.env, s.layout)
	if err != nil {
		return nil, err
	}
	st := &stream{service: s, home: home, state: state}
	st.box.admit, st.box.refuse, st.box.crashed = st.admit, st.refuse, s.crash
	st.pid = st.box.spawn(s.system, "stream", st)
	s.open.Add(1)
	s.roster.Store(new(append(s.streams(), st)))
	return st, nil
}

func (s *service) Compile(source device.Source) (*core.Kernel, error) {
	k := new(core.Kernel)
	p := core.ProgramOf(k)
	p.Service, p.Name = s.shared, cmp.Or(source.Name, source.Entry, "unnamed")
	p.Free = func() { s.device.do(func(q *queue.Queue) { q.Unuse(p) }) }
	if err := s.device.call(func(q *queue.Queue) error { q.Compile(p, source); return nil }); err != nil {
		p.Err = err
	}
	return k, p.Err
}

func (s *service) SetLayout(layout engine.Layout) error {
	if err := s.shared.Err(); err != nil {
		return err
	}
	if err := s.checkLayout(layout); err != nil {
		return err
	}
	s.mu.Lock()
	s.layout = cloneLayout(layout)
	s.mu.Unlock()
	var refusals []error
	for _, st := range s.streams() {
		if err := st.SetLayout(layout); !errors.Is(err, core.ErrClosed) {
			refusals = append(refusals, err)
		}
	}
	return errors.Join(refusals...)
}

func (s *stream) SetLayout(layout engine.Layout) error {
	return s.call(background, func() error {
		if s.state.Recording() {
			return core.Errorf(core.ErrCapture, "a layout cannot be installed while recording")
		}
		return s.state.Install(layout)
	})
}

func (s *service) Close() error {
	if !s.shared.Close() {
		return core.ErrServiceClosed
	}
	close(s.done)
	s.wakeAll()
	s.janitor.Wait()
	s.mu.Lock() // any NewStream that got past its check has finished by now
	all := s.streams()
	s.mu.Unlock()
	for _, st := range all {
		st.box.stop()
	}
	s.readers.Wait()
	leaks := s.leaks()

	d := s.device
	_ = d.wait(background, stepFunc((*queue.Queue).Drained), nil) // after a panic there is nothing to wait for
	var closeErr error
	d.do(func(q *queue.Queue) {
		d.flushDelay = 0
		d.timer.Stop()
		closeErr = q.Close()
	})
	d.box.stop()
	s.graph.box.stop()
	if s.owned {
		s.system.Shutdown()
	}
	if leaks != nil {
		s.log.Warn().Err(leaks).Msg("buffers leaked")
	}
	if closeErr == nil {
		return leaks
	}
	return errors.Join(leaks, closeErr)
}

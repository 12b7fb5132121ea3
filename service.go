package tarn

import (
	"context"
	"errors"
	"reflect"
	"sync"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/rs/zerolog"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/host"
	"github.com/tarn/tarn/device/wgpu"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine"
	"github.com/tarn/tarn/internal/engine/timeline"
)

// Service manages the memory of one device.
type Service struct {
	engine      *engine.Engine
	backend     device.Storage
	info        device.Info
	sites       *core.Sites
	monitor     monitor
	stopMetrics func() error
}

// Open starts a service. [Service.Device] says which device it got.
func Open(config Config) (*Service, error) {
	log := zerolog.Nop()
	if config.Logger != nil {
		log = *config.Logger
	}
	s := &Service{backend: config.Backend}
	if s.backend == nil {
		s.backend = defaultBackend(log)
	} else if v := reflect.ValueOf(s.backend); v.Kind() == reflect.Pointer && v.IsNil() {
		return nil, core.Errorf(ErrInvalid, "the backend is a nil %T: check the error from opening it", s.backend)
	}
	if config.CallSites {
		s.sites = new(core.Sites)
	}
	s.info = s.backend.Info()
	err := config.check()
	if err == nil {
		s.engine, err = engine.Start(engine.Config{
			Backend: s.backend, Limits: s.info.Limits, Budget: config.Budget, SpillBudget: config.SpillBudget, Layout: config.Layout,
			Persistence: core.Persistence(config.Persistence), PublicError: s.publicError, Monitor: &s.monitor,
			Relocate: !config.NoRelocation, Log: log, System: config.ActorSystem, Sites: s.sites,
			FlushDelay:      period(config.FlushDelay, time.Millisecond),
			CleanupInterval: period(config.CleanupInterval, 5*time.Second),
		})
	}
	if err != nil {
		return nil, errors.Join(err, s.backend.Close())
	}
	if config.MeterProvider != nil {
		s.stopMetrics, err = s.startMetrics(config.MeterProvider)
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	log.Info().Str("device", s.info.Name).Int64("budget", config.Budget).Msg("service open")
	return s, nil
}

func defaultBackend(log zerolog.Logger) device.Storage {
	gpu, err := wgpu.Open(wgpu.Options{})
	if err != nil {
		log.Info().Err(err).Msg("no GPU, so using the host")
		return host.New(host.Options{})
	}
	return gpu
}

// Close answers the calls in flight with [ErrClosed], waits for the device, and frees everything. If buffers were
// not released it returns a [LeakError].
func (s *Service) Close() error {
	leaked := newHolders()
	err := s.engine.Close(leaked.add)
	if s.stopMetrics != nil && !errors.Is(err, ErrClosed) {
		err = errors.Join(err, s.stopMetrics())
	}
	if leaked.total.Buffers == 0 {
		return err
	}
	leak := &LeakError{Buffers: leaked.total.Buffers, Bytes: leaked.total.Bytes}
	leak.Streams, leak.Labels, leak.CallSites = leaked.largest()
	s.engine.Shared.Log.Warn().Err(leak).Msg("buffers leaked")
	if err == nil {
		return leak
	}
	return errors.Join(leak, err)
}

// Device gives the device's name and limits.
func (s *Service) Device() device.Info { return s.info }

// Backend returns the backend, so that a framework can ask it for native handles. Its [device.Storage] methods are
// the service's alone to call.
func (s *Service) Backend() device.Storage { return s.backend }

// ActorSystem returns the system in which the service's actors run, and in which launcher actors can be spawned.
func (s *Service) ActorSystem() *actor.ActorSystem { return s.engine.System }

// NewStream starts a stream of normal priority, as [Service.OpenStream] does.
func (s *Service) NewStream(name string) (*Stream, error) {
	return s.OpenStream(StreamConfig{Name: name})
}

// OpenStream starts a stream. Up to 65,536 streams can be open.
func (s *Service) OpenStream(config StreamConfig) (*Stream, error) {
	if config.Priority < PriorityLow || config.Priority > PriorityHigh {
		return nil, core.Errorf(ErrInvalid, "there is no priority %d", config.Priority)
	}
	var account *core.Account
	switch a := config.Account; {
	case a == nil:
	case !a.valid():
		return nil, errNoAccount
	case a.engine != s.engine:
		return nil, core.Errorf(ErrForeign, "account %q belongs to another service", a.Name())
	default:
		account = &a.account.Account
	}
	actor, err := s.engine.OpenStream(config.Name, timeline.Low+timeline.Priority(config.Priority-PriorityLow), account)
	if err != nil {
		return nil, err
	}
	return &Stream{actor: actor, engine: s.engine, shared: s.engine.Shared, sites: s.sites}, nil
}

// Compile prepares a kernel. Even with an error the kernel is not nil: launching it taints its outputs with that
// error. Other goroutines go on meanwhile, though on a backend that takes one call at a time their work is only queued,
// and an allocation that needs a new page waits.
func (s *Service) Compile(source Source) (*Kernel, error) {
	k := new(core.KernelHandle)
	return (*Kernel)(k), s.engine.Compile(source, k)
}

// Cleanup returns all the memory that it can to the device: it destroys empty pages, compacts sparse ones, and
// frees unused staging and uniform memory. It waits for the work queued so far.
func (s *Service) Cleanup(ctx context.Context) error { return s.engine.Cleanup(ctx) }

// SetLayout installs a layout on every stream, as [Stream.SetLayout] does, and on streams made later. Streams that
// refuse it keep theirs, and each adds a [PoolsInUseError] to the error.
func (s *Service) SetLayout(layout Layout) error { return s.engine.SetLayout(layout) }

// BeginDryRun starts a dry run on all of the service's streams, as [Stream.BeginDryRun] does on one.
func (s *Service) BeginDryRun() (end func()) { return dryRun(s.engine.DryRun) }

func dryRun(count func(int32)) (end func()) {
	count(1)
	return sync.OnceFunc(func() { count(-1) })
}

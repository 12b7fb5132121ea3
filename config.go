package tarn

import (
	"strconv"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/rs/zerolog"
	"go.opentelemetry.io/otel/metric"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/dynamic"
	"github.com/tarn/tarn/internal/core"
)

// Config sets up a service. The zero Config is a good one.
type Config struct {
	// Backend is the device. The service closes it, even if Open fails. If it is nil, the service uses wgpu's best
	// adapter or, failing that, the host.
	Backend device.Storage

	// Budget is a hard limit on the bytes of main memory's pages, or 0 for none. Staging and uniform memory have
	// small limits of their own.
	Budget int64
	// SpillBudget is a limit on the bytes of [Spillable] buffers in host memory. If it is 0, none is spilled.
	SpillBudget int64
	// Layout chooses each stream's dynamic pools.
	Layout Layout
	// Persistence says how far Persistent windows are honoured.
	Persistence Persistence
	// NoRelocation stops buffers from ever moving, unless they are [Spillable], at the price of more reserved memory.
	NoRelocation bool

	// FlushDelay is the longest that queued work waits for more to join it, before it takes its turn on the device.
	// 0 means 1 ms, and a negative value that work waits for a full batch, a flush, a sync or a read.
	FlushDelay time.Duration
	// CleanupInterval is how often memory that went unused for a whole interval is returned to the device.
	// 0 means 5 s, and a negative value never.
	CleanupInterval time.Duration

	// Logger gets tarn's log, and Proto.Actor's unless ActorSystem is set. If it is nil, tarn is silent.
	Logger *zerolog.Logger
	// ActorSystem hosts the actors, and must outlive the service. If it is nil, the service has one of its own.
	ActorSystem *actor.ActorSystem
	// MeterProvider, if not nil, is given the service's OpenTelemetry metrics.
	MeterProvider metric.MeterProvider
	// CallSites keeps each allocation's call stack for profiles, leak reports and out-of-memory errors. It costs
	// about a microsecond an allocation.
	CallSites bool
}

// Layout says which pools make up a stream's dynamic memory. Package [dynamic] has its presets and kinds of pool.
type Layout = dynamic.Layout

// Mode says which memory serves an allocation. See [Stream.Window].
type Mode uint8

const (
	// Auto allocations go to the dynamic pools, where they may move.
	Auto Mode = Mode(core.Auto)
	// Persistent allocations are packed apart from short-lived ones, and only [Stream.Resize] moves them. Their empty
	// pages stay until [Service.Cleanup], or until another allocation needs the memory.
	Persistent Mode = Mode(core.Persistent)
	// Dedicated allocations each have a device buffer, which goes when they do.
	Dedicated Mode = Mode(core.Dedicated)
)

// String returns "auto", "persistent" or "dedicated". In JSON a Mode is a number.
func (m Mode) String() string {
	if m > Dedicated {
		return "mode " + strconv.Itoa(int(m))
	}
	return [...]string{"auto", "persistent", "dedicated"}[m]
}

// Persistence says how far Persistent windows are honoured. Dedicated windows always are.
type Persistence uint8

const (
	// PersistenceEnabled honours the windows.
	PersistenceEnabled Persistence = Persistence(core.PersistenceEnabled)
	// PersistenceSizeMatch also makes an Auto request persistent if the stream has a persistent slice of its size.
	PersistenceSizeMatch Persistence = Persistence(core.PersistenceSizeMatch)
	// PersistenceDisabled treats Persistent as Auto.
	PersistenceDisabled Persistence = Persistence(core.PersistenceDisabled)
	// PersistenceEnforced treats Auto as Persistent.
	PersistenceEnforced Persistence = Persistence(core.PersistenceEnforced)
)

func (c *Config) check() error {
	switch {
	case c.Budget < 0:
		return core.Errorf(ErrInvalid, "the budget is %d bytes", c.Budget)
	case c.SpillBudget < 0:
		return core.Errorf(ErrInvalid, "the spill budget is %d bytes", c.SpillBudget)
	case c.Persistence > PersistenceEnforced:
		return core.Errorf(ErrInvalid, "there is no persistence setting %d", c.Persistence)
	}
	return nil
}

// period applies the convention of Config's durations, and returns 0 for never.
func period(given, usual time.Duration) time.Duration {
	if given == 0 {
		return usual
	}
	return max(given, 0)
}

// Package engine is the seam between package tarn and package actors. The actors are reached through these
// interfaces, so that package actors exports only its messages.
package engine

import (
	"context"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/rs/zerolog"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/dynamic"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/plan"
)

// Layout lets the actors pass a layout on without knowing the pools.
type Layout = dynamic.Layout

// Config is tarn.Config with every default filled in. A period of 0 means never.
type Config struct {
	Backend                     device.Storage
	Budget                      int64
	Layout                      dynamic.Layout
	Persistence                 core.Persistence
	Relocate                    bool
	FlushDelay, CleanupInterval time.Duration
	Log                         zerolog.Logger
	// System is nil if the service is to have its own.
	System *actor.ActorSystem
	// Sites is nil unless call sites are kept.
	Sites *core.Sites
}

// Service is a running set of actors. Package tarn documents the methods that it shares with them.
type Service interface {
	Shared() *core.Service
	System() *actor.ActorSystem
	NewStream(name string) (Stream, error)
	Compile(device.Source) (*core.Kernel, error)
	Report(core.Detail) (core.Report, error)
	ResetPeak()
	// Inspect calls visit for each live allocation, with its stream's turn.
	Inspect(visit func(*core.Allocation)) error
	// Observe tells of the pages and buffers that exist, and then of each change.
	Observe(func(core.Event)) (stop func(), err error)
	Cleanup(context.Context) error
	SetLayout(dynamic.Layout) error
	// DryRun adds to the number of dry runs that cover all streams.
	DryRun(change int32)
	// UsePlan stops the plan in use and, unless it is given nil, starts another.
	UsePlan(*plan.Plan) error
	RewindPlan()
	Close() error
}

// Pin has a hold of its own, which one call of either method drops.
type Pin interface {
	Unpin(after <-chan struct{}) error
	Fail(cause error) error
}

// Stream is a stream actor, for callers that take its turn themselves. Operations come checked and holding their
// buffers, and the caller drops those holds afterwards.
type Stream interface {
	PID() *actor.PID
	Home() *core.Home
	// Alloc takes the fields of a core.Request, so that they travel in registers.
	Alloc(size int64, label string, site *core.Site, manner core.Manner) (core.Buffer, error)
	AllocPlain(size int64) (core.Buffer, error)
	// Do performs a launch, copy or fill, or a write of data.
	Do(op *core.Op, data []byte) error
	// Read fills data or, for a Check, only waits. If done is not nil, Read returns once the operation has its place
	// in the order, and calls done exactly once unless it returns an error.
	Read(ctx context.Context, op *core.Op, data []byte, done func(error)) error
	Pin(op *core.Op) (device.Range, Pin, error)
	Flush() error
	PrepareCapture() error
	BeginCapture() error
	EndCapture() (*core.Graph, error)
	AbandonCapture() error
	Replay(g *core.Graph, scope core.Scope) error
	DryRun(change int32)
	SetLayout(dynamic.Layout) error
	Report(core.Detail) (core.StreamReport, error)
	Close() error
}

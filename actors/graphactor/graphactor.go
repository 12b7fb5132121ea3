// Package graphactor is the error-graph actor, which holds the failures and taints of all streams. Only operations
// that touch a tainted buffer, or fail, send it a message.
//
// It connects tarn's own packages: it takes internal types, so no program can use it.
package graphactor

import (
	"github.com/asynkron/protoactor-go/actor"

	"github.com/tarn/tarn/errorgraph"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/mailbox"
	"github.com/tarn/tarn/internal/engine/timeline"
	"github.com/tarn/tarn/internal/lockrank"
)

// Actor owns the error graph. Each method sends it one message, and waits for the answer. It keeps each
// allocation's Tainted bit true to the graph.
type Actor struct {
	box    mailbox.Mailbox
	shared *core.Shared
	graph  errorgraph.Graph // is guarded by the turn
}

// The messages. Each has its answer in its last field, if it has one.
type (
	apply struct {
		op       errorgraph.Op
		accesses []core.Access
		run      bool
	}
	fail struct {
		op       errorgraph.Op
		accesses []core.Access
		cause    error
	}
	failLate struct {
		op    errorgraph.Op
		cause error
		later timeline.LaterWork
	}
	check struct {
		spans    []errorgraph.Span
		failures []errorgraph.Failure
	}
	forget struct{ allocation *core.Allocation }
	count  struct{ failures int }
)

// Start spawns the actor.
func Start(system *actor.ActorSystem, shared *core.Shared) *Actor {
	a := &Actor{shared: shared}
	a.box.Spawn(system, shared, lockrank.GraphTurn, "errors", a)
	return a
}

// Receive implements [actor.Actor].
func (a *Actor) Receive(ctx actor.Context) {
	switch m := ctx.Message().(type) {
	case *apply:
		m.run = a.graph.Apply(m.op)
		a.refresh(m.accesses)
	case *fail:
		a.graph.Fail(m.op, m.cause)
		a.refresh(m.accesses)
	case *failLate:
		a.graph.FailLate(m.op, m.cause, m.later.Replay, m.later.MarkTainted)
	case *check:
		m.failures = a.graph.Check(m.spans...)
	case forget:
		a.graph.Forget(m.allocation.ID)
		m.allocation.Tainted.Store(false)
	case *count:
		m.failures = a.graph.Len()
	case *actor.Stopping:
		a.shared.Fail(mailbox.ErrStopped)
	}
}

func (a *Actor) refresh(accesses []core.Access) {
	for _, access := range accesses {
		if allocation := access.Allocation; allocation != nil {
			allocation.Tainted.Store(a.graph.Tainted(allocation.ID))
		}
	}
}

// ask has no error to return: if the actor has stopped or panics, the service has failed, and the caller sees that.
func (a *Actor) ask(message any) {
	a.box.Interpose()
	defer a.box.Leave()
	a.box.Invoke(message)
}

// Apply implements [timeline.Taints].
func (a *Actor) Apply(op errorgraph.Op, accesses []core.Access) (run bool) {
	m := &apply{op: op, accesses: accesses}
	a.ask(m)
	return m.run
}

// Fail implements [timeline.Taints].
func (a *Actor) Fail(op errorgraph.Op, accesses []core.Access, cause error) {
	a.ask(&fail{op, accesses, cause})
}

// FailLate implements [timeline.Taints].
func (a *Actor) FailLate(op errorgraph.Op, cause error, later timeline.LaterWork) {
	a.ask(&failLate{op, cause, later})
}

// Check implements [timeline.Taints].
func (a *Actor) Check(spans []errorgraph.Span) []errorgraph.Failure {
	m := &check{spans: spans}
	a.ask(m)
	return m.failures
}

// Forget drops the taints of an allocation that has ended.
func (a *Actor) Forget(allocation *core.Allocation) { a.ask(forget{allocation}) }

// Failures returns the number of failures that some buffer carries.
func (a *Actor) Failures() int {
	m := new(count)
	a.ask(m)
	return m.failures
}

// Stop ends the actor.
func (a *Actor) Stop() { a.box.Stop() }

package actors

import (
	"github.com/asynkron/protoactor-go/actor"

	"github.com/tarn/tarn/errorgraph"
)

// graphActor holds the failures and taints of all streams. Only operations that touch a tainted buffer, or fail,
// send it a message.
type graphActor struct {
	box   mailbox
	graph errorgraph.Graph
}

// graphTask is the error-graph actor's message.
type graphTask func(*errorgraph.Graph)

func (g *graphActor) Receive(ctx actor.Context) {
	switch message := ctx.Message().(type) {
	case graphTask:
		message(&g.graph)
	case *actor.Stopping:
		g.box.crashed(errStopped)
	}
}

func (g *graphActor) do(task func(*errorgraph.Graph)) {
	g.box.turn.Lock()
	defer g.box.turn.Unlock()
	g.box.invoke(graphTask(task))
}

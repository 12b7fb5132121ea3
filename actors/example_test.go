package actors_test

import (
	"fmt"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/actors"
)

// A launcher that is an actor uploads a buffer, and then launches, reads and releases in one batch.
func Example() {
	check := func(err error) {
		if err != nil {
			panic(err)
		}
	}
	svc, err := tarn.Open(tarn.Config{})
	check(err)
	s, err := svc.NewStream("decode")
	check(err)
	double, err := svc.Compile(tarn.Source{
		Name: "double",
		WGSL: `@group(0) @binding(0) var<storage, read_write> x: array<f32>;
			@compute @workgroup_size(1) fn main(@builtin(global_invocation_id) id: vec3u) { x[id.x] *= 2; }`,
		Host: func(_ tarn.Grid, args [][]byte) error {
			x := tarn.As[float32](args[0])
			for i := range x {
				x[i] *= 2
			}
			return nil
		},
	})
	check(err)

	done := make(chan *actors.Reply, 1)
	root := svc.ActorSystem().Root
	launcher := root.Spawn(actor.PropsFromFunc(func(ctx actor.Context) {
		switch message := ctx.Message().(type) {
		case *actor.Started:
			ctx.Request(s.PID(), &actors.Upload{Data: tarn.AsBytes([]float32{1, 2, 3})})
		case *actors.Reply:
			if _, uploaded := message.Request.(*actors.Upload); !uploaded || message.Err != nil {
				done <- message
				return
			}
			x := message.Buffer
			ctx.Request(s.PID(), &actors.Batch{Requests: []actors.Request{
				&actors.Launch{Kernel: double, Grid: tarn.Grid{X: 3}, Args: []tarn.Arg{tarn.InOut(x)}},
				&actors.Read{Buffer: x},
				&actors.Release{Buffer: x},
			}})
		}
	}))

	reply := <-done
	check(reply.Err)
	fmt.Println(tarn.As[float32](reply.Replies[1].Data))
	check(root.StopFuture(launcher).Wait())
	check(svc.Close())
	// Output: [2 4 6]
}

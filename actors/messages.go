// Package actors is the messages of a stream actor. tarn runs on Proto.Actor, with an actor for each stream, one for
// the device and one for the error graph.
//
// A launcher that is itself an actor sends the requests of this package to a stream's PID, from tarn.Stream.PID.
// They reach the same handlers as the stream's methods, whose documentation applies. Each request that has a sender
// is answered with one [*Reply].
//
// A request holds its buffers, kernel and graph from the moment when it is sent, so the sender may release them at
// once. Requests from one sender to one stream take effect in order; across streams, order starts at the reply. Replies to [Read]
// and [Sync] come when the device has finished, so later replies can overtake them.
//
// A stream takes [MaxRequests] unanswered requests. Past that it answers tarn.ErrBusy and does nothing. A request
// without a sender cannot be answered, so sending it then waits for room instead.
//
// If a reply reaches dead letters, its buffers are released. But Proto.Actor drops without a word a reply that meets a
// future as it times out, and what is already in a stopping actor's mailbox. So ask for buffers from an actor, or with
// a future that has no timeout, and stop a launcher by poisoning it once its requests have been answered.
package actors

import (
	"github.com/asynkron/protoactor-go/actor"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/actors/streamactor"
	"github.com/tarn/tarn/device"
)

// MaxRequests bounds a stream's unanswered requests. Those in a batch count one by one, and releases not at all.
const MaxRequests = streamactor.MaxRequests

// Request is one of this package's messages to a stream, or a pointer to one. It must not change until it is
// answered.
type Request interface {
	// setUp checks the request and takes hold of its buffers, in the sender's goroutine.
	setUp(*streamactor.Job)
}

// Alloc asks for a buffer, which comes in [Reply.Buffer].
type Alloc struct {
	Size      int64
	Label     string
	Zeroed    bool
	Mode      tarn.Mode
	Spillable bool
}

// Upload asks for a buffer that holds Data, which comes in [Reply.Buffer].
type Upload struct {
	Data      []byte
	Label     string
	Mode      tarn.Mode
	Spillable bool
}

// Resize asks for a buffer of Size bytes with the contents of Buffer, which it ends. The new one comes in
// [Reply.Buffer], so this request needs a sender.
type Resize struct {
	Buffer tarn.Buffer
	Size   int64
}

// Spill sends a buffer to host memory.
type Spill struct{ Buffer tarn.Buffer }

// Prefetch brings a buffer back from host memory.
type Prefetch struct{ Buffer tarn.Buffer }

// Write copies Data to the start of Buffer.
type Write struct {
	Buffer tarn.Buffer
	Data   []byte
}

// Copy copies Src to the start of Dst.
type Copy struct{ Dst, Src tarn.Buffer }

// Fill repeats the four little-endian bytes of Pattern over Buffer.
type Fill struct {
	Buffer  tarn.Buffer
	Pattern uint32
}

// Launch runs a kernel. If Indirect is not the zero Buffer, the grid is read from it.
type Launch struct {
	Kernel   *tarn.Kernel
	Grid     device.Grid
	Indirect tarn.Buffer
	Args     []tarn.Arg
}

// Replay runs a captured graph.
type Replay struct{ Graph *tarn.Graph }

// Read asks for a buffer's bytes, which come in [Reply.Data].
type Read struct{ Buffer tarn.Buffer }

// Sync is answered when the stream's earlier work has finished, with the failures that taint Buffers.
type Sync struct{ Buffers []tarn.Buffer }

// Flush submits queued work to the device.
type Flush struct{}

// Release releases a buffer, as its method does.
type Release struct{ Buffer tarn.Buffer }

// Batch carries requests, other than batches, that are accepted together and handled in order. One that fails does
// not stop the others.
type Batch struct{ Requests []Request }

// Reply answers a request.
type Reply struct {
	// Request is the one answered, as it was sent.
	Request Request
	Buffer  tarn.Buffer
	Data    []byte
	// Replies answers each request of a batch that was accepted. Err is then the first of their errors.
	Replies []Reply
	Err     error

	to *actor.PID // the sender of the request
}

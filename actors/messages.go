// Package actors is the messages of a stream actor. tarn runs on Proto.Actor, with an actor for each stream, one for
// the device and one for the error graph.
//
// A launcher that is itself an actor sends the requests of this package to a stream's PID, from tarn.Stream.PID.
// They reach the same handlers as the stream's methods, whose documentation applies. Each request that has a sender
// is answered with one [*Reply]. An idle stream may answer before the send returns.
//
// A request holds its buffers, kernel and graph from the moment when it is sent, so the sender may release them at
// once. Requests from one sender to one stream take effect in order; across streams, order starts at the reply. Replies to [Read]
// and [Sync] come when the device has finished, so later replies can overtake them. Later requests overtake an
// [AllocWait] that has to wait. A request's Context may be nil, and otherwise acts as the method's does.
//
// Wrap a request in [Tagged] to tell its reply from others. In a [Batch], [BufferFrom] and [GraphFrom] name what an
// earlier request makes.
//
// A stream takes [MaxRequests] unanswered requests. Past that it answers tarn.ErrBusy and does nothing. A request
// without a sender cannot be answered, so sending it then waits for room instead.
//
// If a reply reaches dead letters, its buffers and graphs are released and its pins fail. But Proto.Actor drops without a word a reply that meets a
// future as it times out, and what is already in a stopping actor's mailbox. So ask for buffers from an actor, or with
// a future that has no timeout, and stop a launcher by poisoning it once its requests have been answered.
package actors

import (
	"context"
	"io"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/actors/streamactor"
	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/core"
)

// MaxRequests bounds a stream's unanswered requests. Those in a batch count one by one, and releases and aborts
// not at all.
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

// TryAlloc is [Alloc] from the room that the stream already has.
type TryAlloc Alloc

// AllocWait is [Alloc], but waits for room in the budget and in the stream's account. The stream goes on with other
// messages meanwhile, and the rest of its batch waits. The wait fails if Context ends, or if the stream is aborted or closed.
type AllocWait struct {
	Context   context.Context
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
// [Reply.Buffer], so this request needs a sender, unless its batch made Buffer. Do not release Buffer before the reply.
// Later requests must name the new buffer, as [BufferFrom] does: one that is sent with the old handle before this has
// been handled gets the old bytes, and what it writes is lost.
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

// WriteFrom fills Buffer from Reader. The stream handles nothing else meanwhile, so Reader must not depend on it. If
// Context ends or the stream is aborted, the reply does not wait for a call of Reader that is under way.
type WriteFrom struct {
	Context context.Context
	Buffer  tarn.Buffer
	Reader  io.Reader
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
type Read struct {
	Buffer  tarn.Buffer
	Context context.Context
}

// ReadInto reads the start of Buffer into Data. Leave that alone until the reply, whose [Reply.Data] it is.
type ReadInto struct {
	Context context.Context
	Buffer  tarn.Buffer
	Data    []byte
}

// ReadTo sends Buffer to Writer. It occupies the stream as [WriteFrom] does. After an error of Context or an abort, one
// last call of Writer may be under way or about to begin.
type ReadTo struct {
	Context context.Context
	Buffer  tarn.Buffer
	Writer  io.Writer
}

// Sync is answered when the stream's earlier work has finished, with the failures that taint Buffers.
type Sync struct {
	Buffers []tarn.Buffer
	Context context.Context
}

// Flush submits queued work to the device.
type Flush struct{}

// Release releases a buffer when it is sent, or in its turn if its batch makes the buffer.
type Release struct{ Buffer tarn.Buffer }

// ReleaseGraph is [Release] for a graph.
type ReleaseGraph struct{ Graph *tarn.Graph }

// Abort drops the stream's work that has not reached the device, and taints its outputs with Cause. It takes effect on
// the requests before it when it is sent, and ends their waits for room and their transfers. It spares those after it.
// Cause must not be nil.
type Abort struct{ Cause error }

// ClearTaint makes a buffer or a view readable again without writing it.
type ClearTaint struct{ Buffer tarn.Buffer }

// Pin asks for the address of an argument's buffer, which comes in [Reply.Pin], so this request needs a sender.
type Pin struct{ Arg tarn.Arg }

// PrepareCapture starts the warm-up for a graph.
type PrepareCapture struct{}

// BeginCapture starts recording.
type BeginCapture struct{}

// EndCapture ends the capture. Its graph comes in [Reply.Graph].
type EndCapture struct{}

// AbandonCapture ends a capture, if there is one, and discards what it recorded.
type AbandonCapture struct{}

// BeginDryRun starts a dry run on the stream, which lasts until an [EndDryRun]. Dry runs nest.
type BeginDryRun struct{}

// EndDryRun ends a dry run that a [BeginDryRun] started.
type EndDryRun struct{}

// SetLayout replaces the stream's dynamic pools.
type SetLayout struct{ Layout tarn.Layout }

// Usage asks for the stream's usage, which comes in [Reply.Usage].
type Usage struct{}

// Report asks for the stream's report, which comes in [Reply.Report].
type Report struct{}

// Close ends the stream. Later requests, and allocations that are waiting, get tarn.ErrClosed.
type Close struct{}

// Tagged carries a request or a batch whose reply is to have Tag. It may also stand in a batch.
type Tagged struct {
	Tag     uint64
	Request Request
}

// Real carries a request or a batch to which dry runs do not apply. It may also stand in a batch, or with a [Tagged].
type Real struct{ Request Request }

// Batch carries requests, other than batches, that are accepted together and handled in order. One that fails does
// not stop the others. The sender owns whatever the batch makes and does not release, even if some of it failed.
type Batch struct{ Requests []Request }

// BufferFrom returns a placeholder for the buffer that the request at an index of a batch makes. The later requests of
// that batch may use it, and views of it from its Slice method, wherever they take a buffer. If the buffer could not be
// made they fail with that cause, and taint their other outputs. Anywhere else it gives tarn.ErrInvalid. Its Size is 0.
func BufferFrom(index int) tarn.Buffer { return tarn.Buffer(core.BufferPlaceholder(index)) }

// GraphFrom is [BufferFrom] for the graph of an [EndCapture].
func GraphFrom(index int) *tarn.Graph { return (*tarn.Graph)(core.GraphPlaceholder(index)) }

// Reply answers a request.
type Reply struct {
	// Request is the one answered, as it was sent, but out of any Tagged or Real that carried it.
	Request Request
	// Tag is 0 unless the request was Tagged.
	Tag uint64
	// Buffer and Graph are zero if a later request of the batch has ended them.
	Buffer tarn.Buffer
	Graph  *tarn.Graph
	Pin    *tarn.Pin
	Data   []byte
	Usage  *tarn.Usage
	Report *tarn.StreamReport
	// Replies answers each request of a batch that was accepted. Err is then the first of their errors.
	Replies []Reply
	Err     error

	to *actor.PID // the sender of the request
}

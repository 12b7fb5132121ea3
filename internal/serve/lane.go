package serve

import (
	"fmt"
	"sync"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/actors/streamactor"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/timeline"
	"github.com/tarn/tarn/internal/wire"
)

// waitsAhead is how far the reader may get ahead of a lane's goroutine. It is above what a client that runs tarn keeps in flight.
const waitsAhead = 256

// lane is the stream that runs one of a client's lanes.
type lane struct {
	stream *tarn.Stream
	actor  *streamactor.Actor
	waits  chan wait
}

// wait is a read or, if last is set, the end of a batch. A read keeps staging memory that all clients share until it has been
// received, so it is handed over at once, and not with the rest of its batch.
type wait struct {
	batch *batch
	last  bool
	mark  timeline.Mark

	read *timeline.Read
	tag  uint64
	size int64
	// err is why the read was refused.
	err error
}

// lane opens a lane when it is first used.
func (c *session) lane(index uint32) (*lane, error) {
	welcome := c.server.welcome
	if index >= welcome.GetLanes() {
		return nil, core.Errorf(core.ErrInvalid, "a batch is for lane %d, and the device has %s", index, core.Count(int64(welcome.GetLanes()), "lane"))
	}
	if l := c.lanes[index]; l != nil {
		return l, nil
	}
	config := tarn.StreamConfig{Name: fmt.Sprintf("%s lane %d", c.account.Name(), index), Account: c.account}
	switch fromEnd := welcome.GetLanes() - index; {
	case fromEnd <= welcome.GetLowLanes():
		config.Priority = tarn.PriorityLow
	case fromEnd <= welcome.GetLowLanes()+welcome.GetHighLanes():
		config.Priority = tarn.PriorityHigh
	}
	stream, err := c.server.Service.OpenStream(config)
	if err != nil {
		return nil, err
	}
	l := &lane{stream, streamactor.Of(stream), make(chan wait, waitsAhead)}
	c.lanes[index] = l
	c.tasks.Go(func() {
		for w := range l.waits {
			if w.last {
				c.finishBatch(l, w)
			} else {
				c.receiveRead(l, w)
			}
		}
	})
	return l, nil
}

// pieces keeps a large download from making garbage. One may have another client's bytes, so only a read that succeeded is sent.
var pieces = sync.Pool{New: func() any { return new([wire.Piece]byte) }}

func newRead(size int64) []byte {
	if size != wire.Piece {
		return make([]byte, size)
	}
	piece, _ := pieces.Get().(*[wire.Piece]byte)
	return piece[:]
}

func freeRead(data []byte) {
	if len(data) == wire.Piece {
		pieces.Put((*[wire.Piece]byte)(data))
	}
}

func (c *session) receiveRead(l *lane, w wait) {
	var data []byte
	if w.err == nil {
		data = newRead(w.size)
		w.err = l.actor.EndRead(w.read, data)
	}
	if w.err != nil {
		data = nil
		c.batches.fail(w.tag, w.err)
	}
	w.batch.finished.Reads = append(w.batch.finished.Reads, data)
}

// finishBatch sends no reply if the wait fails. The session is then about to end, with a status that says why.
func (c *session) finishBatch(l *lane, w wait) {
	if l.actor.EndSync(w.mark) == nil {
		c.batches.end(w.batch)
		if c.buffers.endUse(w.batch.named) {
			c.server.peers.memoryFreed(c.keeper)
		}
		w.batch.Body = &wire.Reply_Finished{Finished: &w.batch.finished}
		c.reply(w.batch.answer, nil)
	}
}

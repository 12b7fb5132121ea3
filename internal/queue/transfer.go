package queue

import (
	"errors"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/core"
)

// readAhead is how many chunks of one read may be in staging at once.
const readAhead = 4

// Transfer is a read or a large write, passing through staging in chunks. The caller copies each chunk's bytes
// without the turn.
//
// Other commands get into the log between the chunks. So that nobody sees half a transfer, one that takes several
// steps locks its allocation: operations that conflict with it wait until its last chunk is logged.
type Transfer struct {
	Ticket
	access core.Access // what is still to be logged
	held   bool
	chunks []chunk // oldest first
	// These spare a small read the heap.
	first [1]chunk
	part  core.Op
	parts [1]core.Access
}

type chunk struct {
	slot       *slot
	fence      device.Fence
	skew, size int64
	lent       bool
}

// op describes the next size bytes, until it is called again.
func (t *Transfer) op(size int64) *core.Op {
	t.parts[0] = t.access
	t.parts[0].Size = size
	return &t.part
}

func (t *Transfer) pool(q *Queue) *stagingPool {
	if t.access.Direction == core.Writes {
		return &q.upload
	}
	return &q.download
}

// next returns the shape of the next chunk. Its bytes keep their offset within a word.
func (t *Transfer) next() (skew, size int64) {
	skew = t.access.Offset % copyUnit
	return skew, min(t.access.Size, ChunkSize-skew)
}

// Begin gives a transfer its place in the order of operations. After a nil result, run it to its end or call End.
func (q *Queue) Begin(op *core.Op, t *Transfer) error {
	if err := q.admit(op); err != nil {
		return err
	}
	t.access, t.chunks = op.Accesses[0], t.first[:0]
	t.part.Kind, t.part.Stream, t.part.Accesses = op.Kind, op.Stream, t.parts[:]
	a := t.access.Allocation
	_, size := t.next()
	single := op.Kind == core.Read && size == t.access.Size
	if !single && q.transfers[a] != nil {
		return ErrBlocked
	}
	if err := q.Tainted(op); err != nil || t.access.Size == 0 {
		return err
	}
	if err := q.materialize(a.Page); err != nil {
		return q.reject(op, err)
	}
	if single {
		return q.logRead(t)
	}
	t.held = a.Hold(a.Gen)
	q.transfers[a] = t
	return nil
}

// logRead logs the copy of the next chunk, in whole words, and submits it.
func (q *Queue) logRead(t *Transfer) error {
	skew, size := t.next()
	words := core.AlignUp(skew+size, copyUnit)
	s, err := q.take(&q.download, words)
	if err != nil {
		return err
	}
	// A failure that was found since Begin is in the graph, and one still to be found will meet this entry.
	op, a := t.op(size), t.access.Allocation
	t.add(q.check(op))
	q.push(device.Command{
		Op:  device.Copy,
		Dst: device.Range{Buffer: s.buffer, Size: words},
		Src: q.place(a.Page, a.Offset+t.access.Offset-skew, words),
	})
	q.record(op).ticket = &t.Ticket
	q.carry(t, chunk{slot: s, fence: q.open.fence, skew: skew, size: size})
	q.advance(t, size)
	return nil
}

func (q *Queue) advance(t *Transfer, size int64) {
	t.access.Offset += size
	if t.access.Size -= size; t.access.Size == 0 {
		q.unlock(t)
	}
	q.Flush()
}

func (q *Queue) unlock(t *Transfer) {
	if t.held {
		t.held = false
		delete(q.transfers, t.access.Allocation)
		t.access.Allocation.Drop()
		q.Wake()
	}
}

// Transferring returns a test of whether any transfer that now holds an allocation still does.
func (q *Queue) Transferring() func() bool {
	var running []*Transfer
	for _, t := range q.transfers {
		running = append(running, t)
	}
	return func() bool {
		for _, t := range running {
			if t.held {
				return true
			}
		}
		return false
	}
}

func (q *Queue) carry(t *Transfer, c chunk) {
	t.chunks = append(t.chunks, c)
	q.carried++
}

// shed takes a transfer's oldest chunk from it, and returns its slot.
func (q *Queue) shed(t *Transfer) *slot {
	c := t.chunks[0]
	t.chunks = append(t.chunks[:0], t.chunks[1:]...)
	if q.carried--; c.lent {
		q.lent--
	}
	q.Wake()
	return c.slot
}

// giveBack returns a transfer's oldest chunk to its pool.
func (q *Queue) giveBack(t *Transfer, lastUse device.Fence) { t.pool(q).giveBack(q.shed(t), lastUse) }

func (q *Queue) lend(c *chunk) []byte {
	c.lent = true
	q.lent++
	return c.slot.bytes[c.skew : c.skew+c.size]
}

// Receive takes back the bytes that it last returned, and returns the next ones of a read, or nil at its end.
func (q *Queue) Receive(t *Transfer) ([]byte, error) {
	if len(t.chunks) > 0 && t.chunks[0].lent {
		q.giveBack(t, 0)
	}
	for t.access.Size > 0 && len(t.chunks) < readAhead {
		if err := q.logRead(t); errors.Is(err, ErrBlocked) && len(t.chunks) > 0 {
			break
		} else if err != nil {
			return nil, err
		}
	}
	if len(t.chunks) == 0 {
		return nil, t.Err()
	}
	c := &t.chunks[0]
	if !q.Finished(c.fence) {
		return nil, ErrBlocked
	}
	if err := t.Err(); err != nil {
		return nil, err
	}
	if err := q.mapSlot(&q.download, c.slot); err != nil {
		q.shed(t)
		return nil, err
	}
	return q.lend(c), nil
}

// Send logs the bytes that it last returned, and returns room for the next ones of a write, or nil at its end.
func (q *Queue) Send(t *Transfer) ([]byte, error) {
	if len(t.chunks) > 0 {
		c := t.chunks[0]
		op := t.op(c.size)
		q.logWrite(op, device.Range{Buffer: c.slot.buffer, Offset: c.skew, Size: padded(&op.Accesses[0])})
		q.giveBack(t, q.open.fence)
		q.advance(t, c.size)
	}
	if t.access.Size == 0 {
		return nil, q.service.Err()
	}
	skew, size := t.next()
	s, err := q.takeMapped(&q.upload, core.AlignUp(skew+size, copyUnit))
	if err != nil {
		return nil, q.reject(t.op(t.access.Size), err)
	}
	q.carry(t, chunk{slot: s, skew: skew, size: size})
	return q.lend(&t.chunks[0]), nil
}

// End lets go of all that a transfer still has, however far it got.
func (q *Queue) End(t *Transfer) {
	for len(t.chunks) > 0 {
		q.giveBack(t, t.chunks[0].fence)
	}
	q.unlock(t)
}

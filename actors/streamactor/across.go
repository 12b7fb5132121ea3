package streamactor

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/timeline"
)

// A copy between services is a series of reads and writes, each of a piece that passes through host memory.
//
// One large read feeding one large write would deadlock with a copy in the other direction: each write would queue
// behind the other's read, which only goes on as it is received. So a piece is always received in full, by a goroutine
// of its own, and nothing of one service's (a turn, a lock, staging) is held while waiting for the other.

// piecesAtOnce lets the source's device fill one piece while another is received and a third is written.
const piecesAtOnce = 3

var pieceMemory = sync.Pool{New: func() any { return new([transferSize]byte) }}

// crossing is one call of CopyAcross. Only the caller's goroutine changes it.
type crossing struct {
	to, from *Actor
	// The caller holds dst and src. All other offsets count from their starts.
	dst, src core.Access
	cancel   core.Cancel
	// done is how many bytes have been written, or noted in taints.
	done   int64
	taints carriedTaints
}

// piece is a read of the source that is under way.
type piece struct {
	data    []byte
	outcome chan error
}

// CopyAcross copies the range of read, on another stream of any service, to the start of the range of write. That
// stream may be nil if read has an error.
func (s *Actor) CopyAcross(ctx context.Context, write *core.Op, from *Actor, read *core.Op) error {
	if write.Err != nil {
		return write.Err
	}
	x := crossing{to: s, from: from, dst: write.Accesses[0], cancel: core.Cancel{Call: ctx, Stream: s.epoch.Load().open}}
	err := x.setSource(read)
	// The messages before it go first, or their writes could clear the taint that a failure leaves.
	refusal := s.call(core.Cancel{Call: ctx, Stream: s.open}, func() error { return s.checkUnrecorded(write) })
	if errors.Is(refusal, core.ErrClosed) || errors.Is(refusal, core.ErrCapture) {
		return refusal
	}
	switch err = cmp.Or(err, refusal); {
	case err != nil:
	case from.shared == s.shared:
		err = x.onDevice()
	default:
		err = x.throughHost()
	}
	for _, op := range x.taints.ops {
		s.timeline.Reject(s.work, op)
	}
	if err != nil && x.done < x.dst.Size {
		rest := part(x.dst, x.done, x.dst.Size-x.done)
		s.timeline.Reject(s.work, &core.Op{Kind: core.Copy, Accesses: []core.Access{rest}, Err: err})
	}
	return err
}

// setSource leaves all of the destination as the output if the source is bad or too long, as any copy does.
func (x *crossing) setSource(read *core.Op) error {
	if read.Err != nil {
		return read.Err
	}
	x.src = read.Accesses[0]
	if x.src.Size > x.dst.Size {
		return core.Errorf(core.ErrRange, "a copy of %d bytes does not fit in a buffer of %d", x.src.Size, x.dst.Size)
	}
	x.dst.Size = x.src.Size
	return nil
}

func part(of core.Access, offset, size int64) core.Access {
	of.Offset, of.Size = of.Offset+offset, size
	return of
}

// onDevice is the copy within one service, whose timeline orders it and carries its taints.
func (x *crossing) onDevice() error {
	if err := x.admitSource(); err != nil {
		return err
	}
	return x.perform(core.Copy, nil, x.dst, x.src)
}

// admitSource lets the messages that were sent to the source's stream go first.
func (x *crossing) admitSource() error {
	return x.from.call(x.cancel, func() error { return x.from.checkUnrecorded(&core.Op{Kind: core.Copy}) })
}

func (x *crossing) perform(kind core.OpKind, data []byte, accesses ...core.Access) error {
	op := &core.Op{Kind: kind, Scope: core.AlwaysReal, Shared: x.to.shared, Accesses: accesses}
	return x.to.call(x.cancel, func() error {
		if err := cmp.Or(x.cancel.Err(), x.to.checkUnrecorded(op)); err != nil {
			return err
		}
		return x.to.perform(x.cancel, op, data)
	})
}

func (x *crossing) throughHost() error {
	stop := x.watchBothSides()
	var ahead []piece
	defer func() {
		stop()
		for _, p := range ahead {
			<-p.outcome // its memory is in use until then
			p.free()
		}
	}()
	if err := x.admitSource(); err != nil {
		return err
	}
	for next := int64(0); x.done < x.src.Size; {
		for ; len(ahead) < piecesAtOnce && next < x.src.Size; next += transferSize {
			ahead = append(ahead, x.startPiece(next))
		}
		p := ahead[0]
		ahead = ahead[1:]
		err := x.deliver(p.data, <-p.outcome)
		p.free()
		if err != nil {
			return err
		}
	}
	return nil
}

// watchBothSides makes the end of either stream or service end the waits on the other too.
func (x *crossing) watchBothSides() (stop func()) {
	either, end := context.WithCancelCause(x.cancel.Stream)
	x.cancel.Stream = either
	to, from, source := x.to.shared, x.from.shared, x.from.epoch.Load().open
	go func() {
		select {
		case <-either.Done():
		case <-source.Done():
			end(context.Cause(source))
		case <-to.Stopped():
			end(to.Err())
		case <-from.Stopped():
			end(from.Err())
		}
	}()
	return func() { end(nil) }
}

func (x *crossing) startPiece(offset int64) piece {
	p := piece{outcome: make(chan error, 1)}
	if size := x.src.Size - offset; size < transferSize {
		p.data = make([]byte, size)
	} else {
		memory, _ := pieceMemory.Get().(*[transferSize]byte)
		p.data = memory[:]
	}
	r, err := x.beginRead(offset, len(p.data))
	if err != nil {
		p.outcome <- err
	} else {
		x.from.shared.Go(func() { p.outcome <- x.from.receive(x.cancel, r, p.data) })
	}
	return p
}

func (p piece) free() {
	if len(p.data) == transferSize {
		pieceMemory.Put((*[transferSize]byte)(p.data))
	}
}

var errStaysSpilled = errors.New("the source of a copy between services is read where it lies")

// beginRead leaves a spilled source in host memory. Bringing it back could evict the destination of another copy,
// which would evict it in turn, for every piece.
func (x *crossing) beginRead(offset int64, size int) (*timeline.Read, error) {
	s, op := x.from, &core.Op{Kind: core.Read, Shared: x.from.shared, Accesses: []core.Access{part(x.src, offset, int64(size))}}
	r, _ := reads.Get().(*timeline.Read)
	return r, s.call(x.cancel, func() error {
		if err := cmp.Or(x.cancel.Err(), s.checkUnrecorded(op)); err != nil {
			return err
		}
		return s.log(x.cancel, func(w *timeline.Waiter) error {
			if w != nil {
				w.NotRestored = errStaysSpilled
			}
			return s.timeline.BeginRead(s.work, op, r, w)
		})
	})
}

// deliver passes on the next len(data) bytes, given the outcome of their read.
func (x *crossing) deliver(data []byte, outcome error) error {
	if outcome != nil {
		return x.deliverTainted(data, outcome)
	}
	err := x.perform(core.Write, data, part(x.dst, x.done, int64(len(data))))
	if err == nil {
		x.done += int64(len(data))
	}
	return err
}

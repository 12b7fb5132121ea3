package streamactor

import (
	"context"
	"sync"

	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/bulk"
	"github.com/tarn/tarn/internal/engine/timeline"
)

// reads recycles the reads that have succeeded, so that a warm one allocates nothing.
var reads = sync.Pool{New: func() any { return new(timeline.Read) }}

// Read fills data or, for a Check, only waits.
func (s *Actor) Read(ctx context.Context, op *core.Op, data []byte) error {
	c := core.Cancel{Call: ctx, Stream: s.open}
	var r *timeline.Read
	if err := s.call(c, func() (err error) {
		r, err = s.beginRead(c, op)
		return err
	}); err != nil {
		return err
	}
	// The read has its place, and must not keep a released buffer's memory while it waits.
	op.Done()
	return s.receive(c, r, data)
}

// ReadAsync returns once the read has its place in the order. Unless it returns an error, it then calls done exactly
// once, whether or not the stream is closed meanwhile.
func (s *Actor) ReadAsync(ctx context.Context, op *core.Op, data []byte, done func(error)) error {
	c := core.Cancel{Call: ctx, Stream: s.open}
	return s.call(c, func() error {
		r, err := s.beginRead(c, op)
		if err == nil {
			s.shared.Go(func() { done(s.receive(core.Cancel{Call: ctx}, r, data)) })
		}
		return err
	})
}

// beginRead gives a read or a sync its place in the timeline. The caller must then receive it, without the turn.
func (s *Actor) beginRead(c core.Cancel, op *core.Op) (*timeline.Read, error) {
	if c.Call != nil && c.Call.Err() != nil {
		return nil, c.Call.Err()
	}
	if err := s.checkUnrecorded(op); err != nil {
		return nil, err
	}
	r, _ := reads.Get().(*timeline.Read)
	return r, s.log(c, func(w *timeline.Waiter) error { return s.timeline.BeginRead(s.work, op, r, w) })
}

// receive is a caller's wait for a read or a sync.
func (s *Actor) receive(c core.Cancel, r *timeline.Read, data []byte) error {
	wait := s.work.BeginWait("wait for results", int64(len(data)))
	err := s.copyChunks(c, r, data)
	wait.End(err)
	return err
}

// copyChunks copies each chunk of a read as it arrives.
func (s *Actor) copyChunks(c core.Cancel, r *timeline.Read, data []byte) error {
	d := s.peers.Device
	defer d.Attend(c)
	for {
		var chunk []byte
		err := d.Await(c, func(w *timeline.Waiter) (err error) {
			chunk, err = s.timeline.Receive(r, w)
			return err
		})
		if err == nil && chunk == nil {
			reads.Put(r)
			return nil
		}
		more := len(chunk) < len(data)
		if err == nil && more {
			err = c.Err()
		}
		if err != nil {
			s.timeline.Abandon(r)
			return err
		}
		data = data[bulk.CopyAfter(func() {
			if more {
				d.Attend(c) // the chunk before this one has made room for another
			}
		}, data, chunk):]
	}
}

// reserveStack grows a new goroutine's stack in one step, while there is next to nothing on it to copy. Otherwise that
// happens twice, deep inside a wait, and takes longer than a small read.
//
//go:noinline
func reserveStack(index int) byte {
	var room [6 << 10]byte
	return room[index]
}

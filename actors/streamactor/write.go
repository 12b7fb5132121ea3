package streamactor

import (
	"errors"

	"github.com/tarn/tarn/actors/deviceactor"
	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/bulk"
	"github.com/tarn/tarn/internal/engine/staging"
	"github.com/tarn/tarn/internal/engine/timeline"
)

// largeWrite is a write that passes through staging in chunks, each of which is copied without any turn.
type largeWrite struct {
	*Actor
	cancel core.Cancel
	// on is the stream's own work, or a helper. A helper may be part of reclaiming memory, and so reclaims none.
	on *timeline.Stream
	// rest and data are what is still to be logged.
	rest core.Access
	data []byte
}

func (s *Actor) writeLarge(c core.Cancel, op *core.Op, data []byte) (err error) {
	s.box.Park(func() {
		err = s.await(c, func(w *timeline.Waiter) error { return s.timeline.BeginWrite(s.work, op, w) })
		if err == nil {
			err = (&largeWrite{s, c, s.work, op.Accesses[0], data}).finish()
		}
	})
	return err
}

// finish logs the parts of a write that has begun, and ends it.
func (w *largeWrite) finish() (err error) {
	size := len(w.data)
	for len(w.data) > 0 && err == nil {
		err = w.chunk()
		w.peers.Device.Attend(w.cancel)
	}
	rest := &core.Op{Kind: core.Write, Accesses: []core.Access{w.rest}}
	// A write that a closed stream never began has changed nothing.
	if len(w.data) < size || !errors.Is(err, core.ErrClosed) {
		rest.Err = err
	}
	w.timeline.EndWrite(w.on, rest)
	return err
}

func (w *largeWrite) chunk() error {
	skew := w.rest.Offset % staging.CopyUnit
	size := min(w.rest.Size, staging.ChunkSize-skew)
	slot, err := w.takeSlot(core.AlignUp(skew+size, staging.CopyUnit))
	if slot != nil {
		bulk.Copy(slot.Bytes[skew:][:size], w.data)
		clear(slot.Bytes[skew+size : core.AlignUp(skew+size, staging.CopyUnit)]) // it goes into the padding
		err = w.part(size, slot)
		if err != nil {
			slot.Unref()
		}
		return err
	}
	// Without a slot the bytes wait in the timeline, as those of small writes do.
	for ; size > 0 && err == nil; size -= staging.SmallWrite {
		err = w.part(min(size, staging.SmallWrite), nil)
	}
	return err
}

// takeSlot waits for nothing but the stream's own uploads. It returns no slot and no error if there is none to be had
// without waiting for another stream, or for a long driver call.
func (w *largeWrite) takeSlot(size int64) (*staging.Slot, error) {
	d := w.peers.Device
	for reclaimed := w.on != w.work; ; {
		slot, err := d.TakeUpload(size)
		switch {
		case errors.Is(err, deviceactor.ErrOccupied):
			return nil, nil
		case errors.Is(err, staging.ErrFull):
			oldest, own := w.timeline.OldestUpload(w.on)
			if !own {
				return nil, nil
			}
			if err := d.AwaitFinished(w.cancel, w.on, []timeline.Mark{oldest}); err != nil {
				return nil, err
			}
		case errors.Is(err, device.ErrOutOfMemory) && !reclaimed:
			d.Reclaim(w.cancel)
			reclaimed = true
		default:
			return slot, err
		}
	}
}

func (w *largeWrite) part(size int64, slot *staging.Slot) error {
	accesses := [1]core.Access{w.rest}
	accesses[0].Size = size
	op := core.Op{Kind: core.Write, Accesses: accesses[:]}
	var inline []byte
	if slot == nil {
		inline = w.data[:size]
	}
	await := w.peers.Device.Await
	if w.on != w.work {
		await = w.peers.Device.AwaitWithoutReclaim
	}
	err := await(w.cancel, func(waiter *timeline.Waiter) error {
		return w.timeline.WritePart(w.on, &op, slot, inline, waiter)
	})
	if err == nil {
		w.rest.Offset, w.rest.Size, w.data = w.rest.Offset+size, w.rest.Size-size, w.data[size:]
	}
	return err
}

package wgpu

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/tarn/tarn/device"
)

// A staging buffer is unmapped while a batch uses it. Its mapping is requested straight after the submit, so that the
// poll which finds the batch finished maps it too, and Map has nothing to do.

// Map returns the bytes of an Upload or Download buffer.
func (b *Backend) Map(id device.Buffer) ([]byte, error) {
	if data := b.mappedBytes(id); data != nil {
		return data, nil
	}
	b.deviceMu.Lock()
	defer b.deviceMu.Unlock()
	buf := b.buffers[id]
	switch {
	case b.stopped != nil:
		return nil, b.stopped
	case buf == nil || buf.kind != device.Upload && buf.kind != device.Download:
		return nil, invalid(fmt.Sprintf("buffer %d is no live Upload or Download buffer", id))
	case buf.lastUse > b.finished():
		return nil, invalid(fmt.Sprintf("buffer %d is in use by batch %d", id, buf.lastUse))
	}
	return b.mapBuffer(buf)
}

func (b *Backend) mappedBytes(id device.Buffer) []byte {
	b.mu.RLock()
	defer b.mu.RUnlock()
	if buf := b.buffers[id]; buf != nil && b.stopped == nil {
		return buf.mapped
	}
	return nil
}

func (b *Backend) setMapped(buf *buffer, data []byte) {
	b.mu.Lock()
	defer b.mu.Unlock()
	buf.mapped = data
}

// mapBuffer maps an idle buffer, which takes at most one poll and no wait.
func (b *Backend) mapBuffer(buf *buffer) ([]byte, error) {
	if buf.mapped != nil {
		return buf.mapped, nil
	}
	if !b.removePendingMap(buf) {
		if err := b.check(); err != nil {
			return nil, err
		}
		b.dev.StartMap(buf.handle, buf.usage, buf.size)
	}
	if err := b.dev.FinishMap(buf.handle); err != nil {
		return nil, cmp.Or(b.check(), fmt.Errorf("mapping a buffer: %w", err))
	}
	b.setMapped(buf, b.dev.MappedRange(buf.handle, buf.usage, buf.size))
	return buf.mapped, nil
}

// removePendingMap takes a buffer off pendingMaps, and reports whether it was there.
func (b *Backend) removePendingMap(buf *buffer) bool {
	i := slices.Index(b.pendingMaps, buf)
	if i >= 0 {
		b.pendingMaps = slices.Delete(b.pendingMaps, i, i+1)
	}
	return i >= 0
}

func (b *Backend) cancelMap(buf *buffer) {
	if b.removePendingMap(buf) {
		b.dev.CancelMap(buf.handle)
	}
}

// unmapStaging unmaps the buffers of the recording, and returns those to map again once it is submitted.
//
// One that an unfinished batch names too is left for Map: wgpu would answer when that batch finishes. So are all on an
// adopted device, whose owner could lose it between the answer and our taking the bytes, which aborts.
func (b *Backend) unmapStaging() (wanted []*buffer) {
	wanted = b.rec.staging[:0]
	for _, buf := range b.rec.staging {
		if buf.lastUse == b.rec.fence {
			continue
		}
		if buf.lastUse <= b.finished() && !b.dev.Shared {
			wanted = append(wanted, buf)
		}
		buf.lastUse = b.rec.fence
		b.cancelMap(buf)
		if buf.mapped != nil {
			b.setMapped(buf, nil)
			b.dev.Unmap(buf.handle)
		}
	}
	return wanted
}

// requestFenceAndMaps asks to be told when the last submit has finished, and to have its staging buffers mapped then.
func (b *Backend) requestFenceAndMaps(staging []*buffer) {
	for _, buf := range staging {
		b.dev.StartMap(buf.handle, buf.usage, buf.size)
	}
	b.pendingMaps = append(b.pendingMaps, staging...)
	if len(staging) == 1 {
		// If a later batch cancels the request, that batch's fence tells of this one too.
		b.dev.SignalByMap(staging[0].handle, uint64(b.submitted))
	} else {
		b.dev.Signal(uint64(b.submitted))
	}
}

// finishMaps maps the staging buffers of the batches up to finished.
func (b *Backend) finishMaps(finished device.Fence) {
	for len(b.pendingMaps) > 0 && b.pendingMaps[0].lastUse <= finished {
		_, _ = b.mapBuffer(b.pendingMaps[0]) // Map tries again, and reports what it overlappedOutputs
	}
}

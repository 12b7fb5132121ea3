package wgpu

import (
	"fmt"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/wgpu/internal/native"
)

type buffer struct {
	id     device.Buffer // 0 unless it is in the backend's table
	handle native.Buffer
	kind   device.Kind
	usage  native.Usage
	size   int64

	// bound means that a cached bind group may name the buffer.
	bound bool
	// mapped is set while an Upload or Download buffer is mapped, and lastUse is the last batch that named it.
	mapped  []byte
	lastUse device.Fence
}

var usages = [...]native.Usage{
	device.Main:     native.Storage | native.CopySrc | native.CopyDst,
	device.Upload:   native.MapWrite | native.CopySrc,
	device.Download: native.MapRead | native.CopyDst,
	// CopySrc lets the backend keep the bytes around an unaligned copy, and inspect indirect grids.
	device.Uniform: native.Uniform | native.Indirect | native.CopyDst | native.CopySrc,
}

// Create makes a buffer.
func (b *Backend) Create(kind device.Kind, size int64) (device.Buffer, error) {
	b.deviceMu.Lock()
	defer b.deviceMu.Unlock()
	return b.create(kind, size)
}

func (b *Backend) create(kind device.Kind, size int64) (device.Buffer, error) {
	switch {
	case b.stopped != nil:
		return 0, b.stopped
	case int(kind) >= len(usages):
		return 0, invalid(fmt.Sprintf("unknown kind of buffer %d", kind))
	case size <= 0 || size%word != 0 || size > b.info.Limits.MaxBuffer:
		return 0, invalid(fmt.Sprintf("a buffer of %d bytes, where a multiple of 4 up to %d is needed", size, b.info.Limits.MaxBuffer))
	}
	buf, err := b.newBuffer(usages[kind], size)
	if err != nil {
		return 0, fmt.Errorf("creating a buffer of %d bytes: %w", size, err)
	}
	buf.kind = kind
	b.lastID++
	id := device.Buffer(b.lastID)
	buf.id = id
	b.mu.Lock()
	defer b.mu.Unlock()
	b.buffers[id] = buf
	return id, nil
}

// budgetHeadroom is what must stay free under Options.MemoryPercent. It is the smallest size that wgpu neither
// rounds up nor keeps.
const budgetHeadroom = 32 << 20

func (b *Backend) newBuffer(usage native.Usage, size int64) (*buffer, error) {
	buf := &buffer{usage: usage, size: size}
	mapped := usage&native.MapWrite != 0
	b.dev.Try()
	buf.handle = b.dev.NewBuffer(usage, size, mapped)
	if b.budgeted {
		// wgpu admits a buffer by its own size but may take a larger block for it, and then loses the device at the
		// next poll for being over the budget. So make sure that there is still room.
		b.dev.ReleaseBuffer(b.dev.NewBuffer(usage, budgetHeadroom, false))
	}
	if err := b.catch(); err != nil {
		b.dev.ReleaseBuffer(buf.handle)
		return nil, err
	}
	if mapped {
		buf.mapped = b.dev.MappedRange(buf.handle, usage, size)
	}
	return buf, nil
}

// Destroy frees a buffer. Its memory is back with wgpu's allocator when the call returns.
func (b *Backend) Destroy(id device.Buffer) {
	b.deviceMu.Lock()
	defer b.deviceMu.Unlock()
	buf := b.buffers[id]
	if buf == nil {
		return
	}
	b.mu.Lock()
	delete(b.buffers, id)
	b.mu.Unlock()
	b.found = nil
	if buf.bound {
		b.groups.dropBuffer(id)
	}
	b.freeBuffer(buf)
}

// freeBuffer takes nil, or a buffer that no cached bind group and no unsubmitted command names.
func (b *Backend) freeBuffer(buf *buffer) {
	if buf != nil {
		b.cancelMap(buf)
		b.dev.DestroyBuffer(buf.handle)
		b.dev.ReleaseBuffer(buf.handle)
	}
}

// find returns the buffer that holds r, if r is inside it and it has one of the kinds.
func (b *Backend) find(r device.Range, kind, otherKind device.Kind) (*buffer, error) {
	// Neighbouring commands mostly name the same page.
	if b.found == nil || b.found.id != r.Buffer {
		b.found = b.buffers[r.Buffer]
	}
	buf := b.found
	switch {
	case buf == nil:
		return nil, invalid(fmt.Sprintf("buffer %d does not exist", r.Buffer))
	case buf.kind != kind && buf.kind != otherKind:
		return nil, invalid(fmt.Sprintf("buffer %d is of the wrong kind", r.Buffer))
	case r.Offset < 0 || r.Size <= 0 || r.Size > buf.size-r.Offset:
		return nil, invalid(fmt.Sprintf("%d bytes at offset %d of a buffer of %d", r.Size, r.Offset, buf.size))
	}
	return buf, nil
}

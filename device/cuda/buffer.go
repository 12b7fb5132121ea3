package cuda

import (
	"fmt"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/cudadriver"
)

// buffer is device memory if it is a Main buffer, and otherwise pinned host memory. That holds for Uniform buffers too,
// since the host passes their bytes to the driver by value.
type buffer struct {
	id      device.Buffer
	kind    device.Kind
	address cudadriver.Address
	size    int64
}

// Create implements [device.Storage]. Main buffers share the driver's granules of 2 MiB, unless they nearly fill them.
func (b *Backend) Create(kind device.Kind, size int64) (device.Buffer, error) {
	if err := b.lostError(); err != nil {
		return 0, err
	}
	if limit := b.info.Limits.MaxBuffer; size <= 0 || size > limit {
		return 0, fmt.Errorf("%w: a buffer of %d bytes; the largest has %d", device.ErrUnsupported, size, limit)
	}
	created := buffer{kind: kind, size: size}
	err := b.inContext(func() (err error) {
		if kind == device.Main {
			created.address, err = b.vram.alloc(size)
		} else {
			created.address, err = b.pinned.alloc(size)
		}
		return err
	})
	if err != nil {
		return 0, err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.lastID++
	created.id = device.Buffer(b.lastID)
	b.buffers[created.id] = created
	return created.id, nil
}

// Remap implements [device.Remapper]. A buffer keeps its address. One that shares no granule can grow to 64 times the size
// that it began with.
func (b *Backend) Remap(id device.Buffer, size int64) error {
	if err := b.lostError(); err != nil {
		return err
	}
	b.mu.Lock()
	found := b.buffers[id]
	b.mu.Unlock()
	if found.kind != device.Main || min(found.size, size) < b.vram.granule || size > b.vram.largest {
		return fmt.Errorf("%w: remapping buffer %d from %d bytes to %d", device.ErrUnsupported, id, found.size, size)
	}
	if err := b.inContext(func() error { return b.vram.remap(found.address, found.size, size) }); err != nil {
		return err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	found.size = size
	b.buffers[id] = found
	return nil
}

// Destroy implements [device.Storage]. It waits for no kernel.
func (b *Backend) Destroy(id device.Buffer) {
	b.mu.Lock()
	old, live := b.buffers[id]
	delete(b.buffers, id)
	b.mu.Unlock()
	if !live {
		return
	}
	if err := b.inContext(func() error { return b.free(old) }); err != nil {
		_ = b.lose(err) // The next call that has an error to return reports it.
	}
}

func (b *Backend) free(old buffer) error {
	if old.kind == device.Main {
		return b.vram.free(old.address, old.size)
	}
	b.pinned.free(old.address)
	return nil
}

// Map implements [device.Storage].
func (b *Backend) Map(id device.Buffer) ([]byte, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if found := b.buffers[id]; found.kind == device.Upload || found.kind == device.Download || found.kind == device.Spill {
		return found.address.Bytes(found.size), nil
	}
	return nil, fmt.Errorf("%w: mapping buffer %d, which is no live staging buffer", device.ErrUnsupported, id)
}

// locate returns a range as a buffer of its own. The caller holds mu.
func (b *Backend) locate(r device.Range) (buffer, error) {
	whole, live := b.buffers[r.Buffer]
	switch {
	case !live:
		return buffer{}, fmt.Errorf("%w: buffer %d is not live", device.ErrUnsupported, r.Buffer)
	case r.Offset < 0 || r.Size < 0 || r.Size > whole.size-r.Offset:
		return buffer{}, fmt.Errorf("%w: %d bytes at %d of a buffer of %d", device.ErrUnsupported, r.Size, r.Offset, whole.size)
	}
	return buffer{whole.id, whole.kind, whole.address.Add(r.Offset), r.Size}, nil
}

// locateIn is locate for a range that must lie in a buffer of one kind.
func (b *Backend) locateIn(kind device.Kind, r device.Range) (buffer, error) {
	found, err := b.locate(r)
	if err == nil && found.kind != kind {
		err = fmt.Errorf("%w: buffer %d is of kind %d, where kind %d is needed", device.ErrUnsupported, r.Buffer, found.kind, kind)
	}
	return found, err
}

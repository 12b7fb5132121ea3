package main

import (
	"fmt"
	"sync"

	"github.com/tarn/tarn/device"
)

// storage is the framework's own device: byte slices, and a queue that runs each batch as it is submitted.
// It has no kernels, so it is not a device.Compute.
type storage struct {
	mu      sync.Mutex // tarn makes one call at a time, but the framework looks up buffers meanwhile
	buffers map[device.Buffer][]byte
	last    device.Buffer
	done    device.Fence
}

func newStorage() *storage { return &storage{buffers: map[device.Buffer][]byte{}} }

// bytes turns a range into the device's own kind of address.
func (d *storage) bytes(r device.Range) []byte {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.buffers[r.Buffer][r.Offset:][:r.Size]
}

func (d *storage) Info() device.Info {
	return device.Info{Name: "slices", Limits: device.Limits{Alignment: 16, MaxBuffer: 64 << 20}}
}

func (d *storage) Create(kind device.Kind, size int64) (device.Buffer, error) {
	if kind == device.Main && size > d.Info().Limits.MaxBuffer {
		return 0, fmt.Errorf("a buffer of %d bytes: %w", size, device.ErrUnsupported)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.last++
	d.buffers[d.last] = make([]byte, size)
	return d.last, nil
}

func (d *storage) Destroy(id device.Buffer) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.buffers, id)
}

func (d *storage) Map(id device.Buffer) ([]byte, error) { return d.buffers[id], nil }

func (d *storage) Submit(batch device.Batch) (failures []device.Failure, _ error) {
	for i, c := range batch.Commands {
		switch c.Op {
		case device.Copy:
			copy(d.bytes(c.Dst), d.bytes(c.Src))
		case device.Fill:
			dst := d.bytes(c.Dst)
			for j := range dst {
				dst[j] = byte(c.Pattern >> (j % 4 * 8))
			}
		default:
			err := fmt.Errorf("operation %d: %w", c.Op, device.ErrUnsupported)
			failures = append(failures, device.Failure{Fence: batch.Fence, Index: i, Err: err})
		}
	}
	d.done = batch.Fence
	return failures, nil
}

func (d *storage) Poll() (device.Fence, []device.Failure, error) { return d.done, nil, nil }

func (d *storage) Close() error {
	clear(d.buffers)
	return nil
}

package host

import (
	"errors"
	"sync"

	"github.com/tarn/tarn/device"
)

type buffer struct {
	kind  device.Kind
	bytes []byte
}

// objects holds the live buffers and kernels. The backend's callers change it while the workers and frameworks read.
type objects struct {
	// mu guards buffers, kernels and last.
	mu      sync.RWMutex
	buffers map[device.Buffer]buffer
	kernels map[device.Kernel]device.HostFunc
	last    uint64
	// unmapErr is the first refusal to take memory back. Destroy cannot report it, so Close does. Those two
	// never run at the same time, so it needs no lock.
	unmapErr error
}

func newObjects() *objects {
	return &objects{buffers: map[device.Buffer]buffer{}, kernels: map[device.Kernel]device.HostFunc{}}
}

func (o *objects) buffer(id device.Buffer) buffer {
	o.mu.RLock()
	defer o.mu.RUnlock()
	return o.buffers[id]
}

func (o *objects) Bytes(id device.Buffer) []byte { return o.buffer(id).bytes }

func (o *objects) Func(id device.Kernel) device.HostFunc {
	o.mu.RLock()
	defer o.mu.RUnlock()
	return o.kernels[id]
}

func (o *objects) addBuffer(b buffer) device.Buffer {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.last++
	o.buffers[device.Buffer(o.last)] = b
	return device.Buffer(o.last)
}

func (o *objects) addKernel(f device.HostFunc) device.Kernel {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.last++
	o.kernels[device.Kernel(o.last)] = f
	return device.Kernel(o.last)
}

// removeBuffer unmaps outside the lock, since that is slow for a large buffer and the workers need not wait.
func (o *objects) removeBuffer(id device.Buffer) {
	o.mu.Lock()
	bytes := o.buffers[id].bytes
	delete(o.buffers, id)
	o.mu.Unlock()
	err := unmapMemory(bytes)
	if o.unmapErr == nil {
		o.unmapErr = err
	}
}

func (o *objects) removeKernel(id device.Kernel) {
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.kernels, id)
}

func (o *objects) removeAll() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	err := o.unmapErr
	for _, b := range o.buffers {
		err = errors.Join(err, unmapMemory(b.bytes))
	}
	clear(o.buffers)
	clear(o.kernels)
	return err
}

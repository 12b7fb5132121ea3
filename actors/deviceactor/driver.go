package deviceactor

import (
	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/lockrank"
)

// driver is the backend with its optional parts. Every call passes through here, where the lock order is checked.
type driver struct {
	storage   device.Storage
	abilities device.Abilities
	// These are nil if the backend lacks them.
	compute   device.Compute
	lanes     device.LanePoller
	remapper  device.Remapper
	progress  <-chan struct{}
	simulated core.Simulated
}

func newDriver(backend device.Storage, abilities device.Abilities) driver {
	d := driver{storage: backend, abilities: abilities}
	d.compute, _ = backend.(device.Compute)
	d.simulated, _ = backend.(core.Simulated)
	if abilities.Lanes > 1 {
		d.lanes, _ = backend.(device.LanePoller)
	}
	if abilities.Remaps {
		d.remapper, _ = backend.(device.Remapper)
	}
	if signaler, ok := backend.(device.Signaler); ok {
		d.progress = signaler.Progress()
	}
	return d
}

func (d *driver) now() core.Instant {
	if d.simulated != nil {
		return d.simulated.SimulatedTime()
	}
	return core.Now()
}

// shared reports whether other code uses the device too.
func (d *driver) shared() bool { return d.abilities.Shared != nil && d.abilities.Shared() }

func (d *driver) Create(kind device.Kind, size int64) (device.Buffer, error) {
	lockrank.BeforeDriverCall()
	return d.storage.Create(kind, size)
}

func (d *driver) Destroy(b device.Buffer) {
	lockrank.BeforeDriverCall()
	d.storage.Destroy(b)
}

func (d *driver) Map(b device.Buffer) ([]byte, error) {
	lockrank.BeforeDriverCall()
	return d.storage.Map(b)
}

func (d *driver) remap(b device.Buffer, size int64) error {
	lockrank.BeforeDriverCall()
	return d.remapper.Remap(b, size)
}

func (d *driver) submit(b device.Batch) ([]device.Failure, error) {
	lockrank.BeforeDriverCall()
	return d.storage.Submit(b)
}

func (d *driver) poll(lane int) (device.Fence, []device.Failure, error) {
	lockrank.BeforeDriverCall()
	if d.lanes != nil {
		return d.lanes.PollLane(lane)
	}
	return d.storage.Poll()
}

func (d *driver) compile(source device.Source) (device.Kernel, []device.Param, error) {
	lockrank.BeforeDriverCall()
	return d.compute.Compile(source)
}

func (d *driver) destroyKernel(k device.Kernel) {
	lockrank.BeforeDriverCall()
	d.compute.DestroyKernel(k)
}

func (d *driver) close() error {
	lockrank.BeforeDriverCall()
	return d.storage.Close()
}

// Package simdevice is a deterministic backend for simulations. It has no goroutine and no clock: commands run
// inside Poll and PollLane, a seeded number at a time, and lanes interleave in a seeded order. It does not check its
// caller but punishes it: whoever reads new memory, reuses staging too soon, destroys a buffer too soon or leaves a
// batch out of Needs gets wrong bytes.
package simdevice

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math/rand/v2"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/null"
)

// Poison is every byte of a destroyed buffer.
const Poison = 0xdd

// Options configure a [Backend].
type Options struct {
	// Seed decides the contents of new buffers, the pace of the work and the order of the lanes.
	Seed uint64
	// Limits has a default for each field left 0: wgpu's alignments, and buffers of at most 1 MiB.
	Limits device.Limits
	// Capacity, if positive, bounds the bytes of all Main buffers together.
	Capacity int64
	// Lanes is the number of lanes, 1 by default.
	Lanes int
}

// Backend implements [device.Storage], [device.Compute], [device.Declarer] and [device.LanePoller]. Kernels get their
// storage arguments rounded up to BindGranule, as shaders do.
type Backend struct {
	limits device.Limits
	// ledger numbers buffers and kernels, enforces the limits on memory and reads parameters from WGSL.
	ledger  *null.Backend
	garbage *rand.Rand
	objects objects
	// destroyed is in the order of destruction.
	destroyed []destroyedBuffer

	lanes []lane
	// serial counts the batches ever submitted, on all lanes together.
	serial uint64
	// steps counts what is left on all lanes: each command, and the end of each batch.
	steps    int
	schedule schedule
}

// destroyedBuffer stays, poisoned, until every batch that was submitted before its destruction has finished.
type destroyedBuffer struct {
	id device.Buffer
	// newest is the serial number of the last of those batches.
	newest uint64
}

type buffer struct {
	kind  device.Kind
	bytes []byte
}

type objects struct {
	buffers map[device.Buffer]buffer
	kernels map[device.Kernel]device.HostFunc
}

// New returns an empty backend.
func New(options Options) *Backend {
	l := options.Limits
	l.Alignment = cmp.Or(l.Alignment, 256)
	l.MaxBuffer = cmp.Or(l.MaxBuffer, 1<<20)
	l.BindAlignment = cmp.Or(l.BindAlignment, min(32, l.Alignment))
	l.BindGranule = cmp.Or(l.BindGranule, 4)
	l.MaxBinding = cmp.Or(l.MaxBinding, l.MaxBuffer)
	l.UniformAlignment = cmp.Or(l.UniformAlignment, 64)
	l.MaxUniform = cmp.Or(l.MaxUniform, 64<<10)
	l.MaxGrid = cmp.Or(l.MaxGrid, 65535)
	objects := objects{map[device.Buffer]buffer{}, map[device.Kernel]device.HostFunc{}}
	return &Backend{
		limits:   l,
		ledger:   null.New(null.Options{MaxBuffer: l.MaxBuffer, Capacity: options.Capacity}),
		garbage:  rand.New(rand.NewPCG(options.Seed, 1)),
		objects:  objects,
		lanes:    make([]lane, max(options.Lanes, 1)),
		schedule: newSchedule(options.Seed),
	}
}

// Info implements [device.Storage].
func (b *Backend) Info() device.Info { return device.Info{Name: "sim", Limits: b.limits} }

// Abilities implements [device.Declarer]. A Compile beside other calls would make a run depend on more than its seed,
// so it is not allowed.
func (b *Backend) Abilities() device.Abilities {
	return device.Abilities{Backend: b, Lanes: len(b.lanes)}
}

// Create makes a buffer full of garbage.
func (b *Backend) Create(kind device.Kind, size int64) (device.Buffer, error) {
	id, err := b.ledger.Create(kind, size)
	if err != nil {
		return 0, err
	}
	// The ledger has bytes only for staging.
	bytes, err := b.ledger.Map(id)
	if err != nil {
		bytes = make([]byte, size)
	}
	// Repeating a block is as confusing as fresh garbage if its length shares no factor with any alignment, and
	// much faster.
	var block [1024]byte
	for i := 0; i < min(len(block), len(bytes)); i += 8 {
		binary.LittleEndian.PutUint64(block[i:], b.garbage.Uint64())
	}
	for n := copy(bytes, block[:1021]); n < len(bytes); {
		n += copy(bytes[n:], bytes[:n])
	}
	b.objects.buffers[id] = buffer{kind, bytes}
	return id, nil
}

// Destroy poisons the buffer. Commands already queued still run on it.
func (b *Backend) Destroy(id device.Buffer) {
	b.ledger.Destroy(id)
	fill(b.Bytes(id), Poison*0x01010101)
	b.destroyed = append(b.destroyed, destroyedBuffer{id, b.serial})
	b.dropDestroyed()
}

// dropDestroyed forgets the destroyed buffers that no queued batch can name.
func (b *Backend) dropDestroyed() {
	for len(b.destroyed) > 0 && b.finishedUpTo(b.destroyed[0].newest) {
		delete(b.objects.buffers, b.destroyed[0].id)
		b.destroyed = b.destroyed[1:]
	}
}

// Map returns the buffer's own memory, whatever work is queued on it.
func (b *Backend) Map(id device.Buffer) ([]byte, error) { return b.ledger.Map(id) }

// Bytes returns any buffer's memory as it is now, or nil if there is no such buffer.
func (b *Backend) Bytes(id device.Buffer) []byte { return b.objects.buffers[id].bytes }

// Compile needs [device.Source.Host].
func (b *Backend) Compile(source device.Source) (device.Kernel, []device.Param, error) {
	if source.Host == nil {
		return 0, nil, fmt.Errorf("%w: the simulation runs only Go kernels, and Source.Host is nil", device.ErrUnsupported)
	}
	id, params, err := b.ledger.Compile(source)
	if err == nil {
		b.objects.kernels[id] = source.Host
	}
	return id, params, err
}

// DestroyKernel makes queued launches of the kernel fail.
func (b *Backend) DestroyKernel(id device.Kernel) { delete(b.objects.kernels, id) }

// Close runs what is queued and destroys everything.
func (b *Backend) Close() error {
	for i := range b.lanes {
		for len(b.lanes[i].queue) > 0 {
			b.forceStep(i)
		}
	}
	for id := range b.objects.buffers {
		b.Destroy(id)
	}
	clear(b.objects.kernels)
	return b.ledger.Close()
}

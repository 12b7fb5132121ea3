// Package simdevice is a deterministic backend for simulations. It has no goroutine and no clock: commands run
// inside Poll, a seeded number at a time. It does not check its caller but punishes it: whoever reads new memory,
// reuses staging too soon or destroys a buffer too soon gets wrong bytes.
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
	// Seed decides the contents of new buffers and the pace of the work.
	Seed uint64
	// Limits has a default for each field left 0: wgpu's alignments, and buffers of at most 1 MiB.
	Limits device.Limits
	// Capacity, if positive, bounds the bytes of all Main buffers together.
	Capacity int64
}

// Backend implements [device.Storage] and [device.Compute]. Kernels get their storage arguments rounded up to
// BindGranule, as shaders do.
type Backend struct {
	limits device.Limits
	// ledger numbers buffers and kernels, enforces the limits on memory and reads parameters from WGSL.
	ledger        *null.Backend
	garbage, pace *rand.Rand
	objects       objects

	queue []queued
	// steps counts what is left in queue: each command, and the end of each batch.
	steps     int
	idlePolls int
	done      device.Fence
}

type queued struct {
	device.Batch
	next int
	// destroyed has the buffers destroyed while this was the newest batch. They stay, poisoned, until it finishes.
	destroyed []device.Buffer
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
		limits:  l,
		ledger:  null.New(null.Options{MaxBuffer: l.MaxBuffer, Capacity: options.Capacity}),
		garbage: rand.New(rand.NewPCG(options.Seed, 1)),
		pace:    rand.New(rand.NewPCG(options.Seed, 2)),
		objects: objects,
	}
}

// Info implements [device.Storage].
func (b *Backend) Info() device.Info { return device.Info{Name: "sim", Limits: b.limits} }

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
	if n := len(b.queue); n > 0 {
		b.queue[n-1].destroyed = append(b.queue[n-1].destroyed, id)
	} else {
		delete(b.objects.buffers, id)
	}
}

// Map returns the buffer's own memory, whatever work is queued on it.
func (b *Backend) Map(id device.Buffer) ([]byte, error) { return b.ledger.Map(id) }

// Bytes returns any buffer's memory as it is now, or nil if there is no such buffer.
func (b *Backend) Bytes(id device.Buffer) []byte { return b.objects.buffers[id].bytes }

// Submit only queues the batch.
func (b *Backend) Submit(batch device.Batch) ([]device.Failure, error) {
	b.queue = append(b.queue, queued{Batch: batch})
	b.steps += len(batch.Commands) + 1
	return nil, nil
}

// Poll runs anything from none to all of the queued commands, but never nothing four times in a row.
func (b *Backend) Poll() (device.Fence, []device.Failure, error) {
	const maxIdlePolls = 3
	if b.steps == 0 {
		return b.done, nil, nil
	}
	if b.idlePolls < maxIdlePolls && b.pace.IntN(4) == 0 {
		b.idlePolls++
		return b.done, nil, nil
	}
	b.idlePolls = 0
	failures := b.run(1 + b.pace.IntN(b.steps))
	return b.done, failures, nil
}

func (b *Backend) run(steps int) (failures []device.Failure) {
	for range steps {
		b.steps--
		head := &b.queue[0]
		if i := head.next; i < len(head.Commands) {
			head.next++
			if err := b.execute(&head.Commands[i]); err != nil {
				failures = append(failures, device.Failure{Fence: head.Fence, Index: i, Err: err})
			}
			continue
		}
		for _, id := range head.destroyed {
			delete(b.objects.buffers, id)
		}
		b.done = head.Fence
		*head, b.queue = queued{}, b.queue[1:]
	}
	return failures
}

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
	b.run(b.steps)
	for id := range b.objects.buffers {
		b.Destroy(id)
	}
	clear(b.objects.kernels)
	return b.ledger.Close()
}

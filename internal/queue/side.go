package queue

import (
	"errors"
	"fmt"
	"slices"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/core"
)

const (
	// ChunkSize is the most that one staging buffer carries.
	ChunkSize = 4 << 20
	// SmallWrite is the most that a write carries inside its batch.
	SmallWrite = 32 << 10

	inlineSize = 2 * core.MaxUniforms
	minSlot    = 4 << 10
	maxSlots   = 256 // of each staging pool
	copyUnit   = 4   // copies in multiples of this are the fast kind on every backend
)

// side is the memory outside the budget. With one ordered queue, one uniform buffer and one scratch buffer serve
// all batches: each batch fills them before it uses them.
type side struct {
	inline, upload, download stagingPool
	uniform, scratch         shared
	carried                  int // slots that transfers have
	lent                     int // those of them whose bytes a caller is using without the turn
	peakStaging, peakUniform int64
}

func newSide() side {
	return side{
		inline:   stagingPool{kind: device.Upload, limit: maxInFlight * inlineSize},
		upload:   stagingPool{kind: device.Upload, limit: 6 * ChunkSize},
		download: stagingPool{kind: device.Download, limit: 8 * ChunkSize},
	}
}

func (s *side) describeSide() (staging, uniform core.SideReport) {
	staging.Reserved = s.inline.reserved + s.upload.reserved + s.download.reserved + s.scratch.size
	staging.Limit = s.inline.limit + s.upload.limit + s.download.limit + core.MaxBounce
	s.peakStaging, s.peakUniform = max(s.peakStaging, staging.Reserved), max(s.peakUniform, s.uniform.size)
	staging.Peak = s.peakStaging
	return staging, core.SideReport{Reserved: s.uniform.size, Peak: s.peakUniform, Limit: inlineSize}
}

// shared is a buffer that any batch may name.
type shared struct {
	buffer       device.Buffer
	size, wanted int64
	lastUse      device.Fence
	idle         bool // unused since the last periodic cleanup
}

// slot is a staging buffer.
type slot struct {
	shared
	bytes []byte // while mapped
}

type stagingPool struct {
	kind            device.Kind
	limit, reserved int64
	slots           int
	free            []*slot // each is usable once its last use has finished
}

func (p *stagingPool) giveBack(s *slot, lastUse device.Fence) {
	s.bytes, s.lastUse = nil, lastUse
	p.free = append(p.free, s)
}

// take returns a slot of at least size bytes. Sizes come in powers of 4, so that slots are reused.
func (q *Queue) take(p *stagingPool, size int64) (*slot, error) {
	class := int64(minSlot)
	for class < size {
		class *= 4
	}
	if at := slices.IndexFunc(p.free, func(s *slot) bool { return s.size == class && q.Finished(s.lastUse) }); at >= 0 {
		s := p.free[at]
		p.free, s.idle = slices.Delete(p.free, at, at+1), false
		return s, nil
	}
	full := func() bool { return p.reserved+class > p.limit || p.slots == maxSlots }
	if q.trimPool(p, func(*slot) bool { return full() }); full() {
		return nil, ErrBlocked
	}
	buffer, err := q.backend.Create(p.kind, class)
	if errors.Is(err, device.ErrOutOfMemory) && p.slots > 0 {
		// The device is full: make do with the slots that there are, or trade them for one that fits.
		if q.trimPool(p, func(*slot) bool { return true }); p.slots > 0 {
			return nil, ErrBlocked
		}
		buffer, err = q.backend.Create(p.kind, class)
	}
	if err != nil {
		return nil, q.cannotCreate("staging memory", class, err)
	}
	p.reserved += class
	p.slots++
	q.describeSide()
	return &slot{shared: shared{buffer: buffer, size: class}}, nil
}

// mapSlot gets a slot's bytes. A slot that cannot be mapped is destroyed.
func (q *Queue) mapSlot(p *stagingPool, s *slot) (err error) {
	if s.bytes, err = q.backend.Map(s.buffer); err != nil {
		q.destroySlot(p, s)
		return q.refused(fmt.Errorf("tarn: cannot map staging memory: %w", err))
	}
	return nil
}

func (q *Queue) takeMapped(p *stagingPool, size int64) (*slot, error) {
	s, err := q.take(p, size)
	if err == nil {
		err = q.mapSlot(p, s)
	}
	if err != nil {
		return nil, err
	}
	return s, nil
}

func (q *Queue) destroySlot(p *stagingPool, s *slot) {
	q.backend.Destroy(s.buffer)
	p.reserved -= s.size
	p.slots--
	q.Wake()
}

func (q *Queue) trimPool(p *stagingPool, unwanted func(*slot) bool) {
	p.free = slices.DeleteFunc(p.free, func(s *slot) bool {
		if !q.Finished(s.lastUse) || !unwanted(s) {
			return false
		}
		q.destroySlot(p, s)
		return true
	})
}

// ensure makes a shared buffer at least size bytes.
func (q *Queue) ensure(s *shared, kind device.Kind, size int64) error {
	// While one launch waits for the buffer to grow all do, or the others would keep it busy for ever.
	size = max(size, s.wanted)
	if s.idle, s.wanted = false, size; s.size >= size {
		return nil
	}
	if !q.Finished(s.lastUse) {
		return ErrBlocked
	}
	q.destroyShared(s)
	buffer, err := q.backend.Create(kind, size)
	if err != nil {
		return q.cannotCreate("memory for a launch's arguments", size, err)
	}
	*s = shared{buffer: buffer, size: size}
	q.describeSide()
	return nil
}

func (q *Queue) destroyShared(s *shared) {
	if s.buffer != 0 {
		q.backend.Destroy(s.buffer)
	}
	*s = shared{}
}

// Trim destroys the staging and uniform buffers that nothing uses.
func (q *Queue) Trim(kind core.Cleanup) {
	if q.lost {
		return
	}
	unwanted := func(s *shared) bool {
		was := s.idle
		s.idle = true
		return was || kind == core.Explicit
	}
	for _, p := range []*stagingPool{&q.inline, &q.upload, &q.download} {
		q.trimPool(p, func(s *slot) bool { return unwanted(&s.shared) })
	}
	for _, s := range []*shared{&q.uniform, &q.scratch} {
		if q.Finished(s.lastUse) && unwanted(s) {
			q.destroyShared(s)
		}
	}
}

// reserveInline makes sure that the open batch can carry size more bytes.
func (q *Queue) reserveInline(size int64) (err error) {
	if b := q.open; b.uniforms+b.written+size > inlineSize {
		q.Flush()
	}
	if q.open.inline == nil {
		if q.open.inline, err = q.takeMapped(&q.inline, inlineSize); err == nil {
			q.open.forced = true // so that the slot always comes back
		}
	}
	return err
}

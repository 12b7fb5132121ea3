package staging

import (
	"errors"
	"fmt"
	"slices"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/core"
)

const (
	minSlot = 4 << 10
	// attempts is how often a slot is asked for. A slot that cannot be had fails work that was already accepted.
	attempts = 3
	// noLane takes upload slots, which no batch is waiting for.
	noLane = -1
)

// Slot is a staging buffer with a count of references.
type Slot struct {
	Buffer device.Buffer
	Size   int64
	// Bytes is the buffer's memory while it is mapped.
	Bytes []byte
	pool  *pool

	// The memory's lock guards these. A slot that is not reusable is destroyed when it comes back.
	refs, lane int
	reusable   bool
	// idle is set if it has gone unused since the last periodic cleanup. The device actor's turn guards it.
	idle bool
}

func (s *Slot) size() int64 {
	if s == nil {
		return 0
	}
	return s.Size
}

// Ref adds a reference to a slot that has one.
func (s *Slot) Ref() {
	m := s.pool.memory
	m.mu.Lock()
	defer m.mu.Unlock()
	s.refs++
}

// Unref drops a reference, unless s is nil. No unfinished batch may name a slot that has none.
func (s *Slot) Unref() {
	if s == nil {
		return
	}
	p, m := s.pool, s.pool.memory
	m.mu.Lock()
	defer m.mu.Unlock()
	s.refs--
	if s.refs > 0 {
		return
	}
	s.Bytes = nil
	p.taken--
	if s.lane != noLane {
		p.inUse[s.lane]--
	}
	if s.reusable {
		p.free = append(p.free, s)
	} else {
		m.unwanted = append(m.unwanted, s)
	}
}

// Map fills in Bytes. The caller has the device actor's turn.
func (s *Slot) Map() (err error) {
	m := s.pool.memory
	s.Bytes, err = m.driver.Map(s.Buffer)
	if err == nil {
		return nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	s.reusable = false
	return fmt.Errorf("tarn: cannot map staging memory: %w", err)
}

// pool has the slots of one purpose. The memory's lock guards it.
type pool struct {
	memory          *Memory
	what            string
	kind            device.Kind
	limit, reserved int64
	free            []*Slot
	// taken counts the slots that have references, and inUse those of each lane.
	taken int
	inUse []int
}

// classOf returns the size of the slot for so many bytes, or 0 for none. Sizes come in powers of 4, so that slots are
// reused.
func classOf(size int64) (class int64) {
	for class < size {
		class = max(4*class, minSlot)
	}
	return class
}

// take returns a slot of at least size bytes, mapped if it is for uploading or spilling.
func (p *pool) take(lane int, size int64) (s *Slot, err error) {
	class := classOf(size)
	for range attempts {
		s, err = p.takeOnce(lane, class)
		if err == nil && (p.kind == device.Upload || p.kind == device.Spill) {
			err = s.Map()
		}
		if err == nil {
			return s, nil
		}
		s.Unref()
		if errors.Is(err, ErrFull) || errors.Is(err, device.ErrLost) {
			break
		}
	}
	return nil, err
}

func (p *pool) takeOnce(lane int, class int64) (*Slot, error) {
	if s := p.reuse(lane, class); s != nil {
		return s, nil
	}
	if !p.makeRoom(lane, class) {
		return nil, ErrFull
	}
	s, err := p.create(lane, class, true)
	if !errors.Is(err, device.ErrOutOfMemory) {
		return s, err
	}
	// The device is full: wait for the slots in use, or else trade the free ones for one that fits.
	m := p.memory
	m.mu.Lock()
	wait := p.taken > 0
	m.mu.Unlock()
	if wait {
		return nil, ErrFull
	}
	p.discard(func(*Slot) bool { return true })
	return nil, err
}

func (p *pool) reuse(lane int, class int64) *Slot {
	p.memory.mu.Lock()
	defer p.memory.mu.Unlock()
	best := -1
	for at, s := range slices.Backward(p.free) {
		if s.Size == class {
			best = at
			break
		}
		// Only the largest inline slot is sure to exist.
		if s.Size > class && p == &p.memory.inline {
			best = at
		}
	}
	if best < 0 {
		return nil
	}
	s := p.free[best]
	p.free = slices.Delete(p.free, best, best+1)
	p.lend(s, lane)
	return s
}

func (p *pool) lend(s *Slot, lane int) {
	s.refs, s.lane, s.idle = 1, lane, false
	p.taken++
	if lane != noLane {
		p.inUse[lane]++
	}
}

// makeRoom destroys free slots of other sizes until a new one is within the limit. A lane that has no slot may pass
// the limit, or a stuck kernel on another lane could keep it waiting.
func (p *pool) makeRoom(lane int, class int64) bool {
	m := p.memory
	m.DestroyUnwanted()
	m.mu.Lock()
	excess := p.reserved + class - p.limit
	entitled := lane != noLane && p.inUse[lane] == 0
	m.mu.Unlock()
	p.discard(func(s *Slot) bool {
		if excess <= 0 {
			return false
		}
		excess -= s.Size
		return true
	})
	return excess <= 0 || entitled
}

// discard destroys the free slots that are unwanted.
func (p *pool) discard(unwanted func(*Slot) bool) {
	m := p.memory
	m.mu.Lock()
	p.free = slices.DeleteFunc(p.free, func(s *Slot) bool {
		if !unwanted(s) {
			return false
		}
		m.unwanted = append(m.unwanted, s)
		return true
	})
	m.mu.Unlock()
	m.DestroyUnwanted()
}

func (p *pool) create(lane int, size int64, reusable bool) (*Slot, error) {
	m := p.memory
	buffer, err := m.driver.Create(p.kind, size)
	if err != nil {
		return nil, fmt.Errorf("tarn: cannot create %s of %s: %w", core.Bytes(size), p.what, err)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	s := &Slot{Buffer: buffer, Size: size, pool: p, reusable: reusable}
	p.lend(s, lane)
	p.reserved += size
	m.peakStaging, m.peakUniform = max(m.peakStaging, m.stagingBytes()), max(m.peakUniform, m.uniform.reserved)
	return s, nil
}

// share returns a new reference to a lane's buffer, after replacing it if it has fewer than size bytes. The old one
// goes when its batches have finished, so nobody waits.
func (p *pool) share(current **Slot, size int64) (*Slot, error) {
	var err error
	for try := 0; (*current).size() < size; try++ {
		if try == attempts || errors.Is(err, device.ErrLost) {
			return nil, err
		}
		var larger *Slot
		larger, err = p.create(noLane, size, false)
		if err == nil {
			(*current).Unref()
			*current = larger
			p.memory.DestroyUnwanted()
		}
	}
	(*current).idle = false
	(*current).Ref()
	return *current, nil
}

// Package staging is the device memory outside the budget: the buffers through which bytes go up and down, and each
// lane's uniform and scratch buffer.
//
// A batch gets its staging only when it is submitted. So work that is held back takes none, and a flood cannot use up
// what an urgent stream needs. The one exception is the upload slot of a large write, whose caller needs it at once.
package staging

import (
	"errors"
	"math"
	"math/bits"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/lockrank"
)

const (
	// ChunkSize is the most that one upload or download slot carries.
	ChunkSize = 4 << 20
	// InlineSize is the most that a batch carries in uniforms and small writes, and the size of a uniform buffer.
	InlineSize = 2 * core.MaxUniforms
	// SmallWrite is the most that a write carries inside its batch.
	SmallWrite = 32 << 10
	// CopyUnit is the multiple in which copies are the fast kind on every backend.
	CopyUnit = 4
)

// ErrFull means that the slots are all in use. One will come back without any more being submitted.
var ErrFull = errors.New("staging: every slot is in use")

// Driver is the part of a backend that staging calls.
type Driver interface {
	Create(kind device.Kind, size int64) (device.Buffer, error)
	Destroy(device.Buffer)
	Map(device.Buffer) ([]byte, error)
}

// Need counts the bytes of each memory that an operation or a batch takes. Inline includes Uniform.
type Need struct{ Inline, Uniform, Scratch, Download int64 }

// Add returns the need of a batch that has both. Its launches run one after another, and so share the scratch.
func (n Need) Add(m Need) Need {
	return Need{n.Inline + m.Inline, n.Uniform + m.Uniform, max(n.Scratch, m.Scratch), n.Download + m.Download}
}

// SharesSlot reports whether a batch that reads so many bytes can read more without needing a larger slot than one of
// its reads was prepared for.
func SharesSlot(bytes, more int64) bool { return bytes+more <= max(classOf(bytes), classOf(more)) }

// Covers reports whether n has at least as much as m of each.
func (n Need) Covers(m Need) bool {
	return n.Inline >= m.Inline && n.Uniform >= m.Uniform && n.Scratch >= m.Scratch && n.Download >= m.Download
}

// Binding is the staging of one batch. It has a reference to each slot that is not nil. Inline is mapped.
type Binding struct{ Inline, Uniform, Scratch, Download *Slot }

// Has returns what the binding offers.
func (b *Binding) Has() Need {
	return Need{b.Inline.size(), b.Uniform.size(), b.Scratch.size(), b.Download.size()}
}

// Release gives the slots back, once the batch has finished.
func (b *Binding) Release() {
	for _, s := range [...]*Slot{b.Inline, b.Uniform, b.Scratch, b.Download} {
		s.Unref()
	}
	*b = Binding{}
}

// Memory is all of a service's staging. The device actor's turn is needed for its methods, except Describe, since
// they call the driver. Slots may be given back from anywhere.
type Memory struct {
	driver    Driver
	maxBuffer int64
	lanes     []laneSlots // is guarded by the device actor's turn

	// mu guards the pools, the slots' counts and the rest. It is never held across a driver call.
	mu                       lockrank.Mutex
	inline, upload, download pool
	uniform, scratch, spill  pool
	unwanted                 []*Slot // wait to be destroyed
	peakStaging, peakUniform int64
}

// laneSlots are the buffers that all of a lane's batches use in turn. The lane has a reference to each.
type laneSlots struct{ uniform, scratch *Slot }

// New returns a memory that has no buffers yet.
func New(driver Driver, limits *device.Limits, lanes int) *Memory {
	m := &Memory{driver: driver, maxBuffer: limits.MaxBuffer &^ (CopyUnit - 1), lanes: make([]laneSlots, lanes)}
	m.mu.Rank = lockrank.Staging
	newPool := func(what string, kind device.Kind, limit int64) pool {
		return pool{memory: m, what: what, kind: kind, limit: limit, inUse: make([]int, lanes)}
	}
	const transfers, arguments = "staging memory", "memory for a launch's arguments"
	m.inline = newPool(transfers, device.Upload, 32*InlineSize)
	m.upload = newPool(transfers, device.Upload, 6*ChunkSize)
	m.download = newPool(transfers, device.Download, 8*ChunkSize)
	m.spill = newPool("memory for spilling", device.Spill, math.MaxInt64) // the spill budget bounds it, but for rounding
	m.uniform, m.scratch = newPool(arguments, device.Uniform, 0), newPool(arguments, device.Main, 0)
	return m
}

// Bind returns the slots for a need. With [ErrFull] it returns none, and may be called again once something has come
// back. With any other error it returns all that could be had.
func (m *Memory) Bind(lane int, need Need) (b Binding, err error) {
	var errs [4]error
	if need.Inline > 0 {
		b.Inline, errs[0] = m.inline.take(lane, need.Inline)
	}
	if need.Download > 0 {
		b.Download, errs[1] = m.download.take(lane, need.Download)
	}
	if need.Uniform > 0 {
		b.Uniform, errs[2] = m.uniform.share(&m.lanes[lane].uniform, InlineSize)
	}
	if need.Scratch > 0 {
		size := min(scratchFor(need.Scratch), m.maxBuffer)
		b.Scratch, errs[3] = m.scratch.share(&m.lanes[lane].scratch, size)
	}
	err = errors.Join(errs[:]...)
	if errors.Is(err, ErrFull) {
		b.Release()
	}
	return b, err
}

// Prepared is the staging that has been created for a lane, which it can be expected to get again.
type Prepared struct {
	// download is a set: each size of slot is a power of 2, and so one bit.
	download        int64
	inline, uniform bool
	// Scratch is the size of the scratch buffer.
	Scratch int64
}

// Covers reports whether a need would take nothing new.
func (p *Prepared) Covers(n Need) bool {
	return (n.Inline == 0 || p.inline) && (n.Download == 0 || p.download&classOf(n.Download) != 0) &&
		(n.Uniform == 0 || p.uniform) && n.Scratch <= p.Scratch
}

// Add takes in a need that [Memory.Prepare] has met.
func (p *Prepared) Add(n Need) {
	p.inline, p.download = p.inline || n.Inline > 0, p.download|classOf(n.Download)
	p.uniform, p.Scratch = p.uniform || n.Uniform > 0, max(p.Scratch, scratchFor(n.Scratch))
}

// Trimmed takes in a [Memory.Trim].
func (p *Prepared) Trimmed(busy bool) {
	p.inline, p.download = false, 0
	if !busy {
		*p = Prepared{}
	}
}

// scratchFor doubles, so that a scratch buffer is seldom outgrown.
func scratchFor(size int64) int64 {
	if size == 0 {
		return 0
	}
	return max(int64(1)<<bits.Len64(uint64(size-1)), InlineSize)
}

// Prepare creates what a need will take, so that a refusal is known before the operation is accepted.
func (m *Memory) Prepare(lane int, need Need) error {
	if need.Inline > 0 {
		need.Inline = InlineSize // which any batch can make do with
	}
	b, err := m.Bind(lane, need)
	b.Release()
	if !errors.Is(err, ErrFull) {
		return err
	}
	// A full pool has slots that will come back, but says nothing of the lane's own buffers.
	return m.Prepare(lane, Need{Uniform: need.Uniform, Scratch: need.Scratch})
}

// TakeUpload returns a mapped slot for a chunk of a large write.
func (m *Memory) TakeUpload(size int64) (*Slot, error) { return m.upload.take(noLane, size) }

// TakeSpill returns a mapped slot for a chunk of a spilled buffer. Reports count those as spilled bytes, not as staging.
func (m *Memory) TakeSpill(size int64) (*Slot, error) { return m.spill.take(noLane, size) }

// Trim destroys the buffers that nothing uses. It spares the uniform and scratch buffers of the lanes in busy.
func (m *Memory) Trim(kind core.Cleanup, busy []bool) {
	unwanted := func(s *Slot) bool {
		was := s.idle
		s.idle = true
		return was || kind == core.Explicit
	}
	for _, p := range []*pool{&m.inline, &m.upload, &m.download, &m.spill} {
		p.discard(unwanted)
	}
	for i := range m.lanes {
		for _, s := range []**Slot{&m.lanes[i].uniform, &m.lanes[i].scratch} {
			if *s != nil && !busy[i] && unwanted(*s) {
				(*s).Unref()
				*s = nil
			}
		}
	}
	m.DestroyUnwanted()
}

// DestroyUnwanted destroys the buffers that were outgrown or could not be mapped, and have since come back.
func (m *Memory) DestroyUnwanted() {
	m.mu.Lock()
	unwanted := m.unwanted
	m.unwanted = nil
	for _, s := range unwanted {
		s.pool.reserved -= s.Size
	}
	m.mu.Unlock()
	for _, s := range unwanted {
		m.driver.Destroy(s.Buffer)
	}
}

// Describe reports staging memory, and then uniform memory.
func (m *Memory) Describe() (staging, uniform core.StagingReport) {
	m.mu.Lock()
	defer m.mu.Unlock()
	lanes := int64(len(m.lanes))
	// A lane may take one slot of each pool past the limit, and a scratch buffer stays beside the one that outgrew it.
	limit := m.inline.limit + m.upload.limit + m.download.limit + (lanes-1)*(InlineSize+ChunkSize) + lanes*2*core.MaxScratch
	return core.StagingReport{Reserved: m.stagingBytes(), Peak: m.peakStaging, Limit: limit},
		core.StagingReport{Reserved: m.uniform.reserved, Peak: m.peakUniform, Limit: lanes * InlineSize}
}

func (m *Memory) stagingBytes() int64 {
	return m.inline.reserved + m.upload.reserved + m.download.reserved + m.scratch.reserved
}

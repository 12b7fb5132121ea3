package core

// The engine reports in these types. Package tarn declares the public ones, which say what each field means.

// Usage counts memory.
type Usage struct{ Buffers, Live, Padding, Pinned, Reserved, Spilled int64 }

// Add adds v to u.
func (u *Usage) Add(v Usage) {
	u.Buffers += v.Buffers
	u.Live += v.Live
	u.Padding += v.Padding
	u.Pinned += v.Pinned
	u.Reserved += v.Reserved
	u.Spilled += v.Spilled
}

// Report describes a service.
type Report struct {
	Budget, SpillBudget  int64
	Usage                Usage
	Staging, Uniform     StagingReport
	Totals               Totals
	Failures, Unfinished int
	Plan                 PlanReport
	Streams              []StreamReport
}

// StagingReport describes staging or uniform memory.
type StagingReport struct{ Reserved, Peak, Limit int64 }

// Totals count from the service's start.
type Totals struct {
	PeakReserved, PagesCreated, BytesCreated, Moves, BytesMoved int64
	Launches, Submits, Failed, Skipped                          int64
	CreateNanos, MoveNanos, BytesSpilled                        int64
}

// PlanReport says how closely a program follows a plan.
type PlanReport struct{ Reserved, Hits, Mismatched, Occupied int64 }

// StreamReport describes a stream.
type StreamReport struct {
	Name, Account string
	Priority      int8
	Closed        bool
	Queued        int
	Usage         Usage
	Pools         []PoolReport
}

// PoolReport describes a pool.
type PoolReport struct {
	Kind                                  string
	PageSize, MaxAlloc, Cap, LargestAlloc int64
	Usage                                 Usage
	PeakPages                             int
	Pages                                 []PageReport
}

// PageReport describes a page.
type PageReport struct {
	ID           uint64
	Size         int64
	Lazy, Pinned bool
	Blocks       []Block
}

// Block is a slice of a page.
type Block struct {
	Size int64
	Free bool
}

// Detail says how much a pool's report holds.
type Detail uint8

// The details.
const (
	Summary Detail = iota // no pages
	Full
)

// Describe returns the report of a page. Whether it is lazy is for residency to fill in.
func (p *Page) Describe(blocks []Block) PageReport {
	return PageReport{ID: p.ID, Size: p.Size, Pinned: p.Pins.Load() > 0, Blocks: blocks}
}

// Meter keeps a pool's counters.
type Meter struct {
	Buffers, Live, Used, Reserved, Largest int64
	Pages, PeakPages                       int
}

// Place counts an allocation of size bytes in a slice of used bytes.
func (m *Meter) Place(size, used int64) {
	m.Buffers++
	m.Live += size
	m.Used += used
	m.Largest = max(m.Largest, size)
}

// Vacate undoes Place.
func (m *Meter) Vacate(size, used int64) {
	m.Buffers--
	m.Live -= size
	m.Used -= used
}

// AddPage counts a page.
func (m *Meter) AddPage(p *Page) {
	m.Reserved += p.Size
	m.Pages++
	m.PeakPages = max(m.PeakPages, m.Pages)
}

// RemovePage undoes AddPage.
func (m *Meter) RemovePage(p *Page) {
	m.Reserved -= p.Size
	m.Pages--
}

// Report starts a pool's report.
func (m *Meter) Report(kind string) PoolReport {
	return PoolReport{
		Kind: kind, PeakPages: m.PeakPages, LargestAlloc: m.Largest,
		Usage: Usage{Buffers: m.Buffers, Live: m.Live, Padding: m.Used - m.Live, Reserved: m.Reserved},
	}
}

package tarn

// Usage counts memory. Usages add up across pools and streams.
type Usage struct {
	// Buffers is the number of live allocations.
	Buffers int64 `json:"buffers"`
	// Live is their bytes, as requested.
	Live int64 `json:"live"`
	// Padding is what aligning them adds.
	Padding int64 `json:"padding"`
	// Pinned is the part of Live that pins and graphs hold in place. Pools do not count it.
	Pinned int64 `json:"pinned"`
	// Reserved is the bytes of all pages, lazy ones included.
	Reserved int64 `json:"reserved"`
	// Spilled is the part of Live that is in host memory. Pools do not count it.
	Spilled int64 `json:"spilled,omitzero"`
}

// Free returns the reserved bytes that no allocation takes.
func (u Usage) Free() int64 { return max(u.Reserved-(u.Live-u.Spilled)-u.Padding, 0) }

// Report describes a service. Its parts are read one after another, so under load they may not add up exactly.
type Report struct {
	Device string `json:"device"`
	// Budget and SpillBudget are 0 if there is none.
	Budget      int64 `json:"budget"`
	SpillBudget int64 `json:"spill_budget"`
	// Usage is main memory's. Its Reserved includes a plan's pages, and pages that wait for the GPU to be destroyed.
	Usage Usage `json:"usage"`
	// Staging carries transfers, and Uniform the launches' uniforms. Neither counts against the budget.
	Staging SideReport `json:"staging"`
	Uniform SideReport `json:"uniform"`
	Totals  Totals     `json:"totals"`
	// Failures is the number of failures that still taint a buffer.
	Failures int `json:"failures"`
	// Unfinished is the number of commands that the device has yet to finish.
	Unfinished int `json:"unfinished"`
	// Plan covers the plan in use or, if there is none, the last one.
	Plan    PlanReport     `json:"plan"`
	Streams []StreamReport `json:"streams"`
}

// SideReport describes staging or uniform memory, in bytes.
type SideReport struct {
	Reserved int64 `json:"reserved"`
	Peak     int64 `json:"peak"`
	Limit    int64 `json:"limit"`
}

// Totals count from the service's start. Pages are main memory's.
type Totals struct {
	PeakReserved int64 `json:"peak_reserved"`
	PagesCreated int64 `json:"pages_created"`
	BytesCreated int64 `json:"bytes_created"`
	Moves        int64 `json:"moves"`
	BytesMoved   int64 `json:"bytes_moved"`
	Launches     int64 `json:"launches"`
	Submits      int64 `json:"submits"`
	// Failed operations are root causes, and Skipped ones depended on them.
	Failed  int64 `json:"failed"`
	Skipped int64 `json:"skipped"`
	// CreateNanos and MoveNanos are the time spent in the backend creating pages and submitting moves.
	CreateNanos int64 `json:"create_ns"`
	MoveNanos   int64 `json:"move_ns"`
	// BytesSpilled have gone to host memory, to stay or on their way to another page.
	BytesSpilled int64 `json:"bytes_spilled"`
}

// PlanReport says how closely a program follows a plan.
type PlanReport struct {
	// Reserved is the bytes of the plan's pages.
	Reserved int64 `json:"reserved"`
	// Hits went to their planned slots. The others fell back to the dynamic pools: Mismatched ones were not the size
	// that the plan expected, and Occupied ones found a live buffer in their slot.
	Hits       int64 `json:"hits"`
	Mismatched int64 `json:"mismatched"`
	Occupied   int64 `json:"occupied"`
}

// StreamReport describes a stream. A closed stream is reported while it has memory.
type StreamReport struct {
	Name string `json:"name"`
	// Account is empty if the stream has none.
	Account  string   `json:"account,omitzero"`
	Priority Priority `json:"priority,omitzero"`
	Closed   bool     `json:"closed"`
	// Queued is the number of messages that wait for the stream.
	Queued int   `json:"queued"`
	Usage  Usage `json:"usage"`
	// Pools lists the dynamic pools in routing order, outdated ones last, then the persistent and dedicated ones.
	Pools []PoolReport `json:"pools"`
}

// PoolReport describes a pool.
type PoolReport struct {
	// Kind is "adaptive", "sliced", "outdated", "exclusive", "direct", "persistent" or "dedicated".
	Kind string `json:"kind"`
	// PageSize is 0 unless all pages have one size. MaxAlloc and Cap are 0 where there is no such limit.
	PageSize int64 `json:"page_size"`
	MaxAlloc int64 `json:"max_alloc"`
	Cap      int64 `json:"cap"`
	Usage    Usage `json:"usage"`
	// PeakPages is the most pages that it has had, and LargestAlloc the largest request that it has served.
	PeakPages    int          `json:"peak_pages"`
	LargestAlloc int64        `json:"largest_alloc"`
	Pages        []PageReport `json:"pages"`
}

// PageReport describes a page.
type PageReport struct {
	ID   uint64 `json:"id"`
	Size int64  `json:"size"`
	// Lazy is set while the page has no device buffer.
	Lazy   bool `json:"lazy"`
	Pinned bool `json:"pinned"`
	// Blocks cover the page in order of offset.
	Blocks []Block `json:"blocks"`
}

// Block is a slice of a page, with its padding.
type Block struct {
	Size int64 `json:"size"`
	Free bool  `json:"free"`
}

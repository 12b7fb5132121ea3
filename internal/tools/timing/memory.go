package timing

import "github.com/tarn/tarn/internal/core"

// memory follows the bytes that a report would give.
type memory struct {
	bytes struct{ live, reserved, spilled int64 }
	// These have the pages that are lazy, and the buffers that are in host memory.
	lazy, spilled map[uint64]bool
}

func newMemory() memory { return memory{lazy: map[uint64]bool{}, spilled: map[uint64]bool{}} }

func (m *memory) follow(e core.Event) {
	switch e.Kind {
	case core.PageReserved:
		m.bytes.reserved += e.Size
		m.lazy[e.Page] = true
	case core.PageCreated:
		if !m.lazy[e.Page] {
			m.bytes.reserved += e.Size
		}
		delete(m.lazy, e.Page)
	case core.PageDestroyed, core.PageDropped:
		m.bytes.reserved -= e.Size
		delete(m.lazy, e.Page)
	case core.BufferAllocated:
		m.bytes.live += e.Size
	case core.BufferSpilled:
		m.bytes.spilled += e.Size
		m.spilled[e.Buffer] = true
	case core.BufferRestored:
		m.unspill(e)
	case core.BufferReleased:
		m.bytes.live -= e.Size
		m.unspill(e)
	}
}

func (m *memory) unspill(e core.Event) {
	if m.spilled[e.Buffer] {
		m.bytes.spilled -= e.Size
		delete(m.spilled, e.Buffer)
	}
}

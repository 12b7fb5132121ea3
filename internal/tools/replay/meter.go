package replay

import (
	"sync"

	"github.com/tarn/tarn"
)

// Figures describe one pass over a trace.
type Figures struct {
	Allocs         int64 `json:"allocs"`
	PeakLive       int64 `json:"peak_live"`
	PeakReserved   int64 `json:"peak_reserved"`
	BuffersCreated int64 `json:"buffers_created"`
	BytesCreated   int64 `json:"bytes_created"`
	BytesMoved     int64 `json:"bytes_moved"`
}

// Listener receives an event and, if that is an allocation, its id in the trace.
type Listener func(e tarn.Event, id string)

// meter derives figures from the events that a listener gets, so that the two cannot disagree. It needs a lock
// because a page that waited for the device is destroyed on one of the service's goroutines.
type meter struct {
	mu             sync.Mutex
	figures        Figures
	live, reserved int64
	pages          map[uint64]bool
	listener       Listener
}

func (m *meter) follow(e tarn.Event, id string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	f := &m.figures
	switch e.Kind {
	case tarn.PageCreated:
		f.BuffersCreated++
		f.BytesCreated += e.Size
		fallthrough
	case tarn.PageReserved:
		if !m.pages[e.Page] { // a lazy page is announced again when it gets its buffer
			m.pages[e.Page] = true
			m.reserved += e.Size
			f.PeakReserved = max(f.PeakReserved, m.reserved)
		}
	case tarn.PageDestroyed, tarn.PageDropped:
		delete(m.pages, e.Page)
		m.reserved -= e.Size
	case tarn.BufferAllocated:
		f.Allocs++
		m.live += e.Size
		f.PeakLive = max(f.PeakLive, m.live)
	case tarn.BufferReleased:
		m.live -= e.Size
	case tarn.BufferMoved, tarn.BufferRestored:
		f.BytesMoved += e.Size
	}
	if m.listener != nil {
		m.listener(e, id)
	}
}

// take returns the figures since the last call, and ends the listener's turn.
func (m *meter) take() Figures {
	m.mu.Lock()
	defer m.mu.Unlock()
	figures := m.figures
	m.figures, m.listener = Figures{PeakLive: m.live, PeakReserved: m.reserved}, nil
	return figures
}

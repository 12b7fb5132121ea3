package streams

import (
	"runtime"

	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/heap"
)

// Collect frees the slices of the allocations that have ended. Reusing one at once is always right, since the
// timeline orders its next owner's work after the last one's.
func (s *State) Collect() {
	if s.fetching != (fetching{}) {
		for range s.fetching {
			s.fetch(nil)
		}
	}
	s.collect(false)
}

// collect leaves the last few slices to a later call, if mayFetch is set.
func (s *State) collect(mayFetch bool) {
	var next *core.Allocation
	for a := s.table.Ended(); a != nil; a = next {
		next = a.NextEnded()
		if a.Tainted.Load() {
			s.env.Supply.Forget(a)
		}
		if a.Forgiven {
			s.collectForgiven(a)
		}
		if a.Extra != nil {
			s.collectUnusual(a)
		}
		s.buffers--
		s.live -= a.Size
		s.padded -= core.AlignUp(a.Size, s.env.Align)
		switch {
		case a.Flags&core.UsedElsewhere != 0 && s.busy(a):
			s.postponed.push(a)
		case mayFetch && a.Page != nil && a.Size <= s.live/negligibleShare:
			s.fetch(a)
		default:
			s.free(a)
		}
	}
	for len(s.postponed.list) > 0 && !s.busy(s.postponed.list[0]) {
		s.freeOldest()
	}
}

func (s *State) free(a *core.Allocation) {
	if a.Page != nil {
		a.Page.Pool.Release(a)
	}
	s.table.Recycle(a)
}

// The nodes of manyBuffers outgrow the processor's nearer caches, and freeing a slice would wait for several in turn.
// So a slice of a negligible size is freed only some releases later, and its nodes are fetched meanwhile.
const (
	manyBuffers     = 1 << 15
	negligibleShare = 1 << 12
)

// fetching has those ended allocations, the latest first.
type fetching [heap.FetchSteps]*core.Allocation

// fetch adds an allocation, or nil, and frees the oldest.
func (s *State) fetch(a *core.Allocation) {
	for step := range s.fetching {
		if a != nil {
			if h, ok := a.Page.Pool.(*heap.Heap); ok {
				h.Fetch(a, step)
			}
		}
		a, s.fetching[step] = s.fetching[step], a
	}
	if a != nil {
		s.free(a)
	}
}

// CollectAll frees the slice of every allocation that has ended. It waits for those that another goroutine has ended
// and is still passing on, which takes no turn.
func (s *State) CollectAll() {
	for {
		s.Collect()
		s.FreeAll()
		if s.table.AllAlive() {
			return
		}
		runtime.Gosched()
	}
}

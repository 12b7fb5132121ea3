package trace

import (
	"fmt"
	"strconv"

	"github.com/tarn/tarn/internal/formats/stack"
	"github.com/tarn/tarn/internal/formats/table"
	"github.com/tarn/tarn/internal/formats/units"
)

// history is one device's part of a snapshot. Its entries may begin at any point of the program,
// so the state before them is worked out backwards from the state after them.
type history struct {
	entries       []entry
	finalLive     []block
	finalReserved int64
	notes         []string
}

func (h *history) trace() (*Trace, error) {
	earlier := h.earlierBlocks()
	peer, err := h.initialReserved()
	if err != nil {
		return nil, err
	}
	r := replay{byAddress: map[int64]int32{}, handles: map[int64]int32{}}
	r.Notes, r.Stacks = h.notes, []*stack.Stack{}
	r.reserve(peer)
	for _, b := range earlier {
		if err := r.apply(entry{block: b}); err != nil {
			return nil, err
		}
	}
	if len(earlier) > 0 && len(h.entries) > 0 {
		r.Notes = append(r.Notes, fmt.Sprintf("The recording began late or its ring buffer wrapped: %d allocations "+
			"(%s) were already live and come first, and earlier peaks are unknown.", len(earlier), units.Format(r.live)))
	}
	for _, e := range h.entries {
		if err := r.apply(e); err != nil {
			return nil, err
		}
	}
	t := r.finish()
	t.labelByStacks()
	return t, nil
}

// earlierBlocks returns what was live before the first entry: blocks that no entry mentions, then
// those whose first mention is a free.
func (h *history) earlierBlocks() []block {
	var untouched, freedFirst []block
	mentioned := map[int64]bool{}
	for _, e := range h.entries {
		if e.action == freed && !mentioned[e.address] {
			freedFirst = append(freedFirst, e.block)
		}
		if e.action == freed || e.action == allocated {
			mentioned[e.address] = true
		}
	}
	for _, b := range h.finalLive {
		if !mentioned[b.address] {
			mentioned[b.address] = true
			untouched = append(untouched, b)
		}
	}
	return append(untouched, freedFirst...)
}

func (h *history) initialReserved() (int64, error) {
	var change, lowest int64
	for _, e := range h.entries {
		if e.action != reserved {
			continue
		}
		change += e.size
		if change > MaxLive || change < -MaxLive {
			return 0, table.Errorf(0, table.ErrLimit, "event %d: more than 1 PiB is reserved", e.number)
		}
		lowest = min(lowest, change)
	}
	// Where the segments were stripped from the file, start no lower than the events demand.
	return max(h.finalReserved-change, -lowest), nil
}

// replay turns entries into events. Addresses recur, so allocations are numbered from 1.
type replay struct {
	builder
	byAddress map[int64]int32
	handles   map[int64]int32 // CUDA stream to index
	peer      int64
}

func (r *replay) apply(e entry) (err error) {
	index, live := r.byAddress[e.address]
	switch e.action {
	case allocated:
		if live {
			return table.Errorf(0, table.ErrDuplicateID, "event %d allocates address %#x, which is live", e.number, uint64(e.address))
		}
		stream, known := r.handles[e.stream]
		if !known {
			stream, err = r.stream(0, strconv.FormatUint(uint64(e.stream), 10))
			if err != nil {
				return err
			}
			r.handles[e.stream] = stream
		}
		r.Stacks = append(r.Stacks, e.stack)
		r.byAddress[e.address], err = r.alloc(0, Alloc{ID: strconv.Itoa(r.allocs.Len() + 1), Bytes: e.size, Stream: stream})
	case freed:
		if !live {
			return table.Errorf(0, table.ErrFreeOfNothing, "event %d frees address %#x a second time", e.number, uint64(e.address))
		}
		delete(r.byAddress, e.address)
		r.free(index)
	case reserved:
		r.reserve(e.size)
	case stepped:
		r.step()
	}
	return err
}

func (r *replay) reserve(change int64) {
	if change != 0 {
		r.peer += change
		r.PeerReserved = max(r.PeerReserved, r.peer)
		r.PeerSeries = append(r.PeerSeries, Sample{r.events.Len(), r.peer})
	}
}

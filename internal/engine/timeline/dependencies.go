package timeline

import (
	"slices"

	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/staging"
)

// Dependencies come from ranges of pages, and not from allocations. An entry needs the last writer of each byte that
// it uses and, if it writes, every reader since. So the reuse of released memory, a page that passes to another
// stream, a move, a plan and a graph are all ordered rightly, and no pool has to know.
//
// A stream's own entries run in order, so while one stream has a page to itself its entries are only chained. When
// a second stream comes, the chain is turned into a list of ranges, which is kept until the page has no unfinished
// use.

// history is the unfinished uses of a page.
type history struct {
	// user is the one stream that has used the page, and last is the head of its chain. If there have been several,
	// user is nil.
	user *Stream
	last Mark
	// ranges are in order, and do not overlap.
	ranges []usedRange
	// pruned is how many ranges were left when the finished ones were last removed.
	pruned int
}

// usedRange is bytes that have the same last writer, and the same readers since.
type usedRange struct {
	start, end int64
	writer     Mark
	readers    []Mark
}

// track notes a use of a page, and gives its entry what it needs.
func (t *Timeline) track(e *entry, u *use) {
	p := u.page
	if p.refs == 0 {
		if len(p.ranges) > 0 {
			t.replaceRanges(&p.history, 0, len(p.ranges))
		}
		p.user, p.last, p.pruned = e.stream, Mark{}, 0
	}
	p.refs++
	if p.user != e.stream {
		t.listRanges(p)
		t.trackRange(e, u)
		return
	}
	if p.last != e.mark() {
		u.previous, p.last = p.last, e.mark()
	}
}

// listRanges turns a page's chain, if it still has one, into ranges.
func (t *Timeline) listRanges(p *page) {
	if p.user == nil {
		return
	}
	p.user = nil
	chain := t.chain[:0]
	for m := p.last; !m.finished(); {
		e := m.entry
		chain = append(chain, e)
		m = e.uses[slices.IndexFunc(e.uses, func(u use) bool { return u.page == p })].previous
	}
	for _, e := range slices.Backward(chain) {
		for i := range e.uses {
			if u := &e.uses[i]; u.page == p {
				t.trackRange(e, u)
			}
		}
	}
	t.chain = chain
}

// paddedEnd takes in the padding that a write or a binding may be rounded up into. A later allocation can own it.
func (t *Timeline) paddedEnd(u *use) int64 {
	return u.start + u.paddedSize(max(staging.CopyUnit, t.limits.BindGranule))
}

func (t *Timeline) trackRange(e *entry, u *use) {
	h, end := &u.page.history, t.paddedEnd(u)
	t.prune(h)
	lo, hi := t.split(h, u.start), t.split(h, end)
	writes := u.direction&core.Writes != 0
	for _, r := range h.ranges[lo:hi] {
		e.need(r.writer)
		// A sync promises that all work on its buffers has finished.
		if writes || e.kind == core.Check {
			for _, reader := range r.readers {
				e.need(reader)
			}
		}
	}
	if writes {
		t.replaceRanges(h, lo, hi, usedRange{start: u.start, end: end, writer: e.mark()})
		return
	}
	for at := u.start; at < end; lo++ {
		if lo == len(h.ranges) || h.ranges[lo].start > at {
			gap := usedRange{start: at, end: end}
			if lo < len(h.ranges) {
				gap.end = min(end, h.ranges[lo].start)
			}
			h.ranges = slices.Insert(h.ranges, lo, gap)
		}
		r := &h.ranges[lo]
		r.readers = addReader(t.withRoom(r.readers), e)
		at = r.end
	}
}

// need makes e wait for another entry, unless the order of its stream or a later need sees to that.
func (e *entry) need(m Mark) {
	if m.finished() || m.entry.stream == e.stream {
		return
	}
	other := m.entry.stream
	if other.neededBy != e.number {
		other.neededBy, other.neededAt, e.needs = e.number, len(e.needs), append(e.needs, m)
	} else if known := &e.needs[other.neededAt]; m.number > known.number {
		*known = m
	}
}

// addReader takes constant time on average, however many streams read a range.
func addReader(readers []Mark, e *entry) []Mark {
	if n := len(readers); n > 0 && (readers[n-1].finished() || readers[n-1].entry.stream == e.stream) {
		readers = readers[:n-1]
	}
	if len(readers) == cap(readers) {
		readers = slices.DeleteFunc(readers, Mark.finished)
		readers = slices.Grow(readers, len(readers))
	}
	return append(readers, e.mark())
}

// from returns the index of the first range that ends after an offset.
func (h *history) from(offset int64) int {
	lo, hi := 0, len(h.ranges)
	for lo < hi {
		if mid := (lo + hi) / 2; h.ranges[mid].end > offset {
			hi = mid
		} else {
			lo = mid + 1
		}
	}
	return lo
}

// split cuts the range that straddles an offset, if there is one, and returns the index of the first from there on.
func (t *Timeline) split(h *history, offset int64) int {
	i := h.from(offset)
	if i == len(h.ranges) || h.ranges[i].start >= offset {
		return i
	}
	upper := h.ranges[i]
	upper.start, upper.readers, h.ranges[i].end = offset, append(t.withRoom(nil), upper.readers...), offset
	h.ranges = slices.Insert(h.ranges, i+1, upper)
	return i + 1
}

// withRoom gives an empty list of readers a spare array, so that a warm launch allocates nothing.
func (t *Timeline) withRoom(readers []Mark) []Mark {
	if n := len(t.spareReaders); cap(readers) == 0 && n > 0 {
		readers, t.spareReaders = t.spareReaders[n-1], t.spareReaders[:n-1]
	}
	return readers
}

func (t *Timeline) recycleReaders(readers []Mark) {
	if cap(readers) > 0 {
		t.spareReaders = append(t.spareReaders, readers[:0])
	}
}

func (t *Timeline) replaceRanges(h *history, lo, hi int, with ...usedRange) {
	for _, r := range h.ranges[lo:hi] {
		t.recycleReaders(r.readers)
	}
	h.ranges = slices.Replace(h.ranges, lo, hi, with...)
}

// prune removes the ranges whose uses have all finished, each time that the list has doubled.
func (t *Timeline) prune(h *history) {
	if len(h.ranges) <= 2*h.pruned+16 {
		return
	}
	h.ranges = slices.DeleteFunc(h.ranges, func(r usedRange) bool {
		if !r.writer.finished() || slices.ContainsFunc(r.readers, func(m Mark) bool { return !m.finished() }) {
			return false
		}
		t.recycleReaders(r.readers)
		return true
	})
	h.pruned = len(h.ranges)
}

// anyUse reports whether match holds for any unfinished entry that a write of a range of a page would need.
func (t *Timeline) anyUse(p *page, start, size int64, match func(Mark) bool) bool {
	test := func(m Mark) bool { return !m.finished() && match(m) }
	switch {
	case p.refs == 0:
		return false
	case p.user != nil && size == p.Size:
		return test(p.last)
	}
	t.listRanges(p)
	for _, r := range p.ranges[p.from(start):] {
		if r.start >= start+size {
			break
		}
		if test(r.writer) || slices.ContainsFunc(r.readers, test) {
			return true
		}
	}
	return false
}

// delays reports whether needing an unfinished entry would hold a stream up for more than a moment.
func (t *Timeline) delays(m Mark, s *Stream) bool {
	other := m.entry.stream
	switch {
	case other == s || other.movesFor == s:
		return false
	case len(t.lanes) > 1:
		return true
	}
	return behindBacklog(m, s) // what has been submitted is ahead in the one queue anyway
}

// behindBacklog reports whether more than a moment's held work must be submitted with an entry. That of s, which may
// be nil, does not count.
func behindBacklog(m Mark, s *Stream) bool {
	if !m.held() {
		return false
	}
	other, cost := m.entry.stream, maxBatch
	for e, n := other.held, 0; n < batchEntries; e, n = e.next, n+1 {
		cost -= e.predictedCost()
		if cost < 0 || slices.ContainsFunc(e.needs, func(need Mark) bool { return need.held() && need.entry.stream != s }) {
			break
		}
		if e == m.entry {
			return false
		}
	}
	return true
}

// Busy reports whether writing a range of a page would make a stream wait for another's work.
func (t *Timeline) Busy(s *Stream, p *core.Page, offset, size int64) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.busy(s, t.pages[p.Index], offset, size)
}

func (t *Timeline) busy(s *Stream, p *page, offset, size int64) bool {
	return p.user != s && t.anyUse(p, offset, size, func(m Mark) bool { return t.delays(m, s) })
}

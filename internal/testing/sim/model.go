package sim

import (
	"slices"

	"github.com/tarn/tarn"
)

// mark is the state of one byte. From firstTaint on, it numbers a [taint].
type mark uint16

const (
	specified mark = iota
	unspecified
	firstTaint
)

// root is an operation that failed.
type root struct {
	op, stream string
	cause      error
	// id is the service's number for it, once seen.
	id uint64
}

// taint lists the roots that the service may blame. There are several only if an operation met a failure that may
// not have been found yet, so that the service may have blamed one that it knew of.
type taint struct {
	roots []*root
	// certainFrom is how often the queue must have been drained for the service to be sure to know of the taint.
	certainFrom int
}

// sample is a modelled stretch of an allocation.
type sample struct {
	offset int64
	data   []byte
	marks  []mark
}

type allocation struct {
	id      uint64
	size    int64
	samples []*sample
	account *account
	// holds counts everything that keeps it alive, owners included. pins counts pins and graphs.
	owners, holds, pins int
	// resized is set from the start of a resize that ends it.
	spillable, resized bool
	// written is set once anything has written it since it was handed out.
	written bool
	// mayBePassing is set if a fault may have left it in host memory, outside the spill budget.
	mayBePassing bool
}

const sampleSize = 512

func newAllocation(id uint64, size int64, whole bool) *allocation {
	a := &allocation{id: id, size: size}
	offsets, length := []int64{0}, size
	if !whole {
		offsets, length = []int64{0, size / 2, size - sampleSize}, sampleSize
	}
	for _, offset := range offsets {
		a.samples = append(a.samples, &sample{offset, make([]byte, length), make([]mark, length)})
	}
	return a
}

func (a *allocation) extents() (all []extent) {
	for _, s := range a.samples {
		all = append(all, extent{a, s, s.offset, int64(len(s.data))})
	}
	return all
}

// extent is a range of an allocation that lies within one sample.
type extent struct {
	*allocation
	sample     *sample
	start, len int64
}

func (e extent) data() []byte  { return e.sample.data[e.start-e.sample.offset:][:e.len] }
func (e extent) marks() []mark { return e.sample.marks[e.start-e.sample.offset:][:e.len] }

func (e extent) cut(offset, size int64) extent {
	return extent{e.allocation, e.sample, e.start + offset, size}
}

func (e extent) overlaps(other extent) bool {
	return e.sample == other.sample && e.start < other.start+other.len && other.start < e.start+e.len
}

func (e extent) set(m mark) {
	e.written = e.written || e.len > 0
	marks := e.marks()
	for i := range marks {
		marks[i] = m
	}
}

func (e extent) tainted() bool {
	return slices.ContainsFunc(e.marks(), func(m mark) bool { return m >= firstTaint })
}

func (e extent) write(data []byte) {
	copy(e.data(), data)
	e.set(specified)
}

func (e extent) fill(pattern uint32) {
	data := e.data()
	for i := range data {
		data[i] = byte(pattern >> (i % 4 * 8))
	}
	e.set(specified)
}

// view is an extent with a handle to exactly its bytes.
type view struct {
	extent
	buffer tarn.Buffer
}

// history holds the taints of a run.
type history struct {
	taints []taint
	drains int
}

func (h *history) taint(m mark) *taint { return &h.taints[m-firstTaint] }

func (h *history) add(t taint) mark {
	h.taints = append(h.taints, t)
	return firstTaint + mark(len(h.taints)-1)
}

// rejected returns the mark of a failure that the service knows of at once.
func (h *history) rejected(r *root) mark { return h.add(taint{roots: []*root{r}}) }

// late returns the mark of a failure that the device will report.
func (h *history) late(roots ...*root) mark { return h.add(taint{roots, h.drains + 1}) }

// outcome returns the mark that a launch leaves on its outputs, or specified if it succeeds. own is not nil if the
// launch would fail by itself.
func (h *history) outcome(inputs []extent, own *root) mark {
	var met []mark
	for _, in := range inputs {
		for _, m := range in.marks() {
			if m >= firstTaint && !slices.Contains(met, m) {
				met = append(met, m)
			}
		}
	}
	if len(met) > 0 && h.taint(met[0]).certainFrom <= h.drains {
		return met[0]
	}
	var roots []*root
	if own != nil {
		roots = append(roots, own)
	}
	for _, m := range met {
		for _, r := range h.taint(m).roots {
			if !slices.Contains(roots, r) {
				roots = append(roots, r)
			}
		}
	}
	if roots == nil {
		return specified
	}
	return h.late(roots...)
}

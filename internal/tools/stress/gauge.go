package stress

import (
	"errors"
	"fmt"
	"sync"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/internal/core"
)

// Events name neither a buffer's options nor its use, so labels do.
const (
	spillableLabel = "spillable"
	// temporaryLabel is for the buffers that a graph may come to hold.
	temporaryLabel = "temporary"
)

// gauge holds refusals to the guarantee that what fits is never refused. From the service's events and from what the
// launchers announce, it keeps an upper bound on the bytes that must be resident, are stranded or are being asked for.
// A refusal is excused only if that bound passed 99% of the budget at some moment of the call.
//
// The spill budget has room for every spillable buffer, so those count only while they are in use.
type gauge struct {
	budget, align int64

	// mu guards the rest. It is taken inside the service's own locks, so it is never held across a call.
	mu      sync.Mutex
	pages   map[uint64]*gaugedPage
	buffers map[uint64]*gaugedBuffer
	bound   int64
	// reserved is the bytes of all pages, and peak the most that it has been.
	reserved, peak int64
	// tight counts the changes that have left the bound over 99%.
	tight uint64
	// planBytes is the size of the plan that is being put to use, or 0.
	planBytes int64
	// blind is set once the gauge gets no more events.
	blind bool
}

type gaugedPage struct {
	size int64
	load
}

// load is what a buffer, or all those of a page, mean for the bound.
type load struct {
	// needed is the bytes that cannot be spilled, and anchors counts the reasons why the page cannot be compacted.
	needed, anchors int64
	// replaced is the bytes that resizes count on getting back. They do not, if the page stays as it is.
	replaced int64
}

func (l *load) add(other load, sign int64) {
	l.needed, l.anchors, l.replaced = l.needed+sign*other.needed, l.anchors+sign*other.anchors, l.replaced+sign*other.replaced
}

func (p *gaugedPage) taken() int64 {
	if p.anchors > 0 {
		return p.size + p.replaced
	}
	return p.needed
}

type gaugedBuffer struct {
	page *gaugedPage // nil for 0 bytes, and while it is spilled
	load
}

func newGauge(budget, align int64) *gauge {
	return &gauge{budget: budget, align: align, pages: map[uint64]*gaugedPage{}, buffers: map[uint64]*gaugedBuffer{}}
}

func (g *gauge) over() bool { return g.blind || 100*g.bound > 99*g.budget }

func (g *gauge) update(change func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	change()
	if g.over() {
		g.tight++
	}
}

// count adds a buffer to the bound, or takes it off if sign is -1.
func (g *gauge) count(b *gaugedBuffer, sign int64) {
	p := b.page
	if p == nil {
		g.bound += sign * b.needed // it is only passing through host memory
		return
	}
	g.bound -= p.taken()
	p.add(b.load, sign)
	g.bound += p.taken()
}

func (g *gauge) observe(e tarn.Event) {
	g.update(func() {
		switch b := g.buffers[e.Buffer]; e.Kind {
		case tarn.PageReserved, tarn.PageCreated:
			g.addPage(e)
		case tarn.PageDestroyed, tarn.PageDropped:
			g.bound -= g.pages[e.Page].taken()
			g.reserved -= e.Size
			delete(g.pages, e.Page)
		case tarn.BufferAllocated:
			g.addBuffer(e)
		case tarn.BufferMoved, tarn.BufferSpilled, tarn.BufferRestored:
			g.count(b, -1)
			b.page = g.pages[e.Page]
			g.count(b, +1)
		case tarn.BufferReleased:
			g.count(b, -1)
			delete(g.buffers, e.Buffer)
		}
	})
}

func (g *gauge) addPage(e tarn.Event) {
	if g.pages[e.Page] != nil {
		return
	}
	p := &gaugedPage{size: e.Size}
	// A plan has one page, unless it is larger than a device buffer. It counts whole for as long as it exists.
	if e.Size == g.planBytes || g.planBytes > minMaxBuffer {
		p.anchors = 1
	}
	g.pages[e.Page] = p
	g.reserved += e.Size
	g.peak = max(g.peak, g.reserved)
	g.bound += p.taken()
}

// minMaxBuffer is a size that every device's buffers can have.
const minMaxBuffer = 128 * mib

func (g *gauge) addBuffer(e tarn.Event) {
	b := &gaugedBuffer{page: g.pages[e.Page]}
	if e.Label != spillableLabel {
		b.needed = core.AlignUp(e.Size, g.align)
	}
	if e.Mode != tarn.Auto || e.Label == temporaryLabel {
		b.anchors = 1
	}
	g.buffers[e.Buffer] = b
	g.count(b, +1)
}

// anchor announces that a pin or a graph is about to keep a buffer in place, until end.
func (g *gauge) anchor(buffer tarn.Buffer) (end func()) { return g.burden(buffer, load{anchors: 1}) }

// askToResize announces that a buffer is about to be resized, until end. That needs room only for the larger size.
func (g *gauge) askToResize(buffer tarn.Buffer, size int64) (end func()) {
	old := core.AlignUp(buffer.Size(), g.align)
	endBurden, endAsk := g.burden(buffer, load{replaced: old}), g.ask(max(size-old, 0))
	return func() {
		endAsk()
		endBurden()
	}
}

// burden adds to the load of a buffer, until end or the buffer's own.
func (g *gauge) burden(buffer tarn.Buffer, more load) (end func()) {
	id := core.AllocationOf(core.Buffer(buffer)).ID
	add := func(sign int64) {
		g.update(func() {
			if b := g.buffers[id]; b != nil {
				g.count(b, -1)
				b.add(more, sign)
				g.count(b, +1)
			}
		})
	}
	add(+1)
	return func() { add(-1) }
}

// ask announces that buffers of these sizes are about to be asked for, or used if they are spillable, until end.
func (g *gauge) ask(sizes ...int64) (end func()) {
	var bytes int64
	for _, size := range sizes {
		bytes += core.AlignUp(size, g.align)
	}
	g.update(func() { g.bound += bytes })
	return func() { g.update(func() { g.bound -= bytes }) }
}

// askForPlan is ask for a plan's pages.
func (g *gauge) askForPlan(bytes int64) (end func()) {
	g.update(func() { g.planBytes, g.bound = bytes, g.bound+bytes })
	return func() { g.update(func() { g.planBytes, g.bound = 0, g.bound-bytes }) }
}

// watch returns a function that reports whether the bound has been over 99% at any moment since now.
func (g *gauge) watch() (wasTight func() bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	since, over := g.tight, g.over()
	return func() bool {
		g.mu.Lock()
		defer g.mu.Unlock()
		return over || g.tight > since
	}
}

// headroom returns the bytes that could be asked for now before the bound passed 99%.
func (g *gauge) headroom() int64 {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.blind {
		return 0
	}
	return g.budget*99/100 - g.bound
}

func (g *gauge) peakReserved() int64 {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.peak
}

// goBlind excuses every refusal from now on.
func (g *gauge) goBlind() { g.update(func() { g.blind = true }) }

// isRefusal reports whether err is a call's own lack of room, and not one that a taint recalls.
func isRefusal(err error) bool {
	_, spent := errors.AsType[*tarn.OutOfMemoryError](err)
	_, tainted := errors.AsType[*tarn.TaintError](err)
	return spent && !tainted
}

// checkRoom notes a problem unless err is nil, an injected fault, or a refusal that the guarantee allows.
func (r *run) checkRoom(err error, wasTight func() bool) {
	switch {
	case r.injected(err):
	case !isRefusal(err):
		r.problem(err)
	case wasTight():
		r.outOfMemory.Add(1)
	default:
		r.problem(fmt.Errorf("what fits was refused: %w", err))
	}
}

package timeline

import (
	"slices"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/core"
)

// objects are the pages and kernels that entries name. Each is destroyed when its owner has let go and the last such
// entry has finished.
type objects struct {
	// These are found by the Index of a core.Page or a core.Program.
	pages   table[page]
	kernels table[kernel]
	// These list the indexes that are not in use.
	freePages, freeKernels []int32

	// retired has the pages that no pool owns, and that the device may still use.
	retired map[*page]struct{}
	// ending counts those, and the kernels that wait likewise.
	ending int
	unused Unused
	chain  []*entry // is reused by listRanges
}

type table[T any] []*T

func (t *table[T]) add(item *T, free *[]int32) int32 {
	if n := len(*free); n > 0 {
		index := (*free)[n-1]
		(*t)[index], *free = item, (*free)[:n-1]
		return index
	}
	*t = append(*t, item)
	return int32(len(*t) - 1)
}

type page struct {
	*core.Page
	// buffer is set once, when the page becomes resident, so the commands of a batch can be made without the lock.
	buffer device.Buffer
	state  core.PageState
	// zeroed is set for a lazy page that must start as zeros.
	zeroed  bool
	retired bool
	// refs counts the uses by unfinished entries, and the callers that are materializing it.
	refs int
	history
}

// Unused is what is ready to be destroyed.
type Unused struct {
	Pages   []UnusedPage
	Kernels []device.Kernel
}

// UnusedPage is a retired page with its buffer, which is 0 if the page is lazy.
type UnusedPage struct {
	Page   *core.Page
	Buffer device.Buffer
}

// AddPage gives a new page its Index. Its buffer is 0 if it is lazy.
func (t *Timeline) AddPage(p *core.Page, state core.PageState, buffer device.Buffer) {
	t.mu.Lock()
	defer t.mu.Unlock()
	p.Index = t.pages.add(&page{Page: p, state: state, buffer: buffer}, &t.freePages)
}

// EndMaterialize ends the hold that a [MissingError] has on its page. Unless buffer is 0, the page becomes resident in it.
func (t *Timeline) EndMaterialize(lazy *core.Page, buffer device.Buffer) {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := t.pages[lazy.Index]
	defer t.unrefPage(p)
	if buffer == 0 {
		return
	}
	p.state, p.buffer = core.Resident, buffer
	if p.zeroed {
		t.logClear(nil, p, 0, p.Size)
	}
}

// Clear overwrites a range of a page with zeros, for a stream. No abort drops that.
func (t *Timeline) Clear(s *Stream, cleared *core.Page, offset, size int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if p := t.pages[cleared.Index]; p.state == core.Lazy {
		p.zeroed = true
	} else if t.shared.Err() == nil {
		t.logClear(s, p, offset, size)
	}
}

func (t *Timeline) logClear(of *Stream, p *page, offset, size int64) {
	e := t.newEntry(t.NewHelper(&core.Table{}, of), core.Fill)
	e.useRange(p, offset, size, core.Writes)
	// Whichever buffers this fill was for, none can be trusted if it fails.
	e.runs, e.vital = true, true
	t.predict(e)
	t.add(e)
}

// Retire takes a page from its pool. It reports true if the page was lazy and is gone. Otherwise [Timeline.TakeUnused]
// will return it.
func (t *Timeline) Retire(retired *core.Page) (gone bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := t.pages[retired.Index]
	if p.refs == 0 && p.state == core.Lazy {
		t.removePage(p)
		return true
	}
	if t.retired == nil {
		t.retired = map[*page]struct{}{}
	}
	p.retired, t.retired[p] = true, struct{}{}
	t.ending++
	t.needTick()
	p.refs++
	t.unrefPage(p)
	return false
}

func (t *Timeline) unrefPage(p *page) {
	p.refs--
	if p.refs == 0 && p.retired {
		t.endPage(p)
	}
}

func (t *Timeline) endPage(p *page) {
	delete(t.retired, p)
	t.ending--
	t.removePage(p)
	t.unused.Pages = append(t.unused.Pages, UnusedPage{p.Page, p.buffer})
	t.due.Store(true)
}

func (t *Timeline) removePage(p *page) {
	t.pages[p.Index], t.freePages = nil, append(t.freePages, p.Index)
}

// Retiring returns the entries that keep retired pages from being destroyed. If own is not nil, it leaves out each
// page that other streams' entries keep, and returns the bytes of those.
func (t *Timeline) Retiring(own *Stream) (marks []Mark, others int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for p := range t.retired {
		first := len(marks)
		if t.anyUse(p, 0, p.Size, func(m Mark) bool {
			marks = append(marks, m)
			return own != nil && m.entry.stream != own && m.entry.stream.movesFor != own
		}) {
			marks, others = marks[:first], others+p.Size
		}
	}
	// A map has no order, and a simulation must be repeatable.
	slices.SortFunc(marks, func(a, b Mark) int { return int(a.number - b.number) })
	return marks, others
}

// BusyPages sets Busy in each page that would make a stream wait for another's work. Some may have been destroyed.
func (t *Timeline) BusyPages(s *Stream, infos []core.PageInfo) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for i := range infos {
		p := t.pages[infos[i].Page.Index]
		infos[i].Busy = p != nil && p.Page == infos[i].Page && t.busy(s, p, 0, p.Size)
	}
}

// FirstIdle returns the index of the first hole in which size bytes would not make a stream wait for another's work,
// or -1. The pages of some may have been destroyed.
func (t *Timeline) FirstIdle(s *Stream, holes []core.Hole, size int64) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.IndexFunc(holes, func(h core.Hole) bool {
		p := t.pages[h.Page.Index]
		if h.Whole() {
			return p != nil && p.Page == h.Page && !t.busy(s, p, 0, h.Size)
		}
		return p != nil && p.Page == h.Page && !t.busy(s, p, h.Offset, size)
	})
}

// Backlogged reports whether more than a moment's work is held back that must run before a range is free. Its page may
// be nil, or have been destroyed.
func (t *Timeline) Backlogged(r core.Hole) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if r.Page == nil {
		return false
	}
	p := t.pages[r.Page.Index]
	return p != nil && p.Page == r.Page && t.anyUse(p, r.Offset, r.Size, func(m Mark) bool { return behindBacklog(m, nil) })
}

// TakeUnused returns what is ready to be destroyed, and forgets it.
func (t *Timeline) TakeUnused() (unused Unused) {
	t.mu.Lock()
	defer t.mu.Unlock()
	unused, t.unused = t.unused, Unused{}
	return unused
}

// EndAll makes every page and kernel unused. No entry may be unfinished, and none can be logged.
func (t *Timeline) EndAll() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, p := range t.pages {
		if p != nil {
			t.unused.Pages = append(t.unused.Pages, UnusedPage{p.Page, p.buffer})
		}
	}
	for _, k := range t.kernels {
		if k != nil {
			t.unused.Kernels = append(t.unused.Kernels, k.ID)
		}
	}
}

type kernel struct {
	*core.Program
	// refs counts its owner, and each launch that is recorded or unfinished.
	refs      int
	estimates [sizeClasses]estimate
}

// AddKernel gives a compiled program its Index, and one reference for its owner.
func (t *Timeline) AddKernel(p *core.Program) {
	t.mu.Lock()
	defer t.mu.Unlock()
	k := &kernel{Program: p, refs: 1}
	p.Index = t.kernels.add(k, &t.freeKernels)
}

// EndKernel drops the owner's reference.
func (t *Timeline) EndKernel(p *core.Program) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.ending++
	t.needTick()
	t.unrefKernel(t.kernelOf(p))
}

// kernelOf returns nil for a program that has no reference left.
func (t *Timeline) kernelOf(p *core.Program) *kernel {
	if k := t.kernels[p.Index]; k != nil && k.Program == p {
		return k
	}
	return nil
}

// RefKernel keeps a program for a launch that is being recorded, unless it has no reference left.
func (t *Timeline) RefKernel(p *core.Program) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	k := t.kernelOf(p)
	if k == nil {
		return p.Released()
	}
	k.refs++
	return nil
}

func (t *Timeline) unrefKernel(k *kernel) {
	k.refs--
	if k.refs > 0 {
		return
	}
	t.ending--
	t.kernels[k.Index], t.freeKernels = nil, append(t.freeKernels, k.Index)
	t.unused.Kernels = append(t.unused.Kernels, k.ID)
	t.due.Store(true)
}

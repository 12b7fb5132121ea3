package heap_test

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/heap"
)

// place is a range of a page.
type place struct {
	page         *core.Page
	offset, size int64
}

// model knows only where each allocation's slice lies, with its room to grow. Its holes are the gaps, so they are merged
// by construction.
type model struct {
	align int64
	pages []*core.Page
	at    map[*core.Allocation]place
}

func (m *model) blocks(page *core.Page) (blocks []core.Block) {
	var taken []place
	for _, p := range m.at {
		if p.page == page {
			taken = append(taken, p)
		}
	}
	slices.SortFunc(taken, func(a, b place) int { return cmp.Compare(a.offset, b.offset) })
	var end int64
	for _, p := range append(taken, place{offset: page.Size}) {
		blocks = append(blocks, core.Block{Size: p.offset - end, Free: true}, core.Block{Size: p.size})
		end = p.offset + p.size
	}
	return slices.DeleteFunc(blocks, func(b core.Block) bool { return b.Size == 0 })
}

// reported returns a page's blocks as a report has them, in which room to grow is free.
func (m *model) reported(page *core.Page) []core.Block {
	tight := model{at: map[*core.Allocation]place{}}
	for _, a := range m.residents(page) {
		tight.at[a] = place{page, m.at[a].offset, core.AlignUp(a.Size, m.align)}
	}
	return tight.blocks(page)
}

// reach returns the bytes from an allocation's start to the next one's, or to its page's end.
func (m *model) reach(a *core.Allocation) int64 {
	end := a.Page.Size
	for _, p := range m.at {
		if p.page == a.Page && p.offset > a.Offset {
			end = min(end, p.offset)
		}
	}
	return end - a.Offset
}

// fit puts a in the smallest hole, on the oldest page and at the lowest offset. Among small holes of one size any
// will do, so there it accepts the place that the heap has given a.
func (m *model) fit(a *core.Allocation) bool {
	size := core.AlignUp(a.Size, m.align)
	var best place
	slices.SortFunc(m.pages, func(a, b *core.Page) int { return cmp.Compare(a.ID, b.ID) })
	for _, page := range m.pages {
		var offset int64
		for _, b := range m.blocks(page) {
			chosen := b.Size == best.size && b.Size < 256*m.align && page == a.Page && offset == a.Offset
			if b.Free && b.Size >= size && (best.page == nil || b.Size < best.size || chosen) {
				best = place{page, offset, b.Size}
			}
			offset += b.Size
		}
	}
	if best.page != nil {
		m.at[a] = place{best.page, best.offset, size}
	}
	return best.page != nil
}

// residents lists a page's allocations by offset.
func (m *model) residents(page *core.Page) (all []*core.Allocation) {
	for a, p := range m.at {
		if p.page == page {
			all = append(all, a)
		}
	}
	slices.SortFunc(all, func(a, b *core.Allocation) int { return cmp.Compare(m.at[a].offset, m.at[b].offset) })
	return all
}

func (m *model) remove(page *core.Page) {
	m.pages = slices.DeleteFunc(m.pages, func(p *core.Page) bool { return p == page })
}

// trial drives a heap and its model with the same random operations. It is the heap's supply too.
type trial struct {
	core.Supply
	model
	t        *testing.T
	random   *rand.Rand
	heap     *heap.Heap
	maxPage  int64
	live     []*core.Allocation
	idle     map[*core.Page]bool
	yielded  []*core.Page // older than the pages made since, when they come back
	made     uint64
	retired  []*core.Page
	moveFail bool
	seen     map[string]int
}

func (r *trial) Retire(p *core.Page) { r.retired = append(r.retired, p) }

func (r *trial) finish(e *heap.Evacuation) (moved bool) {
	switch {
	case e == nil:
		return false
	case r.moveFail && len(e.Moves) > 0:
		e.Undo(r)
		return false
	}
	for _, m := range e.Moves {
		m.Allocation.Page, m.Allocation.Offset = m.Page, m.Offset
	}
	e.Commit()
	return true
}

func (r *trial) newPage(size int64) *core.Page {
	r.made++
	return &core.Page{ID: r.made, Size: size}
}

// size often repeats, for ties, and is often close to another, so that one bin holds many sizes.
func (r *trial) size() int64 {
	switch r.random.IntN(3) {
	case 0:
		return r.align << r.random.IntN(3)
	case 1:
		return r.maxPage/16 + r.random.Int64N(r.maxPage/512+1)
	}
	return 1 + r.random.Int64N(max(r.maxPage>>r.random.IntN(12), 1))
}

func (r *trial) alloc() {
	a := &core.Allocation{Size: r.size()}
	hole, found := r.heap.Hole(core.AlignUp(a.Size, r.align))
	placed := r.heap.Place(a)
	if found != placed || hole.Page != a.Page || hole.Offset != a.Offset {
		r.t.Fatalf("Hole offered %+v, and Place took offset %d in %+v", hole, a.Offset, a.Page)
	}
	fits := r.fit(a)
	if placed != fits {
		r.t.Fatalf("the model finds room for %d bytes: %t, and the heap disagrees", a.Size, fits)
	}
	if !fits {
		page := r.newPage(max(core.AlignUp(a.Size, r.align), r.maxPage>>r.random.IntN(3)))
		r.heap.Grow(page, a)
		r.pages = append(r.pages, page)
		r.fit(a)
	}
	r.live, r.idle[a.Page] = append(r.live, a), false
}

func (r *trial) release() {
	at := r.random.IntN(len(r.live))
	r.live[at].Page.Pool.Release(r.live[at])
	delete(r.at, r.live[at])
	r.live = slices.Delete(r.live, at, at+1)
}

// resize also hands the slice to a new record, as a stream does.
func (r *trial) resize() {
	at := r.random.IntN(len(r.live))
	old, reach := r.live[at], r.reach(r.live[at])
	size := []int64{reach, reach + 1, 1 + r.random.Int64N(reach), r.size()}[r.random.IntN(4)]
	if can := r.heap.CanResize(old, size); can != (size <= reach) {
		r.t.Fatalf("CanResize to %d bytes, with %d in reach, returned %t", size, reach, can)
	}
	if size > reach {
		return
	}
	a, room := &core.Allocation{Page: old.Page, Offset: old.Offset, Size: old.Size}, r.random.Int64N(2*size)
	r.heap.Reassign(old, a)
	r.heap.Resize(a, size, room)
	delete(r.at, old)
	r.live[at], r.idle[a.Page] = a, false
	r.at[a] = place{a.Page, a.Offset, min(core.AlignUp(max(size, room), r.align), reach)}
	if a.Size != size {
		r.t.Fatalf("a resize to %d bytes gave %d", size, a.Size)
	}
	if r.at[a].size > core.AlignUp(size, r.align) {
		r.seen["room to grow"]++
	}
}

// withdraw allocates, yields and cleans up while the page is withdrawn, which must then be passed over even if it is empty.
func (r *trial) withdraw(page *core.Page) {
	r.heap.Fixed = true
	if r.heap.Withdraw(page) != nil {
		r.t.Fatal("a page was withdrawn from a heap whose allocations never move")
	}
	r.heap.Fixed = false
	e, residents := r.heap.Withdraw(page), r.residents(page)
	slices.SortStableFunc(residents, func(a, b *core.Allocation) int { return cmp.Compare(b.Size, a.Size) })
	if used := r.heap.Info(page).Used; !slices.Equal(e.Residents, residents) || e.Bytes() != used {
		r.t.Fatalf("withdrew %d allocations of %d bytes, want %d of %d", len(e.Residents), e.Bytes(), len(residents), used)
	}
	r.remove(page)
	if r.offered(page) || r.heap.Yield(page) {
		r.t.Fatalf("a withdrawn page of %d allocations was given up", len(residents))
	}
	r.cleanup(core.Explicit)
	r.alloc()
	if len(residents) == 0 {
		r.seen["withdrawn empty page"]++
	}
	if r.random.IntN(2) == 0 {
		e.Undo(r)
		r.pages = append(r.pages, page)
		return
	}
	e.Commit()
	r.live = slices.DeleteFunc(r.live, func(a *core.Allocation) bool { return a.Page == page })
	maps.DeleteFunc(r.at, func(_ *core.Allocation, p place) bool { return p.page == page })
	r.seen["spill"] += len(residents)
}

func (r *trial) evacuate(page *core.Page) {
	pinned, mayGrow := r.random.IntN(8) == 0, r.random.IntN(2) == 0
	r.moveFail = r.random.IntN(4) == 0
	if pinned {
		page.Pins.Add(1)
		defer page.Pins.Add(-1)
	}
	var added []*core.Page
	moved := r.finish(r.heap.PlanEvacuation(page, r.heap, r, func(need int64) *core.Page {
		if !mayGrow {
			return nil
		}
		added = append(added, r.newPage(need))
		return added[len(added)-1]
	}))

	after := model{r.align, slices.Clone(r.pages), maps.Clone(r.at)}
	residents := after.residents(page)
	slices.SortStableFunc(residents, func(a, b *core.Allocation) int { return cmp.Compare(b.Size, a.Size) })
	after.remove(page)
	homeless := slices.DeleteFunc(slices.Clone(residents), after.fit)
	after.pages = append(after.pages, added...)
	homeless = slices.DeleteFunc(homeless, after.fit)
	if want := !pinned && len(homeless) == 0 && (!r.moveFail || len(residents) == 0); moved != want {
		r.t.Fatalf("Evacuate returned %t", moved)
	}
	for _, p := range after.pages {
		// Trying a page counts as using it, even if the move is called off.
		r.idle[p] = r.heap.Info(p).Idle
	}
	if moved {
		r.model, added = after, nil
		r.seen["move"] += len(residents)
	}
	r.seen["undone page"] += len(added)
	r.wasRetired(added)
}

func (r *trial) wasRetired(want []*core.Page) {
	if len(r.retired) != len(want) || slices.ContainsFunc(want, func(p *core.Page) bool { return !slices.Contains(r.retired, p) }) {
		r.t.Fatalf("retired %v, want %v", r.retired, want)
	}
	r.retired = nil
}

func (r *trial) cleanup(kind core.Cleanup) {
	r.heap.Cleanup(kind, r)
	var gone []*core.Page
	for _, p := range slices.Clone(r.pages) {
		if len(r.residents(p)) == 0 && (kind == core.Explicit || r.idle[p]) {
			r.remove(p)
			gone = append(gone, p)
		}
		r.idle[p] = r.idle[p] || kind == core.Periodic
	}
	r.seen["retired page"] += len(gone)
	r.wasRetired(gone)
}

func (r *trial) offered(page *core.Page) bool {
	return slices.ContainsFunc(r.heap.AppendEmpty(nil, page.Size, page.Size), func(h core.Hole) bool { return h.Page == page })
}

func (r *trial) yield(page *core.Page) {
	empty := len(r.residents(page)) == 0
	if r.offered(page) != empty {
		r.t.Fatalf("AppendEmpty went wrong on a page that is empty: %t", empty)
	}
	if r.heap.Yield(page) != empty || r.heap.Yield(page) {
		r.t.Fatalf("Yield went wrong on a page that is empty: %t", empty)
	}
	if empty {
		r.remove(page)
		r.yielded = append(r.yielded, page)
	}
}

func (r *trial) step(crowd int) {
	switch n := r.random.IntN(100); {
	case len(r.live) == 0 || n < 60 && len(r.live) < crowd:
		r.alloc()
	case n < 74:
		r.release()
	case n < 84:
		r.resize()
	case n < 86:
		r.withdraw(r.pages[r.random.IntN(len(r.pages))])
	case n < 91:
		r.evacuate(r.pages[r.random.IntN(len(r.pages))])
	case n < 96:
		r.yield(r.pages[r.random.IntN(len(r.pages))])
	case n < 98 && len(r.yielded) > 0:
		page := r.yielded[0]
		r.heap.Add(page)
		r.pages, r.yielded, r.idle[page] = append(r.pages, page), r.yielded[1:], false
		r.seen["returned page"]++
	default:
		r.cleanup([]core.Cleanup{core.Periodic, core.Explicit}[r.random.IntN(2)])
	}
}

func (r *trial) check() {
	var usage core.Usage
	for a, p := range r.at {
		if a.Page != p.page || a.Offset != p.offset {
			r.t.Fatalf("%d bytes are in page %d at %d, want page %d at %d", a.Size, a.Page.ID, a.Offset, p.page.ID, p.offset)
		}
		usage.Add(core.Usage{Buffers: 1, Live: a.Size, Padding: core.AlignUp(a.Size, r.align) - a.Size})
	}
	report := r.heap.Describe("", core.Full)
	for _, page := range r.pages {
		usage.Reserved += page.Size
		at := slices.IndexFunc(report.Pages, func(p core.PageReport) bool { return p.ID == page.ID })
		if want := r.reported(page); at < 0 || !slices.Equal(report.Pages[at].Blocks, want) {
			r.t.Fatalf("page %d should be %v, and the heap has %+v", page.ID, want, report.Pages)
		}
	}
	if report.Usage != usage || r.heap.Moving() != 0 {
		r.t.Fatalf("usage is %+v, want %+v, and %d bytes are moving", report.Usage, usage, r.heap.Moving())
	}
}

func TestHeapAgreesWithAModelOfExactBestFit(t *testing.T) {
	seen := map[string]int{}
	for seed := range uint64(24) {
		t.Run("seed "+strconv.FormatUint(seed, 10), func(t *testing.T) {
			align, maxPage := []int64{4, 32, 256}[seed%3], []int64{8 << 10, 1 << 20, 2047 << 20, 1 << 40}[seed%4]
			r := &trial{
				model: model{align: align, at: map[*core.Allocation]place{}}, t: t, random: rand.New(rand.NewPCG(seed, 0)),
				heap: heap.New(align, maxPage), maxPage: maxPage, idle: map[*core.Page]bool{}, seen: seen,
			}
			for _, crowd := range []int{150, 2, 40} {
				for range 400 {
					r.step(crowd)
					r.check()
				}
			}
		})
	}
	for _, what := range []string{"move", "undone page", "retired page", "returned page", "room to grow", "spill", "withdrawn empty page"} {
		if seen[what] == 0 {
			t.Errorf("no trial had a %s", what)
		}
	}
}

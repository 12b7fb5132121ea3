package queue

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/core"
)

// ledger counts main memory. A page counts from before its buffer is created until after it is destroyed.
type ledger struct {
	budget   int64
	reserved int64
	pages    map[*core.Page]struct{}
	retired  []*core.Page // no longer any pool's, but the device may still use them
	retiring int64        // their bytes
	lastPage uint64
	lost     bool
}

// Reserved returns the bytes of the pages that pools have, and of those that wait to be destroyed.
func (q *Queue) Reserved() (owned, retiring int64) { return q.reserved - q.retiring, q.retiring }

// ResetPeak forgets the peak of reserved bytes.
func (q *Queue) ResetPeak() { q.totals.PeakReserved = q.reserved }

// Pages lists every page in order of creation.
func (q *Queue) Pages() []*core.Page {
	return slices.SortedFunc(maps.Keys(q.pages), func(a, b *core.Page) int { return cmp.Compare(a.ID, b.ID) })
}

// Watch starts a watcher, and tells it of the pages that exist.
func (q *Queue) Watch(receive func(core.Event)) *core.Watcher {
	w := q.service.Watch(receive)
	for _, p := range q.Pages() {
		e := core.Event{Kind: core.PageCreated, Page: p.ID, Size: p.Size}
		if p.Buffer == 0 {
			e.Kind = core.PageReserved
		}
		q.service.Catch(w, e)
	}
	return w
}

// MarkLazy fills in which of the reported pages have no device buffer.
func (q *Queue) MarkLazy(streams ...core.StreamReport) {
	lazy := map[uint64]bool{}
	for p := range q.pages {
		lazy[p.ID] = p.Buffer == 0
	}
	for _, stream := range streams {
		for _, pool := range stream.Pools {
			for i := range pool.Pages {
				pool.Pages[i].Lazy = lazy[pool.Pages[i].ID]
			}
		}
	}
}

// NewPage reserves a page within the budget.
func (q *Queue) NewPage(size int64, backing core.Backing) (*core.Page, error) {
	if q.budget > 0 && size > q.budget-q.reserved {
		return nil, fmt.Errorf("%w: the budget is %s", device.ErrOutOfMemory, core.Bytes(q.budget))
	}
	p := &core.Page{ID: q.lastPage + 1, Size: size}
	if backing == core.Real {
		if err := q.create(p); err != nil {
			return nil, err
		}
	} else {
		q.service.Emit(core.Event{Kind: core.PageReserved, Page: p.ID, Size: size})
	}
	q.lastPage++
	q.pages[p] = struct{}{}
	q.reserved += size
	q.totals.PeakReserved = max(q.totals.PeakReserved, q.reserved)
	return p, nil
}

func (q *Queue) create(p *core.Page) error {
	start := time.Now()
	buffer, err := q.backend.Create(device.Main, p.Size)
	q.totals.CreateNanos += int64(time.Since(start))
	if err != nil {
		return q.refused(err)
	}
	p.Buffer = buffer
	q.totals.PagesCreated++
	q.totals.BytesCreated += p.Size
	q.service.Emit(core.Event{Kind: core.PageCreated, Page: p.ID, Size: p.Size})
	q.log.Debug().Uint64("page", p.ID).Int64("bytes", p.Size).Msg("page created")
	return nil
}

// materialize gives a lazy page its buffer.
func (q *Queue) materialize(p *core.Page) error {
	if p == nil || p.Buffer != 0 {
		return nil
	}
	if err := q.create(p); err != nil {
		return q.cannotCreate("device memory to materialize a lazy page", p.Size, err)
	}
	if p.Zeroed {
		// Whichever of the page's buffers this fill was for, none can be trusted if it fails.
		q.push(device.Command{Op: device.Fill, Dst: q.place(p, 0, p.Size)})
		q.open.entries = append(q.open.entries, entry{kind: core.Fill, vital: true, commands: len(q.open.commands),
			firstSpan: len(q.open.spans), endSpan: len(q.open.spans)})
	}
	return nil
}

// place names a range of a page for a command of the open batch.
func (q *Queue) place(p *core.Page, offset, size int64) device.Range {
	p.LastUse = q.open.fence
	return device.Range{Buffer: p.Buffer, Offset: offset, Size: size}
}

// Retire destroys a page as soon as the work on it has finished.
func (q *Queue) Retire(p *core.Page) {
	if q.Finished(p.LastUse) {
		q.destroy(p)
		return
	}
	q.retired = append(q.retired, p)
	q.retiring += p.Size
}

// Retiring returns the fence after which every page retired so far is gone.
func (q *Queue) Retiring() (last device.Fence) {
	for _, p := range q.retired {
		last = max(last, p.LastUse)
	}
	return last
}

func (q *Queue) destroyRetired() {
	q.retired = slices.DeleteFunc(q.retired, func(p *core.Page) bool {
		if !q.Finished(p.LastUse) {
			return false
		}
		q.retiring -= p.Size
		q.destroy(p)
		return true
	})
}

func (q *Queue) destroy(p *core.Page) {
	delete(q.pages, p)
	q.reserved -= p.Size
	if p.Buffer == 0 {
		q.service.Emit(core.Event{Kind: core.PageDropped, Page: p.ID, Size: p.Size})
		return
	}
	q.backend.Destroy(p.Buffer)
	q.service.Emit(core.Event{Kind: core.PageDestroyed, Page: p.ID, Size: p.Size})
	q.log.Debug().Uint64("page", p.ID).Int64("bytes", p.Size).Msg("page destroyed")
}

var errPinned = errors.New("the page is pinned")

// Move copies allocations of one page to new places, in a batch of their own so that a refusal is known at once.
// Everything logged before uses the old places and everything after the new, so no stream has to wait.
func (q *Queue) Move(moves []core.Move) error {
	from := moves[0].Allocation.Page
	if from.Pins.Load() > 0 {
		return errPinned
	}
	if from.Buffer != 0 || from.Zeroed {
		if err := q.copyMoves(moves); err != nil {
			q.log.Warn().Err(err).Uint64("page", from.ID).Msg("move called off")
			return err
		}
	}
	for _, m := range moves {
		a := m.Allocation
		a.Page, a.Offset = m.Page, m.Offset
		q.totals.Moves++
		q.totals.BytesMoved += a.Size
		q.service.Emit(core.Event{Kind: core.BufferMoved, Buffer: a.ID, Page: m.Page.ID, Offset: m.Offset, Size: a.Size})
	}
	return nil
}

func (q *Queue) copyMoves(moves []core.Move) error {
	from := moves[0].Allocation.Page
	for _, m := range moves {
		if from.Buffer == 0 && m.Page.Buffer == 0 {
			m.Page.Zeroed = true
		} else if err := q.materialize(m.Page); err != nil {
			return err
		}
	}
	q.Flush()
	start := time.Now()
	for _, m := range moves {
		if m.Page.Buffer == 0 {
			continue
		}
		a := m.Allocation
		size := core.AlignUp(a.Size, copyUnit)
		command := device.Command{Op: device.Fill, Dst: q.place(m.Page, m.Offset, size)}
		if from.Buffer != 0 {
			command.Op, command.Src = device.Copy, q.place(from, a.Offset, size)
		}
		q.push(command)
		q.record(&core.Op{Kind: core.Moved, Stream: a.Home,
			Accesses: []core.Access{{Allocation: a, Size: a.Size, Direction: core.Writes}}})
	}
	b := q.open
	failures := q.submit(atOnce)
	q.totals.MoveNanos += int64(time.Since(start))
	own := slices.IndexFunc(failures, func(f device.Failure) bool { return f.Fence == b.fence })
	if own >= 0 {
		for i := range b.entries {
			b.entries[i].void = true // the move is called off, so its failures taint nothing
		}
	}
	if q.failLate(failures); own >= 0 {
		return failures[own].Err
	}
	return q.service.Err()
}

// Pin keeps an allocation's page in place until Unpin. The caller holds the allocation.
func (q *Queue) Pin(a *core.Allocation) {
	if a.Page == nil {
		return
	}
	a.Page.Pins.Add(1)
	if a.Pins++; a.Pins == 1 {
		a.Home.Pinned.Add(a.Size)
	}
}

// Unpin undoes Pin.
func (q *Queue) Unpin(a *core.Allocation) {
	if a.Page == nil {
		return
	}
	a.Page.Pins.Add(-1)
	if a.Pins--; a.Pins == 0 {
		a.Home.Pinned.Add(-a.Size)
	}
}

// Export pins the range of a Pin operation and submits the work before it.
func (q *Queue) Export(op *core.Op) (device.Range, error) {
	if err := q.admit(op); err != nil {
		return device.Range{}, err
	}
	access := op.Accesses[0]
	a := access.Allocation
	if err := q.materialize(a.Page); err != nil {
		return device.Range{}, err
	}
	q.Start()
	if err := q.Tainted(op); err != nil {
		return device.Range{}, err
	}
	q.follow(op)
	q.record(op)
	q.Pin(a)
	if a.Page == nil {
		return device.Range{}, nil
	}
	return q.place(a.Page, a.Offset+access.Offset, access.Size), nil
}

// Import ends an Export. The next fence follows whatever the framework submitted, so the page outlasts that too.
func (q *Queue) Import(a *core.Allocation) {
	q.Unpin(a)
	if a.Page != nil {
		a.Page.LastUse, q.open.forced = q.open.fence, true
	}
}

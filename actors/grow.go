package actors

import (
	"context"
	"errors"
	"sync"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/heap"
	"github.com/tarn/tarn/internal/engine/policy"
)

// broker is the state behind finding a page for a stream that has no room. The stream parks meanwhile, so it can
// visit any stream, itself included, one at a time.
type broker struct {
	// crowd is shared by ordinary searches. The last resort takes it alone, so that nobody takes the room that it makes.
	crowd sync.RWMutex

	allowanceMu sync.Mutex // a leaf
	allowance   policy.Allowance
}

// demand is a search for a page.
type demand struct {
	ctx     context.Context
	want    core.Want
	backing core.Backing
	// stream and request are nil if the page is for no stream. If the request is served on the way, without a new
	// page, buffer is set.
	stream  *stream
	request *core.Request
	buffer  core.Buffer
	// pooled is what the stream's large heap has reserved.
	pooled int64
	// bytes and name are for the error.
	bytes int64
	name  string
}

// grow serves a request that found no room.
func (s *stream) grow(r *core.Request) (b core.Buffer, err error) {
	if r.Try {
		return b, core.ErrNoRoomNow
	}
	want, err := s.state.Want(r)
	if err != nil {
		return b, err
	}
	d := demand{ctx: background, want: want, stream: s, request: r, bytes: r.Size, name: s.home.Name}
	if want.Adopt == policy.AnySize {
		d.pooled = s.heaps()[1].Reserved
	}
	if s.dry(r.Scope) {
		d.backing = core.Lazy
		s.madeLazy.Store(true)
	}
	var page *core.Page
	s.box.park(func() {
		if page = s.service.adopt(&d, skipIfBusy); page == nil {
			page, err = s.service.obtain(&d)
			b = d.buffer
		}
	})
	if page != nil {
		b, _ = s.state.Alloc(r, nil, &core.Grant{Pool: want.Pool, Page: page})
		s.note(page)
	}
	return b, err
}

// heaps returns the stream's heaps that share pages. The caller has the turn.
func (s *stream) heaps() [2]*heap.Heap {
	small, large := s.state.Dynamic().Heaps()
	return [2]*heap.Heap{small, large}
}

// patienceOf says how long a search waits for a stream. The searcher's own is parked, so it is never taken for long.
func (d *demand) patienceOf(st *stream, how patience) patience {
	if st == d.stream {
		return waitForTurn
	}
	return how
}

// trusts reports whether a stream's pages may serve the demand. A dry run's may be more than the device can hold.
func (d *demand) trusts(st *stream) bool { return d.backing == core.Lazy || !st.madeLazy.Load() }

// adopt takes the smallest empty page that suits, from any stream. The earlier owner's work on it is already in
// the log, so it runs before any of the new owner's.
func (s *service) adopt(d *demand, how patience) *core.Page {
	if d.want.Adopt == 0 {
		return nil
	}
	var best ownedPage
	limit := d.want.Adopt
	for _, st := range s.streams() {
		if !st.worthVisiting() || !d.trusts(st) {
			continue
		}
		st.visit(d.patienceOf(st, how), func() {
			for _, h := range st.heaps() {
				if p := h.Spare(d.want.Min, limit); p != nil {
					best, limit = ownedPage{core.PageInfo{Page: p}, st, h, h.Placed()}, p.Size-1
				}
			}
		})
	}
	var yielded bool
	if best.Page != nil {
		best.stream.visit(d.patienceOf(best.stream, how), func() { yielded = best.available(how) && best.heap.Yield(best.Page) })
	}
	if !yielded {
		return nil
	}
	return best.Page
}

// obtain returns a page for a demand, or nil if it served the request itself. The caller has no turn.
func (s *service) obtain(d *demand) (*core.Page, error) {
	page, err := s.withinAllowance(d)
	if !errors.Is(err, device.ErrOutOfMemory) {
		return page, err
	}
	if page, err = s.lastResort(d); errors.Is(err, device.ErrOutOfMemory) {
		if err = s.awaitReleases(d.stream); err == nil {
			page, err = s.lastResort(d)
		}
	}
	if !errors.Is(err, device.ErrOutOfMemory) {
		return page, err
	}
	if s.borrow(d) {
		return nil, nil
	}
	return nil, s.outOfMemory(d, err)
}

// withinAllowance creates a page, after making as much room for it as the policy thinks worthwhile.
func (s *service) withinAllowance(d *demand) (*core.Page, error) {
	s.crowd.RLock()
	defer s.crowd.RUnlock()
	if d.want.Size <= policy.Negligible {
		return s.device.NewPage(d.want.Size, d.backing)
	}
	c := s.takeCensus(d, skipIfBusy)
	now := policy.Situation{Want: d.want}
	now.Reserved, _ = s.device.reserved()
	s.adjust(func(a *policy.Allowance) {
		now.Limit = a.Limit(policy.Miss{
			LivePeak: max(c.live+d.bytes, c.peak), Allocated: c.allocated, Reserved: now.Reserved,
			Budget: s.budget, Streams: c.notable,
		})
		if s.env.Relocate {
			now.Credit = a.Credit()
		}
	})
	if d.want.Adopt == policy.AnySize {
		now.Want.Size = s.pageSize(policy.SharedPage(d.want.Min, d.pooled, now.Reserved))
	}
	for {
		var retiring int64
		now.Reserved, retiring = s.device.reserved()
		choice := policy.Choose(now, c.pages)
		if choice.Clear == policy.Create {
			size := choice.Size
			if s.budget > 0 {
				size = min(size, (s.budget-now.Reserved)/2) // compacting needs room too
			}
			size = max(size&^(s.env.Align-1), d.want.Min)
			if retiring > 0 && now.Reserved+retiring+size > now.Limit {
				if err := s.device.settle(d.ctx); err != nil {
					return nil, err
				}
			}
			return s.device.NewPage(size, d.backing)
		}
		p := c.take(choice.Clear)
		page, moved, err := s.clear(d, p, skipIfBusy)
		if moved > 0 {
			now.Credit -= moved
			s.adjust(func(a *policy.Allowance) { a.Moved(moved) })
			p.stream.visit(d.patienceOf(p.stream, skipIfBusy), func() { c.refresh(p.heap) })
		}
		if page != nil || err != nil {
			return page, err
		}
	}
}

func (s *service) pageSize(size int64) int64 {
	return min(core.AlignUp(size, s.env.Align), s.env.MaxPage)
}

func (b *broker) adjust(fn func(*policy.Allowance)) {
	b.allowanceMu.Lock()
	defer b.allowanceMu.Unlock()
	fn(&b.allowance)
}

// clear empties a page, and returns it if it suits the demand or else retires it.
func (s *service) clear(d *demand, p ownedPage, how patience) (page *core.Page, moved int64, err error) {
	if p.Used > 0 {
		// Moving may need a page, and should not add it to pages that are only waiting to go.
		if err := s.device.settle(d.ctx); err != nil {
			return nil, 0, err
		}
	}
	var cleared bool
	p.stream.visit(d.patienceOf(p.stream, how), func() {
		if !p.available(how) {
			return
		}
		if cleared = p.heap.Yield(p.Page); cleared || p.Used == 0 {
			return
		}
		used := p.heap.Info(p.Page).Used
		if cleared = s.evacuate(p); cleared {
			moved = used
		}
	})
	if !cleared {
		return nil, 0, nil
	}
	if p.Page.Size >= d.want.Min && p.Page.Size <= d.want.Adopt && d.trusts(p.stream) {
		return p.Page, moved, nil
	}
	s.device.Retire(p.Page)
	return nil, moved, nil
}

// evacuate moves a page's allocations into their stream's holes and, if that saves memory, one page of just the
// size of the rest. The caller has the stream's turn, and gets the page.
func (s *service) evacuate(p ownedPage) bool {
	return p.heap.Evacuate(p.Page, p.heap, s.device, func(need int64) *core.Page {
		if need >= p.Page.Size {
			return nil
		}
		// The move materializes the page if there are bytes to copy. A refusal just leaves everything in place.
		page, _ := s.device.NewPage(need, core.Lazy)
		return page
	})
}

func (s *service) tight(more int64) bool {
	if s.budget == 0 {
		return false
	}
	owned, retiring := s.device.reserved()
	return owned+retiring+more > s.budget
}

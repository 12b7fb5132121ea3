package actors

import (
	"errors"
	"sync"
	"sync/atomic"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/heap"
	"github.com/tarn/tarn/internal/policy"
)

// broker is the state behind finding a page for a stream that has no room. The stream parks meanwhile, so it can
// visit any stream, itself included, one at a time.
type broker struct {
	// crowd is shared by ordinary searches. The last resort takes it alone, so that nobody takes the room that it makes.
	crowd sync.RWMutex

	limitMu   sync.Mutex // a leaf
	allowance policy.Allowance
}

// standing is what others may know of a stream without its turn.
type standing struct {
	// notable is set while the stream has enough memory to be worth a visit, and lastLive is its live bytes at the
	// last one. Hundreds of nearly empty streams so cost a search next to nothing.
	notable  atomic.Bool
	lastLive atomic.Int64
	// starving is set while the stream waits for other streams' requests to let go of memory.
	starving atomic.Bool
}

// demand is a search for a page.
type demand struct {
	want    core.Want
	backing core.Backing
	// stream is nil if the page is for no stream. retry then is too; it looks for room in the stream's pools again.
	stream *stream
	retry  func() bool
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
	d := demand{want: want, stream: s, bytes: r.Size, name: s.home.Name}
	if s.dry(r.Scope) {
		d.backing = core.Lazy
	}
	var page *core.Page
	s.box.park(func() {
		if page = s.service.adopt(&d, skipIfBusy); page == nil {
			b, page, err = s.search(d, r)
		}
	})
	if page != nil {
		b = s.state.Grow(r, want, page)
		s.notable.Store(s.notable.Load() || page.Size > policy.Negligible)
	}
	return b, err
}

// search returns a page or, if room turned up in the stream's own pools on the way, the buffer itself.
func (s *stream) search(d demand, r *core.Request) (b core.Buffer, page *core.Page, err error) {
	d.retry = func() (ok bool) {
		s.visit(waitForTurn, func() { b, ok = s.state.Alloc(r, nil) })
		return ok
	}
	page, err = s.service.obtain(&d)
	return b, page, err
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

// adopt takes the smallest empty page that suits, from any stream. The earlier owner's work on it is already in
// the log, so it runs before any of the new owner's.
func (s *service) adopt(d *demand, how patience) *core.Page {
	if d.want.Adopt == 0 {
		return nil
	}
	var best *core.Page
	var owner *stream
	var from *heap.Heap
	limit := d.want.Adopt
	for _, st := range s.streams() {
		if !st.notable.Load() {
			continue
		}
		st.visit(d.patienceOf(st, how), func() {
			for _, h := range st.heaps() {
				if p := h.Spare(d.want.Min, limit); p != nil {
					best, owner, from, limit = p, st, h, p.Size-1
				}
			}
		})
	}
	var yielded bool
	if best != nil {
		owner.visit(d.patienceOf(owner, how), func() { yielded = from.Yield(best) })
	}
	if !yielded {
		return nil
	}
	return best
}

// obtain returns a page for a demand, or nil if its retry succeeded. The caller has no turn.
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
	if errors.Is(err, device.ErrOutOfMemory) {
		return nil, s.outOfMemory(d, err)
	}
	return page, err
}

// withinAllowance creates a page, after making as much room for it as the policy thinks worthwhile.
func (s *service) withinAllowance(d *demand) (*core.Page, error) {
	s.crowd.RLock()
	defer s.crowd.RUnlock()
	if d.want.Size <= policy.Negligible {
		return s.device.NewPage(d.want.Size, d.backing)
	}
	c := s.takeCensus(d, skipIfBusy)
	s.limitMu.Lock()
	owned, _ := s.device.reserved()
	limit := s.allowance.Miss(c.live+d.bytes, c.peak, owned, s.budget)
	s.limitMu.Unlock()

	size := d.want.Size
	for {
		owned, retiring := s.device.reserved()
		action := policy.Next(c.pages, d.want, limit-owned, s.env.Relocate)
		if action.Page < 0 {
			size = action.Size
			if owned+retiring+size > limit && retiring > 0 {
				if err := s.device.settle(background); err != nil {
					return nil, err
				}
			}
			return s.device.NewPage(size, d.backing)
		}
		page, done, err := s.clear(d, c.take(action.Page), skipIfBusy)
		if done || err != nil {
			return page, err
		}
	}
}

// clear empties a page and either uses it for the demand or retires it. It reports whether the demand is met.
func (s *service) clear(d *demand, p ownedPage, how patience) (page *core.Page, done bool, err error) {
	if p.Used > 0 {
		// Moving may need a page, and should not add it to pages that are only waiting to go.
		if err := s.device.settle(background); err != nil {
			return nil, false, err
		}
	}
	var cleared bool
	p.stream.visit(d.patienceOf(p.stream, how), func() {
		cleared = p.heap.Yield(p.Page) || p.Used > 0 && s.evacuate(p)
	})
	if !cleared {
		return nil, false, nil
	}
	if p.Page.Size >= d.want.Min && p.Page.Size <= d.want.Adopt {
		return p.Page, true, nil
	}
	s.device.Retire(p.Page)
	return nil, false, nil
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

// census is the shared pages of the streams that could be visited, and the live bytes of all.
type census struct {
	pages      []core.PageInfo
	owners     []ownedPage
	live, peak int64
}

type ownedPage struct {
	core.PageInfo
	stream *stream
	heap   *heap.Heap
}

func (c *census) add(st *stream) {
	for _, h := range st.heaps() {
		first := len(c.pages)
		c.pages = h.AppendPages(c.pages)
		for _, info := range c.pages[first:] {
			c.owners = append(c.owners, ownedPage{info, st, h})
		}
	}
}

func (c *census) take(i int) ownedPage {
	p, last := c.owners[i], len(c.owners)-1
	c.pages[i], c.owners[i] = c.pages[last], c.owners[last]
	c.pages, c.owners = c.pages[:last], c.owners[:last]
	return p
}

func (s *service) takeCensus(d *demand, how patience) (c census) {
	var rise int64 // the most that one stream has lately been above where it is now
	for _, st := range s.streams() {
		if how == waitForTurn || st.notable.Load() {
			st.visit(d.patienceOf(st, how), func() {
				live, peak := st.state.Demand()
				st.lastLive.Store(live)
				rise = max(rise, peak-live)
				c.add(st)
			})
		}
		c.live += st.lastLive.Load()
	}
	c.peak = c.live + rise
	return c
}

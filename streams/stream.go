// Package streams is one stream's state: its handles, its memories and its capture.
//
// [State] is a plain state machine for tarn's stream actors, and cannot be built from outside tarn.
package streams

import (
	"slices"

	"github.com/tarn/tarn/dynamic"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/heap"
	"github.com/tarn/tarn/internal/engine/plan"
	"github.com/tarn/tarn/persistent"
)

// State is all that a stream's turn guards.
type State struct {
	table      *core.Table
	env        *core.Env
	dynamic    *dynamic.Memory
	persistent *persistent.Memory
	capture    *capture // nil unless one is prepared or recording
	postponed  postponed
	fetching   fetching

	// These count the records, and the bytes of those that are resident.
	buffers, live, padded int64
	peak                  int64 // of live, since the last Demand
	// unusual corrects those counts for a report, which includes spilled allocations and leaves out lent and hidden ones.
	unusual core.Usage
	// limited is set if the stream's account has a limit. The stream may then be charged up to quota bytes, of which
	// discount are forgiven while a buffer and the one that replaces it are both live.
	limited         bool
	quota, discount int64
	chargeEnded     chan struct{} // made by whoever first waits for a pending charge
	// forgiven is the bytes of the Forgiven allocations that it has not lent, and has yet to collect.
	forgiven  int64
	spillable map[*core.Allocation]struct{}
	// returning has the allocations whose page has been replaced, and whose hidden places already count as needed.
	returning map[*core.Allocation]bool
	// going is the allocation that has its room in the spill budget, and has yet to leave its page.
	going *core.Allocation
	_     core.CacheLinePad
}

// New returns the state of a new stream.
func New(table *core.Table, env *core.Env, layout dynamic.Layout) (*State, error) {
	memory, err := dynamic.New(layout, env)
	if err != nil {
		return nil, err
	}
	return &State{table: table, env: env, dynamic: memory, persistent: persistent.New(env), limited: table.Account != nil && table.Account.Limit > 0}, nil
}

// Dynamic returns the stream's dynamic memory.
func (s *State) Dynamic() *dynamic.Memory { return s.dynamic }

// Alloc serves a request from the room granted for it, if there is any, and otherwise from the plan's run or from
// existing room. It sets the request's mode to the one that serves it. An invalid request is never served.
func (s *State) Alloc(r *core.Request, run *plan.Run, grant *core.Grant) (core.Buffer, bool) {
	env, table := s.env, s.table
	if !r.Valid(env.MaxPage) {
		return core.Buffer{}, false
	}
	s.Collect()
	// The others keep the mode of an allocation that exists, and are no part of what a capture or a plan has seen.
	fresh := r.Replaces == nil && r.Traits&core.Hidden == 0
	if env.Persistence != core.PersistenceEnabled && grant == nil && fresh && r.Traits == 0 {
		r.Mode = s.persistent.Serves(r.Mode, r.Size)
	}
	if s.capture != nil && grant == nil && fresh {
		if b, ok := s.capture.reuse(r, table, env.Supply); ok {
			return b, true
		}
	}
	if s.limited && grant == nil && r.Traits&core.Hidden == 0 && table.Pending.Load() == 0 && !s.Affords(r.Cost()) {
		return core.Buffer{}, false
	}
	if !fresh || r.Traits != 0 {
		run = nil
	}
	a := table.Next()
	a.Size, a.Mode, a.Flags = r.Slice(), r.Mode, 0
	if a.Size > 0 && !s.place(a, r, run, grant) {
		return core.Buffer{}, false
	}
	// A plan's pages are every stream's, so nobody knows whose bytes a slot has.
	if table.Account != nil && a.Page != nil && a.Page.Planned {
		env.Supply.Clear(a.Page, a.Offset, core.AlignUp(a.Size, env.Align))
	}
	if a.Size > r.Size {
		resizer(a).Resize(a, r.Size, r.Room)
	}
	asker := table
	if grant != nil {
		asker = grant.For
	}
	if r.Discount > 0 {
		s.discount = r.Discount
	}
	s.issue(a, r, asker)
	if r.Replacement != nil {
		asker.Replacing.Store(r.Replacement)
	}
	if s.capture != nil && fresh && asker == table {
		s.capture.adopt(a)
	}
	return a.FirstOwner(), true
}

func (s *State) place(a *core.Allocation, r *core.Request, run *plan.Run, grant *core.Grant) bool {
	if grant != nil && grant.Page != nil {
		s.Receive(grant.Page)
	}
	switch {
	case grant != nil && grant.Page == nil:
		h, _ := s.bestHole(core.AlignUp(a.Size, s.env.Align), true)
		return h != nil && h.Place(a)
	case grant != nil && r.Traits&core.Hidden != 0:
		// The stream was not parked while the page was found, and may have changed its layout.
		s.hiddenWant(r).Pool.Grow(grant.Page, a)
	case grant != nil:
		grant.Pool.Grow(grant.Page, a)
	case r.Mode == core.Auto && r.Traits&core.Hidden != 0 && r.AnyHole && !s.dynamic.Adaptive():
		// A buffer must be able to come back to the pool that it left, though it has shrunk or that pool is outdated.
		return s.dynamic.ReserveInAnyPool(a)
	case r.Mode == core.Auto:
		return run != nil && run.Place(a) || s.suitsWarmUp(r) && s.dynamic.Reserve(a)
	default:
		return r.Mode == core.Persistent && s.persistent.Reserve(a)
	}
	return true
}

// issue makes a record that has its place live.
func (s *State) issue(a *core.Allocation, r *core.Request, asker *core.Table) {
	a.Label, a.Site = r.Label, r.Site
	s.table.Issue(a)
	s.count(a.Size)
	if r.Traits != 0 || asker != s.table {
		s.issueUnusual(a, r, asker)
	}
	if s.limited && r.Traits&core.Hidden == 0 {
		asker.Pending.Store(0)
	}
	if a.Mode == core.Persistent {
		s.persistent.Placed(a)
	}
	if s.table.Shared.Watched() && a.Traits&core.Hidden == 0 {
		e := a.Allocated()
		e.Unplanned = e.Unplanned || r.Replaces != nil
		s.table.Shared.Emit(e)
	}
}

// AllocPlain is Alloc for the most frequent request, which has only a size, in the most frequent state: default pools
// with room, and no plan, capture or observer. Otherwise it returns nil, and Alloc must follow.
func (s *State) AllocPlain(size int64) *core.Allocation {
	env, table := s.env, s.table
	if uint64(size-1) >= uint64(env.MaxPage) || s.capture != nil || env.Persistence != core.PersistenceEnabled || table.Shared.Watched() {
		return nil
	}
	if table.HasEnded() {
		s.collect(s.buffers >= manyBuffers)
	}
	if s.limited && !s.Affords(size) {
		return nil
	}
	a := table.Next()
	a.Size, a.Mode, a.Flags = size, core.Auto, 0
	if a.Label != "" || a.Site != nil {
		a.Label, a.Site = "", nil
	}
	if h := s.dynamic.HeapFor(size); h == nil || !h.Place(a) {
		return nil
	}
	table.Issue(a)
	s.count(size)
	return a
}

func (s *State) count(size int64) {
	s.buffers++
	s.live += size
	s.padded += core.AlignUp(size, s.env.Align)
	s.peak = max(s.peak, s.live)
}

// Want returns the page that would serve a request for which Alloc found no room.
func (s *State) Want(r *core.Request) (core.Want, error) {
	switch {
	case r.Traits&core.Hidden != 0:
		return s.hiddenWant(r), nil
	case s.Recording():
		return core.Want{}, core.Errorf(core.ErrCapture,
			"recording needs a new page for %d bytes: warm up with the same allocations, and release them first", r.Size)
	case r.Mode != core.Auto:
		return s.persistent.Want(r.Mode, r.Slice()), nil
	}
	want, err := s.dynamic.Want(r.Slice())
	// A recording must find the warm-up's slices in its own stream. A spilled allocation comes back to the pools of
	// its record, and a resized one should find room behind it.
	if s.wantsOwnPage(r) {
		want.Size, want.Adopt = want.Min, want.Min+want.Min/ownPageWaste
	}
	want.Borrow = want.Borrow && s.capture == nil && r.Traits == 0 && r.Replaces == nil
	return want, err
}

// hiddenWant never fails: where the layout might have no pool with room, the bytes get a page of their own.
func (s *State) hiddenWant(r *core.Request) core.Want {
	if r.Mode != core.Auto {
		return s.persistent.Want(r.Mode, r.Size)
	}
	if !s.dynamic.Adaptive() {
		return s.persistent.Want(core.Dedicated, r.Size)
	}
	want, _ := s.dynamic.Want(r.Size) // these pools accept any size
	want.Borrow = false
	return want
}

// Demand returns the live bytes, and the most that there have been since it was last called.
func (s *State) Demand() (live, peak int64) {
	peak, s.peak = s.peak, s.live
	return s.live, peak
}

// Cleanup retires empty pages. Persistent ones go only when it is explicit.
func (s *State) Cleanup(kind core.Cleanup) {
	if kind == core.Explicit {
		s.FreeAll()
		s.persistent.Cleanup()
	}
	s.dynamic.Cleanup(kind)
	if s.buffers == 0 && !s.Postponing() {
		s.table.Shrink()
	}
}

// Empty reports whether the stream has no buffer, and keeps none for another.
func (s *State) Empty() bool { return s.buffers == 0 && s.table.Borrowed.Usage().Buffers == 0 }

// Install replaces the dynamic pools, unless the stream has buffers in them or has borrowed room for any.
func (s *State) Install(layout dynamic.Layout) error {
	memory, err := dynamic.New(layout, s.env)
	if err != nil {
		return err
	}
	s.Collect()
	s.Cleanup(core.Explicit)
	usage := s.table.Borrowed.Usage()
	for _, pool := range s.dynamic.Report(core.Summary) {
		usage.Add(pool.Usage)
	}
	for a := range s.table.Live() {
		if a.Traits&core.Lent != 0 && slices.ContainsFunc(s.dynamic.Shared(), func(h *heap.Heap) bool { return a.Page != nil && a.Page.Pool == h }) {
			usage.Add(core.Usage{Buffers: -1, Live: -a.Size})
		}
	}
	if usage.Buffers > 0 {
		return &core.PoolsInUseError{Stream: s.table.Stream, Buffers: usage.Buffers, Live: usage.Live}
	}
	memory.Succeed(s.dynamic)
	s.dynamic = memory
	return nil
}

// Report describes the stream's memory.
func (s *State) Report(detail core.Detail) core.StreamReport {
	report := core.StreamReport{
		Name:  s.table.Stream,
		Usage: core.Usage{Buffers: s.buffers, Live: s.live, Padding: s.padded - s.live, Pinned: s.table.Pinned.Load()},
		Pools: append(s.dynamic.Report(detail), s.persistent.Report(detail)...),
	}
	report.Usage.Add(s.unusual)
	report.Usage.Add(s.table.Borrowed.Usage())
	for _, pool := range report.Pools {
		report.Usage.Reserved += pool.Usage.Reserved
	}
	return report
}

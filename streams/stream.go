// Package streams is one stream's state: its handles, its memories and its capture.
//
// [State] is a plain state machine for tarn's stream actors, and cannot be built from outside tarn.
package streams

import (
	"github.com/tarn/tarn/dynamic"
	"github.com/tarn/tarn/internal/core"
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

	buffers, live, padded int64
	peak                  int64 // of live, since the last Demand
	_                     core.CacheLinePad
}

// New returns the state of a new stream.
func New(table *core.Table, env *core.Env, layout dynamic.Layout) (*State, error) {
	memory, err := dynamic.New(layout, env)
	if err != nil {
		return nil, err
	}
	return &State{table: table, env: env, dynamic: memory, persistent: persistent.New(env)}, nil
}

// Dynamic returns the stream's dynamic memory.
func (s *State) Dynamic() *dynamic.Memory { return s.dynamic }

// Collect frees the slices of the allocations that have ended. Reusing one at once is always right, since the
// timeline orders its next owner's work after the last one's.
func (s *State) Collect() {
	var next *core.Allocation
	for a := s.table.Ended(); a != nil; a = next {
		next = a.NextEnded()
		if a.Tainted.Load() {
			s.env.Supply.Forget(a)
		}
		s.buffers--
		s.live -= a.Size
		s.padded -= core.AlignUp(a.Size, s.env.Align)
		if a.Flags&core.UsedElsewhere != 0 && s.busy(a) {
			s.postponed.push(a)
			continue
		}
		if a.Page != nil {
			a.Page.Pool.Release(a)
		}
		s.table.Recycle(a)
	}
	for len(s.postponed.list) > 0 && !s.busy(s.postponed.list[0]) {
		s.freeOldest()
	}
}

// Alloc serves a request from the page granted for it, if there is one, and otherwise from the plan's run or from
// existing room. It sets the request's mode to the one that serves it. An invalid request is never served.
func (s *State) Alloc(r *core.Request, run *plan.Run, grant *core.Grant) (core.Buffer, bool) {
	env, table := s.env, s.table
	if !r.Valid(env.MaxPage) {
		return core.Buffer{}, false
	}
	if table.HasEnded() {
		s.Collect()
	}
	if env.Persistence != core.PersistenceEnabled && grant == nil {
		r.Mode = s.persistent.Serves(r.Mode, r.Size)
	}
	if s.capture != nil && grant == nil {
		if b, ok := s.capture.reuse(r, table, env.Supply); ok {
			return b, true
		}
	}
	a := table.Next()
	a.Size, a.Mode, a.Flags = r.Size, r.Mode, 0
	a.Label, a.Site = r.Label, r.Site
	switch {
	case grant != nil:
		grant.Pool.Grow(grant.Page, a)
	case r.Size == 0:
	case r.Mode == core.Auto:
		if (run == nil || !run.Place(a)) && !s.dynamic.Reserve(a) {
			return core.Buffer{}, false
		}
	case r.Mode != core.Persistent || !s.persistent.Reserve(a):
		return core.Buffer{}, false
	}
	table.Issue(a)
	s.count(a.Size)
	if s.capture != nil || table.Shared.Watched() {
		s.announce(a, grant)
	}
	return a.FirstOwner(), true
}

// AllocPlain is Alloc for the most frequent request, which has only a size, in the most frequent state: default pools
// with room, and no plan, capture or observer. Otherwise it returns nil, and Alloc must follow.
func (s *State) AllocPlain(size int64) *core.Allocation {
	env, table := s.env, s.table
	if uint64(size-1) >= uint64(env.MaxPage) || s.capture != nil || env.Persistence != core.PersistenceEnabled || table.Shared.Watched() {
		return nil
	}
	if table.HasEnded() {
		s.Collect()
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

func (s *State) announce(a *core.Allocation, grant *core.Grant) {
	if s.capture != nil && (grant == nil || !grant.ForOtherStream) {
		s.capture.adopt(a)
	}
	s.table.Shared.Emit(a.Allocated())
}

// Want returns the page that would serve a request for which Alloc found no room.
func (s *State) Want(r *core.Request) (core.Want, error) {
	switch {
	case s.Recording():
		return core.Want{}, core.Errorf(core.ErrCapture,
			"recording needs a new page for %d bytes: warm up with the same allocations, and release them first", r.Size)
	case r.Mode == core.Auto:
		return s.dynamic.Want(r.Size)
	}
	return s.persistent.Want(r.Mode, r.Size), nil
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

// Install replaces the dynamic pools, unless they hold buffers.
func (s *State) Install(layout dynamic.Layout) error {
	memory, err := dynamic.New(layout, s.env)
	if err != nil {
		return err
	}
	s.Collect()
	s.Cleanup(core.Explicit)
	var usage core.Usage
	for _, pool := range s.dynamic.Report(core.Summary) {
		usage.Add(pool.Usage)
	}
	if usage.Buffers > 0 {
		return &core.PoolsInUseError{Stream: s.table.Stream, Buffers: usage.Buffers, Live: usage.Live}
	}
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
	for _, pool := range report.Pools {
		report.Usage.Reserved += pool.Usage.Reserved
	}
	return report
}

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
	home       *core.Home
	env        *core.Env
	dynamic    *dynamic.Memory
	persistent *persistent.Memory
	capture    *capture // nil unless one is prepared or recording

	buffers, live, padded int64
	peak                  int64 // of live, since the last Demand
	_                     core.Gap
}

// New returns the state of a new stream.
func New(home *core.Home, env *core.Env, layout dynamic.Layout) (*State, error) {
	memory, err := dynamic.New(layout, env)
	if err != nil {
		return nil, err
	}
	return &State{home: home, env: env, dynamic: memory, persistent: persistent.New(env)}, nil
}

// Dynamic returns the stream's dynamic memory.
func (s *State) Dynamic() *dynamic.Memory { return s.dynamic }

// Collect frees the slices of the allocations that have ended. They can be reused at once: all work on them is
// already in the device's log, ahead of any that their next owner can add.
func (s *State) Collect() {
	for a := s.home.Ended(); a != nil; a = s.home.Recycle(a) {
		if a.Tainted.Load() {
			s.env.Supply.Forget(a)
		}
		if a.Page != nil {
			a.Page.Pool.Release(a)
		}
		s.buffers--
		s.live -= a.Size
		s.padded -= core.AlignUp(a.Size, s.env.Align)
	}
}

// Alloc serves a request from the page granted for it, if there is one, and otherwise from the plan's run or from
// existing room. It sets the request's mode to the one that serves it. An invalid request is never served.
func (s *State) Alloc(r *core.Request, run *plan.Run, grant *core.Grant) (core.Buffer, bool) {
	env, home := s.env, s.home
	if !r.Valid(env.MaxPage) {
		return core.Buffer{}, false
	}
	if home.HasEnded() {
		s.Collect()
	}
	if env.Persistence != core.PersistenceEnabled && grant == nil {
		r.Mode = s.persistent.Serves(r.Mode, r.Size)
	}
	if s.capture != nil && grant == nil {
		if b, ok := s.capture.reuse(r, home, env.Supply); ok {
			return b, true
		}
	}
	a := home.Next()
	a.Size, a.Mode, a.Used = r.Size, r.Mode, false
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
	home.Issue(a)
	s.count(a.Size)
	if s.capture != nil || home.Service.Watched() {
		s.announce(a, grant)
	}
	return a.FirstOwner(), true
}

// AllocPlain is Alloc for the most frequent request, which has only a size, in the most frequent state: default pools
// with room, and no plan, capture or observer. Otherwise it returns nil, and Alloc must follow.
func (s *State) AllocPlain(size int64) *core.Allocation {
	env, home := s.env, s.home
	if uint64(size-1) >= uint64(env.MaxPage) || s.capture != nil || env.Persistence != core.PersistenceEnabled || home.Service.Watched() {
		return nil
	}
	if home.HasEnded() {
		s.Collect()
	}
	a := home.Next()
	a.Size, a.Mode, a.Used = size, core.Auto, false
	if a.Label != "" || a.Site != nil {
		a.Label, a.Site = "", nil
	}
	if h := s.dynamic.HeapFor(size); h == nil || !h.Place(a) {
		return nil
	}
	home.Issue(a)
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
	if s.capture != nil && (grant == nil || !grant.Loan) {
		s.capture.adopt(a)
	}
	s.home.Service.Emit(a.Allocated())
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
	s.dynamic.Cleanup(kind)
	if kind == core.Explicit {
		s.persistent.Cleanup()
	}
	if s.buffers == 0 {
		s.home.Shrink()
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
		core.AddUsage(&usage, pool.Usage)
	}
	if usage.Buffers > 0 {
		return &core.PoolsInUseError{Stream: s.home.Name, Buffers: usage.Buffers, Live: usage.Live}
	}
	s.dynamic = memory
	return nil
}

// Report describes the stream's memory.
func (s *State) Report(detail core.Detail) core.StreamReport {
	report := core.StreamReport{
		Name:  s.home.Name,
		Usage: core.Usage{Buffers: s.buffers, Live: s.live, Padding: s.padded - s.live, Pinned: s.home.Pinned.Load()},
		Pools: append(s.dynamic.Report(detail), s.persistent.Report(detail)...),
	}
	for _, pool := range report.Pools {
		report.Usage.Reserved += pool.Usage.Reserved
	}
	return report
}

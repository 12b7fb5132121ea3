package streams

import (
	"slices"

	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/policy"
)

// maxRecorded bounds the operations of one graph.
const maxRecorded = 1 << 20

// capture follows a stream from idle to prepared, to recording, and back to idle.
//
// It holds every allocation made meanwhile, and hands one that its owner has released to the next request of the
// same size and mode. So the warm-up sets aside exactly the slices that the recording will ask for, where no other
// stream can take them, and a graph's temporaries share memory.
type capture struct {
	recording bool
	held      map[*core.Allocation]*use
	order     []*core.Allocation // of held
	reusable  map[shape][]*use
	// searched has the count of abandonments at which each shape was last searched in vain.
	searched map[shape]uint64
	ops      []core.Op
	failure  error
}

// shape is what a request must share with an allocation to be served by it.
type shape struct {
	size   int64
	mode   core.Mode
	traits core.Traits
}

// use is what the recording has done with an allocation.
type use struct {
	*core.Allocation
	named   bool // by some operation
	written bool // since it was last handed out
	shared  bool // with an earlier temporary, which each replay writes first
	// temporary is set if it was handed out during the recording. Any other that an operation names carries data
	// into or out of each replay, and is never handed out again.
	temporary bool
	// recorded is set if it was handed out during the recording, whatever has been done with it since.
	recorded bool
}

func (c *capture) hold(a *core.Allocation) *use {
	if c.held[a] == nil {
		a.Hold(a.Gen)
		a.Captures.Add(1)
		c.held[a], c.order = &use{Allocation: a}, append(c.order, a)
	}
	return c.held[a]
}

func (c *capture) adopt(a *core.Allocation) {
	if key := (shape{a.Size, a.Mode, a.Traits}); a.Size > 0 {
		u := c.hold(a)
		u.temporary, u.recorded, c.reusable[key] = c.recording, c.recording, append(c.reusable[key], u)
	}
}

func (c *capture) reuse(r *core.Request, table *core.Table, supply core.Supply) (core.Buffer, bool) {
	key, now := shape{r.Size, r.Mode, r.Traits}, table.Abandonments.Load()
	if last, ok := c.searched[key]; ok && last == now {
		return core.Buffer{}, false
	}
	// The newest are the likeliest to have been released.
	for _, u := range slices.Backward(c.reusable[key]) {
		if a := u.Allocation; (u.temporary || !u.named) && a.Abandoned() {
			supply.Renew(a)
			u.temporary, u.recorded, u.written, u.shared = c.recording, c.recording, false, u.named
			a.Label, a.Site = r.Label, r.Site
			return a.NewOwner(), true
		}
	}
	c.searched[key] = now
	return core.Buffer{}, false
}

// ownPageWaste is the fraction by which a page of a buffer's own may be larger than it.
const ownPageWaste = 16

// wantsOwnPage reports whether a request is a large one of a warm-up. The graph will pin its page, and if it turns out
// to be a temporary that another graph replaces, whatever shared the page would keep all of it.
func (s *State) wantsOwnPage(r *core.Request) bool {
	return s.capture != nil && !s.capture.recording && !r.Try && !r.AnyHole && r.Traits&core.Hidden == 0 &&
		r.Size > policy.SmallAlloc && s.dynamic.Adaptive()
}

// suitsWarmUp reports whether the best hole for a request is one that it may take.
func (s *State) suitsWarmUp(r *core.Request) bool {
	if !s.wantsOwnPage(r) {
		return true
	}
	size := core.AlignUp(r.Slice(), s.env.Align)
	hole, found := s.dynamic.HeapFor(size).Hole(size)
	return found && hole.Whole() && hole.Size <= size+size/ownPageWaste
}

// Capturing reports whether a capture is prepared or recording.
func (s *State) Capturing() bool { return s.capture != nil }

// Recording reports whether operations are being stored instead of run.
func (s *State) Recording() bool { return s.capture != nil && s.capture.recording }

// PrepareCapture starts the warm-up. Repeating it changes nothing.
func (s *State) PrepareCapture() error {
	if s.Recording() {
		return core.Errorf(core.ErrCapture, "PrepareCapture was called while recording")
	}
	if s.capture == nil {
		s.capture = &capture{held: map[*core.Allocation]*use{}, reusable: map[shape][]*use{}, searched: map[shape]uint64{}}
	}
	return nil
}

// BeginCapture starts the recording.
func (s *State) BeginCapture() error {
	switch {
	case s.capture == nil:
		return core.Errorf(core.ErrCapture, "BeginCapture was called before PrepareCapture")
	case s.capture.recording:
		return core.Errorf(core.ErrCapture, "BeginCapture was called while recording")
	}
	s.capture.recording = true
	return nil
}

// Record stores an operation. If it was rejected, or taints reports any in what it reads from outside the
// recording, the recording has failed.
func (s *State) Record(op *core.Op, taints func(*core.Op) error) error {
	c := s.capture
	if len(c.ops) == maxRecorded {
		c.failure = core.Errorf(core.ErrLimit, "a graph holds at most %d operations", maxRecorded)
		return c.failure
	}
	inputs := core.Op{Kind: core.Check}
	for _, access := range op.Accesses {
		if a := access.Allocation; a != nil {
			u := c.hold(a)
			u.named = true
			if access.Direction == core.Reads && !u.written {
				u.temporary = false
				if u.shared && c.failure == nil {
					c.failure = core.Errorf(core.ErrInvalid, "a %v reads a buffer that was allocated during the recording "+
						"and not written in it: allocate a graph's inputs before BeginCapture", op.Kind)
				}
			}
			if access.Direction&core.Reads != 0 && !u.written && a.Tainted.Load() {
				inputs.Accesses = append(inputs.Accesses, access)
			}
		}
	}
	for _, access := range op.Accesses {
		if access.Direction&core.Writes != 0 {
			c.held[access.Allocation].written = true
		}
	}
	c.ops = append(c.ops, op.Clone())
	if c.failure == nil {
		c.failure = op.Err
	}
	if c.failure == nil && len(inputs.Accesses) > 0 {
		c.failure = taints(&inputs)
	}
	return op.Err
}

// EndCapture goes back to idle. If there was a recording it puts that into r, with the holds on what it names, even if
// it has failed: the error then says why. Those count in their Captures until the caller pins or drops them.
func (s *State) EndCapture(r *core.Recording) error {
	c := s.capture
	if c == nil {
		return core.Errorf(core.ErrCapture, "no capture is in progress")
	}
	s.capture, r.Ops = nil, c.ops
	for _, a := range c.order {
		u := c.held[a]
		if !u.named {
			a.Captures.Add(-1)
			a.Drop()
			continue
		}
		r.Held = append(r.Held, a)
		if u.recorded && a.Abandoned() {
			r.Temporaries = append(r.Temporaries, a)
		}
	}
	switch {
	case !c.recording:
		return core.Errorf(core.ErrCapture, "EndCapture was called before BeginCapture")
	case c.failure != nil:
		return core.Errorf(core.ErrCapture, "the recording met a failure: %w", c.failure)
	}
	return nil
}

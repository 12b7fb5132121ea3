package view

import "github.com/tarn/tarn/internal/core"

// Follower feeds a timeline from a service's events.
type Follower struct {
	*Timeline
	lazy map[uint64]bool
}

// NewFollower returns a follower for t.
func NewFollower(t *Timeline) *Follower { return &Follower{Timeline: t, lazy: map[uint64]bool{}} }

// Follow adds an event. The name, which may be empty, is what the user calls a buffer that it allocates.
func (f *Follower) Follow(e core.Event, name string) {
	switch e.Kind {
	case core.PageReserved:
		f.lazy[e.Page] = true
		f.Create(e.Page, e.Size)
	case core.PageCreated:
		if !f.lazy[e.Page] {
			f.Create(e.Page, e.Size)
		}
	case core.PageDestroyed, core.PageDropped:
		delete(f.lazy, e.Page)
		f.Destroy(e.Page)
	case core.BufferAllocated:
		f.Alloc(e.Buffer, name, e.Size, e.Page, e.Offset, e.Stream, e.Label)
	case core.BufferMoved:
		f.Move(e.Buffer, e.Page, e.Offset)
	case core.BufferSpilled:
		f.Spill(e.Buffer)
	case core.BufferRestored:
		f.Restore(e.Buffer, e.Page, e.Offset)
	case core.BufferReleased:
		f.Free(e.Buffer)
	case core.StepBegan:
		f.Step()
	}
}

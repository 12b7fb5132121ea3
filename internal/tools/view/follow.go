package view

import (
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/formats/stack"
)

// Follower feeds a timeline from a service's events.
type Follower struct {
	*Timeline
	lazy  map[uint64]bool
	sites map[*core.Site]*stack.Stack
	table stack.Table
}

// NewFollower returns a follower for t.
func NewFollower(t *Timeline) *Follower {
	return &Follower{Timeline: t, lazy: map[uint64]bool{}, sites: map[*core.Site]*stack.Stack{}}
}

// Follow adds an event of a running service.
func (f *Follower) Follow(e core.Event) {
	calls := f.sites[e.Site]
	if calls == nil && e.Site != nil && f.skipped == 0 {
		calls = e.Site.Stack(&f.table)
		f.sites[e.Site] = calls
	}
	f.FollowReplayed(e, "", calls)
}

// FollowReplayed adds an event, with the name and the stack that a recording gives to a buffer that it allocates.
func (f *Follower) FollowReplayed(e core.Event, name string, calls *stack.Stack) {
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
		f.Alloc(e.Buffer, e.Page, e.Offset, Request{name, e.Size, e.Stream, e.Label, calls})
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

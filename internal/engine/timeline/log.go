package timeline

import (
	"errors"

	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/staging"
)

// Each stream has places of its own, so that a flood keeps nobody else from logging.
const (
	streamPlaces = 2048
	// Once all streams together have allPlaces, each is kept to reservedPlaces.
	allPlaces      = 16 * streamPlaces
	reservedPlaces = 64
)

// MissingError is what an operation needs the device actor to create before it can be logged. Have it created, or note
// the refusal in the [Waiter], and try again.
type MissingError struct {
	// Page is a lazy page, which stays until it is passed to [Timeline.EndMaterialize]. If it is nil, Lane lacks
	// Staging.
	Page    *core.Page
	Lane    int
	Staging staging.Need
}

func (*MissingError) Error() string { return "timeline: an operation needs device memory" }

// Unfinished reports whether the error of a step means that it is to be tried again.
func Unfinished(err error) bool {
	_, missing := errors.AsType[*MissingError](err)
	_, spilled := errors.AsType[*SpilledError](err)
	return missing || spilled || errors.Is(err, ErrBlocked)
}

// Log logs a launch, a copy, a fill, a write of at most [staging.SmallWrite] bytes of data, or the rejection of any
// of them. An error that is not [Unfinished] has tainted the operation's outputs.
func (t *Timeline) Log(s *Stream, op *core.Op, data []byte, w *Waiter) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.log(s, op, data, w)
}

func (t *Timeline) log(s *Stream, op *core.Op, data []byte, w *Waiter) error {
	// Nearly every launch is of this kind, and the general path would only find that out more slowly.
	if op.Kind == core.Launch && op.Err == nil && op.Grid.X > 0 && op.Uniforms|op.Scratch == 0 && t.plain(s, op.Accesses) {
		if k := t.kernelOf(op.Program); k != nil {
			t.add(t.entryFor(s, op, k, true))
			return nil
		}
	}
	if err := t.accept(s, op.Accesses, w); err != nil {
		return err
	}
	if op.Err != nil {
		return t.reject(s, op, op.Err)
	}
	if op.Kind == core.Launch && op.Grid.X == 0 && !op.Indirect || op.Kind != core.Launch && op.Accesses[0].Size == 0 {
		return nil // it has nothing to do, and so leaves taints as they are
	}
	return t.logAccepted(s, op, data, nil, w)
}

// logAccepted logs an operation that has something to do. A write takes its bytes from upload, unless that is nil.
func (t *Timeline) logAccepted(s *Stream, op *core.Op, data []byte, upload *staging.Slot, w *Waiter) error {
	need := staging.Need{Inline: op.Uniforms, Uniform: op.Uniforms, Scratch: op.Scratch}
	var k *kernel
	if op.Kind == core.Launch {
		data, k = op.Data, t.kernelOf(op.Program)
		if k == nil {
			return t.reject(s, op, op.Program.Released())
		}
	} else if len(data) > 0 {
		need.Inline = core.AlignUp(op.Accesses[0].Offset%staging.CopyUnit+int64(len(data)), staging.CopyUnit)
	}
	if err := t.require(s, op, need, w); err != nil {
		return t.reject(s, op, err)
	}
	e := t.entryFor(s, op, k, t.follow(s, op))
	if e.runs {
		t.keepData(e, data)
		e.staging = need
	}
	if upload != nil {
		e.upload = upload
		s.uploads++
	}
	t.add(e)
	return nil
}

// entryFor returns the entry of an operation, which is skipped unless run is set.
func (t *Timeline) entryFor(s *Stream, op *core.Op, k *kernel, run bool) *entry {
	e := t.newEntry(s, op.Kind)
	t.useAll(e, op.Accesses)
	e.runs, e.void, e.kernel = run, !run, k
	if k != nil {
		k.refs++
	}
	if run {
		e.grid, e.indirect, e.pattern = op.Grid, op.Indirect, op.Pattern
		t.predict(e)
	}
	return e
}

// plain reports whether a stream has room, and accesses are all of allocations that are resident, untainted and
// unlocked.
func (t *Timeline) plain(s *Stream, accesses []core.Access) bool {
	for i := range accesses {
		a := accesses[i].Allocation
		if a == nil || a.Page == nil || a.Flags&(core.WriteLocked|core.MoveLocked) != 0 || a.Tainted.Load() ||
			t.pages[a.Page.Index].state != core.Resident {
			return false
		}
	}
	return !t.full(s) && t.shared.Err() == nil
}

func (t *Timeline) full(s *Stream) bool {
	return s.places >= streamPlaces || t.places >= allPlaces && s.places >= reservedPlaces || s.flushesTooMuch()
}

// accept says whether an operation may enter the log now.
func (t *Timeline) accept(s *Stream, accesses []core.Access, w *Waiter) error {
	if err := t.room(s, w); err != nil {
		return err
	}
	for i := range accesses {
		a := accesses[i].Allocation
		switch {
		case a == nil:
		case a.Flags&core.WriteLocked != 0:
			t.raise(t.writers[a].newest.mark(), s.priority)
			return t.queueFor(a, w)
		case a.Flags&core.MoveLocked != 0 && accesses[i].Direction&core.Writes != 0:
			return t.block(w, wait{until: changed})
		}
	}
	return nil
}

func (t *Timeline) room(s *Stream, w *Waiter) error {
	if err := t.shared.Err(); err != nil {
		return err
	}
	if t.full(s) {
		return t.block(w, wait{mark: s.oldest.mark(), patient: true})
	}
	return nil
}

// require returns a [SpilledError] or a [MissingError] unless the operation's buffers and pages are resident, and its
// lane has had the staging for it. It returns the refusal instead, if the caller has already met one.
func (t *Timeline) require(s *Stream, op *core.Op, need staging.Need, w *Waiter) error {
	accesses := op.Accesses
	if err := spilled(s, op, w); err != nil {
		return err
	}
	for i := range accesses {
		if a := accesses[i].Allocation; a != nil && a.Page != nil && t.pages[a.Page.Index].state == core.Lazy {
			return t.missingPage(a.Page, w)
		}
	}
	if need == (staging.Need{}) {
		return nil
	}
	t.chooseLane(s)
	switch {
	case s.lane.prepared.Covers(need) || w != nil && w.Unprepared:
		return nil
	case w != nil && w.Refusal != nil:
		return w.takeRefusal()
	}
	return &MissingError{Lane: s.lane.index, Staging: need}
}

func (t *Timeline) missingPage(p *core.Page, w *Waiter) error {
	switch {
	case w == nil:
		return ErrBlocked // only a caller with a waiter is bound to end the hold on the page
	case w.Refusal != nil:
		return w.takeRefusal()
	}
	t.pages[p.Index].refs++
	return &MissingError{Page: p}
}

// Reject logs an operation that failed outside the timeline, and taints its outputs with op.Err. It waits for no
// room, since its caller may have given up waiting.
func (t *Timeline) Reject(s *Stream, op *core.Op) {
	t.mu.Lock()
	defer t.mu.Unlock()
	_ = t.reject(s, op, op.Err) // it returns the cause
}

// reject taints what op should have written, unless it merely has to wait. It returns err.
func (t *Timeline) reject(s *Stream, op *core.Op, err error) error {
	if Unfinished(err) || s.helper || s.table.Relay() != nil || t.shared.Err() != nil {
		return err
	}
	described := describe(s, op)
	t.taints.Fail(described, op.Accesses, err)
	t.noteFailure(described, err)
	t.logWithoutCommands(s, op.Kind, op.Accesses).void = true
	return err
}

// logWithoutCommands logs an operation that matters only to failures still to be found in earlier work.
func (t *Timeline) logWithoutCommands(s *Stream, kind core.OpKind, accesses []core.Access) *entry {
	e := t.newEntry(s, kind)
	t.useAll(e, accesses)
	t.add(e)
	return e
}

// Zero logs the fill of a new allocation. On a lazy page, which nothing has written, it only makes a note.
func (t *Timeline) Zero(s *Stream, op *core.Op, w *Waiter) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if a := op.Accesses[0].Allocation; a.Page != nil && a.Flags&(core.MoveLocked|core.WriteLocked) == 0 {
		if p := t.pages[a.Page.Index]; p.state == core.Lazy {
			p.zeroed = true
			a.Flags |= core.Used | core.Written
			return nil
		}
	}
	last := t.last
	err := t.log(s, op, nil, w)
	if err == nil && t.last != last {
		s.newest.zeroes = true
	}
	return err
}

// Renew clears the taints of an allocation that passes to a new owner without ending, those of failures that are
// still to be found included. The caller holds it.
func (t *Timeline) Renew(s *Stream, a *core.Allocation) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.renew(s, a)
	a.Flags &^= core.WrittenElsewhere
}

func whole(direction core.Direction, all ...*core.Allocation) []core.Access {
	accesses := make([]core.Access, len(all))
	for i, a := range all {
		accesses[i] = core.Access{Allocation: a, Size: a.Size, Direction: direction}
	}
	return accesses
}

func (t *Timeline) renew(s *Stream, all ...*core.Allocation) {
	op := &core.Op{Kind: core.Fill, Accesses: whole(core.Writes, all...)}
	t.follow(s, op)
	if t.unfinished > 0 {
		t.logWithoutCommands(s, op.Kind, op.Accesses).void = true
	}
}

// Flush flushes all streams' work, and has the stream's own submitted at once with all that it needs. That is in
// the device's queue, or known to be refused, when the mark is submitted.
func (t *Timeline) Flush(s *Stream) Mark {
	t.mu.Lock()
	defer t.mu.Unlock()
	// A backend that has put a batch off catches up with the next one that it may not put off.
	if s.held == nil && s.newest != nil && !s.newest.batch.atOnce {
		t.add(t.newEntry(s, core.Flush))
	}
	t.submitAtOnce(s)
	t.due.Store(true)
	if s.held == nil || s.newest.kind != core.Read {
		return s.newest.mark()
	}
	// The later chunks of a large read wait for its first to be received, so a flush does not wait for reads at its end.
	var last *entry
	for e := s.oldest; e != nil; e = e.next {
		if e.kind != core.Read {
			last = e
		}
	}
	return last.mark()
}

// Latest returns the last entry of each stream that has unfinished ones.
func (t *Timeline) Latest() (marks []Mark) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for e := t.oldest; e != nil; e = e.newer {
		if e.next == nil {
			marks = append(marks, e.mark())
		}
	}
	return marks
}

// FlushLatest lets all work so far take its turn, and returns a stream's last entry.
func (t *Timeline) FlushLatest(s *Stream) Mark {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.flush()
	return s.newest.mark()
}

// LatestOf returns a stream's last entry.
func (t *Timeline) LatestOf(s *Stream) []Mark {
	t.mu.Lock()
	defer t.mu.Unlock()
	return []Mark{s.newest.mark()}
}

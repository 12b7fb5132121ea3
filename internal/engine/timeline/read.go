package timeline

import (
	"cmp"
	"slices"

	"github.com/tarn/tarn/errorgraph"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/staging"
)

// readAhead is how many chunks of one read may be in staging at once.
const readAhead = 4

// Read is a read or a sync that has its place in the log. All of a read's chunks are logged together, so it sees its
// buffer at one moment and keeps nothing else from being logged. The timeline's lock guards it. One that has been
// received to its end without an error may be used again.
type Read struct {
	// next is the entry to wait for, and pending counts those that have not finished.
	next    Mark
	pending int
	// arrived has the chunks that have finished and have not been given back, oldest first. If lent is set, the
	// reader is copying the first.
	arrived []chunk
	lent    bool
	// staged counts those, and the chunks that are on their way.
	staged    int
	abandoned bool
	// host has the bytes of a buffer that stays spilled, until they are received.
	host []byte
	// fromParts is set if they are in arrived instead, where they have been since before next finished.
	fromParts bool

	failures []errorgraph.Failure
	// failed has the ID of each of failures.
	failed map[uint64]bool
	err    error
}

type chunk struct {
	slot  *staging.Slot
	bytes []byte
}

func (r *Read) add(failures []errorgraph.Failure) {
	if len(failures) > 0 && r.failed == nil {
		r.failed = make(map[uint64]bool, len(failures))
	}
	r.failures = slices.Grow(r.failures, len(failures))
	for _, f := range failures {
		if !r.failed[f.ID] {
			r.failed[f.ID], r.failures = true, append(r.failures, f)
		}
	}
}

func (r *Read) failure() error { return cmp.Or(taintError(r.failures), r.err) }

// BeginRead logs a Read or a Check. After a nil result, call Receive to the end, or Abandon.
func (t *Timeline) BeginRead(s *Stream, op *core.Op, r *Read, w *Waiter) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(op.Accesses) == 0 {
		r.next = s.newest.mark()
		t.flush()
		return t.shared.Err()
	}
	if err := t.accept(s, op.Accesses, w); err != nil {
		return err
	}
	if op.Kind == core.Check {
		r.add(t.known(s, op))
		e := t.logWithoutCommands(s, op.Kind, op.Accesses)
		e.read, r.next, r.pending = r, e.mark(), 1
		t.flush()
		return nil
	}
	rest := op.Accesses[0]
	if err := taintError(t.known(s, op)); err != nil || rest.Size == 0 {
		return err
	}
	// Chunks are copied in whole words.
	words := func() int64 {
		return min(core.AlignUp(rest.Offset%staging.CopyUnit+rest.Size, staging.CopyUnit), staging.ChunkSize)
	}
	if host := rest.Allocation.Spilled(); host != nil && w != nil && w.NotRestored != nil {
		// Reading needs no room on the device. It still waits for the stream's earlier work.
		if r.next = s.newest.mark(); host.Parts != nil {
			r.receiveParts(host, rest.Offset, rest.Size)
		} else {
			r.host = host.Range(rest.Offset, rest.Size)
		}
		t.flush()
		return nil
	}
	if err := t.require(s, op, staging.Need{Download: words()}, w); err != nil {
		return t.reject(s, op, err)
	}
	for rest.Size > 0 {
		part := [1]core.Access{rest}
		part[0].Size = min(rest.Size, staging.ChunkSize-rest.Offset%staging.CopyUnit)
		e := t.newEntry(s, core.Read)
		t.useAll(e, part[:])
		e.read, e.runs, e.staging.Download = r, true, words()
		t.predict(e)
		t.add(e)
		if r.pending == 0 {
			r.next = e.mark()
		}
		r.pending++
		rest.Offset, rest.Size = rest.Offset+part[0].Size, rest.Size-part[0].Size
	}
	t.flush()
	return nil
}

// arrive takes in that one of the read's entries has finished. Its bytes lie at an offset in its batch's download
// slot, and it returns how many of them it took there.
func (r *Read) arrive(e *entry, at int64) (taken int64) {
	r.pending--
	if r.pending > 0 {
		r.next = e.next.mark()
	}
	if !e.runs {
		return 0
	}
	r.err = cmp.Or(r.err, e.batch.downloadErr)
	if r.abandoned || r.err != nil {
		r.staged--
	} else {
		slot, u := e.batch.binding.Download, &e.uses[0]
		slot.Ref()
		r.arrived = append(r.arrived, chunk{slot, slot.Bytes[at+u.skew():][:u.size]})
	}
	return e.staging.Download
}

// Receive takes back the bytes that it last returned, and returns the next ones of a read, or nil at its end.
func (t *Timeline) Receive(r *Read, w *Waiter) ([]byte, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if r.lent {
		t.giveBack(r)
	}
	switch err := t.shared.Err(); {
	case err != nil:
		return nil, err
	case r.err == nil && (len(r.arrived) == 0 || r.fromParts) && !r.next.finished():
		return nil, t.block(w, wait{mark: r.next})
	case r.host != nil:
		bytes := r.host
		r.host = nil
		return bytes, nil
	case r.err != nil || len(r.failures) > 0 || len(r.arrived) == 0:
		err = r.failure()
		if err == nil {
			r.next, r.fromParts = Mark{}, false
		}
		return nil, err
	}
	r.lent = true
	t.lent++
	return r.arrived[0].bytes, nil
}

// giveBack returns a read's oldest chunk to staging, which may let held work go on.
func (t *Timeline) giveBack(r *Read) {
	if r.lent {
		r.lent = false
		t.lent--
	}
	r.arrived[0].slot.Unref()
	r.arrived = slices.Delete(r.arrived, 0, 1)
	r.staged--
	if t.holdsFlushedWork() {
		t.due.Store(true)
	}
}

// Abandon lets go of all that a read has, however far it got. Its chunks that are still held copy nothing.
func (t *Timeline) Abandon(r *Read) {
	t.mu.Lock()
	defer t.mu.Unlock()
	r.abandoned = true
	for len(r.arrived) > 0 {
		t.giveBack(r)
	}
}

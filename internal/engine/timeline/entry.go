package timeline

import (
	"slices"
	"time"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/staging"
)

// entry is one operation in the log. It stays until it has finished, because until then it may still fail, or turn
// out to depend on one that did. It holds no allocation: they may end at any time. Entries are reused.
type entry struct {
	// number is the place in the logical order, and 0 once the entry has finished.
	number       uint64
	stream       *Stream
	next         *entry // in its stream
	older, newer *entry // in the logical order
	batch        *Batch // nil while it is held

	uses []use
	// needs has, for each other stream, the last entry that must run before this one.
	needs []Mark
	// data is a launch's uniforms, or the bytes of a small write.
	data    []byte
	staging staging.Need
	places  int

	// relay is that of the account whose bytes it works on, or nil. Only then does tag count.
	relay *core.Relay
	tag   uint64

	entryFlags
	kind     core.OpKind
	indirect bool
	grid     device.Grid
	kernel   *kernel
	estimate *estimate     // of a launch that runs
	cost     time.Duration // of anything else

	// These are nil unless it is part of a large write, a read or sync, or a move.
	upload *staging.Slot
	read   *Read
	move   *Move

	// These count only if opensSegment is set. segmentEnd is the number of the segment's last entry.
	segment    *segment
	segmentEnd uint64
}

type entryFlags struct {
	// runs is set if it has commands for the backend. It does not change once the entry is in a batch.
	runs bool
	// void is set once it is known to produce nothing. Its outputs are already tainted.
	void bool
	// zeroes is set for the fill of a new allocation, which no abort drops.
	zeroes bool
	// uncovered is set once a program has cleared a taint that it left. It then no longer hides earlier failures.
	uncovered bool
	// needed is set once an entry of another stream needs it.
	needed bool
	// flushed is set if its stream was submitted at once up to here.
	flushed bool
	// opensSegment is set if it is the first of a segment of a replay.
	opensSegment bool
	// timed is set if its account's relay wants its time.
	timed bool
	// vital is set if a failure could not be pinned on any range, and so must end the service.
	vital   bool
	pattern uint32
}

// use is a range that an entry reads or writes.
type use struct {
	// allocation is nil if the range has no taints to follow. Its record may be reused, so the rest is copied from it.
	allocation *core.Allocation
	gen, id    uint64
	label      string
	// offset is in the allocation or, for inline data, in the entry's data.
	offset, size int64

	// page is nil if the range is empty or inline, and start is its offset there.
	page  *page
	start int64
	// previous is the entry that used the page before this one, while one stream has the page to itself.
	previous Mark

	direction core.Direction
	route     core.Route
	// atEnd is set if the range ends with its allocation, so that the padding behind it may be overwritten.
	atEnd bool
	// fresh is set if nothing depends on what an output holds beforehand.
	fresh bool
}

// paddedSize rounds a range that ends with its allocation up to a multiple of unit.
func (u *use) paddedSize(unit int64) int64 {
	if !u.atEnd {
		return u.size
	}
	return core.AlignUp(u.start+u.size, unit) - u.start
}

// Mark names an entry, and stays valid after it has finished. The zero Mark has finished. Only the timeline can tell
// anything from one, since that needs its lock.
type Mark struct {
	entry  *entry
	number uint64
}

// mark returns the zero Mark for a nil entry.
func (e *entry) mark() Mark {
	if e == nil {
		return Mark{}
	}
	return Mark{e, e.number}
}

func (m Mark) finished() bool { return m.entry == nil || m.entry.number != m.number }
func (m Mark) held() bool     { return !m.finished() && m.entry.batch == nil }
func (m Mark) submitted() bool {
	return m.finished() || m.entry.batch != nil && m.entry.batch.submitted
}

// newEntry starts an entry of a stream. Give it its uses, and then pass it to add.
func (t *Timeline) newEntry(s *Stream, kind core.OpKind) *entry {
	e := t.spareEntries
	if e == nil {
		e = new(entry)
	} else if len(t.lanes) > 1 {
		e.prefetchSpare()
	}
	t.spareEntries, e.next = e.next, nil
	t.last++
	e.number, e.stream, e.kind = t.last, s, kind
	e.relay = s.table.Relay()
	if r := e.relay; r != nil {
		e.tag, e.timed = r.Tag.Load(), kind == core.Launch && t.measures && r.Timed.Load()
	}
	return e
}

// useAll gives an entry an operation's accesses, at the addresses that they have now, and notes in each allocation that
// it has been used.
func (t *Timeline) useAll(e *entry, accesses []core.Access) {
	uses := slices.Grow(e.uses, len(accesses))[:len(accesses)]
	e.uses = uses
	private := e.private()
	for i := range uses {
		u, access := &uses[i], &accesses[i]
		a := access.Allocation
		u.offset, u.size, u.direction, u.route = access.Offset, access.Size, access.Direction, access.Route
		if a == nil {
			u.allocation, u.page = nil, nil
			continue
		}
		var p *page
		if access.Size > 0 && a.Page != nil { // only an entry without commands can name a spilled allocation
			p = t.pages[a.Page.Index]
		}
		a.Touch()
		u.allocation, u.label, u.page = a, a.Label, p
		u.gen, u.id, u.start, u.atEnd = a.Gen, a.ID, a.Offset+access.Offset, access.Offset+access.Size == a.Size || access.Padded
		flags := a.Flags | core.Used
		// A fresh output may be given a spare buffer's bytes, which no account may see.
		u.fresh = access.Direction&core.Writes != 0 && flags != a.Flags && !private && a.Table.Account == nil
		if access.Direction&core.Writes != 0 {
			flags |= core.Written
		}
		if a.Table != e.stream.table {
			flags |= core.UsedElsewhere
			if access.Direction&core.Writes != 0 && access.Size > 0 {
				flags |= core.WrittenElsewhere
			}
		}
		a.Flags = flags
	}
}

// private reports whether an entry is an account's, and so must be shown no bytes that others left anywhere.
func (e *entry) private() bool { return e.stream.table.Account != nil }

// useRange adds a range of a page that matters only to the order of work.
func (e *entry) useRange(p *page, start, size int64, direction core.Direction) {
	e.uses = append(e.uses, use{page: p, start: start, size: size, direction: direction, atEnd: true})
}

// placeBytes is how much of an entry's data takes one more place in the log.
const placeBytes = 4 << 10

// add puts an entry at the end of its stream and of the logical order.
func (t *Timeline) add(e *entry) {
	s := e.stream
	for i := range e.uses {
		if u := &e.uses[i]; u.page != nil {
			t.track(e, u)
		}
	}
	if s.oldest == nil {
		t.chooseLane(s)
		s.oldest = e
		s.lane.active++
	} else {
		s.newest.next = e
	}
	s.newest = e
	if t.newest == nil {
		t.oldest = e
	} else {
		t.newest.newer = e
	}
	e.older, t.newest = t.newest, e
	e.places = 1 + len(e.data)/placeBytes
	s.places += e.places
	t.places += e.places
	t.unfinished++
	t.unsubmitted++
	if s.held == nil {
		s.held = e
		s.requeue()
	}
	for _, need := range e.needs {
		need.entry.needed = true
		t.raise(need, s.priority)
	}
	if s.lane.latest <= t.flushed {
		t.unflushedLanes++
	}
	s.lane.latest = e.number
	// Each lane has batches of its own, so several that fill at once would otherwise get a fraction of one each.
	if t.last-t.flushed >= batchEntries*t.unflushedLanes {
		t.flush()
	} else if !t.timerStarted {
		t.needTick()
	}
}

// remove takes the oldest entry of a stream out of the log, and makes it spare.
func (t *Timeline) remove(e *entry) {
	s := e.stream
	s.oldest = e.next
	if s.oldest == nil {
		s.newest = nil
		s.lane.active--
	}
	if e.older == nil {
		t.oldest = e.newer
	} else {
		e.older.newer = e.newer
	}
	if e.newer == nil {
		t.newest = e.older
	} else {
		e.newer.older = e.older
	}
	if e.flushed {
		s.flushes--
	}
	s.places -= e.places
	t.places -= e.places
	t.unfinished--
	for i := range e.uses {
		if p := e.uses[i].page; p != nil {
			t.unrefPage(p)
		}
	}
	if e.kernel != nil {
		t.unrefKernel(e.kernel)
	}
	if e.upload != nil {
		e.upload.Unref()
		s.uploads--
	}
	if cap(e.data) > placeBytes {
		t.dropLargeData(e)
	}
	// Clearing the whole entry would cost a launch a twentieth of its time. What is left is set before it is read.
	e.uses, e.needs, e.data, e.staging = e.uses[:0], e.needs[:0], e.data[:0], staging.Need{}
	e.number, e.stream, e.newer, e.batch, e.cost, e.entryFlags = 0, nil, nil, nil, 0, entryFlags{}
	e.kernel, e.estimate = nil, nil
	if e.kind != core.Launch {
		e.upload, e.read, e.move = nil, nil, nil
	}
	e.next, t.spareEntries = t.spareEntries, e
}

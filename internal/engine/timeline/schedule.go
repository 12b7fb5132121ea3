package timeline

import (
	"slices"
	"time"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/engine/staging"
)

// A device cannot reorder its queue, so whatever is in it stands in front of the next urgent operation. A lane is
// therefore given only enough work to keep it busy between two polls, and the rest is held here. The most urgent
// stream goes first, and streams of one priority take turns.
const (
	// window is the predicted work that keeps a lane busy. Part of it must lie behind the batch that is running.
	window       = 2 * time.Millisecond
	windowBehind = 3 * quantum / 4
	// quantum is about the predicted work in one batch, and so in one stream's turn.
	quantum  = time.Millisecond
	maxBatch = 3 * quantum / 2
	// negligible work may go with any batch, so that a read follows its launch without waiting for another turn.
	negligible = quantum / 32
	// patience is how much more urgent work may go ahead of a priority before it gets one turn.
	patience = 16 * quantum

	batchEntries = 64
	maxInFlight  = 32
)

// urgency returns the priority of a stream's first held entry.
func (s *Stream) urgency() Priority {
	for p := atOnce; p > s.priority; p-- {
		if s.raised[p].number >= s.held.number {
			return p
		}
	}
	return s.priority
}

// raise lifts an entry to a priority, with the entries before it in its stream and all that they need.
func (t *Timeline) raise(m Mark, priority Priority) {
	if !m.held() {
		return
	}
	s := m.entry.stream
	before := s.raised[priority]
	if priority <= s.priority || before.number >= m.number {
		return
	}
	e := s.held
	if before.held() {
		e = before.entry.next
	}
	s.raised[priority] = m
	if s.queue != &s.lane.queues[s.urgency()] {
		s.requeue()
	}
	t.due.Store(true)
	for ; e != nil && e.number <= m.number; e = e.next {
		for _, need := range e.needs {
			t.raise(need, priority)
		}
	}
}

// submitAtOnce lifts a stream's held entries above all turns.
func (t *Timeline) submitAtOnce(s *Stream) {
	t.flush()
	if e := s.newest; s.held != nil && !e.flushed {
		e.flushed = true
		s.flushes++
		t.raise(e.mark(), atOnce)
	}
}

// flushesTooMuch reports whether a stream must wait before it logs more, because so much of its work has skipped the
// turns.
func (s *Stream) flushesTooMuch() bool {
	if s.flushes < 2 {
		return false
	}
	return s.flushes >= maxInFlight || slices.ContainsFunc(s.lane.queues[s.priority+1:atOnce], func(q queue) bool { return q.first != nil })
}

// share returns how much of the window a batch takes. Much of the time of a full batch of quick launches goes on
// encoding it, beside the batches that are running, so a lane needs more of those to stay busy.
func (b *Batch) share() time.Duration {
	switch {
	case b.atOnce:
		return 0 // or a stream that keeps flushing would never let the lane have room for the others
	case len(b.entries) == batchEntries:
		return b.cost / 3
	}
	return b.cost
}

func (l *lane) full() bool {
	n := l.inTurn
	return n >= maxInFlight || n >= 2 && l.cost >= window && l.cost-l.batches[0].share() >= windowBehind
}

// BeginRound is called before each round of [Timeline.Take]. It says of each lane whether that is worth asking, since
// taking the lock for every idle one would cost more than the round's own work.
func (t *Timeline) BeginRound(worthAsking []bool) {
	t.due.Store(false)
	if len(t.lanes) == 1 {
		worthAsking[0] = true
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	crowded := false
	for i := range t.lanes {
		crowded = crowded || t.lanes[i].active > 1
	}
	for i := range t.lanes {
		worthAsking[i] = crowded || t.lanes[i].queues != [priorities]queue{}
	}
}

// Take returns the next batch for a lane, or nil. The batch before it must have been submitted. If the device is
// shared with other code, no flushed work is held back.
func (t *Timeline) Take(lane int, shared bool) *Batch {
	t.mu.Lock()
	defer t.mu.Unlock()
	l := &t.lanes[lane]
	if l.active == 0 && t.holdsFlushedWork() {
		t.adoptStream(l)
	}
	s, priority := t.choose(l, shared)
	if s == nil {
		return nil
	}
	b := t.newBatch(l)
	b.atOnce = priority == atOnce
	if !b.atOnce {
		l.inTurn++
	}
	// On one queue, short batches would do nothing for work that is all submitted now.
	b.unlimited = len(t.lanes) == 1 && (shared || priority == atOnce)
	b.burst = !b.unlimited && t.burstAhead(s.held)
	t.beginTiming(b)
	if !t.fillWithSegment(b, s, priority) {
		for next := priority; s != nil && next == priority && t.fill(b, s, priority); {
			s, next = t.choose(l, shared)
		}
	}
	for p := range priority {
		if l.queues[p].first == nil {
			l.passedOver[p] = 0
		} else {
			l.passedOver[p] += max(b.cost, negligible)
		}
	}
	l.passedOver[priority] = 0
	l.batches, l.cost = append(l.batches, b), l.cost+b.share()
	return b
}

// choose returns the stream whose turn it is, with the priority of its next entry.
func (t *Timeline) choose(l *lane, shared bool) (*Stream, Priority) {
	if s := t.firstReady(l, atOnce); s != nil || !shared && l.full() {
		return s, atOnce
	}
	for p := Low; p < High; p++ {
		if l.passedOver[p] < patience {
			continue
		}
		if s := t.firstReady(l, p); s != nil {
			return s, p
		}
	}
	for _, p := range [...]Priority{High, Normal, Low} {
		if s := t.firstReady(l, p); s != nil {
			return s, p
		}
	}
	return nil, Low
}

func (t *Timeline) firstReady(l *lane, priority Priority) *Stream {
	s := l.queues[priority].first
	for s != nil && !t.ready(s.held, l, priority) {
		s = s.behind
	}
	return s
}

// ready reports whether the first held entry of a stream may go into a batch.
func (t *Timeline) ready(e *entry, l *lane, priority Priority) bool {
	return e.number <= t.flushed && (e.read == nil && len(e.needs) == 0 || e.needsMet(l, priority))
}

func (e *entry) needsMet(l *lane, priority Priority) bool {
	if e.read != nil && e.read.staged >= readAhead {
		return false
	}
	// An entry with very many needs is looked at again and again, and sheds those that have been met.
	for n := len(e.needs); n > 0 && e.needs[n-1].finished(); n-- {
		e.needs = e.needs[:n-1]
	}
	for _, need := range slices.Backward(e.needs) {
		switch {
		case need.finished():
		case need.held():
			return false
		case need.entry.batch.lane == l:
		// Waiting for another lane on the device would hold up the streams that share this one.
		case !need.submitted() || l.active > 1 && priority != atOnce:
			return false
		}
	}
	return true
}

// fill gives a stream its turn, and reports whether the batch has room for more.
func (t *Timeline) fill(b *Batch, s *Stream, priority Priority) (more bool) {
	last, first, before := ^uint64(0), s.held, b.cost
	if priority > s.priority {
		last = s.raised[priority].number
	}
	more = true
	for e := first; more && e != nil && e.number <= last && t.ready(e, b.lane, priority); e = s.held {
		if !t.fits(b, e) {
			more = false
			break
		}
		b.include(e)
		s.held = e.next
		// Another lane can wait only for a whole batch, so the batch ends with what it waits for.
		more = len(b.entries) < batchEntries && (!e.needed || len(t.lanes) == 1)
	}
	if s.held == first {
		return more
	}
	// A turn is a quantum of time, so one of quick work goes on into the next batch.
	s.turn += max(b.cost-before, negligible)
	if more || s.held == nil || s.urgency() != priority || s.turn+s.held.predictedCost() > quantum {
		s.requeue()
	}
	return more
}

func (t *Timeline) fits(b *Batch, e *entry) bool {
	if len(b.entries) == 0 {
		return true
	}
	if e.opensSegment || b.staging.Inline+e.staging.Inline > staging.InlineSize || !staging.SharesSlot(b.staging.Download, e.staging.Download) {
		return false
	}
	if b.unlimited || b.burst && len(b.entries) < burstLaunches {
		return true
	}
	if cost := e.predictedCost(); cost > negligible && b.cost+cost > maxBatch {
		return false
	}
	// The entries before it must not come to wait for another lane, and another lane that needs them must not come to
	// wait for a kernel of unknown length.
	return len(t.lanes) == 1 || !e.untimed() && !slices.ContainsFunc(e.needs, b.lacks)
}

// lacks reports whether an entry of the batch could run before a need has finished.
func (b *Batch) lacks(need Mark) bool {
	if need.finished() || need.entry.batch.lane == b.lane {
		return false
	}
	other := need.entry.batch
	return !slices.ContainsFunc(b.needs, func(n device.LaneFence) bool { return n.Lane == other.lane.index && n.Fence >= other.fence })
}

package broker

import (
	"cmp"
	"container/list"
	"slices"
	"sync/atomic"

	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/policy"
	"github.com/tarn/tarn/internal/lockrank"
)

// This file keeps the cost of a search from growing with the number of streams. A search asks only its own stream and
// those on the shortlist, which has every large stream while there are few. Beyond that the large streams that may have
// room take turns, by way of a queue, and one that has just gained room goes to its front. A stream without room is in
// neither until it gains some. Cleanups and the last resort ask all streams, so what fits is still never refused.

const (
	// maxListed bounds the shortlist.
	maxListed = 64
	// maxAdmitted bounds the streams that one search takes from the queue, and so those that it takes off the shortlist.
	maxAdmitted = 4
)

type shortlist struct {
	// mu guards listed, queue, and each Activity's place in the queue.
	mu lockrank.Mutex
	// listed is in the order in which the streams were opened, so that a search does not depend on when they grew.
	listed []Stream
	queue  list.List // of Stream

	// clock counts admissions, and opened the streams.
	clock, opened atomic.Uint64
	// large counts the large streams, and live is the sum of every stream's lastLive.
	large, live atomic.Int64
}

// Join tells the broker of a new stream.
func (b *Broker) Join(s Stream) { s.Activity().number = b.shortlist.opened.Add(1) }

// NoteUsage hears what a stream has. The caller has its turn.
func (b *Broker) NoteUsage(s Stream, usage core.Usage) {
	l, large := &b.shortlist, max(usage.Reserved, usage.Live) > policy.Negligible
	if s.Activity().large.Swap(large) == large {
		return
	}
	if large {
		l.large.Add(1)
		l.promote(s)
	} else {
		l.large.Add(-1)
		l.remove(s)
	}
}

// NoteLive hears a stream's live bytes, and returns those that it last had. The caller has its turn.
func (b *Broker) NoteLive(s Stream, live int64) (last int64) {
	last = s.Activity().lastLive.Swap(live)
	b.shortlist.live.Add(live - last)
	return last
}

// toAsk appends the streams that a search asks.
func (b *Broker) toAsk(streams []Stream, d *Demand) []Stream {
	l := &b.shortlist
	l.mu.Lock()
	displaced := l.admit(make([]Stream, 0, maxAdmitted))
	streams = append(streams, l.listed...)
	l.mu.Unlock()
	for _, s := range displaced {
		b.setAside(s)
	}
	if d.Stream == nil {
		return streams
	}
	return insert(streams, d.Stream)
}

// admit moves streams from the queue to the shortlist, and appends those that had to make way. The caller holds mu.
func (l *shortlist) admit(displaced []Stream) []Stream {
	for l.queue.Len() > 0 && len(displaced) < maxAdmitted {
		if len(l.listed) == maxListed {
			stale := slices.MinFunc(l.listed, byLastUse)
			l.unlist(stale)
			displaced = append(displaced, stale)
		}
		s, _ := l.queue.Front().Value.(Stream)
		l.dequeue(s)
		l.listed = insert(l.listed, s)
		s.Activity().lastUse.Store(l.clock.Add(1))
	}
	return displaced
}

// noteUse keeps a stream on the shortlist for longer, since its room has served a search.
func (l *shortlist) noteUse(s Stream) {
	if now, a := l.clock.Load(), s.Activity(); a.lastUse.Load() != now {
		a.lastUse.Store(now)
	}
}

// setAside follows a stream's leaving the shortlist. It is measured a last time, to learn whether it has room and
// what its live bytes are to count as until it comes back.
func (b *Broker) setAside(s Stream) {
	l, a := &b.shortlist, s.Activity()
	s.Measure()
	// This comes first, so that room which is gained meanwhile is seen in one way or the other.
	a.Table.OnRoom(func() { l.promote(s) })
	l.mu.Lock()
	defer l.mu.Unlock()
	if a.mayHaveRoom() && a.queued == nil && !l.has(s) {
		a.queued = l.queue.PushBack(s)
	}
}

// promote puts a large stream at the front of the queue, unless it is on the shortlist.
func (l *shortlist) promote(s Stream) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if a := s.Activity(); a.Large() && !l.has(s) {
		l.dequeue(s)
		a.queued = l.queue.PushFront(s)
	}
}

func (l *shortlist) remove(s Stream) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.dequeue(s)
	l.unlist(s)
}

func (l *shortlist) dequeue(s Stream) {
	if a := s.Activity(); a.queued != nil {
		l.queue.Remove(a.queued)
		a.queued = nil
	}
}

func (l *shortlist) has(s Stream) bool {
	_, found := slices.BinarySearchFunc(l.listed, s, byNumber)
	return found
}

func (l *shortlist) unlist(s Stream) {
	if at, found := slices.BinarySearchFunc(l.listed, s, byNumber); found {
		l.listed = slices.Delete(l.listed, at, at+1)
	}
}

// insert adds a stream to some that are in order, unless it is among them.
func insert(streams []Stream, s Stream) []Stream {
	if at, found := slices.BinarySearchFunc(streams, s, byNumber); !found {
		return slices.Insert(streams, at, s)
	}
	return streams
}

func byNumber(a, b Stream) int { return cmp.Compare(a.Activity().number, b.Activity().number) }

func byLastUse(a, b Stream) int {
	return cmp.Compare(a.Activity().lastUse.Load(), b.Activity().lastUse.Load())
}

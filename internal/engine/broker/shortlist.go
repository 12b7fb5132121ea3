package broker

import (
	"cmp"
	"container/list"
	"math/bits"
	"slices"
	"sync/atomic"

	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/policy"
	"github.com/tarn/tarn/internal/lockrank"
)

// This file keeps the cost of a search from growing with the number of streams. A search asks only its own stream and
// those on the shortlist, which has every large stream while there are few. Beyond that, each search admits a few in
// place of those that have been listed longest: some that have gained room since they were last asked, some whose room
// is about the size that it wants, and one with the most room, which may have a page to give up. Cleanups and the last
// resort ask all streams, so what fits is still never refused.

const (
	// maxListed bounds the shortlist.
	maxListed = 64
	// When it is full, a search admits so many changed streams, and so many whose room fits.
	admitChanged, admitFitting = 3, 4
	// Each doubling of size has 1<<classBits classes.
	classBits = 2
)

type shortlist struct {
	// large counts the large streams, and live is the sum of every stream's lastLive.
	large, live atomic.Int64
	// opened numbers the streams.
	opened atomic.Uint64

	// mu guards the rest, and each Activity's standing.
	mu lockrank.Mutex
	// listed is in the order in which the streams were opened, so that a search does not depend on when they grew.
	listed     []Stream
	admissions uint64
	// A large stream that is not listed is in changed if it may have gained room since it was last asked, and otherwise in
	// byRoom, under the class of its emptiest page's free bytes. One that has no room is in neither.
	changed list.List
	byRoom  [64 << classBits]list.List
	queued  int
}

// standing is where the shortlist has a stream.
type standing struct {
	// admitted orders the streams that are listed, and is 0 for the others.
	admitted uint64
	// queue and place are nil unless it waits to be.
	queue *list.List
	place *list.Element
}

func classOf(size int64) int {
	shift := max(bits.Len64(uint64(size))-classBits-1, 0)
	return shift<<classBits + int(size>>shift)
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
		l.noteChange(s)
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
	displaced := l.admitFor(d.Want.Min)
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

// admitFor returns the streams that had to make way. The caller holds mu.
func (l *shortlist) admitFor(size int64) (displaced []Stream) {
	admit := func(queue *list.List, total int) {
		for queue.Len() > 0 && len(displaced) < total {
			if len(l.listed) == maxListed {
				oldest := slices.MinFunc(l.listed, byAdmission)
				l.drop(oldest)
				displaced = append(displaced, oldest)
			}
			s, _ := queue.Front().Value.(Stream)
			l.drop(s)
			l.admissions++
			l.listed, s.Activity().standing.admitted = insert(l.listed, s), l.admissions
		}
	}
	admit(&l.changed, admitChanged)
	if l.queued == 0 {
		return displaced
	}
	// The request's own class has rooms that are too small as well, so it does not get all the places.
	total := len(displaced) + admitFitting
	admit(&l.byRoom[classOf(size)], total-admitFitting/2)
	for class := classOf(size) + 1; class < len(l.byRoom); class++ {
		admit(&l.byRoom[class], total)
	}
	total = len(displaced) + 1
	for class := len(l.byRoom) - 1; class >= 0; class-- {
		admit(&l.byRoom[class], total)
	}
	return displaced
}

// setAside follows a stream's leaving the shortlist. It is measured a last time, to learn what room it has and what its
// live bytes are to count as until it comes back.
func (b *Broker) setAside(s Stream) {
	l, a := &b.shortlist, s.Activity()
	// This comes first, so that room which is gained meanwhile is seen in one way or the other.
	a.Table.OnRoom(func() { l.noteChange(s) })
	m, room := s.Measure(), int64(0)
	for _, p := range m.Pages {
		room = max(room, p.Free())
	}
	queue := &l.byRoom[classOf(room)]
	if m.Postponing { // Nothing tells of the room that it gains when that work finishes.
		queue = &l.changed
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if a.mayHaveRoom() && a.standing == (standing{}) {
		l.enqueue(s, queue)
	}
}

// noteChange hears that a stream may have gained room.
func (l *shortlist) noteChange(s Stream) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if a := s.Activity(); a.Large() && a.standing.admitted == 0 {
		l.drop(s)
		l.enqueue(s, &l.changed)
	}
}

func (l *shortlist) remove(s Stream) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.drop(s)
}

func (l *shortlist) enqueue(s Stream, queue *list.List) {
	s.Activity().standing = standing{queue: queue, place: queue.PushBack(s)}
	l.queued++
}

// drop takes a stream off the shortlist, or out of its queue. The caller holds mu.
func (l *shortlist) drop(s Stream) {
	switch at := s.Activity().standing; {
	case at.queue != nil:
		at.queue.Remove(at.place)
		l.queued--
	case at.admitted > 0:
		i, _ := slices.BinarySearchFunc(l.listed, s, byNumber)
		l.listed = slices.Delete(l.listed, i, i+1)
	}
	s.Activity().standing = standing{}
}

// insert adds a stream to some that are in order, unless it is among them.
func insert(streams []Stream, s Stream) []Stream {
	if at, found := slices.BinarySearchFunc(streams, s, byNumber); !found {
		return slices.Insert(streams, at, s)
	}
	return streams
}

func byNumber(a, b Stream) int { return cmp.Compare(a.Activity().number, b.Activity().number) }

func byAdmission(a, b Stream) int {
	return cmp.Compare(a.Activity().standing.admitted, b.Activity().standing.admitted)
}

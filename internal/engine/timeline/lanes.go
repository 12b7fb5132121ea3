package timeline

import (
	"slices"
	"time"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/staging"
)

// lane is one queue of the backend's, with the streams that use it.
type lane struct {
	index int
	// priority is how the device ranks the lane's work against that of the others.
	priority Priority
	// active counts the streams that have unfinished entries.
	active int
	// latest is the number of the last entry that was logged for it.
	latest uint64
	// queues has those that have held ones, by the priority of the first.
	queues [priorities]queue
	// passedOver is how much work has gone ahead of each queue since it was last served.
	passedOver [priorities]time.Duration

	// batches have been taken and have not finished, oldest first, and cost is their share of the window.
	batches []*Batch
	cost    time.Duration
	// inTurn counts those of them that waited for their turn.
	inTurn int
	// taken is the fence of the latest batch, reported what the backend last said has finished, and finished that of
	// the latest batch to have left the log.
	taken, reported, finished device.Fence
	// The oldest batch began at about started. If that is only known to be no later, it is loose.
	started core.Instant
	loose   bool

	// prepared is the staging that has been created for the lane.
	prepared staging.Prepared
}

// queue is a list of streams that take turns.
type queue struct{ first, last *Stream }

// requeue puts a stream at the end of the queue in which it belongs, which is none if it has no held entry.
func (s *Stream) requeue() {
	if q := s.queue; q != nil {
		if s.ahead == nil {
			q.first = s.behind
		} else {
			s.ahead.behind = s.behind
		}
		if s.behind == nil {
			q.last = s.ahead
		} else {
			s.behind.ahead = s.ahead
		}
		s.queue, s.ahead, s.behind, s.turn = nil, nil, nil, 0
	}
	if s.held == nil {
		return
	}
	q := &s.lane.queues[s.urgency()]
	if q.last == nil {
		q.first = s
	} else {
		q.last.behind = s
	}
	s.queue, s.ahead, q.last = q, q.last, s
}

// lanePriority returns the priority that a backend declares for a lane.
func lanePriority(abilities device.Abilities, index int) Priority {
	switch fromEnd := abilities.Lanes - index; {
	case fromEnd <= abilities.LowLanes:
		return Low
	case fromEnd <= abilities.LowLanes+abilities.HighLanes:
		return High
	}
	return Normal
}

// admits reports whether a stream may use the lane. The normal lanes take the overflow of the other priorities. The
// reverse would slow normal streams down, or leave an urgent one no free lane.
func (l *lane) admits(s *Stream) bool { return l.priority == Normal || l.priority == s.priority }

// chooseLane moves a stream that has no unfinished entry to the lane with the fewest active streams, and among those
// to one of its own priority.
func (t *Timeline) chooseLane(s *Stream) {
	if s.oldest != nil || s.pins > 0 {
		return
	}
	for i := 0; i < len(t.lanes) && (s.lane.active > 0 || s.lane.priority != s.priority); i++ {
		l := &t.lanes[i]
		suitsBetter := l.priority == s.priority && s.lane.priority != s.priority
		if l.admits(s) && (l.active < s.lane.active || l.active == s.lane.active && suitsBetter) {
			s.lane = l
		}
	}
}

// adoptStream gives an idle lane a stream that is sharing another. The stream's next entry then needs the one
// before it.
func (t *Timeline) adoptStream(idle *lane) {
	for i := range t.lanes {
		l := &t.lanes[i]
		// A scratch buffer that the device might refuse is not left until its launch has been accepted.
		if l.active < 2 || l.prepared.Scratch > idle.prepared.Scratch {
			continue
		}
		for priority := range l.queues {
			for s := l.queues[priority].first; s != nil; s = s.behind {
				if s.pins == 0 && !s.unpinned.held() && idle.admits(s) {
					s.changeLane(idle)
					return
				}
			}
		}
	}
}

func (s *Stream) changeLane(to *lane) {
	for e := s.oldest; e != s.held; e = e.next {
		if e.next == s.held {
			s.held.needs = append(s.held.needs, e.mark())
		}
	}
	s.lane.active--
	to.active++
	s.lane = to
	s.requeue()
}

// Prepared notes that staging has been created for a lane.
func (t *Timeline) Prepared(lane int, need staging.Need) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lanes[lane].prepared.Add(need)
}

// Trim notes that unused staging is about to be destroyed, and lets go of the spare entries. It says which lanes
// have work that relies on their uniform and scratch buffers.
func (t *Timeline) Trim() (busy []bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for i := range t.lanes {
		l := &t.lanes[i]
		busy = append(busy, l.active > 0)
		l.prepared.Trimmed(l.active > 0)
	}
	if t.unfinished == 0 {
		// Marks keep their own entries alive, but must not keep all the others.
		for e := t.spareEntries; e != nil; {
			e, e.next = e.next, nil
		}
		t.spareEntries, t.spareBatches, t.spareReaders, t.chain, t.index = nil, nil, nil, nil, useIndex{}
		clear(t.spareData)
	}
	return busy
}

// Alone reports whether work for a stream would now share its lane with no other stream's, but for moves.
func (t *Timeline) Alone(s *Stream) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if s.oldest != nil && s.lane.active == 1 || slices.ContainsFunc(t.lanes, func(l lane) bool { return l.active == 0 }) {
		return true
	}
	// Moves are over in a moment. Counting them would let one stream's keep all the others from making room.
	for e := t.oldest; e != nil; e = e.newer {
		if e.stream != s && e.kind != core.Moved {
			return false
		}
	}
	return true
}

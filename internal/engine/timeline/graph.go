package timeline

import (
	"time"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/staging"
)

// A replay is logged entry by entry, so that taints, moves and dependencies need no case of their own. Some backends
// run a batch much faster if they have seen its commands before. For those a recording is cut into segments, always at
// the same places, and a segment gets a batch to itself with a number that the backend can know it by. A segment that
// cannot go whole goes in ordinary batches instead.
const (
	// A shorter segment gains less than a batch of its own costs.
	minSegment = 8
	// Several segments of this length fit in a stream's places, so the device has the next while one runs.
	maxSegment = streamPlaces / 4
)

// segment is a run of a recording's operations. The timeline's lock guards it.
type segment struct {
	// graph is 0 once the recording has ended.
	graph      device.Graph
	start, end int
}

// graphs is the timeline's state for a backend with [device.Abilities.Graphs].
type graphs struct {
	// segments is nil for any other backend.
	segments  map[*core.Recording][]segment
	lastGraph device.Graph
	// endedGraphs wait for the next batch.
	endedGraphs []device.Graph
}

// cut gives a recording segments of about equal length.
func (g *graphs) cut(r *core.Recording) {
	n := len(r.Ops)
	if g.segments == nil || n < minSegment {
		return
	}
	segments := make([]segment, (n+maxSegment-1)/maxSegment)
	for i := range segments {
		g.lastGraph++
		segments[i] = segment{g.lastGraph, i * n / len(segments), (i + 1) * n / len(segments)}
	}
	g.segments[r] = segments
}

func (g *graphs) endSegments(r *core.Recording) {
	for i := range g.segments[r] {
		part := &g.segments[r][i]
		g.endedGraphs, part.graph = append(g.endedGraphs, part.graph), 0
	}
	delete(g.segments, r)
}

// logSegments logs the rest of a recording, and marks each segment that it could log in one go.
func (t *Timeline) logSegments(s *Stream, run *Replay, w *Waiter) error {
	segments := t.segments[run.recording]
	for i := range segments {
		part := &segments[i]
		whole := run.next == part.start
		if whole && s.oldest != nil && s.places+part.end-part.start > streamPlaces && t.shared.Err() == nil {
			return t.block(w, wait{mark: s.oldest.mark(), patient: true})
		}
		before := s.newest
		if err := t.logOps(s, run, part.end, w); err != nil {
			return err
		}
		if whole && s.newest != before {
			first := s.oldest
			if before != nil {
				first = before.next
			}
			first.opensSegment, first.segment, first.segmentEnd = true, part, s.newest.number
			t.flush()
		}
	}
	return nil
}

// fillWithSegment gives an empty batch the segment that a stream's held entries begin with, if that can go whole.
func (t *Timeline) fillWithSegment(b *Batch, s *Stream, priority Priority) bool {
	first := s.held
	if !first.opensSegment || first.segment.graph == 0 {
		return false
	}
	var cost time.Duration
	var inline int64
	end := first
	for ; end != nil && end.number <= first.segmentEnd; end = end.next {
		if !t.ready(end, b.lane, priority) {
			return false
		}
		cost, inline = cost+end.predictedCost(), inline+end.staging.Inline
	}
	// A long batch would take the turns of the streams that share the lane.
	if inline > staging.InlineSize || b.lane.active > 1 && cost > maxBatch {
		return false
	}
	for ; s.held != end; s.held = s.held.next {
		b.include(s.held)
	}
	b.graph = first.segment.graph
	s.requeue()
	return true
}

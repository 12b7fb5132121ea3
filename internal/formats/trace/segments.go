package trace

import (
	"cmp"
	"slices"
)

// PyTorch's skip_actions leaves out every event of a kind, and the snapshot does not say so. Its reserved bytes are
// worked backwards through the segment events, and come out wrong if one kind is missing. So where a recording has no
// event of a kind, the other events are searched for signs that there should be some.

// missingSegmentEvents returns the action that seems to have been left out of a history, or "". final has the segments
// at its end, and stripped tells that the file does not have those.
func (h *history) missingSegmentEvents(final []block, stripped bool) string {
	entries := h.entries
	var created []block
	firstRelease := -1
	for i, e := range entries {
		switch {
		case e.action != reserved:
		case e.size > 0:
			created = append(created, e.block)
		case firstRelease < 0:
			firstRelease = i
		}
	}
	switch {
	case firstRelease < 0 && (overlap(created) || !stripped && !allWithin(entries, final)):
		return "segment_free"
	// Whether a later allocation needed a new segment cannot be told.
	case firstRelease >= 0 && len(created) == 0 && allocates(entries[firstRelease:]):
		return "segment_alloc"
	// A recording that began with nothing live has seen its segments being made. A single one was there from the
	// first allocation in any case.
	case firstRelease < 0 && len(created) == 0 && len(final) > 1 && allocates(entries) && len(h.earlierBlocks()) == 0:
		return "segment_alloc"
	}
	return ""
}

func allocates(entries []entry) bool {
	return slices.ContainsFunc(entries, func(e entry) bool { return e.action == allocated })
}

func byAddress(a, b block) int { return cmp.Compare(a.address, b.address) }

// overlap sorts the segments, and reports whether any two share an address.
func overlap(segments []block) bool {
	slices.SortFunc(segments, byAddress)
	for i := 1; i < len(segments); i++ {
		if segments[i].address-segments[i-1].address < segments[i-1].size {
			return true
		}
	}
	return false
}

// allWithin sorts the segments, and reports whether the memory of every entry lies in one of them.
func allWithin(entries []entry, segments []block) bool {
	slices.SortFunc(segments, byAddress)
	return !slices.ContainsFunc(entries, func(e entry) bool {
		at, found := slices.BinarySearchFunc(segments, e.block, byAddress)
		if !found {
			at--
		}
		return e.size > 0 && (at < 0 || e.address-segments[at].address > segments[at].size-e.size)
	})
}

// leaveOutPeer drops PyTorch's figure from a trace whose recording lacks an action.
func (t *Trace) leaveOutPeer(action string) {
	t.PeerReserved, t.PeerSeries = 0, nil
	t.Notes = append(t.Notes, "PyTorch's reserved memory is left out: the recording seems to lack its "+action+
		" events. Record without skip_actions to get the figure.")
}

func (t *Trace) endsWithLiveAllocs() bool {
	frees := 0
	for _, e := range t.Events {
		if e.Kind == KindFree {
			frees++
		}
	}
	return frees < len(t.Allocs)
}

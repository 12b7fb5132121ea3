package timeline

import "github.com/tarn/tarn/internal/engine/prefetch"

// With several lanes, entries pass between many cores, and waiting for their bytes would be most of the time for which
// the lock is held. These two ask for the bytes together.

// prefetchSpare is for a spare entry that is about to be filled in.
func (e *entry) prefetchSpare() {
	const usualUses = 4
	prefetch.One(e)
	prefetch.All(e.uses[:min(cap(e.uses), usualUses)])
	prefetch.All(e.data[:min(cap(e.data), 1)])
	if e.next != nil {
		prefetch.One(e.next)
	}
}

// prefetchEntries is for a batch that is about to leave the log. An entry has to arrive before its uses can be found.
func (b *Batch) prefetchEntries() {
	for _, e := range b.entries {
		prefetch.One(e)
	}
	for _, e := range b.entries {
		prefetch.All(e.uses)
	}
}

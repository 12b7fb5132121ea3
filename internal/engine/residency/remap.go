package residency

import (
	"time"

	"github.com/tarn/tarn/internal/core"
)

// Enlarged returns the page that stands for one whose buffer has been remapped to a larger size, which took so long. The
// further bytes have been reserved. A page's size never changes, so to everyone but the timeline one page ends and
// another begins.
func (l *Ledger) Enlarged(old *core.Page, size int64, took time.Duration) *core.Page {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.kept[old] = old.Size
	l.remove(old)
	l.lastPage++
	p := &core.Page{ID: l.lastPage, Size: size, Index: old.Index}
	l.totals.BytesCreated -= old.Size
	l.count(p)
	l.created(p, took)
	l.timeline.Enlarged(p)
	return p
}

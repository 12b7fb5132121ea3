package persistent

import (
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/heap"
)

// dedicated gives each allocation a fresh page, and retires the page with it.
type dedicated struct {
	heap.Whole
	supply core.Supply
}

func (d *dedicated) Grow(page *core.Page, a *core.Allocation) {
	page.Pool = dedicatedPage{d.Add(page, a), d}
}

type dedicatedPage struct {
	*heap.Single
	pool *dedicated
}

func (p dedicatedPage) Release(a *core.Allocation) {
	p.Single.Release(a)
	p.pool.Cleanup(core.Explicit, p.pool.supply)
}

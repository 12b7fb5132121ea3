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
	page.Pool = dedicatedPage{d, d.Add(page, a)}
}

type dedicatedPage struct {
	pool *dedicated
	page *heap.Single
}

func (p dedicatedPage) Release(a *core.Allocation) {
	p.page.Release(a)
	p.pool.Cleanup(core.Explicit, p.pool.supply)
}

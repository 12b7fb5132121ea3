package dynamic

import (
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/heap"
	"github.com/tarn/tarn/internal/engine/policy"
)

// adaptive cuts pages of whatever size the policy chooses.
type adaptive struct {
	env      *core.Env
	heap     *heap.Heap
	maxAlloc int64 // 0 for any size
}

func newAdaptive(maxAlloc int64, env *core.Env) *adaptive {
	p := &adaptive{env: env, heap: heap.New(env.Align, env.MaxPage), maxAlloc: maxAlloc}
	p.heap.Fixed = !env.Relocate
	return p
}

func (p *adaptive) accepts(size int64) bool       { return p.maxAlloc == 0 || size <= p.maxAlloc }
func (p *adaptive) place(a *core.Allocation) bool { return p.heap.Place(a) }
func (p *adaptive) full() bool                    { return false }
func (p *adaptive) cleanup(kind core.Cleanup)     { p.heap.Cleanup(kind, p.env.Supply) }

func (p *adaptive) want(size int64) (core.Want, error) {
	want := policy.Page(core.AlignUp(size, p.env.Align), p.heap.Reserved)
	want.Size = min(core.AlignUp(want.Size, p.env.Align), p.env.MaxPage)
	want.Pool, want.PoolBytes, want.Borrow = p.heap, p.heap.Reserved, true
	return want, nil
}

func (p *adaptive) describe(reports []core.PoolReport, detail core.Detail) []core.PoolReport {
	report := p.heap.Describe("adaptive", detail)
	report.MaxAlloc = p.maxAlloc
	return append(reports, report)
}

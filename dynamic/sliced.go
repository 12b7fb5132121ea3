package dynamic

import (
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/heap"
)

// sliced cuts pages of one size into slices.
type sliced struct {
	Pool
	env      *core.Env
	heap     *heap.Heap
	nearPage bool // it also accepts requests that nearly fill a page
}

func newSliced(spec Pool, env *core.Env) *sliced {
	s := &sliced{Pool: spec, env: env, heap: heap.New(env.Align, spec.PageSize), nearPage: spec.Cap == 0}
	s.heap.Accepts = s.accepts
	return s
}

func (s *sliced) accepts(size int64) bool {
	return size <= s.MaxAlloc || s.nearPage && size <= s.PageSize && (s.PageSize-size)*5 < s.PageSize
}

func (s *sliced) place(a *core.Allocation) bool { return s.heap.Place(a) }

func (s *sliced) full() bool { return s.Cap > 0 && s.heap.Reserved+s.PageSize > s.Cap }

func (s *sliced) want(size int64) (core.Want, error) {
	if s.full() {
		return core.Want{}, &core.PoolFullError{Requested: size, Cap: s.Cap, Live: s.heap.Live}
	}
	return core.Want{Min: s.PageSize, Size: s.PageSize, Pool: s.heap}, nil
}

func (s *sliced) cleanup(kind core.Cleanup) { s.heap.Cleanup(kind, s.env.Supply) }

func (s *sliced) describe(reports []core.PoolReport, detail core.Detail) []core.PoolReport {
	report := s.heap.Describe("sliced", detail)
	report.PageSize, report.MaxAlloc, report.Cap = s.PageSize, s.MaxAlloc, s.Cap
	return append(reports, report)
}

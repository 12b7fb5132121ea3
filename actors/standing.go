package actors

import (
	"sync/atomic"
	"time"

	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/policy"
)

// standing is what others may know of a stream without its turn.
type standing struct {
	// notable is set while the stream has enough memory to be worth a visit, and lastLive is its live bytes at the
	// last one. Hundreds of nearly empty streams so cost a search next to nothing.
	notable  atomic.Bool
	lastLive atomic.Int64
	// busyUntil is set, in nanoseconds from epoch, when a search runs into the stream's own launcher.
	busyUntil atomic.Int64
	// counted is the bytes that its heaps had placed at the last census. It is under the turn.
	counted int64
	// starving is set while the stream waits for other streams' requests to let go of memory.
	starving atomic.Bool
	ended    atomic.Bool
}

// worthVisiting reports whether the stream may have room to spare.
func (s *stream) worthVisiting() bool {
	return s.notable.Load() && (s.home.HasEnded() || !s.home.Packed.Load())
}

// note hears that the stream has gained a page. The caller has the turn.
func (s *stream) note(page *core.Page) {
	s.home.Packed.Store(false)
	if !s.notable.Load() && (page.Size > policy.Negligible || s.state.Report(core.Summary).Usage.Reserved > policy.Negligible) {
		s.notable.Store(true)
	}
}

// respite is how long searches leave a running stream alone. It has nothing to spare, and each visit would hold up an
// allocation. Only calls that really overlap start one, so a replay still does not depend on the clock.
const respite = 2 * time.Millisecond

var epoch = time.Now()

func (s *standing) seenRunning() { s.busyUntil.Store(int64(time.Since(epoch) + respite)) }

func (s *standing) running() bool {
	until := s.busyUntil.Load()
	return until != 0 && int64(time.Since(epoch)) < until
}

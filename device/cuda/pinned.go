package cuda

import (
	"cmp"
	"math/bits"

	"github.com/tarn/tarn/internal/cudadriver"
)

// pinnedPool hands out pinned host memory, and keeps what comes back: pinning is slow, and unpinning waits for every
// running kernel. It holds at most the peak of each size, and sizes are powers of 2. Its methods need the context.
type pinnedPool struct {
	driver *cudadriver.Driver
	idle   map[int64][]cudadriver.Address
}

func pinnedSize(size int64) int64 { return max(4<<10, int64(1)<<bits.Len64(uint64(size-1))) }

func (p *pinnedPool) alloc(size int64) (cudadriver.Address, error) {
	size = pinnedSize(size)
	idle := p.idle[size]
	if len(idle) == 0 {
		return p.driver.AllocPinned(size)
	}
	p.idle[size] = idle[:len(idle)-1]
	return idle[len(idle)-1], nil
}

func (p *pinnedPool) free(at cudadriver.Address, size int64) {
	size = pinnedSize(size)
	p.idle[size] = append(p.idle[size], at)
}

func (p *pinnedPool) close() (err error) {
	for _, idle := range p.idle {
		for _, at := range idle {
			err = cmp.Or(err, p.driver.FreePinned(at))
		}
	}
	return err
}

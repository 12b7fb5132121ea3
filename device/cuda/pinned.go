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
	// sizes has the size of each block, which may be more than its buffer needs.
	sizes map[cudadriver.Address]int64
}

func pinnedSize(size int64) int64 { return max(4<<10, int64(1)<<bits.Len64(uint64(size-1))) }

// alloc makes do with a larger block if no more can be pinned. Otherwise the idle blocks of past spills could keep all
// new staging from being created.
func (p *pinnedPool) alloc(size int64) (cudadriver.Address, error) {
	size = pinnedSize(size)
	if at := p.reuse(size); at != 0 {
		return at, nil
	}
	at, err := p.driver.AllocPinned(size)
	if err == nil {
		p.sizes[at] = size
		return at, nil
	}
	for larger := 2 * size; larger > 0 && cudadriver.CodeOf(err) == cudadriver.OutOfMemory; larger *= 2 {
		if at := p.reuse(larger); at != 0 {
			return at, nil
		}
	}
	return 0, err
}

// reuse returns an idle block of some size, or 0.
func (p *pinnedPool) reuse(size int64) cudadriver.Address {
	idle := p.idle[size]
	if len(idle) == 0 {
		return 0
	}
	p.idle[size] = idle[:len(idle)-1]
	return idle[len(idle)-1]
}

func (p *pinnedPool) free(at cudadriver.Address) {
	size := p.sizes[at]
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

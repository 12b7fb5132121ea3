package serve

import (
	"errors"
	"fmt"
	"sync"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/wire"
)

const (
	maxBuffers = 1 << 18
	// maxAttempts bounds how often a Create tries again because someone has freed memory meanwhile.
	maxAttempts = 4
)

// buffers are a session's. Their numbers mean nothing in another session, and are never used again.
type buffers struct {
	// stream runs no batch, so an allocation never waits for a turn behind one.
	stream *tarn.Stream
	empty  tarn.Buffer

	// mu guards the rest.
	mu       sync.Mutex
	byNumber map[uint64]buffer
	last     uint64
}

// buffer has a handle that is longer than the size that the client asked for, up to the alignment.
type buffer struct {
	handle tarn.Buffer
	size   int64
}

func (b *buffers) open(service *tarn.Service, account *tarn.Account) (err error) {
	b.byNumber = map[uint64]buffer{}
	b.stream, err = service.OpenStream(tarn.StreamConfig{Name: account.Name(), Account: account})
	if err == nil {
		b.empty, err = b.stream.Alloc(0)
	}
	return err
}

func (b *buffers) add(added buffer) (uint64, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.byNumber) == maxBuffers {
		return 0, core.Errorf(core.ErrLimit, "the session has %d buffers", maxBuffers)
	}
	b.last++
	b.byNumber[b.last] = added
	return b.last, nil
}

func noBuffer(number uint64) error {
	return core.Errorf(core.ErrInvalid, "the session has no buffer %d", number)
}

func (b *buffers) remove(number uint64) (tarn.Buffer, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	found, ok := b.byNumber[number]
	if !ok {
		return tarn.Buffer{}, noBuffer(number)
	}
	delete(b.byNumber, number)
	return found.handle, nil
}

// view checks a range, and returns it with its size rounded up to a multiple of granule, as far as the handle reaches.
func (b *buffers) view(number uint64, offset, size, granule int64) (tarn.Buffer, error) {
	b.mu.Lock()
	found, ok := b.byNumber[number]
	b.mu.Unlock()
	switch {
	case !ok:
		return tarn.Buffer{}, noBuffer(number)
	case offset < 0 || size < 0 || size > found.size-offset:
		return tarn.Buffer{}, core.Errorf(core.ErrRange, "%d bytes from %d do not lie in buffer %d, which has %d", size, offset, number, found.size)
	}
	return found.handle.Slice(offset, min(core.AlignUp(size, granule), found.handle.Size()-offset))
}

func (b *buffers) exactly(r *wire.Range) (tarn.Buffer, error) {
	return b.view(r.GetBuffer(), r.GetOffset(), r.GetSize(), 1)
}

func (c *session) create(size int64, reply *wire.Reply) error {
	limits := c.server.welcome.GetLimits()
	switch {
	case size < 0:
		return core.Errorf(core.ErrInvalid, "a buffer cannot have %d bytes", size)
	case size > limits.GetMaxBuffer():
		return core.Errorf(core.ErrLimit, "a buffer of %d bytes is above the device's %d", size, limits.GetMaxBuffer())
	}
	// Padding is charged too, or many small buffers would take far more than the client's limit.
	handle, err := c.allocate(min(core.AlignUp(size, limits.GetAlignment()), limits.GetMaxBuffer()))
	if err != nil {
		c.log.Debug().Err(err).Int64("bytes", size).Msg("buffer refused")
		return err
	}
	number, err := c.buffers.add(buffer{handle, size})
	if err != nil {
		return errors.Join(err, handle.Release())
	}
	reply.Body = &wire.Reply_Created{Created: &wire.Created{Buffer: number}}
	return nil
}

func (c *session) allocate(size int64) (tarn.Buffer, error) {
	s := c.server
	switch {
	case s.ClientLimit > 0 && size > s.ClientLimit:
		return tarn.Buffer{}, neverFitsError{size, s.ClientLimit, "limit for a client"}
	case s.Budget > 0 && size > s.Budget:
		return tarn.Buffer{}, neverFitsError{size, s.Budget, "budget"}
	}
	for attempt := 1; ; attempt++ {
		frees := s.peers.freesSoFar()
		handle, err := c.buffers.stream.Alloc(size)
		if !errors.As(err, new(*tarn.OutOfMemoryError)) {
			return handle, err
		}
		if attempt < maxAttempts {
			s.peers.askOthers(c.ctx, c.keeper)
			if s.peers.freesSoFar() != frees {
				continue
			}
		}
		s.peers.refuse(c.keeper, frees)
		// The service's own error names the other clients.
		return tarn.Buffer{}, core.Errorf(tarn.ErrOutOfMemory, "the server has no room for %s beside what its clients hold", core.Bytes(size))
	}
}

type neverFitsError struct {
	size, bound int64
	boundName   string
}

func (e neverFitsError) Error() string {
	return fmt.Sprintf("%v: %s is more than the server's %s, which is %s", tarn.ErrOutOfMemory, core.Bytes(e.size), e.boundName, core.Bytes(e.bound))
}

func (neverFitsError) Unwrap() []error { return []error{tarn.ErrOutOfMemory, tarn.ErrUnsupported} }

func (c *session) destroy(number uint64) error {
	handle, err := c.buffers.remove(number)
	if err != nil {
		return err
	}
	defer c.server.peers.memoryFreed(c.keeper)
	return handle.Release()
}

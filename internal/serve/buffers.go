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

	// named belongs to the reader. It has the buffers that the batch being logged has named.
	named []*buffer

	// mu guards the rest, and the buffers' counts.
	mu       sync.Mutex
	byNumber map[uint64]*buffer
	last     uint64
	// lingering counts the buffers that have been destroyed and are still used. While there are any, oneWent is closed when
	// the next one goes.
	lingering int
	oneWent   chan struct{}
}

// buffer has a handle that is longer than the size that the client asked for, up to the alignment.
type buffer struct {
	handle tarn.Buffer
	size   int64
	// users counts the unfinished batches that name it. It stays charged to the client until there are none, or a client could
	// keep any amount of memory busy behind one kernel.
	users     int
	destroyed bool
	// isNamed is set while it is in named.
	isNamed bool
}

func (b *buffers) open(service *tarn.Service, account *tarn.Account) (err error) {
	b.byNumber = map[uint64]*buffer{}
	b.stream, err = service.OpenStream(tarn.StreamConfig{Name: account.Name(), Account: account})
	if err == nil {
		b.empty, err = b.stream.Alloc(0)
	}
	return err
}

func (b *buffers) add(added *buffer) (uint64, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.byNumber)+b.lingering >= maxBuffers {
		return 0, core.Errorf(core.ErrLimit, "the session has %d buffers", maxBuffers)
	}
	b.last++
	b.byNumber[b.last] = added
	return b.last, nil
}

func noBuffer(number uint64) error {
	return core.Errorf(core.ErrInvalid, "the session has no buffer %d", number)
}

// remove reports whether the buffer has been released, or is left to its last user.
func (b *buffers) remove(number uint64) (released bool, _ error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	found := b.byNumber[number]
	if found == nil {
		return false, noBuffer(number)
	}
	delete(b.byNumber, number)
	if found.users == 0 {
		return true, found.handle.Release()
	}
	found.destroyed = true
	b.lingering++
	if b.oneWent == nil {
		b.oneWent = make(chan struct{})
	}
	return false, nil
}

// takeNamed follows the logging of a batch. Its result goes to endUse when the batch has finished.
func (b *buffers) takeNamed() (named []*buffer) {
	named, b.named = b.named, nil
	for _, used := range named {
		used.isNamed = false
	}
	return named
}

// endUse reports whether it has released any.
func (b *buffers) endUse(named []*buffer) (released bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, used := range named {
		used.users--
		if used.users == 0 && used.destroyed {
			_ = used.handle.Release() // it fails only if the session has ended
			b.lingering--
			released = true
		}
	}
	if released {
		close(b.oneWent)
		b.oneWent = nil
		if b.lingering > 0 {
			b.oneWent = make(chan struct{})
		}
	}
	return released
}

// nextToGo returns nil unless a destroyed buffer is still used.
func (b *buffers) nextToGo() <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.oneWent
}

// view checks a range, and returns it with its size rounded up to a multiple of granule, as far as the handle reaches.
func (b *buffers) view(number uint64, offset, size, granule int64) (tarn.Buffer, error) {
	b.mu.Lock()
	found := b.byNumber[number]
	if found != nil && !found.isNamed {
		found.isNamed, b.named = true, append(b.named, found)
		found.users++
	}
	b.mu.Unlock()
	switch {
	case found == nil:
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
	number, err := c.buffers.add(&buffer{handle: handle, size: size})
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
		handle, err := c.allocateAfterDestroyed(size)
		full, isFull := errors.AsType[*tarn.OutOfMemoryError](err)
		if !isFull {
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
		return tarn.Buffer{}, core.Errorf(tarn.ErrOutOfMemory, "the server has no room for %s beside the %s that its clients hold", core.Bytes(size), core.Bytes(full.Usage.Live))
	}
}

// allocateAfterDestroyed waits, if it has to, for the memory of the buffers that the client has already destroyed.
func (c *session) allocateAfterDestroyed(size int64) (tarn.Buffer, error) {
	for {
		oneWent := c.buffers.nextToGo()
		handle, err := c.buffers.stream.Alloc(size)
		if oneWent == nil || !errors.Is(err, tarn.ErrOutOfMemory) {
			return handle, err
		}
		select {
		case <-oneWent:
		case <-c.ctx.Done():
			return handle, c.ctx.Err()
		}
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
	released, err := c.buffers.remove(number)
	if released {
		c.server.peers.memoryFreed(c.keeper)
	}
	return err
}

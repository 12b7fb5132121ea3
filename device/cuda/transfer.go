package cuda

import (
	"cmp"
	"fmt"
	"math/bits"
	"slices"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/cudadriver"
)

const (
	bounceSize = 1 << 20
	// maxFillCalls counts one for the words, and one for each odd byte at either end.
	maxFillCalls = 7
)

// shift returns how far a copy moves its bytes.
func (s *step) shift() int64 {
	return int64(max(s.dst.address, s.src.address) - min(s.dst.address, s.src.address))
}

// overlaps reports whether a step is a copy that the driver cannot make in one piece.
func (s *step) overlaps() bool { return s.op == device.Copy && s.shift() > 0 && s.shift() < s.dst.size }

// bounces reports whether pieces that do not overlap would be so small that it is quicker to copy aside and back.
func (s *step) bounces() bool { return s.overlaps() && s.shift() < bounceSize }

// provideBounce creates the lane's bounce memory if j needs it. If that is refused, it takes the steps that need it out.
func (b *Backend) provideBounce(j *job) (refused []device.Failure) {
	l := j.lane
	if l.bounce != 0 || !slices.ContainsFunc(j.steps, func(s step) bool { return s.bounces() }) {
		return nil
	}
	err := b.inContext(func() (err error) {
		l.bounce, err = b.vram.alloc(bounceSize)
		return err
	})
	if err == nil {
		return nil
	}
	j.steps = slices.DeleteFunc(j.steps, func(s step) bool {
		if s.bounces() {
			refused = append(refused, j.failure(s.index, fmt.Errorf("no memory for a copy that overlaps itself: %w", err)))
		}
		return s.bounces()
	})
	return refused
}

func (b *Backend) copy(q cudadriver.Queue, l *lane, s *step) error {
	switch {
	case s.shift() == 0:
		return nil
	case s.readsBack():
		return b.readBack(l, s)
	case s.dst.kind == device.Uniform:
		// Earlier launches took their values when they were issued, so this need not wait for them.
		copy(s.dst.address.Bytes(s.dst.size), s.src.address.Bytes(s.src.size))
		return nil
	case s.overlaps():
		return copyInPieces(q, l.bounce, s)
	}
	return q.Copy(s.dst.address, s.src.address, s.dst.size)
}

// readBack waits until the device has produced bytes that a later launch takes by value, or as its grid.
func (b *Backend) readBack(l *lane, s *step) (err error) {
	if l.readBack == 0 {
		l.readBack, err = b.driver.NewEvent(true)
		if err != nil {
			return err
		}
	}
	return cmp.Or(
		l.queue.Copy(s.dst.address, s.src.address, s.dst.size),
		b.driver.Record(l.stream, l.readBack),
		b.driver.AwaitEvent(l.readBack))
}

// copyInPieces starts at the end towards which the bytes move, so that no piece overwrites what a later one reads.
func copyInPieces(q cudadriver.Queue, bounce cudadriver.Address, s *step) (err error) {
	piece := max(s.shift(), bounceSize)
	for done := int64(0); done < s.dst.size && err == nil; done += piece {
		offset, size := done, min(piece, s.dst.size-done)
		if s.dst.address > s.src.address {
			offset = s.dst.size - done - size
		}
		from := s.src.address.Add(offset)
		if s.bounces() {
			err = q.Copy(bounce, from, size)
			from = bounce
		}
		if err == nil {
			err = q.Copy(s.dst.address.Add(offset), from, size)
		}
	}
	return err
}

// fill sets odd bytes one by one, since another lane may be writing the rest of their word.
func fill(q cudadriver.Queue, s *step) (err error) {
	if s.pattern == bits.RotateLeft32(s.pattern, 8) {
		return q.SetBytes(s.dst.address, byte(s.pattern), s.dst.size)
	}
	for done := int64(0); done < s.dst.size && err == nil; {
		at, pattern := s.dst.address.Add(done), bits.RotateLeft32(s.pattern, -8*int(done%4))
		if words := (s.dst.size - done) / 4; words > 0 && at%4 == 0 {
			err = q.SetWords(at, pattern, words)
			done += 4 * words
		} else {
			err = q.SetBytes(at, byte(pattern), 1)
			done++
		}
	}
	return err
}

package tarn_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"math/rand/v2"
	"testing"
	"testing/iotest"

	"github.com/tarn/tarn"
)

// hookedPipe calls before with the size of each read or write, and fails if that does.
type hookedPipe struct {
	r      io.Reader
	w      io.Writer
	before func(size int) error
}

func (h hookedPipe) Read(p []byte) (int, error) {
	if err := h.before(len(p)); err != nil {
		return 0, err
	}
	return h.r.Read(p)
}

func (h hookedPipe) Write(p []byte) (int, error) {
	if err := h.before(len(p)); err != nil {
		return 0, err
	}
	return h.w.Write(p)
}

func randomReader() io.Reader { return rand.NewChaCha8([32]byte{}) }

func TestReadersAndWritersPassThroughBoundedMemory(t *testing.T) {
	onBoth(t, func(t *testing.T, p platform) {
		f := p.plain(t)
		s := f.stream("io")
		for _, size := range []int64{0, 5, 9<<20 + 3} {
			whole := f.filled(s, size+2, 7)
			b, sent, got := f.view(whole, 1, size), sha256.New(), sha256.New()
			bounded := func(n int) error { f.atMost("a part", int64(n), 4<<20); return nil }
			source := &io.LimitedReader{R: io.TeeReader(randomReader(), sent), N: size + 1}
			f.ok(s.WriteFrom(t.Context(), b, hookedPipe{r: iotest.HalfReader(source), before: bounded}))
			f.equal("the bytes left in the reader", source.N, 1)
			f.ok(s.ReadTo(t.Context(), hookedPipe{w: got, before: bounded}, b))
			if !bytes.Equal(got.Sum(nil), sent.Sum(nil)) {
				t.Errorf("%d bytes came back changed", size)
			}
			f.holds(f.view(whole, 0, 1), 7)
			f.holds(f.view(whole, size+1, 1), 7)
		}
	})
}

func TestInterruptedWriteFromTaintsAllThatItDidNotWrite(t *testing.T) {
	onBoth(t, func(t *testing.T, p platform) {
		f, cause := p.plain(t), errors.New("the disk failed")
		for _, c := range []struct {
			interrupt func(*tarn.Stream, context.CancelFunc) error
			want      error
		}{
			{func(*tarn.Stream, context.CancelFunc) error { return io.EOF }, io.ErrUnexpectedEOF},
			{func(*tarn.Stream, context.CancelFunc) error { return cause }, cause},
			{func(_ *tarn.Stream, cancel context.CancelFunc) error { cancel(); return nil }, context.Canceled},
			{func(s *tarn.Stream, _ context.CancelFunc) error { return s.Abort(cause) }, cause},
			{func(s *tarn.Stream, _ context.CancelFunc) error { return s.Close() }, tarn.ErrClosed},
		} {
			s, other, calls := f.stream("io"), f.stream("other"), 0
			b := f.filled(s, 9<<20, 7)
			ctx, cancel := context.WithCancel(t.Context())
			f.is(s.WriteFrom(ctx, b, hookedPipe{r: bytes.NewReader(make([]byte, b.Size())), before: func(int) error {
				calls++
				if calls == 1 {
					return nil
				}
				f.ok(s.Sync(t.Context()))
				return c.interrupt(s, cancel)
			}}), c.want)
			cancel()
			f.holds(f.view(b, 0, 4<<20), 0)
			f.is(other.Sync(t.Context(), f.view(b, 4<<20, 1)), c.want)
			f.is(other.Sync(t.Context(), f.view(b, b.Size()-1, 1)), c.want)
			var out bytes.Buffer
			f.is(other.ReadTo(t.Context(), &out, b), c.want)
			f.equal("the bytes sent of a tainted buffer", int64(out.Len()), 0)
		}
	})
}

type shortWriter struct{}

func (shortWriter) Write(p []byte) (int, error) { return len(p) - 1, nil }

func TestBadReadersAndWritersAreErrors(t *testing.T) {
	onBoth(t, func(t *testing.T, p platform) {
		f, ctx := p.plain(t), t.Context()
		s := f.stream("io")
		b := f.filled(s, 8, 7)
		f.is(s.ReadTo(ctx, shortWriter{}, b), io.ErrShortWrite)
		f.is(s.ReadTo(ctx, hookedPipe{before: func(int) error { return io.ErrClosedPipe }}, b), io.ErrClosedPipe)
		f.is(s.ReadTo(ctx, nil, b), tarn.ErrInvalid)
		f.is(s.ReadTo(ctx, io.Discard, tarn.Buffer{}), tarn.ErrInvalid)
		f.is(s.WriteFrom(ctx, tarn.Buffer{}, randomReader()), tarn.ErrInvalid)
		f.ok(s.PrepareCapture())
		f.ok(s.BeginCapture())
		f.is(s.WriteFrom(ctx, b, randomReader()), tarn.ErrCapture)
		f.is(s.ReadTo(ctx, io.Discard, b), tarn.ErrCapture)
		f.ok(s.AbandonCapture())
		f.holds(b, 7)
		f.is(s.WriteFrom(ctx, b, nil), tarn.ErrInvalid)
	})
}

package tarn

import (
	"context"
	"io"
	"unsafe"

	"github.com/tarn/tarn/internal/core"
)

// Write copies data to the start of dst. The caller may reuse data as soon as Write returns.
func (s *Stream) Write(dst Buffer, data []byte) error {
	op := s.newOp()
	op.SetPrefix(core.Write, s.shared, core.Buffer(dst), core.Writes, int64(len(data)))
	return s.do(op, data)
}

// WriteFrom fills dst with the next dst.Size() bytes of r, through a few MiB of host memory. It is a series of writes,
// between which the stream's other calls go on, so work that is queued meanwhile may see only some of them.
//
// If r fails or ends early ([io.ErrUnexpectedEOF]), ctx ends or the stream is aborted, the bytes that were not written
// are tainted with that error. Nothing interrupts a call of r.
func (s *Stream) WriteFrom(ctx context.Context, dst Buffer, r io.Reader) error {
	op := s.newOp()
	defer recycle(op)
	op.SetPrefix(core.Write, s.shared, core.Buffer(dst), core.Writes, dst.Size())
	return s.actor.WriteFrom(ctx, op, r)
}

// Copy copies all of src to the start of dst. They may overlap. Taints are copied with the bytes.
func (s *Stream) Copy(dst, src Buffer) error {
	op := s.newOp()
	op.SetCopy(s.shared, core.Buffer(dst), core.Buffer(src))
	return s.do(op, nil)
}

// Fill sets every byte of dst.
func (s *Stream) Fill(dst Buffer, value byte) error { return s.Fill32(dst, uint32(value)*0x01010101) }

// Fill32 repeats the four little-endian bytes of pattern over dst.
func (s *Stream) Fill32(dst Buffer, pattern uint32) error {
	op := s.newOp()
	op.SetFill(s.shared, core.Buffer(dst), pattern)
	return s.do(op, nil)
}

// Read waits for the stream's earlier work and for all work that writes src. It returns src's bytes, or a [TaintError].
func (s *Stream) Read(ctx context.Context, src Buffer) ([]byte, error) {
	return Download[byte](ctx, s, src)
}

// ReadInto is Read of the first len(dst) bytes of src into dst. After an error, dst holds unspecified bytes.
func (s *Stream) ReadInto(ctx context.Context, dst []byte, src Buffer) error {
	op := s.readOp(dst, src)
	defer recycle(op)
	return s.actor.Read(ctx, op, dst)
}

// ReadAsync starts a ReadInto, which sees src as it is now; src may be written or released at once. The channel
// delivers the outcome exactly once. Until then, leave dst alone.
func (s *Stream) ReadAsync(ctx context.Context, dst []byte, src Buffer) <-chan error {
	op, outcome := s.readOp(dst, src), make(chan error, 1)
	defer recycle(op)
	if err := s.actor.ReadAsync(ctx, op, dst, func(err error) { outcome <- err }); err != nil {
		outcome <- err
	}
	return outcome
}

// ReadTo sends all of src to w, through a few MiB of host memory. If earlier work has tainted any of src, w gets nothing.
// It is a series of reads, so what is written to src meanwhile may show in the later ones.
//
// It stops if w fails, ctx ends or the stream is aborted, and w may then have part of src. Nothing interrupts a call of w.
func (s *Stream) ReadTo(ctx context.Context, w io.Writer, src Buffer) error {
	op := s.bufferOp(core.Check, src)
	defer recycle(op)
	return s.actor.ReadTo(ctx, op, w)
}

func (s *Stream) readOp(dst []byte, src Buffer) *core.Op {
	op := s.newOp()
	op.SetPrefix(core.Read, s.shared, core.Buffer(src), core.Reads, int64(len(dst)))
	return op
}

// Number is a type of element whose size is the same on every machine.
type Number interface {
	~int8 | ~int16 | ~int32 | ~int64 | ~uint8 | ~uint16 | ~uint32 | ~uint64 | ~float32 | ~float64 | ~complex64 | ~complex128
}

// Upload returns a new buffer that holds values.
func Upload[T Number](s *Stream, values []T, options ...AllocOption) (Buffer, error) {
	data := AsBytes(values)
	b, err := s.Alloc(int64(len(data)), options...)
	if err != nil {
		return Buffer{}, err
	}
	if err := s.Write(b, data); err != nil {
		_ = b.Release() // the error that matters is the one in hand
		return Buffer{}, err
	}
	return b, nil
}

// Download is [Stream.Read] for a buffer that holds a whole number of values.
func Download[T Number](ctx context.Context, s *Stream, src Buffer) ([]T, error) {
	size := int64(unsafe.Sizeof(*new(T)))
	if src.Size()%size != 0 {
		return nil, core.Errorf(ErrInvalid, "a buffer of %d bytes does not divide into values of %d", src.Size(), size)
	}
	if err := core.CheckBuffer(core.Buffer(src)); err != nil {
		return nil, err // before making room for what cannot be read
	}
	values := make([]T, src.Size()/size)
	if err := s.ReadInto(ctx, AsBytes(values), src); err != nil {
		return nil, err
	}
	return values, nil
}

// AsBytes returns the memory of values as bytes, without copying.
func AsBytes[T Number](values []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), len(values)*int(unsafe.Sizeof(*new(T))))
}

// As returns data as the whole values that it holds, without copying. It is for a host kernel's arguments, which
// are aligned for any Number.
func As[T Number](data []byte) []T {
	n := len(data) / int(unsafe.Sizeof(*new(T)))
	if n == 0 {
		return nil
	}
	return unsafe.Slice((*T)(unsafe.Pointer(&data[0])), n)
}

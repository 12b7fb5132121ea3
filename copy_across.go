package tarn

import (
	"context"

	"github.com/tarn/tarn/internal/core"
)

// CopyAcross copies all of src, a buffer of from's service, to the start of dst, a buffer of to's. It comes after the
// work that was queued on either buffer before the call, and before any that is queued once it has returned. Taints
// are copied with the bytes, as by [Stream.Copy], and are no error.
//
// Between two services it is a series of reads and writes, through at most 12 MiB of host memory, and returns when the
// last write is queued. Work that is queued on either buffer meanwhile may fall between them. Within one service it is
// a single copy on the device. It is real in a dry run, and cannot be recorded.
//
// It stops if ctx ends, either stream is aborted or closed, or either device is lost. After any error, the bytes that
// it has not written are tainted with that error. But if to was already closed or recording, nothing changes.
func CopyAcross(ctx context.Context, to *Stream, dst Buffer, from *Stream, src Buffer) error {
	if to == nil || to.actor == nil {
		return core.Errorf(ErrInvalid, "CopyAcross needs a stream to copy to")
	}
	write := to.newOp()
	defer recycle(write)
	write.SetPrefix(core.Copy, to.shared, core.Buffer(dst), core.Writes, dst.Size())
	if from == nil || from.actor == nil {
		return to.actor.CopyAcross(ctx, write, nil, &core.Op{Err: core.Errorf(ErrInvalid, "CopyAcross needs a stream to copy from")})
	}
	read := from.bufferOp(core.Read, src)
	defer recycle(read)
	return to.actor.CopyAcross(ctx, write, from.actor, read)
}

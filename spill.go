package tarn

import "github.com/tarn/tarn/internal/core"

// Spill sends a [Spillable] buffer to host memory now, after all work on it, and frees its room on the device. Given a
// view, it spills the whole buffer. It waits for the copy, beside which other streams' work goes on.
//
// It fails with [ErrInvalid] if the buffer is not spillable, with [ErrBusy] if a pin or a graph holds it, and with
// [ErrOutOfMemory] if Config.SpillBudget has no room. After any error the buffer is as it was.
func (s *Stream) Spill(b Buffer) error {
	op := s.bufferOp(core.Spill, b)
	defer recycle(op)
	return s.actor.Spill(op)
}

// Prefetch brings a buffer back from host memory now, if it is there, and makes it the last to be spilled again. It
// waits for the copy, so give it a stream of its own to run it ahead of another's work. After an error the buffer is
// still spilled, and has lost nothing.
func (s *Stream) Prefetch(b Buffer) error {
	op := s.bufferOp(core.Prefetch, b)
	defer recycle(op)
	return s.actor.Prefetch(op)
}

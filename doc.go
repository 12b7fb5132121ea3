// Package tarn manages GPU memory for programs that run many compute streams on one device.
//
// [Open] starts a [Service]. Each [Stream] allocates [Buffer] values, writes to them, launches kernels on them and
// reads them back. Everything is safe to call from any goroutine.
//
//   - Any stream may use any buffer. An operation sees every operation whose call returned before it, on whichever
//     stream, with no event to record or wait for.
//   - Release is explicit, and safe as soon as the last operation on a buffer has been queued. A stale handle gives
//     [ErrReleased], never another buffer's bytes.
//   - A handle has no fixed address, so tarn can move buffers to keep reserved memory close to live memory.
//     [Stream.Pin] gives an address to code that needs one.
//   - A read returns the right bytes or a [TaintError], which holds the original failure and the path by which it
//     spread. A failure harms only the data that depends on it.
//
// Launchers that are Proto.Actor actors send the messages of package [github.com/tarn/tarn/actors] instead
// of calling methods.
package tarn

package actors_test

import (
	"testing"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/actors"
)

func (l *launcher) spilled(want int64) {
	l.t.Helper()
	if usage, err := l.svc.Usage(); err != nil || usage.Spilled != want {
		l.t.Fatalf("%d bytes are spilled (%v), want %d", usage.Spilled, err, want)
	}
}

func TestABatchSpillsABufferAndItsNextUseBringsItBack(t *testing.T) {
	l := newLauncher(t)
	b, out := l.own(l.ask(actors.Alloc{Size: 3, Zeroed: true, Spillable: true, Mode: tarn.Persistent})), l.upload(0, 0, 0)
	l.ok(l.ask(actors.Batch{Requests: []actors.Request{l.plus(b, b, 4), actors.Spill{Buffer: b}}}).Err)
	l.spilled(3)
	l.ok(l.ask(l.plus(out, b, 1)).Err)
	l.spilled(0)
	l.gives(l.ask(actors.Read{Buffer: out}), 5, 5, 5)
}

func TestRefusedSpillsAreAnsweredAndLoseNothing(t *testing.T) {
	l := newLauncher(t)
	plain, large := l.upload(1), l.own(l.ask(actors.Alloc{Size: 1<<20 + 1, Spillable: true}))
	l.is(l.ask(actors.Spill{Buffer: plain}).Err, tarn.ErrInvalid)
	l.is(l.ask(actors.Spill{Buffer: large}).Err, tarn.ErrOutOfMemory)
	l.ok(large.Release())
	l.is(l.ask(actors.Spill{Buffer: large}).Err, tarn.ErrReleased)
	l.is(l.ask(actors.Prefetch{Buffer: large}).Err, tarn.ErrReleased)
	l.spilled(0)
	l.gives(l.ask(actors.Read{Buffer: plain}), 1)
}

func TestAResizeMessageEndsTheOldBufferOnlyIfItSucceeds(t *testing.T) {
	for _, size := range []int64{4, 8 << 20} {
		l := newLauncher(t)
		old := l.upload(1, 2, 3)
		l.is(l.ask(actors.Resize{Buffer: old, Size: -1}).Err, tarn.ErrInvalid)
		l.root.Send(l.stream.PID(), actors.Resize{Buffer: old, Size: size}) // nobody would get the new buffer
		l.gives(l.ask(actors.Read{Buffer: old}), 1, 2, 3)

		b := l.own(l.ask(actors.Resize{Buffer: old, Size: size}))
		start, err := b.Slice(0, 3)
		if err != nil || b.Size() != size {
			t.Fatalf("the new buffer has %d bytes (%v), want %d", b.Size(), err, size)
		}
		l.gives(l.ask(actors.Read{Buffer: start}), 1, 2, 3)
		l.is(l.ask(actors.Read{Buffer: old}).Err, tarn.ErrReleased)
		l.buffers(1)
	}
}

// A message holds its buffers from when it is sent, so the second resize has the old one even after the first.
func TestOfTwoQueuedResizesOfOneBufferOnlyTheFirstSucceeds(t *testing.T) {
	l := newLauncher(t)
	old := l.upload(1, 2, 3)
	reply := l.ask(actors.Batch{Requests: []actors.Request{
		actors.Resize{Buffer: old, Size: 2}, actors.Resize{Buffer: old, Size: 1}, actors.Read{Buffer: old},
	}})
	l.is(reply.Replies[1].Err, tarn.ErrReleased)
	l.gives(&reply.Replies[2], 1, 2, 3)
	l.gives(l.ask(actors.Read{Buffer: l.own(&reply.Replies[0])}), 1, 2)
	l.buffers(1)
}

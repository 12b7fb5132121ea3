package tarn_test

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"math/rand/v2"
	"runtime"
	"sync"
	"testing"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/device/devicetest"
)

var raceRounds = flag.Int("race-rounds", 300, "rounds for each launcher of TestAFailureAtAnyMoment…")

// passer passes a buffer's bytes on in the ways that must also pass on its taints.
type passer struct {
	*rand.Rand
	f       *fixture
	streams []*tarn.Stream
	far     *tarn.Stream
	add     *tarn.Kernel
}

func (p *passer) stream() *tarn.Stream { return p.streams[p.IntN(len(p.streams))] }

// into replaces b by a new buffer that fill makes from it. A fill that fails must have tainted that.
func (p *passer) into(b tarn.Buffer, s *tarn.Stream, fill func(dst tarn.Buffer) error) (tarn.Buffer, error) {
	dst, err := s.Alloc(b.Size(), tarn.Spillable())
	if err != nil {
		return b, err
	}
	return dst, errors.Join(fill(dst), b.Release())
}

// step keeps the first kept bytes. It returns the buffer that has them, with an error too.
func (p *passer) step(ctx context.Context, b tarn.Buffer, kept int64) (tarn.Buffer, error) {
	switch s := p.stream(); p.IntN(9) {
	case 0, 1:
		resized, err := s.Resize(b, kept+4*p.Int64N(2)*p.Int64N(16*KiB))
		if err != nil {
			return b, err
		}
		return resized, nil
	case 2:
		return b, s.Spill(b)
	case 3:
		return b, s.Prefetch(b)
	case 4:
		return b, p.f.svc.Cleanup(ctx)
	case 5:
		return p.into(b, s, func(dst tarn.Buffer) error { return s.Copy(dst, b) })
	case 6:
		return p.into(b, s, func(dst tarn.Buffer) error {
			return s.Launch(p.add, oneGroup, tarn.In(b), tarn.Out(dst), tarn.Uniform(uint32(0)))
		})
	case 7:
		there, err := p.into(b, p.far, func(dst tarn.Buffer) error { return tarn.CopyAcross(ctx, p.far, dst, s, b) })
		if err != nil {
			return there, err
		}
		return p.into(there, s, func(dst tarn.Buffer) error { return tarn.CopyAcross(ctx, s, dst, p.far, there) })
	default:
		pin, err := s.Pin(tarn.In(b))
		if err != nil {
			return b, err
		}
		return b, pin.Unpin()
	}
}

// round writes a buffer, passes it on a few times, and reports whether the read then succeeded.
func (p *passer) round(t *testing.T) bool {
	want := noise(byte(p.Uint64()), 4*(1+p.Int64N(12*KiB)))
	b, err := p.stream().Alloc(int64(len(want)), tarn.Spillable())
	if err != nil {
		return false
	}
	err = p.stream().Write(b, want)
	for steps := 1 + p.IntN(3); steps > 0 && err == nil; steps-- {
		b, err = p.step(t.Context(), b, int64(len(want)))
	}
	var got []byte
	if err == nil {
		got, err = p.stream().Read(t.Context(), b)
	}
	if err == nil && !bytes.HasPrefix(got, want) {
		t.Errorf("a read of %v returned other bytes than were written, and no error", b)
	}
	if err != nil && !errors.Is(err, errCancelled) && !errors.Is(err, devicetest.ErrInjected) && !errors.Is(err, tarn.ErrOutOfMemory) {
		t.Error(err)
	}
	_ = b.Release() // Close reports any that is left
	return err == nil
}

func TestAFailureAtAnyMomentGivesTheRightBytesOrAnError(t *testing.T) {
	for _, p := range []platform{onHost, onLanes} {
		t.Run(string(p), func(t *testing.T) {
			config := tarn.Config{Budget: 512 * KiB, SpillBudget: 4 * MiB}
			f, far := p.start(t, hardware{}, config), p.start(t, hardware{}, config)
			add, err := f.svc.Compile(addSource)
			f.ok(err)
			f.faults.SetRates(devicetest.Rates{devicetest.LateFailure: 0.05, devicetest.FailedCopy: 0.02})
			// Yielding lets an abort come between the steps of a resize, a move or a spill.
			stopYielding, err := f.svc.Observe(func(tarn.Event) { runtime.Gosched() })
			f.ok(err)
			defer stopYielding()
			var all sync.WaitGroup
			for i := range uint64(4) {
				streams := []*tarn.Stream{f.stream(""), f.stream("")}
				passer := &passer{rand.New(rand.NewPCG(1, i)), f, streams, far.stream(""), add}
				running, stop := context.WithCancel(t.Context())
				all.Go(func() {
					for running.Err() == nil {
						_ = streams[0].Abort(errCancelled) // the rounds show whether the stream still works
						for range rand.IntN(8) + 1 {
							runtime.Gosched()
						}
					}
				})
				all.Go(func() {
					defer stop()
					for right := 0; right < *raceRounds && !t.Failed(); {
						if passer.round(t) {
							right++
						}
					}
				})
			}
			all.Wait()
		})
	}
}

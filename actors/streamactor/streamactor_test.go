package streamactor_test

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"runtime"
	"testing"

	"github.com/rs/zerolog"
	"go.uber.org/goleak"

	"github.com/tarn/tarn/actors/streamactor"
	"github.com/tarn/tarn/device/devicetest"
	"github.com/tarn/tarn/device/host"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine"
	"github.com/tarn/tarn/internal/engine/staging"
	"github.com/tarn/tarn/internal/engine/timeline"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// rig is a stream actor among its real peers.
type rig struct {
	*streamactor.Actor
	t       *testing.T
	engine  *engine.Engine
	backend devicetest.Faulty
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t, backend: devicetest.NewFaulty(host.New(host.Options{}), devicetest.Options{})}
	var err error
	r.engine, err = engine.Start(engine.Config{
		Backend: r.backend, Limits: r.backend.Info().Limits, Log: zerolog.Nop(), PublicError: func(err error) error { return err },
	})
	r.expect(err, nil)
	t.Cleanup(func() {
		r.backend.Release()
		r.expect(r.engine.Close(func(*core.Allocation) {}), nil)
	})
	r.Actor, err = r.engine.OpenStream("stream", timeline.Normal)
	r.expect(err, nil)
	return r
}

func (r *rig) expect(err, want error) {
	r.t.Helper()
	if !errors.Is(err, want) {
		r.t.Fatalf("got the error %v, want %v", err, want)
	}
}

func (r *rig) alloc(size int64, flags core.AllocFlags, want error) core.Buffer {
	r.t.Helper()
	b, err := r.Alloc(size, "", nil, flags)
	r.expect(err, want)
	return b
}

func (r *rig) write(b core.Buffer, data []byte) error {
	var op core.Op
	defer op.Done()
	op.SetPrefix(core.Write, r.engine.Shared, b, core.Writes, int64(len(data)))
	return r.Do(&op, data)
}

func (r *rig) fill(b core.Buffer) error {
	var op core.Op
	defer op.Done()
	op.SetFill(r.engine.Shared, b, 0x01010101)
	return r.Do(&op, nil)
}

func (r *rig) expectBytes(b core.Buffer, want []byte) {
	r.t.Helper()
	var op core.Op
	defer op.Done()
	op.SetPrefix(core.Read, r.engine.Shared, b, core.Reads, b.Size())
	got := make([]byte, b.Size())
	r.expect(r.Read(r.t.Context(), &op, got), nil)
	if !bytes.Equal(got, want) {
		r.t.Errorf("a buffer of %d bytes has the wrong contents", b.Size())
	}
}

func TestBytesSurviveEveryPathThroughStaging(t *testing.T) {
	r, random := newRig(t), rand.NewChaCha8([32]byte{})
	for _, size := range []int64{1, staging.SmallWrite, staging.SmallWrite + 1, staging.ChunkSize + 1} {
		misaligned, err := r.alloc(size+3, core.AllocFlags{}, nil).Slice(3, size)
		r.expect(err, nil)
		data := make([]byte, size)
		_, _ = random.Read(data) // it never fails
		r.expect(r.write(misaligned, data), nil)
		r.expectBytes(misaligned, data)
	}
}

func TestATryUsesOnlyExistingRoom(t *testing.T) {
	r, try := newRig(t), core.AllocFlags{Try: true, Zeroed: true}
	r.alloc(8, try, core.ErrNoRoom)
	used := r.alloc(8, core.AllocFlags{}, nil)
	r.expect(r.fill(used), nil)
	r.expect(used.Release(), nil)
	r.expectBytes(r.alloc(8, try, nil), make([]byte, 8))
}

func TestADryRunCreatesNothingAndDropsItsWork(t *testing.T) {
	r := newRig(t)
	r.DryRun(1)
	b := r.alloc(8, core.AllocFlags{Zeroed: true}, nil)
	r.expect(r.fill(b), nil)
	r.DryRun(-1)
	if n := r.backend.Stats().LiveBuffers; n != 0 {
		t.Errorf("the dry run created %d buffers", n)
	}
	r.expectBytes(b, make([]byte, 8))
}

func TestAStreamThatWaitsForTheDeviceAnswersVisitorsAndCanBeClosed(t *testing.T) {
	r := newRig(t)
	b := r.alloc(8, core.AllocFlags{}, nil)
	r.backend.Hold()
	stopped := make(chan error, 1)
	go func() {
		var err error
		for err == nil {
			err = r.fill(b)
		}
		stopped <- err
	}()
	for r.engine.Device.Timeline.Status().Waiters == 0 {
		runtime.Gosched()
	}
	r.alloc(8, core.AllocFlags{Try: true}, core.ErrBusy)
	if m := r.Measure(); m.Live != 8 {
		t.Errorf("the waiting stream measures %+v", m)
	}
	r.expect(r.Close(), nil)
	r.expect(<-stopped, core.ErrClosed)
	r.alloc(8, core.AllocFlags{}, core.ErrClosed)
	if r.Dispose() {
		t.Error("a closed stream is gone while it has a buffer")
	}
	r.expect(b.Release(), nil)
	if !r.Dispose() {
		t.Error("a closed stream stays after its last buffer")
	}
}

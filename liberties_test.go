package tarn_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/host"
	"github.com/tarn/tarn/device/wgpu"
	"github.com/tarn/tarn/dynamic"
)

// dawdler is a backend that takes every liberty: it starts a deferrable batch only when it must, and spoils what is
// fresh. It refuses launches with a grid of refusedGrid.
type dawdler struct {
	*host.Backend
	waiting []device.Batch
	// idle keeps a poll from starting anything.
	idle bool
}

var (
	refusedGrid = tarn.Grid{X: 13, Y: 1, Z: 1}
	errRefused  = errors.New("refused")
)

func (d *dawdler) Submit(batch device.Batch) ([]device.Failure, error) {
	d.waiting = append(d.waiting, batch)
	if batch.Deferrable {
		return nil, nil
	}
	return d.start()
}

func (d *dawdler) start() (failures []device.Failure, err error) {
	for _, batch := range d.waiting {
		var commands []device.Command
		for i, c := range batch.Commands {
			for arg := range c.Args {
				if c.Fresh>>arg&1 != 0 {
					commands = append(commands, device.Command{Op: device.Fill, Dst: c.Args[arg], Pattern: 0xeeeeeeee})
				}
			}
			if c.Grid == refusedGrid {
				failures = append(failures, device.Failure{Fence: batch.Fence, Index: i, Err: errRefused})
			} else {
				commands = append(commands, c)
			}
		}
		batch.Commands = commands
		_, failed := d.Backend.Submit(batch)
		err = errors.Join(err, failed)
	}
	d.waiting = nil
	return failures, err
}

func (d *dawdler) Poll() (device.Fence, []device.Failure, error) {
	var refused []device.Failure
	var err error
	if !d.idle {
		refused, err = d.start()
	}
	done, failures, failed := d.Backend.Poll()
	return done, slices.Concat(refused, failures), errors.Join(err, failed)
}

func onDawdler(t *testing.T, config tarn.Config) (*fixture, *dawdler) {
	d := &dawdler{Backend: host.New(host.Options{})}
	config.Backend, config.FlushDelay, config.CleanupInterval = d, -1, -1
	svc, err := tarn.Open(config)
	f := &fixture{t: t, svc: svc, kernels: map[string]*tarn.Kernel{}}
	f.ok(err)
	t.Cleanup(func() {
		d.idle = false
		_ = svc.Close() // these tests keep their buffers to the end
	})
	f.s = f.stream("main")
	return f, d
}

// refuseInAFullBatch leaves a deferred batch, and no open one, whose launch into dst the backend will refuse.
func (f *fixture) refuseInAFullBatch(d *dawdler, dst tarn.Buffer) {
	d.idle = true
	f.ok(f.s.Launch(f.kernel(invertSource), refusedGrid, tarn.InOut(dst)))
	for other := f.alloc(f.s, 4); len(d.waiting) == 0; {
		f.ok(f.s.Fill(other, 0))
	}
}

func TestPinAndFlushStartDeferredWork(t *testing.T) {
	f, d := onDawdler(t, tarn.Config{})
	b := f.alloc(f.s, KiB)
	f.refuseInAFullBatch(d, b)
	f.is(errorOf(f.s.Pin(tarn.In(b))), errRefused)

	f.refuseInAFullBatch(d, f.alloc(f.s, KiB))
	f.ok(f.s.Flush())
	f.equal("batches put off after a flush", int64(len(d.waiting)), 0)
	submits := f.report().Totals.Submits
	f.ok(f.s.Flush())
	f.equal("submits after a flush with nothing to start", f.report().Totals.Submits, submits)
}

func TestAMoveThatHearsOfAnEarlierFailureGoesAheadAndKeepsIt(t *testing.T) {
	f, d := onDawdler(t, tarn.Config{Layout: tarn.Layout{Preset: dynamic.Largest}})
	sound, spoiled := f.filled(f.s, MiB, 3), f.filled(f.s, MiB, 4)
	f.alloc(f.s, 64*MiB) // outdates their page
	f.refuseInAFullBatch(d, spoiled)
	f.ok(errors.Join(f.s.PrepareCapture(), f.s.AbandonCapture()))
	f.equal("moves", f.report().Totals.Moves, 2)
	d.idle = false
	f.holds(sound, 3)
	f.is(f.s.Sync(t.Context(), spoiled), errRefused)
}

func TestOnlyBytesThatMeanNothingAreCalledFresh(t *testing.T) {
	f, _ := onDawdler(t, tarn.Config{})
	word := f.filled(f.s, 4, 1)
	for name, c := range map[string]struct {
		make func() tarn.Buffer
		want string
	}{
		"new":     {func() tarn.Buffer { return f.alloc(f.s, 8) }, "2×4 238×4"},
		"zeroed":  {func() tarn.Buffer { return f.alloc(f.s, 8, tarn.Zeroed()) }, "2×4 0×4"},
		"written": {func() tarn.Buffer { return f.keep(tarn.Upload(f.s, []byte{5, 5, 5, 5, 5, 5, 5, 5})) }, "2×4 5×4"},
		"reused": {func() tarn.Buffer {
			f.release(f.filled(f.s, 8, 5))
			return f.alloc(f.s, 8)
		}, "2×4 238×4"},
		"zeroed on a lazy page": {func() tarn.Buffer {
			s := f.stream("dry")
			defer s.BeginDryRun()()
			return f.alloc(s.Window(tarn.Dedicated), 8, tarn.Zeroed())
		}, "2×4 0×4"},
		"pinned": {func() tarn.Buffer {
			b := f.alloc(f.s.Window(tarn.Dedicated), 8)
			pin, err := f.s.Pin(tarn.Out(b))
			f.ok(errors.Join(err, pin.Unpin()))
			return b
		}, "2×4 0×4"},
	} {
		// The kernel writes one word of two, though Out promises both.
		b := c.make()
		f.ok(f.add(f.s, b, word, 1))
		if got := runLengths(f.read(b)); got != c.want {
			t.Errorf("%s: read %s, want %s", name, got, c.want)
		}
	}
}

func TestIndependentLaunchesIntoNewBuffersRunAsBursts(t *testing.T) {
	f := onWGPU.plain(t)
	src := f.filled(f.s, KiB, 3)
	f.ok(f.s.Flush())
	var outs []tarn.Buffer
	for i := range byte(120) {
		outs = append(outs, f.alloc(f.s, KiB))
		f.ok(f.add(f.s, outs[i], src, i))
		if i%60 == 59 {
			f.ok(f.s.Flush()) // otherwise the length of a batch depends on the clock
		}
	}
	for i, out := range outs {
		f.holds(out, byte(3+i))
	}
	gpu, _ := f.inner.(*wgpu.Backend)
	f.equal("launches in bursts", gpu.BurstLaunches(), 120)
}

//go:build linux

package cuda_test

import (
	"errors"
	"slices"
	"testing"
	"unsafe"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/cudadriver"
	"github.com/tarn/tarn/internal/testing/cudatest"
	"github.com/tarn/tarn/internal/testing/must"
)

// Each case would hang if Submit waited for the lane that is held.
func TestAStuckLaneHoldsUpOnlyThoseThatNeedIt(t *testing.T) {
	for name, stuck := range map[string]func(*rig, device.Range) []device.Command{
		"a fill": func(_ *rig, cell device.Range) []device.Command { return []device.Command{fill(cell, 0x07070707)} },
		"a full queue": func(_ *rig, cell device.Range) []device.Command {
			return slices.Repeat([]device.Command{fill(cell, 0x07070707)}, 3000)
		},
		"a uniform from the device": func(r *rig, cell device.Range) []device.Command {
			uniform := r.create(device.Uniform, 4)
			return []device.Command{fill(cell, 0x07070707), copyTo(uniform, cell), fill(cell, 0), launch(r.compile("add"), one, cell, uniform)}
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, cudatest.StandIn(t))
			cell, download := r.create(device.Main, 4), r.create(device.Download, 4)
			commands, release := stuck(r, cell), r.hold(0)
			r.submit(0, nil, commands...)
			r.submit(1, []device.LaneFence{{Lane: 0, Fence: 1}}, copyTo(download, cell))
			r.submit(2, nil, fill(r.create(device.Main, 4), 1))
			r.await(2)
			for range 100 {
				if r.finished(0) || r.finished(1) {
					t.Fatal("a batch finished before the work that it follows")
				}
			}
			release()
			r.await(1)
			if got := must.Get(r.Map(download.Buffer)); got[0] != 7 {
				t.Errorf("got % x", got)
			}
		})
	}
}

func TestAPollReportsALaunchThatTheDriverRefuses(t *testing.T) {
	r := newRig(t, cudatest.StandIn(t, "REFUSED_GRID=3"))
	cell, term, add := r.create(device.Main, 16), r.create(device.Uniform, 4), r.compile("add")
	r.submit(5, nil, launch(add, one, cell, term), launch(add, device.Grid{X: 3, Y: 1, Z: 1}, cell, term), fill(cell, 0))
	if failures := r.await(5); len(failures) != 1 || failures[0].Index != 1 || failures[0].Lane != 5 {
		t.Errorf("failures: %+v", failures)
	}
}

func TestStreamsRunAtTheirPriority(t *testing.T) {
	gpu, service, _ := serve(t)
	var got []int32
	for _, priority := range []tarn.Priority{tarn.PriorityHigh, tarn.PriorityNormal, tarn.PriorityLow} {
		s := must.Get(service.OpenStream(tarn.StreamConfig{Name: "test", Priority: priority}))
		pin := must.Get(s.Pin(tarn.In(upload(t, s, uint32(1)))))
		check(t, gpu.OnStream(pin.Lane, func(stream uintptr) error {
			var level int32
			call(cudatest.Library(t), "cuStreamGetPriority", stream, uintptr(unsafe.Pointer(&level)))
			got = append(got, level)
			return nil
		}))
		check(t, pin.Unpin())
	}
	if got[0] >= got[1] || got[1] >= got[2] {
		t.Errorf("high, normal and low streams have CUDA's priorities %d, where less is more urgent", got)
	}
}

func TestAPinsWorkRunsBetweenLaunches(t *testing.T) {
	gpu, service, s := serve(t)
	driver := must.Get(cudadriver.Load(cudatest.Library(t)))
	add := must.Get(service.Compile(cudatest.Kernel("add")))
	grid := upload(t, s, uint32(2), 1, 1)
	for round := range uint32(50) {
		pair := upload(t, s, round, 0)
		// An indirect launch reaches the driver only after Pin has returned.
		check(t, s.LaunchIndirect(add, grid, tarn.InOut(pair), tarn.Uniform(uint32(10))))
		pin := must.Get(s.Pin(tarn.InOut(pair)))
		at := cudadriver.Address(must.Get(gpu.Pointer(pin.Range)))
		check(t, gpu.OnStream(pin.Lane, func(stream uintptr) error { return driver.On(cudadriver.Stream(stream)).Copy(at+4, at, 4) }))
		check(t, pin.Unpin())
		check(t, s.Launch(add, one, tarn.InOut(pair), tarn.Uniform(uint32(100))))
		if got := must.Get(tarn.Download[uint32](t.Context(), s, pair)); !slices.Equal(got, []uint32{round + 110, round + 10}) {
			t.Fatalf("round %d gave %d", round, got)
		}
	}
}

func TestPointerAndOnStreamRefuseWhatIsNoPin(t *testing.T) {
	r := newRig(t, cudatest.Library(t))
	main := r.create(device.Main, 16)
	for _, bad := range []device.Range{{Buffer: 99, Size: 4}, {Buffer: main.Buffer, Offset: 12, Size: 8}, r.create(device.Upload, 4)} {
		_, err := r.Pointer(bad)
		wantError(t, err, device.ErrUnsupported)
	}
	if at := must.Get(r.Pointer(device.Range{})); at != 0 {
		t.Errorf("the zero range is at %#x", at)
	}
	own := errors.New("the caller's own")
	work := func(uintptr) error { return own }
	wantError(t, r.OnStream(-1, work), device.ErrUnsupported, "lane -1")
	wantError(t, r.OnStream(0, work), own)
	wantError(t, r.OnStream(0, nil), device.ErrUnsupported, "function")
	check(t, r.Close())
	wantError(t, r.OnStream(0, work), device.ErrLost, "closed")
}

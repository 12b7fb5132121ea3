//go:build linux

package cuda_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/testing/cudatest"
	"github.com/tarn/tarn/internal/testing/must"
)

// spun reports whether a time can be that of a kernel that spun for so long. The GPU's own timer is coarse.
func spun(took, asked time.Duration) bool { return took >= asked*9/10 }

func TestTimedKernelsLastAsLongAsTheySpinAndNotAsLongAsTheyWait(t *testing.T) {
	const spinFor = 20 * time.Millisecond
	_, service, _ := serve(t)
	spin := must.Get(service.Compile(cudatest.Kernel("spin")))
	var streams []*tarn.Stream
	for i := range 3 {
		streams = append(streams, must.Get(service.NewStream(fmt.Sprint(i))))
	}
	var chain []tarn.Buffer
	for range 7 {
		chain = append(chain, upload(t, streams[0], uint32(0)))
	}
	var times []tarn.KernelTime
	stop, before := must.Get(service.ObserveKernels(func(k tarn.KernelTime) { times = append(times, k) })), time.Now()
	for i := range 6 {
		check(t, streams[i%3].Launch(spin, one, tarn.In(chain[i]), tarn.Out(chain[i+1]), tarn.Uniform(uint64(spinFor))))
	}
	got := tarn.As[uint32](must.Get(streams[0].Read(t.Context(), chain[6])))
	after := time.Now()
	stop()
	if got[0] != 6 || len(times) != 6 {
		t.Fatalf("the chain gave %v, with the times %+v", got, times)
	}
	var total time.Duration
	for i, k := range times {
		if k.Kernel != "spin" || k.Stream != fmt.Sprint(i%3) || !spun(k.Duration, spinFor) || k.Start.Before(before) || k.Start.Add(k.Duration).After(after) {
			t.Errorf("launch %d is %+v; want at least %v between %v and %v", i, k, spinFor, before, after)
		}
		total += k.Duration
	}
	if total > after.Sub(before) {
		t.Errorf("a chain that was over in %v is said to have taken %v", after.Sub(before), total)
	}
}

func TestTimedReplaysGiveEachLaunchItsTime(t *testing.T) {
	const launches, replays = 40, 4
	_, service, s := serve(t)
	add, sum := must.Get(service.Compile(cudatest.Kernel("add"))), upload(t, s, uint32(0))
	work := func() {
		for range launches {
			check(t, s.Launch(add, one, tarn.InOut(sum), tarn.Uniform(uint32(1))))
		}
	}
	check(t, s.PrepareCapture())
	work()
	check(t, s.BeginCapture())
	work()
	g := must.Get(s.EndCapture())
	replay := func() {
		for range replays {
			check(t, s.Replay(g))
			check(t, s.Sync(t.Context()))
		}
	}
	replay()
	timed := 0
	stop := must.Get(service.ObserveKernels(func(tarn.KernelTime) { timed++ }))
	replay()
	stop()
	replay()
	check(t, g.Release())
	if got := tarn.As[uint32](must.Get(s.Read(t.Context(), sum)))[0]; got != launches*(1+3*replays) || timed != launches*replays {
		t.Errorf("the sum is %d, and %d launches were timed", got, timed)
	}
}

// submitTimed returns the times of a batch of one launch of spin, which are filled in once it has finished.
func (r *rig) submitTimed(lane int, spin device.Kernel, spinFor time.Duration) []device.Interval {
	word, upload, uniform := r.create(device.Main, 16), r.create(device.Upload, 16), r.create(device.Uniform, 16)
	tarn.As[uint64](must.Get(r.Map(upload.Buffer)))[0] = uint64(spinFor)
	commands := []device.Command{copyTo(uniform, upload), launch(spin, one, word, word, device.Range{Buffer: uniform.Buffer, Size: 8})}
	times := make([]device.Interval, len(commands))
	r.fences[lane]++
	if refused := must.Get(r.Submit(device.Batch{Lane: lane, Fence: r.fences[lane], Commands: commands, Times: times})); len(refused) > 0 {
		r.t.Fatal(refused)
	}
	return times[1:]
}

func TestTimedLanesShareAClockInWhateverOrderTheyArePolled(t *testing.T) {
	const spinFor = 10 * time.Millisecond
	r := newRig(t, cudatest.Library(t))
	spin := r.compile("spin")
	// The long pause moves the origin, which lane 1's batch then precedes.
	for _, pause := range []time.Duration{0, 1100 * time.Millisecond, 0} {
		time.Sleep(pause)
		first := r.submitTimed(1, spin, spinFor)
		submitted := time.Now()
		r.submit(0, []device.LaneFence{{Lane: 1, Fence: r.fences[1]}})
		second := r.submitTimed(0, spin, spinFor)
		r.await(0)
		r.await(1)
		// A launch that is placed at its submit may have corrected the estimate by which the other was placed.
		if first[0].Start.After(submitted) && !spun(second[0].Start.Sub(first[0].Start), spinFor) || !spun(first[0].End.Sub(first[0].Start), spinFor) {
			t.Errorf("a launch ran in %v, and one that needs it in %v", first[0], second[0])
		}
	}
}

package wgpu

import (
	"testing"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/wgpu/internal/native"
)

// churnSource takes a time in proportion to the length of its argument.
const churnSource = `
@group(0) @binding(0) var<storage, read_write> x: array<u32>;
@compute @workgroup_size(1) fn main() {
	for (var i = 1u; i < arrayLength(&x); i++) { x[i] = x[i - 1u] * 1664525u + 1013904223u; }
}`

func (r *rig) timed(commands ...device.Command) ([]device.Interval, []device.Failure) {
	r.fence++
	times := make([]device.Interval, len(commands))
	failures, err := r.Submit(device.Batch{Fence: r.fence, Commands: commands, Times: times})
	r.must(err)
	return times, append(failures, r.wait(r.fence)...)
}

func churn(k device.Kernel, x device.Range) device.Command {
	return device.Command{Op: device.Launch, Kernel: k, Grid: device.Grid{X: 1, Y: 1, Z: 1}, Args: []device.Range{x}}
}

func TestTimestampsMeasureEveryKindOfCommandAndReuseTheirBuffers(t *testing.T) {
	r := newRig(t)
	if !r.Abilities().Timing {
		t.Skip("the adapter has no timestamps")
	}
	x, y := r.create(device.Main, 64<<10), r.create(device.Main, 64<<10)
	commands := []device.Command{{Op: device.Fill, Dst: x, Pattern: 1}, churn(r.kernel(churnSource), x), {Op: device.Copy, Dst: y, Src: x}}
	var warm Objects
	for round := range 10 {
		times, failures := r.timed(commands...)
		if len(failures) > 0 || times[0].Start.IsZero() || !times[1].End.After(times[1].Start) || times[2].Start.Before(times[1].End) {
			t.Fatalf("got %v, %v; want three intervals in order, and a launch that took time", times, failures)
		}
		if round == 0 {
			warm = r.Live()
		}
	}
	if live := r.Live(); live != warm {
		t.Errorf("timing went from %+v to %+v", warm, live)
	}
}

func TestTimestampsSurviveALaunchThatWGPURefuses(t *testing.T) {
	r := newRig(t)
	if !r.Abilities().Timing {
		t.Skip("the adapter has no timestamps")
	}
	k, x, gone := r.kernel(churnSource), r.create(device.Main, 64), r.create(device.Main, 64)
	r.dev.DestroyBuffer(r.buffers[gone.Buffer].handle)
	times, failures := r.timed(churn(k, x), churn(k, gone), churn(k, x))
	if len(failures) != 1 || failures[0].Index != 1 || times[0].Start.IsZero() || !times[1].Start.IsZero() || times[2].Start.Before(times[0].End) {
		t.Errorf("got %v, %v; want the times of the launches around the one that failed", times, failures)
	}
}

func TestADeviceWithoutTimestampsDeclaresNoTiming(t *testing.T) {
	s, err := startSurvey(Options{}, 0)
	skipIfMissing(t, err)
	defer s.release()
	matches, err := choose(s.found, Options{})
	skipIfMissing(t, err)
	for _, features := range [][]native.Feature{nil, s.withTimestamps(matches[0], nil)} {
		dev, err := s.instance.NewDevice(matches[0].handle, features)
		skipIfMissing(t, err)
		b, err := newBackend(dev, "test", Options{})
		skipIfMissing(t, err)
		r := rigOn(t, b)
		times, failures := r.timed(churn(r.kernel(churnSource), r.create(device.Main, 64)))
		if has := len(features) > 0; b.Abilities().Timing != has || times[0].Start.IsZero() == has || len(failures) > 0 {
			t.Errorf("with features %v: timing is %v, and a launch gave %v, %v", features, b.Abilities().Timing, times, failures)
		}
	}
}

//go:build linux

package cuda_test

import (
	"errors"
	"runtime"
	"strings"
	"testing"

	"github.com/ebitengine/purego"
	"go.uber.org/goleak"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/cuda"
	"github.com/tarn/tarn/internal/cudadriver"
	"github.com/tarn/tarn/internal/testing/cudatest"
	"github.com/tarn/tarn/internal/testing/must"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var one = device.Grid{X: 1, Y: 1, Z: 1}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err, want error, parts ...string) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("got %v, want %q", err, want)
		return
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			t.Errorf("%q is missing from: %v", part, err)
		}
	}
}

// serve returns a stream of a new service, which the test must leave without buffers or failures.
func serve(t *testing.T) (*cuda.Backend, *tarn.Service, *tarn.Stream) {
	gpu := cudatest.Open(t)
	service := must.Get(tarn.Open(tarn.Config{Backend: gpu}))
	t.Cleanup(func() { check(t, service.Close()) })
	return gpu, service, must.Get(service.NewStream("test"))
}

func upload[T tarn.Number](t *testing.T, s *tarn.Stream, values ...T) tarn.Buffer {
	b := must.Get(tarn.Upload(s, values))
	t.Cleanup(func() { check(t, b.Release()) })
	return b
}

// rig drives a backend without a service.
type rig struct {
	*cuda.Backend
	t       *testing.T
	library string
	fences  map[int]device.Fence
}

func newRig(t *testing.T, library string) *rig {
	r := &rig{must.Get(cuda.Open(cuda.Options{Library: library})), t, library, map[int]device.Fence{}}
	t.Cleanup(func() { check(t, r.Close()) })
	return r
}

func (r *rig) create(kind device.Kind, size int64) device.Range {
	return device.Range{Buffer: must.Get(r.Create(kind, size)), Size: size}
}

func (r *rig) compile(name string) device.Kernel {
	kernel, _, err := r.Compile(cudatest.Kernel(name))
	check(r.t, err)
	return kernel
}

func (r *rig) submit(lane int, needs []device.LaneFence, commands ...device.Command) []device.Failure {
	r.fences[lane]++
	return must.Get(r.Submit(device.Batch{Lane: lane, Fence: r.fences[lane], Needs: needs, Commands: commands}))
}

func (r *rig) submitGraph(lane int, commands ...device.Command) {
	r.fences[lane]++
	must.Get(r.Submit(device.Batch{Lane: lane, Fence: r.fences[lane], Commands: commands, Graph: 1}))
}

func (r *rig) finished(lane int) bool {
	done, _, err := r.PollLane(lane)
	check(r.t, err)
	return done == r.fences[lane]
}

func (r *rig) await(lane int) (all []device.Failure) {
	for {
		done, failures, err := r.PollLane(lane)
		check(r.t, err)
		all = append(all, failures...)
		if done == r.fences[lane] {
			return all
		}
		runtime.Gosched()
	}
}

// call calls a function of the driver that the binding lacks.
//
//go:uintptrescapes
func call(library, name string, args ...uintptr) int {
	result, _, _ := purego.SyscallN(must.Get(purego.Dlsym(must.Get(purego.Dlopen(library, purego.RTLD_NOW)), name)), args...)
	return int(int32(result))
}

// hold stops a lane of the stand-in, as a long kernel would, until the test ends or release is called.
func (r *rig) hold(lane int) (release func()) {
	check(r.t, r.OnStream(lane, func(stream uintptr) error {
		call(r.library, "standinHold", stream, 1)
		release = func() { call(r.library, "standinHold", stream, 0) }
		return nil
	}))
	r.t.Cleanup(release)
	return release
}

func (r *rig) freeMemory() (free int64) {
	check(r.t, r.OnStream(0, func(uintptr) (err error) {
		free, err = must.Get(cudadriver.Load(r.library)).FreeMemory()
		return err
	}))
	return free
}

func fill(dst device.Range, pattern uint32) device.Command {
	return device.Command{Op: device.Fill, Dst: dst, Pattern: pattern}
}

func copyTo(dst, src device.Range) device.Command {
	return device.Command{Op: device.Copy, Dst: dst, Src: src}
}

func launch(kernel device.Kernel, grid device.Grid, args ...device.Range) device.Command {
	return device.Command{Op: device.Launch, Kernel: kernel, Grid: grid, Args: args}
}

//go:build linux

package cuda_test

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ebitengine/purego"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/cuda"
	"github.com/tarn/tarn/device/devicetest"
	"github.com/tarn/tarn/internal/testing/cudatest"
	"github.com/tarn/tarn/internal/testing/must"
)

func TestConformance(t *testing.T) {
	// The real driver is slow to create and destroy a context, which it would do for every check if no other backend
	// were open. The stand-in looks for leaks when the context ends, so there each check has its own.
	if cudatest.Real() {
		keeper := must.Get(cuda.Open(cuda.Options{Library: cudatest.Library(t), Lanes: 1}))
		defer func() { check(t, keeper.Close()) }()
	}
	devicetest.Run(t, func(t *testing.T) device.Storage { return cudatest.Open(t) })
}

func TestOpenSaysWhatIsMissing(t *testing.T) {
	standIn := func(settings ...string) cuda.Options { return cuda.Options{Library: cudatest.StandIn(t, settings...)} }
	library := cudatest.Library(t)
	for _, c := range []struct {
		options cuda.Options
		want    error
		text    string
	}{
		{cuda.Options{Library: filepath.Join(t.TempDir(), "absent")}, cuda.ErrNoDriver, "libcuda"},
		{cuda.Options{Library: "libm.so.6"}, cuda.ErrNoDriver, "not a CUDA driver"},
		{standIn("VERSION=12020"), cuda.ErrOldDriver, "CUDA 12.2, and 12.4"},
		{standIn("INIT_ERROR=100"), cuda.ErrNoDevice, "no GPU"},
		{standIn("INIT_ERROR=34"), cuda.ErrNoDriver, "stub"},
		{standIn("INIT_ERROR=803"), cuda.ErrNoDriver, "803"},
		{standIn("VIRTUAL_MEMORY=0"), device.ErrUnsupported, "virtual-memory"},
		{cuda.Options{Library: library, Index: 99}, cuda.ErrNoDevice, "index 99: 0 is "},
		{cuda.Options{Library: library, Index: -1}, cuda.ErrNoDevice, "index -1"},
		{cuda.Options{Library: library, UUID: "GPU-1"}, cuda.ErrNoDevice, `UUID "GPU-1"`},
		{cuda.Options{Library: library, Lanes: -1}, device.ErrUnsupported, "Lanes"},
		{cuda.Options{Library: library, Lanes: device.MaxLanes + 1}, device.ErrUnsupported, "Lanes"},
	} {
		_, err := cuda.Open(c.options)
		wantError(t, err, c.want, c.text)
	}
}

func TestAnIndexOrAUUIDChoosesTheGPU(t *testing.T) {
	library := cudatest.Library(t)
	devices := must.Get(cuda.Devices(cuda.Options{Library: library}))
	last := devices[len(devices)-1]
	bare := last.UUID[len("GPU-"):]
	for _, options := range []cuda.Options{{Index: last.Index}, {UUID: last.UUID}, {UUID: strings.ToUpper(bare)}, {UUID: "MIG-" + bare}} {
		options.Library = library
		gpu := must.Get(cuda.Open(options))
		if info := gpu.Info(); info.Name != "cuda: "+last.Name || last.Memory-info.Limits.MaxBuffer >= 2<<20 {
			t.Errorf("%+v opened %+v, want %+v", options, info, last)
		}
		check(t, gpu.Close())
	}
	_, err := cuda.Open(cuda.Options{Library: library, Index: 1, UUID: devices[0].UUID})
	wantError(t, err, cuda.ErrNoDevice, "both")
}

// A fault kills CUDA for its whole process, so the test runs in one of its own.
func TestAFaultLosesTheDeviceAndNamesTheKernel(t *testing.T) {
	if os.Getenv("TARN_TEST_FAULT") == "" {
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), "TARN_TEST_FAULT=1")
		if out, err := child.CombinedOutput(); err != nil {
			t.Errorf("%v\n%s", err, out)
		}
		return
	}
	service := must.Get(tarn.Open(tarn.Config{Backend: cudatest.Open(t)}))
	s := must.Get(service.NewStream("test"))
	add, fault := must.Get(service.Compile(cudatest.Kernel("add"))), must.Get(service.Compile(cudatest.Kernel("fault")))
	cell := must.Get(s.Alloc(4))
	check(t, s.Launch(add, one, tarn.Out(cell), tarn.Uniform(uint32(1))))
	check(t, s.Sync(t.Context()))
	check(t, s.Launch(fault, one))
	wantError(t, s.Sync(t.Context()), tarn.ErrDeviceLost, `kernels in flight: "fault"`, "LAUNCH_FAILED")
	_, err := s.Read(t.Context(), cell)
	wantError(t, err, tarn.ErrDeviceLost)
	_ = service.Close() // It only has to return.
}

func TestABatchOutOfOrderLosesTheDevice(t *testing.T) {
	for text, batch := range map[string]device.Batch{
		"lane 99":            {Lane: 99, Fence: 1},
		"next is 1":          {Fence: 2},
		"not been submitted": {Fence: 1, Needs: []device.LaneFence{{Lane: 1, Fence: 1}}},
	} {
		r := newRig(t, cudatest.Library(t))
		_, err := r.Submit(batch)
		wantError(t, err, device.ErrLost, text)
		_, err = r.Create(device.Main, 4)
		wantError(t, err, device.ErrLost, text)
	}
}

func TestOpenAsksForMoreHardwareQueuesUnlessTheUserHasChosen(t *testing.T) {
	newRig(t, cudatest.Library(t))
	var getenv func(string) string
	purego.RegisterLibFunc(&getenv, purego.RTLD_DEFAULT, "getenv")
	const name = "CUDA_DEVICE_MAX_CONNECTIONS"
	if got, want := getenv(name), cmp.Or(os.Getenv(name), "32"); got != want {
		t.Errorf("the driver sees %q, want %q", got, want)
	}
}

//go:build linux

package cuda_test

import (
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/cuda"
	"github.com/tarn/tarn/internal/testing/cudatest"
	"github.com/tarn/tarn/internal/testing/must"
)

const tripleInC = `extern "C" __global__ void triple(unsigned *v) { v[threadIdx.x] *= 3; }`

func TestCompileSaysWhatIsWrong(t *testing.T) {
	r := newRig(t, cudatest.Library(t))
	uniform := device.Param{Binding: device.UniformBlock}
	for _, c := range []struct {
		spoil func(*device.Source)
		want  error
		text  string
	}{
		{func(s *device.Source) { s.PTX = "" }, device.ErrUnsupported, "Source.PTX"},
		{func(s *device.Source) { s.PTX = ".version 7.0\n.target sm_60\nnonsense;\n" }, device.ErrCompile, "line 3"},
		{func(s *device.Source) { s.PTX += "\x00" }, device.ErrCompile, "zero byte"},
		{func(s *device.Source) { s.Cubin = []byte("\x7fELF") }, device.ErrCompile, "no whole cubin"},
		{func(s *device.Source) { s.Cubin = must.Get(os.ReadFile(cudatest.StandIn(t))) }, device.ErrCompile, "its code is for"},
		{func(s *device.Source) { s.Entry = "" }, device.ErrCompile, `"add" "fault"`},
		{func(s *device.Source) { s.Entry = "absent" }, device.ErrCompile, `"absent"`},
		{func(s *device.Source) { s.Block.X = 0 }, device.ErrCompile, "Source.Block"},
		{func(s *device.Source) { s.Block = device.Block{X: 64, Y: 32} }, device.ErrUnsupported, "64×32×1"},
		{func(s *device.Source) { s.Block = device.Block{X: 1 << 31, Y: 1 << 31, Z: 4} }, device.ErrUnsupported, "block"},
		{func(s *device.Source) { s.Block.Z = 65 }, device.ErrUnsupported, "along Z"},
		{func(s *device.Source) { s.SharedMemory = -1 }, device.ErrCompile, "SharedMemory"},
		{func(s *device.Source) { s.SharedMemory = 1 << 20 }, device.ErrUnsupported, "shared memory"},
		{func(s *device.Source) { s.Params = []device.Param{{}} }, device.ErrCompile, "1 parameters are declared"},
		{func(s *device.Source) { s.Params = []device.Param{{}, {}} }, device.ErrCompile, "parameter 2 is declared as a buffer"},
		{func(s *device.Source) { uniform.MinSize = 8; s.Params = []device.Param{{}, uniform} }, device.ErrCompile, "uniform of 8"},
	} {
		source := cudatest.Kernel("add")
		c.spoil(&source)
		_, _, err := r.Compile(source)
		wantError(t, err, c.want, c.text)
	}
}

func TestLaunchChecksArgumentsAgainstTheKernel(t *testing.T) {
	_, service, s := serve(t)
	source := cudatest.Kernel("add")
	source.SharedMemory = 64 << 10 // This is more than a kernel gets without asking.
	add, store := must.Get(service.Compile(source)), must.Get(service.Compile(cudatest.Kernel("store")))
	for text, args := range map[string]func(tarn.Buffer) []tarn.Arg{
		"takes 2 arguments and got 1":  func(b tarn.Buffer) []tarn.Arg { return []tarn.Arg{tarn.InOut(b)} },
		"8 bytes was given":            func(b tarn.Buffer) []tarn.Arg { return []tarn.Arg{tarn.InOut(b), tarn.Uniform(1.0)} },
		"2 bytes was given":            func(b tarn.Buffer) []tarn.Arg { return []tarn.Arg{tarn.InOut(b), tarn.Uniform(uint16(1))} },
		"4 bytes, which is no pointer": func(b tarn.Buffer) []tarn.Arg { return []tarn.Arg{tarn.InOut(b), tarn.In(b)} },
	} {
		wantError(t, s.Launch(add, one, args(upload(t, s, uint32(0)))...), tarn.ErrInvalid, text)
	}
	// A value may have the size of a pointer.
	cell := upload(t, s, uint64(0))
	check(t, s.Launch(store, one, tarn.Out(cell), tarn.Uniform(uint64(1<<40))))
	check(t, s.Launch(add, one, tarn.InOut(cell), tarn.Uniform(uint32(5))))
	if got := must.Get(tarn.Download[uint64](t.Context(), s, cell)); got[0] != 1<<40+5 {
		t.Errorf("got %#x", got)
	}
}

func TestSubmitKeepsBadCommandsFromTheDriver(t *testing.T) {
	r := newRig(t, cudatest.Library(t))
	add, cell, term := r.compile("add"), r.create(device.Main, 4), r.create(device.Uniform, 16)
	term.Size = 4
	bad := []device.Command{
		launch(add, one, cell), launch(add, one, cell, cell), launch(add, one, term, term), launch(99, one),
		launch(add, device.Grid{X: 1, Y: 1 << 16, Z: 1}, cell, term), launch(add, device.Grid{X: math.MaxUint32, Y: 1, Z: 1}, cell, term),
		fill(device.Range{Buffer: cell.Buffer, Size: 8}, 0), fill(term, 0), copyTo(cell, r.create(device.Main, 8)), {},
	}
	failures := r.submit(0, nil, append(bad, launch(add, one, cell, term))...)
	if len(failures) != len(bad) || r.await(0) != nil {
		t.Errorf("failures: %+v", failures)
	}
	for _, failure := range failures {
		wantError(t, failure.Err, device.ErrUnsupported)
	}
}

func checkTriples(t *testing.T, source device.Source) {
	t.Helper()
	_, service, s := serve(t)
	source.Block.X = 3
	kernel, err := service.Compile(source)
	check(t, err)
	values := upload(t, s, uint32(1), 2, 3)
	check(t, s.Launch(kernel, one, tarn.InOut(values)))
	if got := must.Get(tarn.Download[uint32](t.Context(), s, values)); !slices.Equal(got, []uint32{3, 6, 9}) {
		t.Errorf("got %d", got)
	}
}

func TestCUDACRunsWithNVRTCAndSaysSoWithout(t *testing.T) {
	cudatest.Compiler(t)
	checkTriples(t, device.Source{CUDA: tripleInC})
	r, source := newRig(t, cudatest.Library(t)), device.Source{Name: "broken", CUDA: "\nint x = nowhere;", Block: device.Block{X: 1}}
	_, _, err := r.Compile(source)
	wantError(t, err, device.ErrCompile, "broken.cu(2)", `"nowhere" is undefined`)
	t.Setenv("TARN_NVRTC_LIB", filepath.Join(t.TempDir(), "absent"))
	_, _, err = r.Compile(source)
	wantError(t, err, device.ErrUnsupported, "NVRTC")
}

func TestPTXThatIsTooNewYieldsToCUDAC(t *testing.T) {
	cudatest.Compiler(t)
	source := device.Source{PTX: ".version 99.0\n.target sm_60\n.address_size 64\n", CUDA: tripleInC, Block: device.Block{X: 1}}
	checkTriples(t, source)
	source.CUDA = "int x = nowhere;"
	_, _, err := newRig(t, cudatest.Library(t)).Compile(source)
	wantError(t, err, device.ErrCompile, "cuModuleLoadDataEx", `"nowhere" is undefined`)
}

func TestACubinRunsOnItsOwnArchitectureAndYieldsOnOthers(t *testing.T) {
	compiler := cudatest.Compiler(t)
	own, other := must.Get(cuda.Devices(cuda.Options{Library: cudatest.Library(t)}))[0].Architecture, 75
	if own/10 == other/10 {
		other = 90
	}
	foreign := []byte(must.Get(compiler.Cubin("triple.cu", tripleInC, other)))
	checkTriples(t, device.Source{Cubin: foreign, CUDA: tripleInC})
	r := newRig(t, cudatest.Library(t))
	_, _, err := r.Compile(device.Source{Cubin: foreign, Block: device.Block{X: 1}})
	wantError(t, err, device.ErrUnsupported, "no code for sm_")
	_, _, err = r.Compile(device.Source{Cubin: foreign[:len(foreign)/2], Block: device.Block{X: 1}})
	wantError(t, err, device.ErrCompile, "no whole cubin")
	if cudatest.Real() { // The stand-in runs no machine code.
		checkTriples(t, device.Source{Cubin: []byte(must.Get(compiler.Cubin("triple.cu", tripleInC, own)))})
	}
}

package main

import (
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"runtime"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/wgpu"
)

// diagnosis is what doctor found.
type diagnosis struct {
	Platform string         `json:"platform"`
	Library  libraryFinding `json:"library"`
	Adapters []wgpu.Adapter `json:"adapters"`
	CUDA     cudaFinding    `json:"cuda"`
	// Device is what tarn.Open chooses, and SelfTest is "passed" or why a kernel did not work there.
	Device   string `json:"device"`
	SelfTest string `json:"self_test"`
	// Problem says why Device is not a GPU, and Advice how to change that.
	Problem string   `json:"problem,omitempty"`
	Advice  []advice `json:"advice,omitempty"`
}

type libraryFinding struct {
	Path    string      `json:"path"`
	Version string      `json:"version"`
	Needed  string      `json:"needed"`
	Tried   []rejection `json:"tried"`
}

type rejection struct {
	Path  string `json:"path"`
	Error string `json:"error"`
}

const passed = "passed"

func doctorCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check that tarn can use the GPU, and say how to get what is missing",
		Long: "Check that tarn can use the GPU, and say how to get what is missing.\n" +
			"The status is 1 only if a self-test fails: without a GPU, tarn works on the host.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			d := diagnose(cmd.Context())
			if asJSON {
				out := json.NewEncoder(cmd.OutOrStdout())
				out.SetEscapeHTML(false) // the advice has commands to copy
				err = out.Encode(d)
			} else {
				_, err = io.WriteString(cmd.OutOrStdout(), d.String())
			}
			if err == nil && (d.SelfTest != passed || d.CUDA.failed()) {
				return errors.New("a self-test failed")
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object")
	return cmd
}

func diagnose(ctx context.Context) diagnosis {
	library, err := wgpu.FindLibrary(wgpu.Options{})
	d := diagnosis{
		Platform: runtime.GOOS + "/" + runtime.GOARCH, Adapters: []wgpu.Adapter{}, SelfTest: passed,
		Library: libraryFinding{Path: library.Path, Version: library.Version, Needed: wgpu.Version, Tried: []rejection{}},
	}
	for _, r := range library.Rejected {
		d.Library.Tried = append(d.Library.Tried, rejection{r.Path, strings.TrimPrefix(r.Err.Error(), r.Path+": ")})
	}
	switch {
	case errors.Is(err, wgpu.ErrVersion):
		d.Problem, d.Advice = "wgpu-native is there, but not at version "+wgpu.Version, libraryAdvice(runtime.GOARCH)
	case err != nil:
		d.Problem, d.Advice = "wgpu-native was not found", libraryAdvice(runtime.GOARCH)
	default:
		d.Problem = d.findGPU()
		if d.Problem != "" {
			d.Advice = driverAdvice()
		}
	}
	d.CUDA = diagnoseCUDA(ctx)
	d.Device, err = selfTest(ctx, nil)
	if err != nil {
		d.SelfTest = "failed: " + err.Error()
	}
	return d
}

// findGPU lists the adapters, and returns why none of them is a GPU that opens.
func (d *diagnosis) findGPU() (problem string) {
	adapters, err := wgpu.Adapters(wgpu.Options{})
	if err != nil {
		return err.Error()
	}
	d.Adapters = adapters
	gpu, err := wgpu.Open(wgpu.Options{})
	if err == nil {
		err = gpu.Close()
	}
	switch {
	case err != nil:
		return err.Error()
	case adapters[0].Kind == wgpu.CPU:
		return "the best adapter imitates a GPU on the CPU, which works but is slow"
	}
	return ""
}

//go:generate go run ../../internal/tools/ptxgen selftest.cu
//go:embed selftest.ptx
var selfTestPTX string

var selfTestKernel = tarn.Source{
	Name: "self-test", PTX: selfTestPTX, Block: device.Block{X: 64},
	WGSL: `
@group(0) @binding(0) var<storage, read> x: array<u32>;
@group(0) @binding(1) var<storage, read_write> y: array<u32>;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
	y[id.x] = x[id.x] * x[id.x] + 1u;
}`,
	Host: func(_ tarn.Grid, args [][]byte) error {
		y := tarn.As[uint32](args[1])
		for i, x := range tarn.As[uint32](args[0]) {
			y[i] = x*x + 1
		}
		return nil
	},
}

// selfTest uploads, launches and reads on a backend or, if that is nil, on the one that tarn.Open chooses.
func selfTest(ctx context.Context, backend device.Storage) (deviceName string, err error) {
	service, err := tarn.Open(tarn.Config{Backend: backend})
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	return service.Device().Name, errors.Join(square(ctx, service), service.Close())
}

func square(ctx context.Context, service *tarn.Service) (err error) {
	input := make([]uint32, 1024)
	for i := range input {
		input[i] = uint32(i)
	}
	s, err := service.NewStream("doctor")
	if err != nil {
		return err
	}
	kernel, err := service.Compile(selfTestKernel)
	if err != nil {
		return err
	}
	x, err := tarn.Upload(s, input)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, x.Release()) }()
	y, err := s.Alloc(x.Size(), tarn.Zeroed())
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, y.Release()) }()
	if err := s.Launch(kernel, tarn.Grid{X: uint32(len(input) / 64)}, tarn.In(x), tarn.Out(y)); err != nil {
		return err
	}
	output, err := tarn.Download[uint32](ctx, s, y)
	for i, got := range output {
		if want := uint32(i*i + 1); got != want {
			return fmt.Errorf("element %d is %d, and should be %d", i, got, want)
		}
	}
	return err
}

func (d diagnosis) String() string {
	var b strings.Builder
	line := func(name, value string) { fmt.Fprintf(&b, "%-12s %s\n", name, value) }
	line("platform", d.Platform)
	if d.Library.Path == "" {
		line("wgpu-native", "not loaded; version "+d.Library.Needed+" is needed")
	} else {
		line("wgpu-native", d.Library.Version+", from "+d.Library.Path)
	}
	for _, r := range d.Library.Tried {
		line("  tried", r.Path+": "+r.Error)
	}
	for _, a := range d.Adapters {
		line(fmt.Sprint("adapter ", a.Index), fmt.Sprintf("%s (%s, %s)", a.Name, a.API, a.Kind))
		line("  features", cmp.Or(strings.Join(a.Features, ", "), "none"))
		line("  buffer", fmt.Sprintf("up to %s, aligned to %d", bytesText(a.Limits.MaxBuffer), a.Limits.Alignment))
		line("  binding", fmt.Sprintf("up to %s, aligned to %d", bytesText(a.Limits.MaxBinding), a.Limits.BindAlignment))
		line("  uniform", fmt.Sprintf("up to %s, aligned to %d", bytesText(a.Limits.MaxUniform), a.Limits.UniformAlignment))
		line("  grid", fmt.Sprintf("up to %d workgroups an axis", a.Limits.MaxGrid))
	}
	d.CUDA.describe(line)
	line("tarn.Open", "chooses "+d.Device)
	line("self-test", d.SelfTest)
	if d.Problem != "" && len(d.CUDA.Devices) > 0 {
		fmt.Fprintf(&b, "\nCUDA has a GPU, but WGSL kernels have none: %s.\n", d.Problem)
	} else if d.Problem != "" {
		fmt.Fprintf(&b, "\nNo GPU is in use: %s.\n", d.Problem)
	}
	for _, a := range d.Advice {
		fmt.Fprintf(&b, "\n%s:\n  %s\n", a.Title, strings.Join(a.Steps, "\n  "))
	}
	return b.String()
}

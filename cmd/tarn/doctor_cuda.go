package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/tarn/tarn/device/cuda"
	"github.com/tarn/tarn/internal/cudadriver"
)

// cudaFinding is what doctor found of CUDA.
type cudaFinding struct {
	Devices []cudaDevice `json:"devices"`
	// NVRTC is its version, or empty if it is missing.
	NVRTC string `json:"nvrtc"`
	// Problem says why there are no devices.
	Problem string `json:"problem,omitempty"`
}

type cudaDevice struct {
	cuda.Device
	SelfTest string `json:"self_test"`
}

func diagnoseCUDA(ctx context.Context) cudaFinding {
	f := cudaFinding{Devices: []cudaDevice{}}
	devices, err := cuda.Devices(cuda.Options{})
	if err != nil {
		f.Problem = err.Error()
	}
	for _, d := range devices {
		gpu, err := cuda.Open(cuda.Options{Index: d.Index})
		if err == nil {
			_, err = selfTest(ctx, gpu)
		}
		result := passed
		if err != nil {
			result = "failed: " + err.Error()
		}
		f.Devices = append(f.Devices, cudaDevice{d, result})
	}
	if compiler, err := cudadriver.LoadCompiler(); err == nil {
		f.NVRTC = compiler.Version.String()
	}
	return f
}

func (f cudaFinding) failed() bool {
	return slices.ContainsFunc(f.Devices, func(d cudaDevice) bool { return d.SelfTest != passed })
}

func (f cudaFinding) describe(line func(name, value string)) {
	if f.Problem != "" {
		line("cuda", f.Problem)
		return
	}
	for _, d := range f.Devices {
		line(fmt.Sprint("cuda ", d.Index), fmt.Sprintf("%s (sm_%d, %s), with a driver for CUDA %s", d.Name, d.Architecture, bytesText(d.Memory), d.Driver))
		line("  uuid", d.UUID)
		line("  self-test", d.SelfTest)
	}
	if f.NVRTC == "" {
		line("nvrtc", "not found, so kernels must be PTX or cubin; TARN_NVRTC_LIB can name it")
	} else {
		line("nvrtc", f.NVRTC)
	}
}

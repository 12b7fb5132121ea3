package cuda

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/tarn/tarn/internal/cudadriver"
)

// These say why [Open] or [Devices] found no GPU.
var (
	// ErrNoDriver means that libcuda could not be loaded or started.
	ErrNoDriver = errors.New("no CUDA driver")
	// ErrOldDriver means that the driver does not support CUDA 12.4.
	ErrOldDriver = cudadriver.ErrOld
	// ErrNoDevice means that the driver shows no GPU, or not the one that was asked for.
	ErrNoDevice = errors.New("no CUDA device")
)

// Options configure a [Backend]. The zero value opens the first GPU.
type Options struct {
	// Index chooses the GPU, among those that CUDA_VISIBLE_DEVICES leaves.
	Index int
	// UUID, unless empty, chooses the GPU instead. It is written as nvidia-smi -L does, with or without "GPU-" or "MIG-".
	UUID string
	// Lanes is the number of CUDA streams, 24 by default. A sixth of them have a high priority, and a sixth a low one.
	Lanes int
	// Library is the driver's file. The default is TARN_CUDA_LIB or, if that is not set, the system's libcuda.
	Library string
}

// Device describes a GPU.
type Device struct {
	Index int    `json:"index"`
	Name  string `json:"name"`
	UUID  string `json:"uuid"`
	// Memory is in bytes.
	Memory int64 `json:"memory"`
	// Architecture is the compute capability as compilers write it: 90 stands for 9.0.
	Architecture int `json:"architecture"`
	// Driver is the latest CUDA release that the driver supports, such as "13.0".
	Driver string `json:"driver"`
}

// Devices lists the GPUs, of which there is at least one unless it fails. It heeds only [Options.Library].
func Devices(options Options) ([]Device, error) {
	driver, all, err := discover(options)
	var devices []Device
	for i, p := range all {
		devices = append(devices, Device{i, p.Name, p.UUID, p.Memory, p.Architecture, driver.Version.String()})
	}
	return devices, err
}

func discover(options Options) (*cudadriver.Driver, []cudadriver.Properties, error) {
	path := cmp.Or(options.Library, os.Getenv("TARN_CUDA_LIB"), cudadriver.DriverName)
	driver, err := cudadriver.Load(path)
	switch {
	case errors.Is(err, ErrOldDriver):
		return nil, nil, fmt.Errorf("%w; update NVIDIA's driver to release 550 or later", err)
	case err != nil:
		return nil, nil, fmt.Errorf("%w: libcuda, which comes with NVIDIA's driver, did not load from %s: %w", ErrNoDriver, path, err)
	}
	all, err := driver.Devices()
	switch code := cudadriver.CodeOf(err); {
	case code == cudadriver.NoDevice || err == nil && len(all) == 0:
		return nil, nil, fmt.Errorf("%w: the driver finds no GPU, or CUDA_VISIBLE_DEVICES hides them all", ErrNoDevice)
	case code == cudadriver.StubLibrary:
		return nil, nil, fmt.Errorf("%w: %s is the toolkit's stub of libcuda, which is only for linking", ErrNoDriver, path)
	case err != nil:
		return nil, nil, fmt.Errorf("%w: libcuda did not start: %w", ErrNoDriver, err)
	}
	return driver, all, nil
}

func choose(all []cudadriver.Properties, options Options) (cudadriver.Properties, error) {
	index, wanted := options.Index, fmt.Sprint("index ", options.Index)
	if options.UUID != "" {
		// The driver gives a MIG instance its own UUID, which nvidia-smi writes with another prefix.
		bare := func(id string) string {
			return strings.TrimPrefix(strings.TrimPrefix(strings.ToLower(id), "gpu-"), "mig-")
		}
		index = slices.IndexFunc(all, func(p cudadriver.Properties) bool { return bare(p.UUID) == bare(options.UUID) })
		wanted = fmt.Sprintf("UUID %q", options.UUID)
		if options.Index != 0 && options.Index != index {
			index, wanted = -1, fmt.Sprintf("both index %d and %s", options.Index, wanted)
		}
	}
	if index >= 0 && index < len(all) {
		return all[index], nil
	}
	var choices []string
	for i, p := range all {
		choices = append(choices, fmt.Sprintf("%d is %s (%s)", i, p.Name, p.UUID))
	}
	return cudadriver.Properties{}, fmt.Errorf("%w has %s: %s", ErrNoDevice, wanted, strings.Join(choices, ", "))
}

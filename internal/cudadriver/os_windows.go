package cudadriver

import (
	"os"
	"path/filepath"
)

// DriverName is the file that NVIDIA's driver installs.
const DriverName = "nvcuda.dll"

var compilerNames = func() []string {
	names := []string{"nvrtc64_130_0.dll", "nvrtc64_120_0.dll"}
	if toolkit := os.Getenv("CUDA_PATH"); toolkit != "" {
		names = append(names, filepath.Join(toolkit, "bin", "x64", names[0]), filepath.Join(toolkit, "bin", names[1]))
	}
	return names
}()

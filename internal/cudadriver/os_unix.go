//go:build unix

package cudadriver

// DriverName is the file that NVIDIA's driver installs.
const DriverName = "libcuda.so.1"

var compilerNames = []string{
	"libnvrtc.so.13", "libnvrtc.so.12", "/usr/local/cuda/lib64/libnvrtc.so.13", "/usr/local/cuda/lib64/libnvrtc.so.12",
}

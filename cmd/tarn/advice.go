package main

import "github.com/tarn/tarn/device/wgpu"

// advice is one way to get something that is missing.
type advice struct {
	Title string   `json:"title"`
	Steps []string `json:"steps"`
}

// libraryAdvice covers every system, since people often prepare one machine from another.
func libraryAdvice(goarch string) []advice {
	cpu := "x86_64"
	if goarch == "arm64" {
		cpu = "aarch64"
	}
	const release = "https://github.com/gfx-rs/wgpu-native/releases/download/v" + wgpu.Version
	unix := func(system, file string) []string {
		return []string{
			"curl -fL -o wgpu.zip " + release + "/wgpu-" + system + "-" + cpu + "-release.zip",
			`unzip wgpu.zip -d "$HOME/wgpu-native"`,
			`export TARN_WGPU_LIB="$HOME/wgpu-native/lib/` + file + `"`,
		}
	}
	return []advice{
		{"On Linux", unix("linux", "libwgpu_native.so")},
		{"On macOS", unix("macos", "libwgpu_native.dylib")},
		{"On Windows, in PowerShell", []string{
			"curl.exe -fL -o wgpu.zip " + release + "/wgpu-windows-" + cpu + "-msvc-release.zip",
			`Expand-Archive wgpu.zip "$HOME\wgpu-native"`,
			`$env:TARN_WGPU_LIB = "$HOME\wgpu-native\lib\wgpu_native.dll"`,
		}},
		{"Or in an active conda environment, with TARN_WGPU_LIB unset", []string{
			"conda install -c conda-forge wgpu-native=" + wgpu.Version,
		}},
		{"Or, for a library built from the source of exactly that release, which reports version 0.0.0.0", []string{
			"export TARN_WGPU_VERSION=" + wgpu.Version,
		}},
	}
}

func driverAdvice() []advice {
	return []advice{
		{"On Linux, install the Vulkan loader and a driver", []string{
			"sudo apt install libvulkan1 mesa-vulkan-drivers     # Debian, Ubuntu: AMD, Intel, and lavapipe on the CPU",
			"sudo dnf install vulkan-loader mesa-vulkan-drivers  # Fedora",
			"NVIDIA's own driver includes Vulkan. In a container, install libegl1 too, and start it with",
			"--gpus all -e NVIDIA_DRIVER_CAPABILITIES=all.",
		}},
		{"On macOS", []string{"Metal is part of the system. Run tarn outside any container or virtual machine that hides the GPU."}},
		{"On Windows", []string{"Install the current driver from NVIDIA, AMD or Intel. It includes Direct3D 12 and Vulkan."}},
	}
}

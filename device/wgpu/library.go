package wgpu

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/tarn/tarn/device/wgpu/internal/native"
	"github.com/tarn/tarn/internal/clib"
)

// Version is the release of wgpu-native that this package needs. Its C structs change between releases.
//
// A library that was built from source, as Homebrew's is, reports no version. It is accepted if the environment variable
// TARN_WGPU_VERSION says that it is this release.
const Version = native.Version

// The reasons why there may be no GPU to open.
var (
	// ErrNoLibrary means that wgpu-native could not be loaded.
	ErrNoLibrary = errors.New("wgpu-native not found")
	// ErrVersion means that wgpu-native was found, but not at [Version].
	ErrVersion = native.ErrVersion
	// ErrNoAdapter means that no adapter matches the options and can be opened.
	ErrNoAdapter = errors.New("no suitable GPU adapter")
)

// LibrarySearch tells how the search for wgpu-native went.
type LibrarySearch struct {
	// Path and Version are empty if nothing was loaded.
	Path, Version string
	// Rejected lists the places that were tried in vain, in order.
	Rejected []Rejection
}

// Rejection is a place where wgpu-native could not be loaded from.
type Rejection struct {
	// Path is a bare file name for the system's own search.
	Path string
	// Err says why. It wraps [ErrVersion] for another release.
	Err error
}

// FindLibrary loads wgpu-native as [Open] does, and tells what it tried even if it fails.
// The error wraps [ErrNoLibrary] or [ErrVersion].
func FindLibrary(options Options) (LibrarySearch, error) {
	_, report, err := load(options.Library)
	return report, err
}

func load(path string) (*native.Library, LibrarySearch, error) {
	var report LibrarySearch
	cause := ErrNoLibrary
	var tried strings.Builder
	for _, candidate := range candidates(path) {
		lib, err := loadFile(candidate)
		if err == nil {
			report.Path, report.Version = lib.Path, Version
			return lib, report, nil
		}
		if errors.Is(err, ErrVersion) {
			cause = ErrVersion
		}
		report.Rejected = append(report.Rejected, Rejection{Path: candidate, Err: err})
		fmt.Fprintf(&tried, "; %s: %s", candidate, strings.TrimPrefix(err.Error(), candidate+": "))
	}
	return nil, report, fmt.Errorf("%w (set TARN_WGPU_LIB to the library file of wgpu-native %s)%s", cause, Version, &tried)
}

func loadFile(path string) (*native.Library, error) {
	if filepath.Base(path) != path {
		if _, err := os.Stat(path); errors.Is(err, os.ErrNotExist) {
			return nil, os.ErrNotExist
		}
	}
	return native.Load(path)
}

// candidates lists where to look. A choice by the user is the only candidate, so that a mistake in it shows.
func candidates(path string) []string {
	if path == "" {
		path = os.Getenv("TARN_WGPU_LIB")
	}
	if path != "" {
		return []string{path}
	}
	name, inConda, system := "libwgpu_native.so", "lib", []string{"/usr/local/lib"}
	switch runtime.GOOS {
	case "darwin":
		name, system = "libwgpu_native.dylib", []string{"/opt/homebrew/lib", "/usr/local/lib"}
	case "windows":
		name, inConda, system = "wgpu_native.dll", `Library\bin`, nil
	}
	var paths []string
	if executable, err := os.Executable(); err == nil {
		paths = append(paths, filepath.Join(filepath.Dir(executable), name))
	}
	if prefix := os.Getenv("CONDA_PREFIX"); prefix != "" {
		paths = append(paths, filepath.Join(prefix, inConda, name))
	}
	paths = append(paths, name)
	for _, dir := range system {
		if path := filepath.Join(dir, name); !slices.Contains(paths, path) {
			paths = append(paths, path)
		}
	}
	return paths
}

// quietMesa turns off the Vulkan layer with which Mesa looks for the GPU that drives the display, where there is no
// desktop and the user has not set it up: it would print an error each time that adapters are listed.
var quietMesa = sync.OnceFunc(func() {
	names := []string{"XDG_RUNTIME_DIR", "MESA_VK_DEVICE_SELECT", "MESA_VK_DEVICE_SELECT_FORCE_DEFAULT_DEVICE", "DRI_PRIME", "NODEVICE_SELECT"}
	if !slices.ContainsFunc(names, func(name string) bool { return os.Getenv(name) != "" }) {
		clib.AddToEnvironment("NODEVICE_SELECT=1")
	}
})

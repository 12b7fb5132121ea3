// Package cudatest gives tests a CUDA driver. That is the real one if TARN_TEST_CUDA is 1, and otherwise a stand-in
// that is built from the C in folder standin, whose header describes it.
package cudatest

import (
	"crypto/sha256"
	"embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/cuda"
	"github.com/tarn/tarn/internal/cudadriver"
)

//go:embed standin
var sources embed.FS

// PTX has the kernels of kernels.cu.
//
//go:generate go run ../../tools/ptxgen kernels.cu
//go:embed kernels.ptx
var PTX string

// Kernel returns one of the kernels of kernels.cu, with one thread to a block.
func Kernel(name string) device.Source {
	return device.Source{Name: name, Entry: name, PTX: PTX, Block: device.Block{X: 1}}
}

// Real reports whether tests run on a GPU.
func Real() bool { return os.Getenv("TARN_TEST_CUDA") == "1" }

// Library returns the driver to test on.
func Library(tb testing.TB) string {
	tb.Helper()
	if Real() {
		return cudadriver.DriverName
	}
	return StandIn(tb)
}

// Open opens the backend on [Library]. The caller must close it.
func Open(tb testing.TB) *cuda.Backend {
	tb.Helper()
	gpu, err := cuda.Open(cuda.Options{Library: Library(tb)})
	if err != nil {
		tb.Fatal(err)
	}
	return gpu
}

// Missing skips a test for want of a tool, or fails it if TARN_REQUIRE_CUDA_TOOLS is 1, as it is in CI.
func Missing(tb testing.TB, why any) {
	tb.Helper()
	if os.Getenv("TARN_REQUIRE_CUDA_TOOLS") == "1" {
		tb.Fatal(why)
	}
	tb.Skip(why)
}

// Compiler returns NVRTC.
func Compiler(tb testing.TB) *cudadriver.Compiler {
	tb.Helper()
	compiler, err := cudadriver.LoadCompiler()
	if err != nil {
		Missing(tb, err)
	}
	return compiler
}

// StandIn returns the file of a stand-in driver. Each setting is NAME=NUMBER, for a call of setting in the C. Builds are
// kept in the user's cache under a hash of what went into them, since many packages want the same one.
func StandIn(tb testing.TB, settings ...string) string {
	tb.Helper()
	if _, err := exec.LookPath("gcc"); err != nil || runtime.GOOS != "linux" {
		Missing(tb, "the stand-in CUDA driver needs Linux and gcc")
	}
	path, err := build(tb.TempDir(), strings.Join(settings, " "))
	if err != nil {
		tb.Fatal(err)
	}
	return path
}

func build(scratch, settings string) (string, error) {
	if err := os.CopyFS(scratch, sources); err != nil {
		return "", err
	}
	files, _ := filepath.Glob(filepath.Join(scratch, "standin", "*")) // The pattern is well formed.
	args := []string{"-shared", "-fPIC", "-O2", "-fno-strict-aliasing", "-Wl,-Bsymbolic", fmt.Sprintf("-DSETTINGS=%q", settings)}
	hash := sha256.New()
	fmt.Fprintln(hash, runtime.GOARCH, args)
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil {
			return "", err
		}
		hash.Write(text)
		if filepath.Ext(file) == ".c" {
			args = append(args, file)
		}
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		cache = scratch
	}
	path := filepath.Join(cache, "tarn-test", fmt.Sprintf("libcuda-%.8x.so", hash.Sum(nil)))
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return "", err
	}
	// Another process may be building the same file, so it gets its name only once it is whole.
	partial := fmt.Sprint(path, ".", os.Getpid(), filepath.Base(scratch))
	if out, err := exec.Command("gcc", append(args, "-o", partial, "-lm", "-pthread")...).CombinedOutput(); err != nil {
		return "", fmt.Errorf("gcc: %w\n%s", err, out)
	}
	return path, os.Rename(partial, path)
}

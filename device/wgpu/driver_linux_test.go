package wgpu

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/tarn/tarn/device"
)

func inChild() bool { return os.Getenv("TARN_TEST_CHILD") != "" }

// runChild runs the current test again in a process of its own.
func runChild(t *testing.T, env ...string) (string, error) {
	child := exec.Command(os.Args[0], "-test.run=^"+strings.ReplaceAll(t.Name(), "/", "$/^")+"$", "-test.v")
	child.Env = append(append(os.Environ(), "TARN_TEST_CHILD=1", "GOTRACEBACK=none", "RUST_BACKTRACE=0", "GORACE=atexit_sleep_ms=0"), env...)
	output, err := child.CombinedOutput()
	return string(output), err
}

func buildLibrary(t *testing.T, name, source string, linkArgs ...string) string {
	t.Helper()
	if _, err := exec.LookPath("cc"); err != nil && os.Getenv("TARN_REQUIRE_WGPU") != "1" {
		t.Skip(err)
	}
	path := filepath.Join(t.TempDir(), name)
	cc := exec.Command("cc", slices.Concat([]string{"-shared", "-fPIC", "-o", path}, linkArgs, []string{"-x", "c", "-", "-ldl"})...)
	cc.Stdin = strings.NewReader(source)
	if output, err := cc.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return path
}

// onFaultyDriver runs test in a process where testdata/faulty_vulkan.c stands between wgpu and Vulkan.
func onFaultyDriver(t *testing.T, test func(*rig)) {
	r := newRig(t)
	if inChild() {
		test(r)
		return
	}
	source, err := os.ReadFile("testdata/faulty_vulkan.c")
	r.must(err)
	maps, err := os.ReadFile("/proc/self/maps")
	r.must(err)
	dir := filepath.Dir(buildLibrary(t, "libvulkan.so.1", string(source)))
	output, err := runChild(t,
		"LD_LIBRARY_PATH="+dir+":"+os.Getenv("LD_LIBRARY_PATH"),
		"REAL_VULKAN="+string(regexp.MustCompile(`/\S*/libvulkan\.so\S*`).Find(maps)),
		"VULKAN_HELD="+filepath.Join(dir, "held"),
		"VULKAN_GATE="+filepath.Join(dir, "gate"),
		"VULKAN_FAULT=")
	t.Log(output)
	if err != nil || !strings.Contains(output, "--- PASS") || strings.Contains(output, "--- SKIP") {
		t.Errorf("the child did not pass: %v", err)
	}
}

func heldByDriver(r *rig) int64 {
	text, err := os.ReadFile(os.Getenv("VULKAN_HELD"))
	r.must(err)
	held, err := strconv.ParseInt(string(text), 10, 64)
	r.must(err)
	return held
}

func TestDriverThatLosesTheDeviceDoesNotAbort(t *testing.T) {
	for _, call := range []string{"Poll", "Submit", "Empty", "Map", "Close"} {
		t.Run(call, func(t *testing.T) {
			onFaultyDriver(t, func(r *rig) {
				a, unmapped := r.create(device.Main, 4), r.create(device.Download, 4)
				r.do(copyOf(r.create(device.Download, 4), a))
				t.Setenv("VULKAN_FAULT", "lost")
				var err error
				switch call {
				case "Poll":
					r.submitted++ // as if a batch hung
					for range 2 {
						_, _, err = r.Poll()
					}
				case "Submit":
					_, err = r.Submit(device.Batch{Fence: r.fence + 1, Commands: []device.Command{fillOf(a, 0)}})
				case "Empty":
					_, err = r.Submit(device.Batch{Fence: r.fence + 1})
				case "Map":
					_, err = r.Map(unmapped.Buffer)
				}
				if call != "Close" && !errors.Is(err, device.ErrLost) {
					t.Errorf("got %v", err)
				}
				r.must(r.Close())
			})
		})
	}
}

func TestDriverThatLosesTheDeviceDuringAnEncodingDoesNotAbort(t *testing.T) {
	onFaultyDriver(t, func(r *rig) {
		// The first fill with a pattern compiles in the middle of its encoding.
		commands := []device.Command{fillOf(r.create(device.Main, 4), 7)}
		t.Setenv("VULKAN_FAULT", "lost at the next pipeline")
		if _, err := r.Submit(device.Batch{Fence: r.fence + 1, Commands: commands}); !errors.Is(err, device.ErrLost) {
			t.Errorf("got %v", err)
		}
	})
}

func TestMappedBytesSurviveTheLossOfTheDevice(t *testing.T) {
	onFaultyDriver(t, func(r *rig) {
		r.create(device.Upload, 32<<20) // large enough to have a block of its own
		r.do()
		r.submitted++ // as if a batch hung
		before := heldByDriver(r)
		r.dev.Destroy()
		_, _, pollErr := r.Poll()
		_, submitErr := r.Submit(device.Batch{Fence: r.fence + 2})
		if after := heldByDriver(r); after != before || !errors.Is(pollErr, device.ErrLost) || !errors.Is(submitErr, device.ErrLost) {
			t.Errorf("the driver held %d bytes, then %d, with errors %v and %v", before, after, pollErr, submitErr)
		}
	})
}

func TestMemoryPercentWorksOnADriverWithABudget(t *testing.T) {
	onFaultyDriver(t, func(*rig) {
		if !testMemoryPercent(t) {
			t.Error("nothing was refused")
		}
	})
}

func TestFullDriverGivesOutOfMemoryAndTheDeviceGoesOn(t *testing.T) {
	onFaultyDriver(t, func(r *rig) {
		a := r.filled(device.Main, words(4, 7))
		t.Setenv("VULKAN_FAULT", "full")
		for _, kind := range []device.Kind{device.Main, device.Upload, device.Download} {
			if _, err := r.Create(kind, 256<<20); !errors.Is(err, device.ErrOutOfMemory) {
				t.Errorf("kind %d: %v", kind, err)
			}
		}
		r.do(copyOf(part(a, 1, 1), part(a, 0, 1)))
		t.Setenv("VULKAN_FAULT", "")
		r.create(device.Main, 256<<20)
		r.expect(a, 0x0707)
	})
}

func TestDriverHoldsLargeBuffersExactlyAndOnlyUntilDestroy(t *testing.T) {
	onFaultyDriver(t, func(r *rig) {
		k := r.kernel(incrementSource)
		r.do()
		before := heldByDriver(r)
		page := r.create(device.Main, 34<<20)
		r.do(launchOf(k, part(page, 0, 4), part(page, 0, 4)))
		if held := heldByDriver(r) - before; held != page.Size {
			t.Errorf("%d bytes held for %d", held, page.Size)
		}
		r.Destroy(page.Buffer)
		if held := heldByDriver(r) - before; held != 0 {
			t.Errorf("%d bytes held after Destroy", held)
		}
	})
}

func TestDriverRoundsSmallBuffersUpToAPowerOfTwo(t *testing.T) {
	onFaultyDriver(t, func(r *rig) {
		before := heldByDriver(r)
		for range 16 {
			r.create(device.Main, 18<<20)
		}
		if each := (heldByDriver(r) - before) / 16; each != 32<<20 {
			t.Errorf("%d bytes held for each", each)
		}
	})
}

func TestOtherLibrariesAreRefused(t *testing.T) {
	for source, want := range map[string]error{
		"unsigned wgpuGetVersion(void) { return 0x1D000101; }": ErrVersion,
		"unsigned wgpuGetVersion(void) { return 0; }":          ErrVersion,
		"unsigned wgpuGetVersion(void) { return 0x1B000400; }": ErrNoLibrary,
		"int unrelated;": ErrNoLibrary,
	} {
		if _, err := Open(Options{Library: buildLibrary(t, "other.so", source)}); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", source, err, want)
		}
	}
}

func TestSystemSearchReportsTheFileItFound(t *testing.T) {
	found, err := FindLibrary(Options{})
	skipIfMissing(t, err)
	if inChild() {
		t.Logf("found %s %s", found.Path, found.Version)
		return
	}
	dir := t.TempDir()
	target, err := filepath.Abs(found.Path)
	link := filepath.Join(dir, "libwgpu_native.so")
	if err := errors.Join(err, os.Symlink(target, link)); err != nil {
		t.Fatal(err)
	}
	if output, _ := runChild(t, "TARN_WGPU_LIB=libwgpu_native.so", "LD_LIBRARY_PATH="+dir); !strings.Contains(output, "found "+link+" "+Version) {
		t.Error(output)
	}
}

func TestOpeningPrintsNothingAndKeepsTheEnvironment(t *testing.T) {
	before := os.Environ()
	newRig(t).do()
	if inChild() {
		if !slices.Equal(os.Environ(), before) {
			t.Error("the environment of child processes changed")
		}
		return
	}
	output, err := runChild(t, "XDG_RUNTIME_DIR=")
	if err != nil || !regexp.MustCompile(`^=== RUN.*\n--- PASS.*\nPASS\n`).MatchString(output) {
		t.Errorf("%v\n%s", err, output)
	}
}

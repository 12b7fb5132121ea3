package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	"go.uber.org/goleak"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/host"
	"github.com/tarn/tarn/internal/testing/cudatest"
	"github.com/tarn/tarn/internal/testing/gputest"
)

// leakChecked fails a run of the tests that leaves goroutines behind.
type leakChecked struct{ *testing.M }

func (m leakChecked) Run() (status int) {
	goleak.VerifyTestMain(m.M, goleak.Cleanup(func(code int) { status = code }))
	return status
}

func TestMain(m *testing.M) { testscript.Main(leakChecked{m}, map[string]func(){"tarn": main}) }

const snapshotFile = "../../internal/formats/trace/testdata/resnet18-snapshot.pickle.gz"

func TestScripts(t *testing.T) {
	snapshots, err := filepath.Abs(filepath.Dir(snapshotFile))
	if err != nil {
		t.Fatal(err)
	}
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			env.Setenv("SNAPSHOTS", snapshots)
			env.Setenv("GORACE", "atexit_sleep_ms=0") // or each command would take a second under -race
			for _, name := range []string{"TARN_WGPU_LIB", "CONDA_PREFIX", "LD_LIBRARY_PATH", "VK_ICD_FILENAMES", "VK_DRIVER_FILES"} {
				if value, ok := os.LookupEnv(name); ok {
					env.Setenv(name, value)
				}
			}
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			// status N COMMAND... runs a command that must exit with N.
			"status": func(ts *testscript.TestScript, _ bool, args []string) {
				got := 0
				if err := ts.Exec(args[1], args[2:]...); err != nil {
					exit, ok := errors.AsType[*exec.ExitError](err)
					if !ok {
						ts.Fatalf("%v", err)
					}
					got = exit.ExitCode()
				}
				if strconv.Itoa(got) != args[0] {
					ts.Fatalf("the exit status is %d", got)
				}
			},
			// keys KEY... checks that the output is one JSON object with exactly these keys.
			"keys": func(ts *testscript.TestScript, _ bool, want []string) {
				var object map[string]json.RawMessage
				ts.Check(json.Unmarshal([]byte(ts.ReadFile("stdout")), &object))
				if got := slices.Sorted(maps.Keys(object)); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
					ts.Fatalf("the keys are %q", got)
				}
			},
		},
		Condition: func(name string) (bool, error) {
			if name != "wgpu" {
				return false, fmt.Errorf("unknown condition %q", name)
			}
			return gputest.Wanted(), nil
		},
	})
}

func TestScriptsOnCUDA(t *testing.T) {
	library := cudatest.Library(t)
	testscript.Run(t, testscript.Params{Dir: "testdata/cuda", Setup: func(env *testscript.Env) error {
		env.Setenv("TARN_CUDA_LIB", library)
		env.Setenv("LD_LIBRARY_PATH", os.Getenv("LD_LIBRARY_PATH"))
		env.Setenv("GORACE", "atexit_sleep_ms=0")
		return nil
	}})
}

// mustRun runs a command line in this process, and returns its output.
func mustRun(t *testing.T, args ...string) []byte {
	t.Helper()
	var stdout, stderr bytes.Buffer
	if status := execute(t.Context(), args, strings.NewReader(""), &stdout, &stderr); status != exitDone {
		t.Fatalf("%q: status %d: %s", args, status, &stderr)
	}
	return stdout.Bytes()
}

func mustRunJSON[T any](t *testing.T, args ...string) (object T) {
	t.Helper()
	if err := json.Unmarshal(mustRun(t, append(args, "--json")...), &object); err != nil {
		t.Fatal(err)
	}
	return object
}

func TestInterruptEndsACommandThatWaitsForInput(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows cannot send Ctrl-C to one process")
	}
	cmd := exec.CommandContext(t.Context(), "tarn", "replay", "-")
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdin, err := cmd.StdinPipe()
	err = errors.Join(err, cmd.Start())
	if err != nil {
		t.Fatal(err)
	}
	// This is more than a pipe holds, so once it is written the command is running.
	if _, err := io.WriteString(stdin, "op,id,bytes\n"+strings.Repeat("step,,\n", 200_000)); err != nil {
		t.Fatal(err)
	}
	if err := cmd.Process.Signal(os.Interrupt); err != nil {
		t.Fatal(err)
	}
	if err := cmd.Wait(); cmd.ProcessState.ExitCode() != exitFailed || !strings.Contains(stderr.String(), "interrupted") {
		t.Errorf("got %v: %s", err, &stderr)
	}
}

func TestInterruptedCommandsFailAndWriteNoPage(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	page := filepath.Join(t.TempDir(), "page.html")
	for input, commands := range map[string][][]string{
		"op,id,bytes\nalloc,1,8\n":       {{"replay", "-"}, {"replay", "-", "--plan"}, {"view", "-", "-o", page}},
		"id,lower,upper,size\na,0,1,8\n": {{"plan", "-"}},
	} {
		for _, args := range commands {
			var stderr bytes.Buffer
			if status := execute(ctx, args, strings.NewReader(input), io.Discard, &stderr); status != exitFailed || !strings.Contains(stderr.String(), "interrupted") {
				t.Errorf("%q: status %d: %s", args, status, &stderr)
			}
		}
	}
	if _, err := os.Stat(page); err == nil {
		t.Error("a page was written")
	}
}

// idle is a host whose kernels do nothing.
type idle struct{ *host.Backend }

func (b idle) Compile(source device.Source) (device.Kernel, []device.Param, error) {
	source.Host = func(device.Grid, [][]byte) error { return nil }
	return b.Backend.Compile(source)
}

func TestSelfTestFailsOnADeviceThatComputesNothing(t *testing.T) {
	if _, err := selfTest(t.Context(), idle{host.New(host.Options{})}); err == nil || !strings.Contains(err.Error(), "should be") {
		t.Errorf("got %v", err)
	}
}

func TestLimitedGPUStillComputes(t *testing.T) {
	gputest.Need(t)
	gpu, err := openDevice("wgpu", deviceOptions{maxBuffer: 1 << 20})
	if err != nil {
		t.Fatal(err)
	}
	if limit := gpu.Info().Limits.MaxBuffer; limit != 1<<20 {
		t.Errorf("the largest buffer is %d", limit)
	}
	if _, err := selfTest(t.Context(), gpu); err != nil {
		t.Error(err)
	}
}

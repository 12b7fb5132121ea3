package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/devicetest"
	"github.com/tarn/tarn/device/host"
	"github.com/tarn/tarn/internal/testing/cudatest"
	"github.com/tarn/tarn/internal/testing/gputest"
	"github.com/tarn/tarn/internal/tools/view/viewtest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func onEachDevice(t *testing.T, test func(t *testing.T, name string)) {
	t.Run("host", func(t *testing.T) { test(t, "host") })
	t.Run("wgpu", func(t *testing.T) {
		gputest.Need(t)
		test(t, "wgpu")
	})
}

const testRequests = 12

func succeed(t *testing.T, args ...string) string {
	t.Helper()
	var stdout, stderr bytes.Buffer
	if status := run(append([]string{"--requests", "12"}, args...), &stdout, &stderr); status != 0 || stderr.Len() > 0 {
		t.Fatalf("status %d: %s", status, &stderr)
	}
	return stdout.String()
}

// scriptKeys are the keys on which scripts depend, spelled apart from the report's own tags.
type scriptKeys struct {
	Device       string `json:"device"`
	Launches     int    `json:"launches"`
	Verified     int    `json:"verified"`
	Mismatches   *int   `json:"mismatches"`
	PeakLive     int64  `json:"peak_live"`
	PeakReserved int64  `json:"peak_reserved"`
	Crossed      int    `json:"crossed"`
	Failed       int    `json:"failed"`
	Failure      string `json:"failure"`
}

func succeedWithJSON(t *testing.T, args ...string) (r scriptKeys) {
	t.Helper()
	if err := json.Unmarshal([]byte(succeed(t, append(args, "--json")...)), &r); err != nil {
		t.Fatal(err)
	}
	if r.Mismatches == nil || *r.Mismatches != 0 || r.PeakLive <= 0 || r.PeakReserved < r.PeakLive {
		t.Errorf("got %+v", r)
	}
	return r
}

func TestEveryResultMatchesTheReference(t *testing.T) {
	onEachDevice(t, func(t *testing.T, name string) {
		for args, crossed := range map[string]int{"": 4, "--capture": 4, "--streams 1": 0, "--streams 20": 4} {
			r := succeedWithJSON(t, append(strings.Fields(args), "--device", name)...)
			if !strings.HasPrefix(r.Device, name) || r.Verified != testRequests || r.Launches != testRequests*depth*3 || r.Crossed != crossed {
				t.Errorf("with %q: %+v", args, r)
			}
		}
	})
}

func TestEveryResultMatchesTheReferenceOnLanes(t *testing.T) {
	for _, args := range []string{"--streams 8", "--capture"} {
		if r := succeedWithJSON(t, append(strings.Fields(args), "--device", "host", "--lanes", "4")...); r.Verified != testRequests {
			t.Errorf("with %q: %+v", args, r)
		}
	}
}

func TestAutoPrefersCUDAAndNeedsNoNVRTC(t *testing.T) {
	t.Setenv("TARN_CUDA_LIB", cudatest.Library(t))
	t.Setenv("TARN_NVRTC_LIB", filepath.Join(t.TempDir(), "absent"))
	for args, verified := range map[string]int{"--fail": 3, "--device cuda --capture": 4} {
		r := succeedWithJSON(t, append(strings.Fields(args), "--requests", "4", "--streams", "2")...)
		if !strings.HasPrefix(r.Device, "cuda") || r.Verified != verified {
			t.Errorf("with %q: %+v", args, r)
		}
	}
}

func TestTheChoiceOfGPUReachesTheBackend(t *testing.T) {
	choose := func(t *testing.T, name, refusal string) {
		if r := succeedWithJSON(t, "--device", name, "--gpu", "0", "--requests", "1"); !strings.HasPrefix(r.Device, name) {
			t.Errorf("the device is %q", r.Device)
		}
		var stdout, stderr bytes.Buffer
		if status := run([]string{"--device", name, "--gpu", "99"}, &stdout, &stderr); status != 1 || !strings.Contains(stderr.String(), refusal) {
			t.Errorf("status %d, message %q", status, &stderr)
		}
	}
	t.Run("cuda", func(t *testing.T) {
		t.Setenv("TARN_CUDA_LIB", cudatest.Library(t))
		choose(t, "cuda", "has index 99: 0 is")
	})
	t.Run("wgpu", func(t *testing.T) {
		gputest.Need(t)
		choose(t, "wgpu", "has index 0, not 99")
	})
}

func TestOneRequestFailsWithItsChainAndTheOthersFinish(t *testing.T) {
	onEachDevice(t, func(t *testing.T, name string) {
		for _, capture := range []string{"--capture=false", "--capture"} {
			r := succeedWithJSON(t, "--device", name, "--fail", "--streams", "2", capture)
			if r.Failed != 1 || r.Verified != testRequests-1 {
				t.Errorf("with %s: %+v", capture, r)
			}
			for _, part := range []string{`"matmul" failed`, `"softmax"`, `"launcher 1"`, `"launcher 2"`, `"hidden 1"`, `"probabilities"`} {
				if !strings.Contains(r.Failure, part) {
					t.Errorf("with %s, the chain lacks %s:\n%s", capture, part, r.Failure)
				}
			}
		}
	})
}

func TestTextGivesDeviceThroughputMemoryAndTheChain(t *testing.T) {
	text := succeed(t, "--fail")
	for _, part := range []string{"device ", "11 verified, 0 wrong, 1 failed", "requests/s", "reserved", `kernel "softmax"`} {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in:\n%s", part, text)
		}
	}
}

func TestViewShowsThePeaksThatAreReported(t *testing.T) {
	onEachDevice(t, func(t *testing.T, name string) {
		path := filepath.Join(t.TempDir(), "demo.html")
		r := succeedWithJSON(t, "--device", name, "--view", path)
		page := viewtest.Open(t, path)
		// The weights and biases, then an input and an output of each layer for each request.
		if f := page.Figures(); f.PeakLive != r.PeakLive || f.PeakReserved != r.PeakReserved || f.Allocs != int64(2*depth+testRequests*(depth+1)) {
			t.Errorf("the page has %+v, and the report %+v", f, r)
		}
		if labels := page.Text("#by-label"); !strings.Contains(labels, "weights 2") {
			t.Errorf("the labels are %q", labels)
		}
	})
}

// sabotaged is a host whose kernel of one name does nothing.
type sabotaged struct {
	*host.Backend
	kernel string
}

func (s sabotaged) Compile(source device.Source) (device.Kernel, []device.Param, error) {
	if source.Name == s.kernel {
		source.Host = func(device.Grid, [][]byte) error { return nil }
	}
	return s.Backend.Compile(source)
}

func serveAndCheck(t *testing.T, backend device.Storage) (report, error) {
	t.Helper()
	o := options{streams: 2, requests: 6}
	w := newWorkload(o)
	out, err := serve(backend, w, o, nil)
	if err != nil {
		t.Fatal(err)
	}
	return check(w, out)
}

func TestCheckCatchesEachKernelGoingWrong(t *testing.T) {
	for _, kernel := range []string{"matmul", "bias", "relu", "softmax"} {
		if r, err := serveAndCheck(t, sabotaged{host.New(host.Options{}), kernel}); err == nil || r.Mismatches != 6 || r.Verified != 0 {
			t.Errorf("without %s: %+v, %v", kernel, r, err)
		}
	}
}

func TestCheckCatchesOneWrongResult(t *testing.T) {
	o := options{streams: 2, requests: 3}
	w := newWorkload(o)
	good, err := serve(host.New(host.Options{}), w, o, nil)
	if err != nil {
		t.Fatal(err)
	}
	for name, spoil := range map[string]func(p []float32) []float32{
		"last value 1% off": func(p []float32) []float32 { p[len(p)-1] *= 1.01; return p },
		"not a number":      func(p []float32) []float32 { p[0] = float32(math.NaN()); return p },
		"a row short":       func(p []float32) []float32 { return p[:len(p)-widths[depth]] },
	} {
		out := good
		out.results = slices.Clone(good.results)
		out.results[1].probabilities = spoil(slices.Clone(good.results[1].probabilities))
		if r, err := check(w, out); err == nil || r.Mismatches != 1 || r.Verified != 2 {
			t.Errorf("%s: %+v, %v", name, r, err)
		}
	}
	w.requests[0].faulty = true
	if r, err := check(w, good); err == nil || r.Verified != 2 {
		t.Errorf("a faulty request that succeeds: %+v, %v", r, err)
	}
}

func TestUnintendedFailureIsAnErrorAndLeaksNothing(t *testing.T) {
	faulty := devicetest.NewFaulty(host.New(host.Options{}), devicetest.Options{})
	faulty.FailNext(devicetest.LateFailure, 1)
	if r, err := serveAndCheck(t, faulty); !errors.Is(err, devicetest.ErrInjected) || r.Failed != 1 || r.Verified != 5 {
		t.Errorf("got %+v, %v", r, err)
	}
}

func TestRequestThatCannotBeAllocatedFailsAndLeaksNothing(t *testing.T) {
	// The weights fit a buffer, and so does this request's input, but not its first hidden layer.
	const rows = 200
	o := options{streams: 2, requests: 3}
	w := newWorkload(o)
	w.requests[1] = request{id: 1, rows: rows, input: make([]float32, rows*widths[0])}
	out, err := serve(host.New(host.Options{MaxBuffer: activationBytes(1, rows) - 1024}), w, o, nil)
	if err != nil {
		t.Fatal(err)
	}
	if r, err := check(w, out); !errors.Is(err, tarn.ErrTooBig) || r.Failed != 1 || r.Verified != 2 {
		t.Errorf("got %+v, %v", r, err)
	}
}

func TestExitStatusAndMessage(t *testing.T) {
	t.Setenv("TARN_WGPU_LIB", filepath.Join(t.TempDir(), "absent"))
	t.Setenv("TARN_CUDA_LIB", filepath.Join(t.TempDir(), "absent"))
	for _, c := range []struct {
		args    []string
		status  int
		message string
	}{
		{[]string{"--device", "null"}, 2, "auto, cuda, wgpu or host"},
		{[]string{"--streams", "0"}, 2, "from 1 to"},
		{[]string{"--streams", "many"}, 2, `"many"`},
		{[]string{"--requests", "1000000000"}, 2, "from 1 to"},
		{[]string{"--device", "cuda", "--lanes", "1"}, 2, "--lanes needs --device host"},
		{[]string{"--lanes", "4"}, 2, "--lanes needs --device host"},
		{[]string{"--device", "host", "--gpu", "0"}, 2, "--gpu needs --device cuda or --device wgpu"},
		{[]string{"--gpu", "1"}, 2, "--gpu needs --device cuda or --device wgpu"},
		{[]string{"--device", "wgpu", "--gpu", "-1"}, 2, "numbered from 0"},
		{[]string{"--colour"}, 2, "colour"},
		{[]string{"extra"}, 2, `"extra"`},
		{[]string{"--view", filepath.Join(t.TempDir(), "no", "page.html")}, 2, "page.html"},
		{[]string{"--view", "-"}, 2, "needs a file"},
		{[]string{"--timeline", filepath.Join(t.TempDir(), "no", "trace.json")}, 2, "trace.json"},
		{[]string{"--timeline", "-"}, 2, "needs a file"},
		{[]string{"--device", "wgpu"}, 1, "doctor"},
		{[]string{"--device", "cuda"}, 1, "libcuda"},
	} {
		var stdout, stderr bytes.Buffer
		if status := run(c.args, &stdout, &stderr); status != c.status || !strings.Contains(stderr.String(), c.message) || stdout.Len() > 0 {
			t.Errorf("%q: status %d, output %q, message %q", c.args, status, &stdout, &stderr)
		}
	}
	if r := succeedWithJSON(t); !strings.HasPrefix(r.Device, "host") {
		t.Errorf("without wgpu-native, the device is %q", r.Device)
	}
	if help := succeed(t, "--help"); !strings.Contains(help, "-capture") {
		t.Errorf("the help is %q", help)
	}
}

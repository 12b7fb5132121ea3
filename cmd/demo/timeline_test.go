package main

import (
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tarn/tarn/internal/testing/cudatest"
)

func TestTimelineHasEveryLaunchThatIsReported(t *testing.T) {
	test := func(t *testing.T, name string) {
		for _, flag := range []string{"--capture=false", "--capture"} {
			path := filepath.Join(t.TempDir(), "demo.json")
			r := succeedWithJSON(t, "--device", name, "--timeline", path, "--requests", "4", "--streams", "2", flag)
			data, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			var trace struct {
				TraceEvents []struct {
					Ph, Cat string
					Args    struct{ Live int64 }
				}
			}
			if err := json.Unmarshal(data, &trace); err != nil {
				t.Fatal(err)
			}
			launches, peakLive := 0, int64(0)
			for _, e := range trace.TraceEvents {
				if e.Ph == "X" && e.Cat == "kernel" {
					launches++
				}
				peakLive = max(peakLive, e.Args.Live)
			}
			// A capture's warm-up runs before the part that is reported.
			if launches < r.Launches || launches > r.Launches && flag != "--capture" || peakLive != r.PeakLive {
				t.Errorf("%s: the timeline has %d launches and %d live bytes, and the report %+v", flag, launches, peakLive, r)
			}
		}
	}
	onEachDevice(t, test)
	t.Run("cuda", func(t *testing.T) {
		t.Setenv("TARN_CUDA_LIB", cudatest.Library(t))
		test(t, "cuda")
	})
}

func TestTheViewAndTheTimelineCannotShareAFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "both")
	var stderr strings.Builder
	if status := run([]string{"--view", path, "--timeline", path}, io.Discard, &stderr); status != 2 || !strings.Contains(stderr.String(), "different files") {
		t.Errorf("got status %d and %q", status, stderr.String())
	}
}

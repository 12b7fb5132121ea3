package tarn_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/pprof/profile"

	"github.com/tarn/tarn"
)

func leakingCache(s *tarn.Stream) (tarn.Buffer, error) {
	return tarn.Upload(s, make([]byte, MiB), tarn.Label("cache"))
}

func tidyRequest(s *tarn.Stream) error {
	b, err := s.Alloc(32 * MiB)
	return errors.Join(err, b.Release())
}

func TestPprofAndCloseNameTheLeakingFunction(t *testing.T) {
	f := onHost.start(t, hardware{}, tarn.Config{CallSites: true, Budget: 64 * MiB})
	f.alloc(f.s, 2*MiB, tarn.Label("weights"))
	for range 5 {
		f.ok(tidyRequest(f.s))
		f.ok(errorOf(leakingCache(f.s)))
	}
	var out bytes.Buffer
	f.ok(f.svc.WriteProfile(&out))
	path := filepath.Join(t.TempDir(), "gpu.pprof")
	f.ok(os.WriteFile(path, out.Bytes(), 0o600))
	top, err := exec.CommandContext(t.Context(), "go", "tool", "pprof", "-top", path).CombinedOutput()
	_, rows, _ := strings.Cut(string(top), "cum%\n")
	if first, _, _ := strings.Cut(rows, "\n"); err != nil || !strings.Contains(first, "leakingCache") || !strings.Contains(first, "71.43%") ||
		strings.Contains(rows, "tidyRequest") {
		t.Errorf("pprof ended with %v, and printed:\n%s", err, top)
	}

	full, ok := errors.AsType[*tarn.OutOfMemoryError](errorOf(f.s.Alloc(60 * MiB)))
	if !ok || full.Requested != 60*MiB || full.Budget != 64*MiB || !strings.Contains(full.CallSites[0].Name, "leakingCache") {
		t.Errorf("the out-of-memory error is %v", full)
	}
	leak, ok := errors.AsType[*tarn.LeakError](f.svc.Close())
	if !ok || leak.Buffers != 6 || leak.Bytes != 7*MiB || leak.Labels[0] != (tarn.Holder{Name: "cache", Buffers: 5, Bytes: 5 * MiB}) {
		t.Fatalf("Close returned %v", leak)
	}
	f.mentions(leak.CallSites[0].Name, "leakingCache", "profile_test.go:")
	f.mentions(leak.Error(), "leakingCache")
}

func TestHandlerServesTheProfileAndReports(t *testing.T) {
	f := onHost.plain(t)
	f.alloc(f.stream("<b>"), 1000, tarn.Label("kv"))
	mux := http.NewServeMux()
	mux.Handle("/debug/tarn/", f.svc.Handler())
	request := func(method, name string, status int, contentType string) *bytes.Buffer {
		t.Helper()
		w := httptest.NewRecorder()
		mux.ServeHTTP(w, httptest.NewRequest(method, "/debug/tarn/"+name, nil))
		if h := w.Header(); w.Code != status || !strings.HasPrefix(h.Get("Content-Type"), contentType) || h.Get("X-Content-Type-Options") != "nosniff" {
			t.Fatalf("%s %s gave %d with %v", method, name, w.Code, h)
		}
		return w.Body
	}

	p, err := profile.Parse(request(http.MethodGet, "profile?seconds=1", http.StatusOK, "application/octet-stream"))
	f.ok(err)
	f.equal("samples", int64(len(p.Sample)), 1)
	// Without call sites, the label and the stream stand in for a stack.
	if s := p.Sample[0]; s.Value[0] != 1 || s.Value[1] != 1000 || !s.HasLabel("label", "kv") || !s.HasLabel("stream", "<b>") ||
		s.Location[0].Line[0].Function.Name != `label "kv"` {
		t.Errorf("the profile is:\n%v", p)
	}
	var report tarn.Report
	f.ok(json.NewDecoder(request(http.MethodGet, "report.json", http.StatusOK, "application/json")).Decode(&report))
	f.equal("live bytes", report.Usage.Live, 1000)
	if text := request(http.MethodGet, "", http.StatusOK, "text/plain").String(); text != report.String() {
		t.Errorf("the text is:\n%s\nand the JSON prints as:\n%v", text, report)
	}
	request(http.MethodPost, "profile", http.StatusMethodNotAllowed, "text/plain")
	_ = f.svc.Close() // it reports the buffer above
	request(http.MethodGet, "report.json", http.StatusServiceUnavailable, "text/plain")
}

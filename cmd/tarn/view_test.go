package main

import (
	"io"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tarn/tarn/internal/tools/view/viewtest"
)

func openView(t *testing.T, args ...string) *viewtest.Page {
	t.Helper()
	path := filepath.Join(t.TempDir(), "page.html")
	mustRun(t, append([]string{"view", "-o", path}, args...)...)
	return viewtest.Open(t, path)
}

func TestPageAgreesWithReplayWhereverOneLooks(t *testing.T) {
	trace, logPath := churnTrace(t), filepath.Join(t.TempDir(), "log.csv")
	args := []string{trace, "--pools", "largest", "--max-buffer", "4MiB", "--budget", "1GiB"}
	want := mustRunJSON[viewtest.Figures](t, append([]string{"replay", "--log", logPath}, args...)...)
	page := openView(t, args...)
	if got := page.Figures(); got != want {
		t.Errorf("the page has %+v, and replay %+v", got, want)
	}
	whole := page.Window()
	if whole.PeakLive != want.PeakLive || whole.PeakReserved != want.PeakReserved || page.Moment().Live != want.PeakLive {
		t.Errorf("the chart has %+v and the map %+v, and replay %+v", whole, page.Moment(), want)
	}

	zoomed := page.Zoom(0.3, 0.6)
	moment := page.Pick(0.5)
	if zoomed.From <= whole.From || zoomed.To >= whole.To || moment.Event <= zoomed.From || moment.Event >= zoomed.To {
		t.Fatalf("zoomed from %+v to %+v, and picked %+v", whole, zoomed, moment)
	}
	a := auditor{trace: traceRows(t, trace)[1:], buffers: map[string]*auditedBuffer{}, places: map[string]extent{}}
	for _, row := range traceRows(t, logPath)[1:][:moment.Event] {
		if err := a.apply(row[0], row[1], row[2], row[3], row[4]); err != nil {
			t.Fatal(err)
		}
	}
	if moment.Live != a.live || moment.Reserved != a.reserved {
		t.Errorf("the map has %+v, and the log %d live and %d reserved", moment, a.live, a.reserved)
	}

	if largest := page.Text("#largest tbody"); !strings.Contains(largest, "large11\t</script><b>") {
		t.Errorf("the largest allocations are:\n%s", largest)
	}
	if n := viewtest.Eval[int](page, `document.querySelectorAll("table b").length`); n != 0 {
		t.Errorf("a label became %d elements", n)
	}
}

func TestPageFollowsMovesByWayOfHostMemory(t *testing.T) {
	args := []string{sampleLogV2Trace, "--budget", "9MiB"}
	want := mustRunJSON[viewtest.Figures](t, append([]string{"replay"}, args...)...)
	want.PeakSpilled = 3_000_001 + 2_000_001 // the weights and the bias, which share a page
	page := openView(t, args...)
	if got, notes := page.Figures(), page.Text("#notes"); got != want || notes != "" {
		t.Errorf("the page has %+v, want %+v, and notes %q", got, want, notes)
	}
	page.Click("#to-spilled", 0.5, 0.5)
	if spilled := page.Text("#spilled tbody"); !strings.HasPrefix(spilled, "weights, 1\t") || !strings.Contains(spilled, "\nbias\t") {
		t.Errorf("the spilled allocations are:\n%s", spilled)
	}
}

func TestPageOfAFailedReplayKeepsTheErrorsLines(t *testing.T) {
	path := filepath.Join(t.TempDir(), "page.html")
	trace := strings.NewReader("op,id,bytes\nalloc,a,1000\nalloc,b,5000\n")
	if status := execute(t.Context(), []string{"view", "-", "-o", path, "--budget", "4KiB"}, trace, io.Discard, io.Discard); status != exitFailed {
		t.Fatalf("status %d", status)
	}
	// The page's own events include creations and moves, so the note says which kind it counts.
	notes := viewtest.Open(t, path).Text("#notes")
	if !strings.Contains(notes, `trace event 2, id "b"`) || !strings.Contains(notes, "\n  largest streams") {
		t.Errorf("the page notes %q", notes)
	}
}

func TestPageOfASnapshotHasPyTorchsPeakAndTheNotes(t *testing.T) {
	snapshot := filepath.Join(filepath.Dir(snapshotFile), "late-wrapped.pickle")
	want := mustRunJSON[struct {
		viewtest.Figures
		PyTorch int64    `json:"pytorch_peak_reserved"`
		Notes   []string `json:"notes"`
	}](t, "replay", snapshot)
	want.PeerReserved = want.PyTorch
	page := openView(t, snapshot)
	if got := page.Figures(); got != want.Figures || got.PeerReserved == 0 {
		t.Errorf("the page has %+v, and replay %+v", got, want.Figures)
	}
	if notes := page.Text("#notes"); len(want.Notes) == 0 || !strings.Contains(notes, want.Notes[0]) {
		t.Errorf("the page notes %q, and replay %q", notes, want.Notes)
	}
}

package main

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/dustin/go-humanize"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/device/null"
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

	page.Click("#to-live", 0.5, 0.5)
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

// failedView returns the path of the page of a replay that fails.
func failedView(t *testing.T, stdin string, args ...string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "page.html")
	if status := execute(t.Context(), append([]string{"view", "-o", path}, args...), strings.NewReader(stdin), io.Discard, io.Discard); status != exitFailed {
		t.Fatalf("status %d", status)
	}
	return path
}

func wantOnPage(t *testing.T, page *viewtest.Page, selector string, wants ...string) {
	t.Helper()
	text := page.Text(selector)
	for _, want := range wants {
		if !strings.Contains(text, want) {
			t.Errorf("%q is missing from %s, which has %q", want, selector, text)
		}
	}
}

func TestPageOfAFailedReplayOpensAtTheFailure(t *testing.T) {
	page := viewtest.Open(t, failedView(t, "", "../../bench/traces/llama-decode.csv.gz", "--budget", "2GiB"))
	moment := page.Moment()
	if moment.Event != page.Window().To || moment.Live >= page.Figures().PeakLive {
		t.Errorf("the page opens at %+v, and has %+v", moment, page.Window())
	}
	page.Click("#failure summary", 0.5, 0.5)
	wantOnPage(t, page, "#failure", "Out of memory after event "+humanize.Comma(int64(moment.Event)), "26415", "asked for 364.2 MiB",
		"The budget is 2 GiB", "\n  largest streams")
	wantOnPage(t, page, "#legend", "budget, 2 GiB", "refused, 364.2 MiB")
	freed := viewtest.Eval[[]string](page, `[...new Set([...document.querySelectorAll("#largest tbody td:nth-child(5)")].map(e => e.innerText))]`)
	if text := page.Text("body"); !slices.Equal(freed, []string{"live at the end", ""}) || strings.Contains(text, "trace event") || strings.Contains(text, " GB") {
		t.Errorf("the largest allocations are freed at %q, and the page has %q", freed, text)
	}

	page.Visit(failedView(t, "", snapshotFile, "--budget", "300MiB"))
	if got := page.Figures().PeerReserved; got != 322<<20 {
		t.Errorf("PyTorch is said to have reserved %d bytes by the failure", got)
	}

	const trace = "op,id,bytes,stream,label\nalloc,a,1024,0,weights\nalloc,b,5120,0,logits\n"
	page.Visit(failedView(t, trace, "-", "--budget", "4KiB"))
	wantOnPage(t, page, "#failure", "Allocation b, labelled “logits”, asked for 5 KiB")
	page.Visit(failedView(t, trace, "-", "--max-buffer", "4KiB"))
	wantOnPage(t, page, "#failure", "Stopped after event 2", "“logits”", "too big")
	page.Visit(failedView(t, trace, "-", "--budget", "4KiB", "--plan"))
	wantOnPage(t, page, "#failure", "The plan needs 6 KiB", "2 KiB too little")
	if got := page.Figures().PlanReserved; got != 6<<10 {
		t.Errorf("the plan is said to need %d bytes", got)
	}
}

func TestPageOfAFailureInPlanningClaimsNoFiguresForIt(t *testing.T) {
	page := viewtest.Open(t, failedView(t, "", snapshotFile, "--max-buffer", "1MiB", "--plan"))
	wantOnPage(t, page, "#failure", "Allocation 61", "too big")
	wantOnPage(t, page, "#notes", "while the trace was being planned")
	if text, peer := page.Text("#failure"), page.Figures().PeerReserved; strings.Contains(text, "was live") || peer != 0 {
		t.Errorf("nothing was replayed, but PyTorch is said to have reserved %d bytes, and the banner has %q", peer, text)
	}
}

func TestPageWithoutAllocationsDoesNotBlameTheRecordingForItsLackOfStacks(t *testing.T) {
	file := filepath.Join(filepath.Dir(snapshotFile), "resnet18-stacks.pickle.gz")
	page := viewtest.Open(t, failedView(t, "", file, "--plan", "--budget", "300MiB"))
	wantOnPage(t, page, "#stack-advice", "This page has no allocations")
}

func TestAFailuresMessageGivesThePagesOwnEventNumber(t *testing.T) {
	const trace = "op,id,bytes\nalloc,a,1024\nfree,a,\nalloc,b,5120\n"
	var page, message strings.Builder
	execute(t.Context(), []string{"view", "-", "-o", "-", "--budget", "4KiB"}, strings.NewReader(trace), &page, &message)
	// The page counts the creation of a's page too.
	for _, text := range []string{page.String(), message.String()} {
		if !strings.Contains(text, "after event 3") {
			t.Errorf("the event is missing from %.300q", text)
		}
	}
}

func TestPagesNameTheUsersLines(t *testing.T) {
	page := openView(t, filepath.Join(filepath.Dir(snapshotFile), "resnet18-stacks.pickle.gz"))
	wantOnPage(t, page, "#by-label", "<module> (train.py:8)")
	wantOnPage(t, page, "#flame", "train.py:8", "resnet.py:285")
	page.Click(".frame.installed", 0.5, 0.5)
	page.Click("#largest .link", 0.5, 0.5)
	wantOnPage(t, page, "#stack", "torch/nn/modules/module.py", "torchvision/models/resnet.py:285")
	wantOnPage(t, page, "#stack .site", "train.py:8")

	page.Visit(recordedView(t))
	wantOnPage(t, page, "#by-label", "recordedView (view_test.go:")
	wantOnPage(t, page, "#flame", t.Name()+" 1 KiB")
	wantOnPage(t, page, "#legend", "budget, 1 MiB")
	page.Click("#largest .link", 0.5, 0.5)
	wantOnPage(t, page, "#stack", "testing.tRunner")
}

// recordedView returns the path of a service's own page, whose one buffer is older than the recording.
func recordedView(t *testing.T) string {
	t.Helper()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	service, err := tarn.Open(tarn.Config{Backend: null.New(null.Options{}), CallSites: true, Budget: 1 << 20})
	check(err)
	stream, err := service.NewStream("main")
	check(err)
	buffer, err := stream.Alloc(1 << 10)
	check(err)
	file, err := os.Create(filepath.Join(t.TempDir(), "page.html"))
	check(err)
	stop, err := service.RecordView(file)
	check(err)
	check(errors.Join(stop(), file.Close(), buffer.Release(), service.Close()))
	return file.Name()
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

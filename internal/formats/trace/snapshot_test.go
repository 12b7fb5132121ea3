package trace

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/tarn/tarn/internal/formats/table"
)

func TestAWholeSnapshotMatchesPyTorchsCounters(t *testing.T) {
	trace := mustRead(t, "testdata/resnet18-snapshot.pickle.gz", BusiestDevice)
	if len(trace.Allocs) != 658 || trace.PeakLive != 541_855_431 || trace.PeerReserved != 750_780_416 || trace.Notes != nil {
		t.Errorf("%d allocations, peak live %d, reserved %d, notes %q", len(trace.Allocs), trace.PeakLive, trace.PeerReserved, trace.Notes)
	}
}

func TestALateSnapshotEndsAtPyTorchsCounters(t *testing.T) {
	for name, want := range map[string][3]int64{
		"late-wrapped":    {118_538_240, 362_807_296, 1_180_696_576},
		"late-expandable": {118_538_240, 421_527_552, 484_442_112},
	} {
		trace := mustRead(t, "testdata/"+name+".pickle", BusiestDevice)
		if got := [3]int64{checkValid(t, trace), trace.PeerSeries[len(trace.PeerSeries)-1].Bytes, trace.PeerReserved}; got != want {
			t.Errorf("%s: final live, final reserved and peak reserved are %v, want %v", name, got, want)
		}
		if len(trace.Notes) != 1 || !strings.Contains(trace.Notes[0], "began late") {
			t.Errorf("%s: notes %q", name, trace.Notes)
		}
		if !slices.Contains(trace.Events, Event{KindStep, -1}) {
			t.Errorf("%s: the optimizer's steps are missing", name)
		}
		labels := map[string]int{}
		for _, a := range trace.Allocs {
			labels[a.Label]++
		}
		// As Python's own unpickler counts them.
		if labels["train (record.py:29)"] != 24 || labels["<lambda> (record.py:194)"] != 24 {
			t.Errorf("%s: labels %v", name, labels)
		}
	}
}

func TestTheBusiestDeviceIsRebuiltFromEventsAndSegments(t *testing.T) {
	want := &Trace{
		Events: []Event{{KindAlloc, 0}, {KindAlloc, 1}, {KindAlloc, 2}, {KindFree, 1}, {KindAlloc, 3}, {KindFree, 2}},
		Allocs: []Alloc{
			{"1", 100, 0, "forward (linear.py:3)"}, {"2", 7, 0, ""},
			{"3", 20, 1, "embed (model.py:12)"}, {"4", 30, 0, "embed (model.py:12)"}, // one shared list of frames
		},
		Streams:      []string{"0", "9223372036854775813"},
		PeakLive:     150,
		PeerReserved: 3072,
		PeerSeries:   []Sample{{0, 2048}, {2, 3072}, {6, 2048}},
		Notes: []string{
			"The snapshot covers devices 0, 2; this is device 2.",
			"PyTorch ran out of memory; failed requests, which are left out: 1.",
			"The recording began late or its ring buffer wrapped: 2 allocations (107 B) were already live and come first, and earlier peaks are unknown.",
		},
	}
	for _, name := range []string{"devices", "devices-protocol2"} {
		if diff := cmp.Diff(want, mustRead(t, "testdata/"+name+".pickle", BusiestDevice), cmpopts.IgnoreFields(Trace{}, "Stacks")); diff != "" {
			t.Errorf("%s:\n%s", name, diff)
		}
	}
}

func TestADeviceCanBeChosen(t *testing.T) {
	if got := mustRead(t, "testdata/devices.pickle", 0); got.PeakLive != 8 || len(got.Events) != 2 || got.PeerReserved != 512 {
		t.Errorf("got %+v", got)
	}
	_, err := Read(bytes.NewReader(contents(t, "testdata/devices.pickle")), Options{Device: 1})
	if !errors.Is(err, table.ErrNoDevice) || !strings.Contains(err.Error(), "only on 0, 2") {
		t.Errorf("got %v", err)
	}
}

func TestWrongSnapshotsAreRefusedWithTheirCause(t *testing.T) {
	file := func(name string) string { return string(contents(t, "testdata/"+name+".pickle")) }
	for name, c := range map[string]struct {
		data  string
		cause table.Cause
	}{
		"an object":       {file("object"), table.ErrUnsupported},
		"repeated blocks": {file("repeated"), table.ErrLimit},
		"freed twice":     {file("twice-freed"), table.ErrFreeOfNothing},
		"allocated twice": {file("twice-allocated"), table.ErrDuplicateID},
		"negative size":   {file("negative"), table.ErrNegative},
		"another pickle":  {"\x80\x04].", table.ErrUnsupported},
		"list in itself":  {"\x80\x04]\x94h\x00a.", table.ErrUnsupported},
	} {
		if _, err := readText(c.data); !errors.Is(err, c.cause) {
			t.Errorf("%s: got %v, want %q", name, err, c.cause)
		}
	}
}

func TestASnapshotCutAnywhereIsCutOff(t *testing.T) {
	data := contents(t, "testdata/devices.pickle")
	for length := 2; length < len(data); length++ {
		if _, err := readText(string(data[:length])); !errors.Is(err, table.ErrCutOff) {
			t.Fatalf("cut to %d bytes: got %v", length, err)
		}
	}
}

func FuzzSnapshot(f *testing.F) {
	for _, name := range []string{"devices", "devices-protocol2", "object", "twice-freed", "negative"} {
		f.Add(contents(f, "testdata/"+name+".pickle")[2:])
	}
	f.Fuzz(func(t *testing.T, body []byte) { fuzzRead(t, append([]byte{0x80, 4}, body...)) })
}

func TestAListOfSegmentsIsASnapshotWithoutHistory(t *testing.T) {
	got := mustRead(t, "testdata/segment-list.pickle", 2)
	if got.PeakLive != 130 || got.PeerReserved != 2048 || !strings.Contains(strings.Join(got.Notes, " "), "no history") {
		t.Errorf("got %+v", got)
	}
}

func TestOtherFormsOfASnapshotAreRefusedByName(t *testing.T) {
	for data, name := range map[string]string{
		string(contents(t, "testdata/protocol0.pickle")): "protocol 0 or 1",
		string(contents(t, "testdata/protocol1.pickle")): "protocol 0 or 1",
		"(lp0\n(dp1\n":             "protocol 0 or 1",
		"{\n  \"segments\": []\n}": "JSON",
		"\xff\xfe[\x00{\x00\"\x00": "JSON",
		`[{"device": 0}` + strings.Repeat(" ", table.MaxLine): "JSON",
	} {
		if _, err := readText(data); !errors.Is(err, table.ErrUnsupported) || !strings.Contains(err.Error(), name) {
			t.Errorf("%.20q: got %v, want %s", data, err, name)
		}
	}
	if got, err := readText("{\"run\": 7}\nop,id,bytes\nalloc,1,8\n"); err != nil || got.PeakLive != 8 {
		t.Errorf("CSV under a title in JSON: got %+v, %v", got, err)
	}
}

func TestAGzippedSnapshotWithAWrongChecksumIsRefused(t *testing.T) {
	data := contents(t, "testdata/resnet18-snapshot.pickle.gz")
	data[len(data)-8]++
	if _, err := readText(string(data)); !errors.Is(err, table.ErrUnreadable) {
		t.Errorf("got %v", err)
	}
}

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
		"an object":         {file("object"), table.ErrUnsupported},
		"repeated blocks":   {file("repeated"), table.ErrLimit},
		"freed twice":       {file("twice-freed"), table.ErrFreeOfNothing},
		"allocated twice":   {file("twice-allocated"), table.ErrDuplicateID},
		"negative size":     {file("negative"), table.ErrNegative},
		"another pickle":    {"\x80\x04].", table.ErrUnsupported},
		"list in itself":    {"\x80\x04]\x94h\x00a.", table.ErrUnsupported},
		"nested tuples":     {"\x80\x04N" + strings.Repeat("\x85", MaxPickleDepth+1) + ".", table.ErrLimit},
		"nested lists":      {"\x80\x04" + strings.Repeat("]", 99) + strings.Repeat("a", 98) + ".", table.ErrLimit},
		"nested marks":      {"\x80\x04" + strings.Repeat("](", 99), table.ErrLimit},
		"tall stack":        {"\x80\x04" + strings.Repeat("N", maxPickleStack+1), table.ErrLimit},
		"many containers":   {"\x80\x04]" + strings.Repeat("}a", MaxPickleContainers) + ".", table.ErrLimit},
		"long integer":      {"\x80\x04\x8a\x80" + strings.Repeat("N", 128) + ".", table.ErrLimit},
		"vast string":       {"\x80\x04X\xff\xff\xff\xffa.", table.ErrCutOff},
		"unknown reference": {"\x80\x04h\x05.", table.ErrMalformed},
		"list as a key":     {"\x80\x04}]Ns.", table.ErrMalformed},
	} {
		if _, err := readText(c.data); !errors.Is(err, c.cause) {
			t.Errorf("%s: got %v, want %q", name, err, c.cause)
		}
	}
}

func TestLongIntegersKeepTheirValueAndSign(t *testing.T) {
	for digits, want := range map[string]int64{
		"": 0, "\xff": -1, "\xff\x00": 255, "\x00\x00\x00\x80\x00": 1 << 31, "\x00\x00\x00\x00\xff": -1 << 32,
		"\xff\xff\xff\xff\xff\xff\xff\x7f": 1<<63 - 1,
	} {
		root, _, err := unpickle(strings.NewReader("\x80\x04\x8a" + string(rune(len(digits))) + digits + "."))
		if got, ok := root.integer(); err != nil || !ok || got != want {
			t.Errorf("%q: got %d, %v; want %d", digits, got, err, want)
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
	f.Fuzz(func(t *testing.T, body []byte) { fuzzRead(t, append([]byte{opProto, 4}, body...)) })
}

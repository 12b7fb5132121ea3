package trace

import (
	"bytes"
	"io"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/tarn/tarn/internal/formats/table"
)

// without renames actions to others of the same length that the reader ignores, which is as if they were skipped.
func without(t *testing.T, name string, actions ...string) *Trace {
	t.Helper()
	source, err := table.Open(bytes.NewReader(contents(t, "testdata/"+name)), table.MaxBytes)
	if err != nil {
		t.Fatal(err)
	}
	data, err := io.ReadAll(source)
	if err != nil {
		t.Fatal(err)
	}
	for _, action := range actions {
		data = bytes.ReplaceAll(data, []byte(action), []byte(strings.ToUpper(action)))
	}
	trace, err := Read(bytes.NewReader(data), Options{Device: BusiestDevice})
	if err != nil {
		t.Fatal(err)
	}
	return trace
}

func TestPyTorchsFigureIsLeftOutIfSegmentEventsWereSkipped(t *testing.T) {
	for _, c := range []struct {
		name    string
		skipped []string
	}{
		{"late-wrapped.pickle", []string{"segment_alloc"}},
		{"late-wrapped.pickle", []string{"segment_free"}},
		{"late-wrapped.pickle", []string{"segment_free", "segment_alloc"}},
		{"late-expandable.pickle", []string{"segment_unmap"}},
		{"resnet18-snapshot.pickle.gz", []string{"segment_alloc"}},
		{"devices.pickle", []string{"segment_free"}},
		{"same-address.pickle", []string{"segment_free"}},
		{"emptied.pickle", []string{"segment_free"}},
	} {
		whole, got := without(t, c.name), without(t, c.name, c.skipped...)
		if whole.PeerReserved == 0 || got.PeerReserved != 0 || got.PeerSeries != nil || !cmp.Equal(whole.Events, got.Events) {
			t.Errorf("%v: PyTorch's peak is %d, and %d with all events", c, got.PeerReserved, whole.PeerReserved)
		}
		want := "lack its " + strings.Replace(c.skipped[0], "unmap", "free", 1)
		if len(got.Notes) != len(whole.Notes)+1 || !strings.Contains(got.Notes[len(got.Notes)-1], want) {
			t.Errorf("%v: notes %q", c, got.Notes)
		}
	}
}

func TestPyTorchsFigureStaysWhereItCannotBeWrong(t *testing.T) {
	for name, got := range map[string]*Trace{
		"nothing is allocated after a release": without(t, "emptied.pickle", "segment_alloc"),
		"the file has no segments":             without(t, "emptied.pickle", "segment_free", "segments"),
	} {
		if got.PeerReserved != 1024 || got.Notes != nil {
			t.Errorf("%s: peak %d, notes %q", name, got.PeerReserved, got.Notes)
		}
	}
}

package trace

import (
	"bytes"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// without renames actions to others of the same length that the reader ignores, which is as if they were skipped.
func without(t *testing.T, name string, actions ...string) *Trace {
	t.Helper()
	data := contents(t, "testdata/"+name+".pickle")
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
		{"late-wrapped", []string{"segment_alloc"}},
		{"late-wrapped", []string{"segment_free"}},
		{"late-wrapped", []string{"segment_free", "segment_alloc"}},
		{"late-expandable", []string{"segment_unmap"}},
		{"devices", []string{"segment_free"}},
		{"same-address", []string{"segment_free"}},
		{"emptied", []string{"segment_free"}},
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
		"nothing is allocated after a release": without(t, "emptied", "segment_alloc"),
		"the file has no segments":             without(t, "emptied", "segment_free", "segments"),
	} {
		if got.PeerReserved != 1024 || got.Notes != nil {
			t.Errorf("%s: peak %d, notes %q", name, got.PeerReserved, got.Notes)
		}
	}
}

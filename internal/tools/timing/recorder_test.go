package timing

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"testing"
	"time"

	"github.com/tarn/tarn/internal/core"
)

func TestSlicesOfOneTrackNeverOverlap(t *testing.T) {
	var out bytes.Buffer
	r := NewRecorder(&out, "test")
	var want []string
	for _, s := range []struct {
		kind       core.SpanKind
		start, end time.Duration
		want       string
	}{
		{core.WaitSpan, 10, 20, "track 2: 0.010+0.010"},
		{core.WaitSpan, 5, 30, "track 3: 0.005+0.025"},
		{core.WaitSpan, 20, 40, "track 2: 0.020+0.020"},
		{core.WaitSpan, 35, 1045, "track 3: 0.035+1.010"},
		{core.MemorySpan, 10, 20, "track 4: 0.010+0.010"},
		{core.KernelSpan, 10, 20, "track 5: 0.010+0.010"},
		{core.TransferSpan, 18, 30, "track 5: 0.020+0.010"},
		{core.KernelSpan, 25, 28, "track 5: 0.030+0.000"},
	} {
		r.Span(core.Span{Kind: s.kind, StreamNumber: 1, Start: r.origin.Add(s.start), End: r.origin.Add(s.end)})
		want = append(want, s.want)
	}
	if err := r.Close(); err != nil {
		t.Fatal(err)
	}
	var trace struct {
		TraceEvents []struct {
			Ph           string
			Tid, Ts, Dur json.Number
		}
	}
	if err := json.Unmarshal(out.Bytes(), &trace); err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, e := range trace.TraceEvents {
		if e.Ph == "X" {
			got = append(got, fmt.Sprintf("track %s: %s+%s", e.Tid, e.Ts, e.Dur))
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestStreamsThatComeAndGoAreNotRememberedForEver(t *testing.T) {
	r := NewRecorder(io.Discard, "test")
	for stream := range uint64(maxGroups) {
		r.rows[group{stream: stream}] = nil
	}
	r.Span(core.Span{StreamNumber: maxGroups, Start: r.origin, End: r.origin})
	if len(r.rows) != 1 {
		t.Errorf("%d streams are remembered", len(r.rows))
	}
}

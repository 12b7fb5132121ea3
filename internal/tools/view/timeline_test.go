package view

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
)

func render(t *testing.T, timeline *Timeline) string {
	t.Helper()
	var out strings.Builder
	if err := timeline.WriteHTML(&out); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func wantText(t *testing.T, text string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(text, want) {
			t.Errorf("%q is missing from %.400q", want, text)
		}
	}
}

func TestThePageSaysWhenItStopsAtTheEventLimit(t *testing.T) {
	var timeline Timeline
	timeline.Create(1, 64)
	for range MaxEvents - 1 {
		timeline.Step()
	}
	logged := len(timeline.log)
	timeline.Alloc(1, 1, 0, Request{Size: 8})
	timeline.Free(1)
	if len(timeline.log) != logged {
		t.Error("the log grew past the limit")
	}
	wantText(t, render(t, &timeline), "stops after 5,000,000 events", "Later events: 2.", `"allocs" data-value="0"`)
}

func TestDistinctLabelsAreBounded(t *testing.T) {
	var timeline Timeline
	long := strings.Repeat("x", 4*maxText)
	for id := range uint64(2 * MaxTextBytes / maxText) {
		timeline.Alloc(id, 0, 0, Request{Label: fmt.Sprint(id, long)})
	}
	if timeline.textBytes > MaxTextBytes+4*maxText {
		t.Errorf("%d bytes of text are held", timeline.textBytes)
	}
	wantText(t, timeline.notesHTML(), "This page stops")
}

func TestThePageCarriesUPlotsLicence(t *testing.T) {
	wantText(t, render(t, &Timeline{}), "Leon Sorokin", "Permission is hereby granted")
}

func TestAFailedWriteIsReported(t *testing.T) {
	r, w := io.Pipe()
	_ = r.Close()
	if err := new(Timeline).WriteHTML(w); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("got %v", err)
	}
}

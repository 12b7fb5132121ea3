package view

import (
	"math"
	"testing"

	"github.com/tarn/tarn/internal/formats/stack"
	"github.com/tarn/tarn/internal/tools/view/viewtest"
)

func TestTheBudgetAndTheRefusedRequestAreDrawn(t *testing.T) {
	const hostile = `</pre><b>`
	timeline := &Timeline{Budget: 8 << 10, Failure: &Failure{
		Message: hostile, OutOfMemory: true,
		Request: &Request{Name: hostile, Size: 6 << 10, Stream: "new", Label: hostile, Stack: pythonStack(new(stack.Table), "/app/train.py")},
	}}
	timeline.Create(1, 4<<10)
	timeline.Alloc(1, 1, 0, Request{Size: 4 << 10})
	page := viewtest.Open(t, save(t, timeline))

	// The heights, in KiB, between which a column of the canvas has the colour of both. The axis ends 5% above 10 KiB.
	const painted = `(across => {
		const over = document.querySelector(".u-over"), canvas = document.querySelector("#chart canvas");
		const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
		copy.drawImage(canvas, 0, 0);
		const column = copy.getImageData(over.offsetLeft + across(over.offsetWidth), over.offsetTop, 1, over.offsetHeight).data, found = [];
		for (let i = 0; i < column.length; i += 4) {
			if ("rgb(" + column.slice(i, i + 3).join(", ") + ")" === palette.danger) found.push(10.5 * (1 - i / column.length));
		}
		return [found.at(-1) ?? 0, found[0] ?? 0];
	})`
	for across, want := range map[string][2]float64{"width => width / 2": {8, 8}, "width => width + 10": {4, 10}} {
		if got := viewtest.Eval[[2]float64](page, painted+"("+across+")"); math.Abs(got[0]-want[0]) > 0.1 || math.Abs(got[1]-want[1]) > 0.1 {
			t.Errorf("at %s the chart is marked between %.2f KiB, want %.0f", across, got, want)
		}
	}

	page.Click("#failure summary", 0.5, 0.5)
	wantText(t, page.Text("#failure"), "Allocation "+hostile+", labelled “"+hostile+"”, asked for 6 KiB", "The full error\n"+hostile)
	page.Click("#inspect-request", 0.5, 0.5)
	wantText(t, page.Text("#inspector"), "Refused allocation "+hostile, "6,144 bytes", "stream\nnew", "/app/train.py:7")
	if n := viewtest.Eval[int](page, `document.querySelectorAll("b").length`); n != 0 || sumOf(page, "#largest") != 4<<10 {
		t.Errorf("%d elements came from a user's text, and %d bytes are listed as live", n, sumOf(page, "#largest"))
	}
}

func TestAPageAtItsLimitCoversOnlyItsOwnEvents(t *testing.T) {
	timeline := &Timeline{Peer: []Sample{{0, 1 << 10}, {1, 2 << 10}}, Failure: &Failure{OutOfMemory: true, Request: &Request{Size: 8}}}
	timeline.Step()
	timeline.textBytes = MaxTextBytes + 1
	timeline.Step()
	wantText(t, render(t, timeline), `"peer_reserved" data-value="1024"`, "Out of memory after this page's last event")
	if timeline.failurePayload() != nil {
		t.Error("the failure is drawn at an event that it did not follow")
	}
}

package view

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/tarn/tarn/internal/formats/units"
	"github.com/tarn/tarn/internal/tools/view/viewtest"
)

const longLabel = "forward_with_checkpointing (transformer/attention.py:1234)"

// twoPages has 1,000 events. Page 1 is small and holds a and b. Page 2 is large and holds c, until event 900.
func twoPages() *Timeline {
	timeline := new(Timeline)
	timeline.Create(1, 2<<20)
	timeline.Alloc(1, 1, 1<<20, Request{Name: "b", Size: 1_048_500, Label: longLabel})
	timeline.Alloc(2, 1, 0, Request{Name: "a", Size: 1_048_570, Label: "bias"})
	timeline.Create(2, 20<<20)
	timeline.Alloc(3, 2, 0, Request{Name: "c", Size: 15 << 20, Label: "logits"})
	for timeline.events < 1000 {
		if timeline.events == 899 {
			timeline.Free(3)
		}
		timeline.Step()
	}
	return timeline
}

// wantWindow allows for a few pixels of rounding.
func wantWindow(t *testing.T, after string, got viewtest.Window, from, to int) {
	t.Helper()
	if math.Abs(float64(got.From-from)) > 4 || math.Abs(float64(got.To-to)) > 4 {
		t.Errorf("after %s the chart shows events %d to %d, want %d to %d", after, got.From, got.To, from, to)
	}
}

func wantEvent(t *testing.T, after string, page *viewtest.Page, event int) {
	t.Helper()
	if got := page.Moment().Event; got != event {
		t.Errorf("after %s the moment is event %d, want %d", after, got, event)
	}
}

func TestTheKeyboardDoesWhatTheMouseDoes(t *testing.T) {
	page := viewtest.Open(t, save(t, twoPages()))
	page.TabTo("#chart")
	page.Press(kb.End + "++")
	wantWindow(t, "zooming in at the end", page.Window(), 750, 1000)
	page.Press(kb.ArrowLeft + kb.ArrowLeft + kb.ArrowRight)
	wantEvent(t, "the arrows", page, 997)
	page.Press(kb.ArrowLeft+kb.ArrowLeft, chromedp.ModifierShift)
	wantWindow(t, "panning", page.Window(), 625, 875)
	page.Press("-")
	wantWindow(t, "zooming out", page.Window(), 500, 1000)
	page.Press("0")
	wantWindow(t, "a reset", page.Window(), 0, 1000)
	page.TabTo("#to-live")
	page.Press(kb.Enter)

	page.TabTo("#map")
	page.Press(kb.ArrowRight)
	wantText(t, page.Text("#page-title"), "Page 2: 20 MiB, 75.0% in use, 1 slice")
	page.Press(kb.ArrowLeft)
	page.TabTo("#page")
	page.Press(kb.ArrowRight)
	wantText(t, page.Text("#inspector"), "Allocation a", "1.00 MiB (1,048,570 bytes)")
	page.Press(kb.ArrowRight)
	wantText(t, page.Text("#inspector"), "Allocation b", longLabel, "offset\n1,048,576")

	page.TabTo("#largest .link")
	page.Press(kb.Escape)
	viewtest.Eval[bool](page, `scrollBy(0, document.activeElement.getBoundingClientRect().bottom - innerHeight), true`)
	page.Press(kb.Enter)
	wantText(t, page.Text("#inspector"), "Allocation c", "from event 5 to 900")
	if viewtest.Eval[bool](page, `document.querySelector("#largest .link").getBoundingClientRect().bottom > byId("inspector").offsetTop`) {
		t.Error("the inspector covers the row that opened it")
	}
	inspected := page.Focused("#inspector")
	page.Press(kb.Escape)
	if !inspected || !page.Focused("#largest .link") || !viewtest.Eval[bool](page, `byId("inspector").hidden`) {
		t.Error("the focus does not go to the inspector and come back when that closes")
	}
}

func TestFingersDoWhatTheMouseDoesAndNarrowWindowsCutNothing(t *testing.T) {
	page := viewtest.Open(t, save(t, twoPages()))
	for _, width := range []int64{1280, 740, 390, 320} {
		page.Resize(width, 800, true)
		cut := viewtest.Eval[[]string](page, `[document.documentElement, ...document.querySelectorAll("td, th, .figure, section")]
			.filter(e => e.scrollWidth > e.clientWidth + 1).map(e => e.tagName + " " + e.textContent.slice(0, 40))`)
		labelWidth := viewtest.Eval[int](page, `document.querySelector("#largest td:nth-child(2)").clientWidth`)
		if len(cut) > 0 || labelWidth < 110 {
			t.Errorf("at %d pixels labels get %d, and these do not fit: %q", width, labelWidth, cut)
		}
		wantText(t, page.Text("#largest"), longLabel, "1023.9 KiB")
	}

	page.Resize(740, 800, true)
	page.Tap("#chart .u-over", 0.5, 0.5)
	tapped := page.Moment().Event
	if tapped < 495 || tapped > 505 {
		t.Errorf("a tap chose event %d", tapped)
	}
	page.Tap("#zoom-in", 0.5, 0.5)
	page.Tap("#pan-right", 0.5, 0.5)
	wantWindow(t, "the buttons", page.Window(), 375, 875)
	page.Tap("#reset", 0.5, 0.5)

	page.Tap("#map", 0.5, 0.5)
	page.Tap("#page", 0.1, 0.02)
	wantText(t, page.Text("#inspector"), "Allocation c", "page 2")
	page.Tap("#previous-page", 0.5, 0.5)
	page.Tap("#list-page", 0.5, 0.5)
	wantText(t, page.Text("#largest-summary"), "2 after event", "with 2.00 MiB")
	page.Tap("#close", 0.5, 0.5)
	if shown := viewtest.Eval[int](page, `document.querySelectorAll(":is(#tip, #inspector):not([hidden])").length`); shown != 0 {
		t.Error("a tooltip or the inspector still covers the page")
	}

	// These come last, since Chromium drops a tap that closely follows a quick swipe.
	wantWindow(t, "a pinch", page.Swipe([2]float64{0.4, 0.1}, [2]float64{0.6, 0.9}), 375, 625)
	wantWindow(t, "a drag", page.Swipe([2]float64{0.8, 0.4}), 475, 725)
	wantEvent(t, "gestures", page, tapped)
}

func TestChoicesChangeOnlyWhatTheyShouldAndSurviveAReload(t *testing.T) {
	path := save(t, twoPages())
	page := viewtest.Open(t, path)
	page.Zoom(0.6, 0.8)
	page.Click("#to-live", 0.5, 0.5)
	wantWindow(t, "going to the peak", page.Window(), 0, 200)
	page.DoubleClick("#chart .u-over", 0.7, 0.5)
	wantWindow(t, "a double click", page.Window(), 0, 1000)
	wantEvent(t, "a double click", page, 5)

	page.Click("#map", 0.5, 0.5)
	rows := viewtest.Eval[[2]float64](page, `["map", "page"].map(id => byId(id).clientHeight)`)
	if inMap := rows[0] * 20 / 22; rows[1] < 1.4*inMap {
		t.Errorf("a page that has %.0f pixels of the map's height is enlarged to %.0f", inMap, rows[1])
	}

	wantText(t, page.Text("#largest tbody"), "c\tlogits")
	page.Click("#to-end", 0.5, 0.5)
	if got := page.Text("#largest tbody"); strings.Contains(got, "logits") || !strings.Contains(got, "live at the end") {
		t.Errorf("at the end the table has %q", got)
	}

	page.Zoom(0.2, 0.5)
	page.Pick(0.5)
	page.Click("#by-label .link", 0.5, 0.5)
	page.Click("#largest .link", 0.5, 0.5)
	page.Click("#theme", 0.5, 0.5)
	state := func() string {
		return fmt.Sprint(page.Window(), page.Moment(), page.Text("body"), viewtest.Eval[string](page, `palette.card`))
	}
	before := state()
	wantText(t, before, "Only logits", "Allocation c", "Page 2")
	page.Reload()
	if after := state(); after != before {
		t.Errorf("before a reload the page had\n%s\nand after it\n%s", before, after)
	}

	for _, hash := range []string{"event=300&of=999", "event=1001&from=x&to=-5&alloc=99&frame=7&page=1e9&label=77&of=1000"} {
		viewtest.Eval[bool](page, fmt.Sprintf(`new Promise(done => { onhashchange = () => done(true); location.hash = %q; })`, hash))
		wantEvent(t, hash, page, 5)
		wantWindow(t, hash, page.Window(), 0, 1000)
	}
}

func TestTheRestOfATableOpensAndNoStreamLooksFree(t *testing.T) {
	page := viewtest.Open(t, save(t, &newWorkload(2000, 500, 200).Timeline))
	rows := func(table string) int {
		return viewtest.Eval[int](page, fmt.Sprintf(`document.querySelectorAll("%s [data-value]").length`, table))
	}
	for table, want := range map[string][2]int{"#by-label": {8 + 1, 41}, "#by-stream": {8 + 1, 80 + 1}, "#largest": {15 + 1, 150 + 1}} {
		closed := rows(table)
		page.Click(table+" .more", 0.5, 0.5)
		opened, sum := rows(table), sumOf(page, table)
		sizes := viewtest.Eval[[]int64](page, fmt.Sprintf(`[...document.querySelectorAll("%s [data-value]")].slice(0, -1).map(e => -e.dataset.value)`, table))
		page.Click(table+" .fewer", 0.5, 0.5)
		if [2]int{closed, opened} != want || sum != page.Moment().Live || !slices.IsSorted(sizes) || rows(table) != closed {
			t.Errorf("%s opens from %d rows to %d, want %d, and closes to %d. It has %d bytes: %d", table, closed, opened, want, rows(table), sum, sizes)
		}
	}

	for _, scheme := range []string{"light", "dark"} {
		page.Prefer(scheme)
		grey := viewtest.Eval[[]string](page, `Object.keys(palette).filter(name => {
			const parts = palette[name].match(/\d+/g);
			return name.startsWith("group") && Math.max(...parts) - Math.min(...parts) < 60;
		})`)
		if len(grey) > 0 {
			t.Errorf("in the %s scheme these are grey, as free memory is: %q", scheme, grey)
		}
	}

	var sizes []int64
	var want []string
	for unit := int64(1); unit <= 1<<40; unit <<= 10 {
		for _, times := range []float64{0, 1, 1.125, 1.005, 99.994, 99.996, 100, 1000, 1023.94, 1023.96, 1023.9999} {
			sizes = append(sizes, int64(times*float64(unit)))
			want = append(want, units.Format(sizes[len(sizes)-1]))
		}
	}
	list, err := json.Marshal(sizes)
	if got := viewtest.Eval[[]string](page, string(list)+".map(formatSize)"); err != nil || !slices.Equal(got, want) {
		t.Errorf("the page writes sizes as %q, and tarn as %q (%v)", got, want, err)
	}
}

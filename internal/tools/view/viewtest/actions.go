package viewtest

import (
	"fmt"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
)

// Figures are the page's headline. The output of tarn replay --json unmarshals into it.
type Figures struct {
	Allocs         int64 `json:"allocs"`
	PeakLive       int64 `json:"peak_live"`
	PeakReserved   int64 `json:"peak_reserved"`
	BuffersCreated int64 `json:"buffers_created"`
	BytesMoved     int64 `json:"bytes_moved"`
	PeerReserved   int64 `json:"peer_reserved"` // 0 if the page shows none
	PeakSpilled    int64 `json:"peak_spilled"`  // likewise
	PlanReserved   int64 `json:"plan_reserved"` // likewise
}

// Window is the range of events in view, with the highest points that the chart draws in it.
type Window struct {
	From         int   `json:"from"`
	To           int   `json:"to"`
	PeakLive     int64 `json:"peakLive"`
	PeakReserved int64 `json:"peakReserved"`
}

// Moment is the state that the map shows. Events of all kinds count, as the rows of a placement
// log do.
type Moment struct {
	Event    int   `json:"event"`
	Live     int64 `json:"live"`
	Reserved int64 `json:"reserved"`
	Spilled  int64 `json:"spilled"`
	Pages    int   `json:"pages"`
	Slices   int   `json:"slices"`
}

// Figures reads the headline.
func (p *Page) Figures() Figures {
	p.t.Helper()
	return Eval[Figures](p, `Object.fromEntries([...document.querySelectorAll("[data-figure]")].map(e => [e.dataset.figure, +e.dataset.value]))`)
}

const datasetOf = `Object.fromEntries(Object.entries(document.getElementById(%q).dataset).map(([key, value]) => [key, +value]))`

// Window reads the chart.
func (p *Page) Window() Window {
	p.t.Helper()
	return Eval[Window](p, fmt.Sprintf(datasetOf, "chart"))
}

// Moment reads the chosen moment, which at first is the failure, or else the peak of live bytes.
func (p *Page) Moment() Moment {
	p.t.Helper()
	return Eval[Moment](p, fmt.Sprintf(datasetOf, "moment"))
}

// Text returns the visible text of the first element that matches a CSS selector. Table cells are
// separated by tabs.
func (p *Page) Text(selector string) string {
	p.t.Helper()
	return Eval[string](p, fmt.Sprintf(`document.querySelector(%q).innerText`, selector))
}

const plotArea = "#chart .u-over"

// Zoom drags across the chart, between two fractions of its width.
func (p *Page) Zoom(from, to float64) Window {
	p.t.Helper()
	x0, y := p.point(plotArea, from, 0.5)
	x1, _ := p.point(plotArea, to, 0.5)
	p.do(chromedp.MouseEvent(input.DispatchMouseEventTypeMouseMoved, x0, y), chromedp.DragAndDropXY(x0, y, x1, y, 3))
	return p.Window()
}

// Pick clicks the chart at a fraction of its width.
func (p *Page) Pick(at float64) Moment {
	p.t.Helper()
	p.Click(plotArea, at, 0.5)
	return p.Moment()
}

// Click clicks an element at fractions of its width and height.
func (p *Page) Click(selector string, across, down float64) {
	p.t.Helper()
	x, y := p.point(selector, across, down)
	p.do(chromedp.MouseEvent(input.DispatchMouseEventTypeMouseMoved, x, y), chromedp.MouseClickXY(x, y))
}

// Hover points at fractions of an element's width and height, and returns the tooltip's lines.
func (p *Page) Hover(selector string, across, down float64) string {
	p.t.Helper()
	x, y := p.point(selector, across, down)
	p.do(chromedp.MouseEvent(input.DispatchMouseEventTypeMouseMoved, x, y))
	return Eval[string](p, `document.querySelector("#tip:not([hidden])")?.innerText ?? ""`)
}

func (p *Page) point(selector string, across, down float64) (x, y float64) {
	p.t.Helper()
	box := Eval[[4]float64](p, fmt.Sprintf(`{
		const target = document.querySelector(%q);
		target.scrollIntoView({block: "nearest"});
		const box = target.getBoundingClientRect();
		[box.x, box.y, box.width, box.height];
	}`, selector))
	return box[0] + across*box[2], box[1] + down*box[3]
}

// Prefer sets the system's colour scheme to "light" or "dark".
func (p *Page) Prefer(scheme string) {
	p.t.Helper()
	_, err := chromedp.Call(p.ctx, emulation.SetEmulatedMedia,
		emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}})
	p.check(err)
	p.do()
}

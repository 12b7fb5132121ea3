package view

import (
	"bytes"
	"compress/gzip"
	_ "embed" // for the page's parts
	"encoding/json"
	"fmt"
	"html"
	"io"
	"slices"
	"sort"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/tarn/tarn/internal/formats/units"
)

var (
	//go:embed assets/page.html
	pageHTML string
	//go:embed assets/page.css
	pageCSS string
	//go:embed assets/common.js
	commonJS string
	//go:embed assets/stacks.js
	stacksJS string
	//go:embed assets/model.js
	modelJS string
	//go:embed assets/chart.js
	chartJS string
	//go:embed assets/gestures.js
	gesturesJS string
	//go:embed assets/map.js
	mapJS string
	//go:embed assets/flame.js
	flameJS string
	//go:embed assets/tables.js
	tablesJS string
	//go:embed assets/inspector.js
	inspectorJS string
	//go:embed assets/page.js
	pageJS string
	//go:embed assets/uplot/uPlot.iife.min.js
	uplotJS string
	//go:embed assets/uplot/uPlot.min.css
	uplotCSS string
	//go:embed assets/uplot/LICENSE
	uplotLicence string
)

// payload is what assets/model.js reads.
type payload struct {
	Events  int             `json:"events"`
	Allocs  int64           `json:"allocs"`
	Pages   int64           `json:"pages"`
	Streams []string        `json:"streams,omitempty"`
	Texts   []string        `json:"texts,omitempty"`
	Peer    [][2]int64      `json:"peer,omitempty"`
	Budget  int64           `json:"budget"`
	Failure *failurePayload `json:"failure,omitempty"`
	Stacks  stacksPayload   `json:"stacks"`
	Log     []byte          `json:"log"` // gzipped
}

// WriteHTML writes the page for the events so far.
func (t *Timeline) WriteHTML(w io.Writer) error {
	data, err := t.payload()
	if err != nil {
		return fmt.Errorf("view: %w", err)
	}
	title := t.Title
	if title == "" {
		title = "GPU memory"
	}
	// One pass, so that a user's text is never searched for placeholders. html/template would
	// also stop the linker from dropping unused methods in every program that imports tarn.
	_, err = strings.NewReplacer(
		"{{title}}", html.EscapeString(title),
		"{{failure}}", t.failureHTML(),
		"{{notes}}", t.notesHTML(),
		"{{figures}}", t.figuresHTML(),
		"{{style}}", uplotCSS+pageCSS,
		"{{data}}", string(data), // encoding/json escapes <, so no text can end the element
		"{{uplot}}", "/*\n"+uplotLicence+"*/\n"+uplotJS,
		"{{script}}", commonJS+stacksJS+modelJS+chartJS+gesturesJS+mapJS+flameJS+tablesJS+inspectorJS+pageJS,
	).WriteString(w, pageHTML)
	return err
}

func (t *Timeline) payload() ([]byte, error) {
	var log bytes.Buffer
	zip, _ := gzip.NewWriterLevel(&log, gzip.BestSpeed) // fails only for an unknown level
	_, _ = zip.Write(t.log)                             // Close reports any failure
	if err := zip.Close(); err != nil {
		return nil, err
	}
	failure := t.failurePayload() // first, since it may add texts and a stack
	p := payload{
		Events: t.events, Allocs: t.allocated, Pages: t.created, Streams: t.streams.list, Texts: t.texts.list,
		Budget: t.Budget, Failure: failure, Stacks: t.stacks.payload(t.stackAdvice()), Log: log.Bytes(),
	}
	for _, sample := range t.peer() {
		p.Peer = append(p.Peer, [2]int64{int64(sample.Event), sample.Bytes})
	}
	return json.Marshal(p)
}

// peer returns the samples that belong to the page's events, and to the request that it ends with, if it does.
func (t *Timeline) peer() []Sample {
	if t.Failure == nil && t.skipped == 0 {
		return t.Peer
	}
	calls := t.calls
	if t.skipped == 0 && t.Failure.Request != nil {
		calls++
	}
	return t.Peer[:sort.Search(len(t.Peer), func(i int) bool { return t.Peer[i].Event >= calls })]
}

func (t *Timeline) notesHTML() string {
	notes := slices.Clone(t.Notes)
	if t.skipped > 0 {
		notes = append(notes, fmt.Sprintf(
			"This page stops after %s events, and its figures cover only those. "+
				"It holds up to %s events, %s stacks and %s of names. Later events: %s.",
			count(t.events), count(MaxEvents), count(MaxStacks), units.Format(MaxTextBytes), count(t.skipped)))
	}
	if t.contradictions > 0 {
		notes = append(notes, fmt.Sprintf("Events that contradict earlier ones, and are not drawn: %s.", count(t.contradictions)))
	}
	var out strings.Builder
	for _, note := range notes {
		fmt.Fprintf(&out, "<li>%s</li>", html.EscapeString(note))
	}
	return out.String()
}

func (t *Timeline) figuresHTML() string {
	var out strings.Builder
	card := func(name, heading string, value int64, shown, detail string) {
		fmt.Fprintf(&out, `<div class="figure"><dt>%s</dt><dd data-figure="%s" data-value="%d">%s</dd><dd class="detail">%s</dd></div>`,
			heading, name, value, shown, detail)
	}
	bytesCard := func(name, heading string, value int64, extra string) {
		card(name, heading+extra, value, units.Format(value), humanize.Comma(value)+" bytes")
	}
	card("allocs", "Allocations", t.allocated, humanize.Comma(t.allocated), "Streams: "+count(len(t.streams.list)))
	bytesCard("peak_live", "Peak live", t.peakLive, "")
	bytesCard("peak_reserved", "Peak reserved", t.peakReserved, t.ratio(t.peakReserved))
	if t.Plan != nil {
		card("plan_reserved", "The plan needs", t.Plan.Reserved, units.Format(t.Plan.Reserved), "Lower bound: "+units.Format(t.Plan.LowerBound))
	}
	if t.peakSpilled > 0 {
		bytesCard("peak_spilled", "Peak spilled", t.peakSpilled, "")
	}
	var peer int64
	for _, sample := range t.peer() {
		peer = max(peer, sample.Bytes)
	}
	if peer > 0 {
		bytesCard("peer_reserved", "PyTorch reserved", peer, t.ratio(peer))
	}
	card("buffers_created", "Buffers created", t.created, humanize.Comma(t.created), count(len(t.pages))+" held at the end")
	bytesCard("bytes_moved", "Bytes moved", t.copied, "")
	return out.String()
}

func (t *Timeline) ratio(reserved int64) string {
	if t.peakLive == 0 {
		return ""
	}
	return fmt.Sprintf(" <small title=\"times the live peak\">%.2f×</small>", float64(reserved)/float64(t.peakLive))
}

func count(n int) string { return humanize.Comma(int64(n)) }

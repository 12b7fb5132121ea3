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
	"strings"

	"github.com/dustin/go-humanize"
)

var (
	//go:embed assets/page.html
	pageHTML string
	//go:embed assets/page.css
	pageCSS string
	//go:embed assets/model.js
	modelJS string
	//go:embed assets/chart.js
	chartJS string
	//go:embed assets/map.js
	mapJS string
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
	Events  int        `json:"events"`
	Allocs  int64      `json:"allocs"`
	Pages   int64      `json:"pages"`
	Streams []string   `json:"streams,omitempty"`
	Texts   []string   `json:"texts,omitempty"`
	Peer    [][2]int64 `json:"peer,omitempty"`
	Log     []byte     `json:"log"` // gzipped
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
		"{{notes}}", t.notesHTML(),
		"{{figures}}", t.figuresHTML(),
		"{{style}}", uplotCSS+pageCSS,
		"{{data}}", string(data), // encoding/json escapes <, so no text can end the element
		"{{uplot}}", "/*\n"+uplotLicence+"*/\n"+uplotJS,
		"{{script}}", modelJS+chartJS+mapJS+pageJS,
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
	p := payload{Events: t.events, Allocs: t.allocated, Pages: t.created, Streams: t.streams.list, Texts: t.texts.list, Log: log.Bytes()}
	for _, sample := range t.Peer {
		p.Peer = append(p.Peer, [2]int64{int64(sample.Event), sample.Bytes})
	}
	return json.Marshal(p)
}

func (t *Timeline) notesHTML() string {
	notes := slices.Clone(t.Notes)
	if t.skipped > 0 {
		notes = append(notes, fmt.Sprintf(
			"This page stops after %s events, and its figures cover only those. It holds up to %s events and %s of names. Later events: %s.",
			count(t.events), count(MaxEvents), humanize.IBytes(MaxTextBytes), count(t.skipped)))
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
		card(name, heading+extra, value, size(value), humanize.Comma(value)+" bytes")
	}
	card("allocs", "Allocations", t.allocated, humanize.Comma(t.allocated), "Streams: "+count(len(t.streams.list)))
	bytesCard("peak_live", "Peak live", t.peakLive, "")
	bytesCard("peak_reserved", "Peak reserved", t.peakReserved, t.ratio(t.peakReserved))
	if t.peakSpilled > 0 {
		bytesCard("peak_spilled", "Peak spilled", t.peakSpilled, "")
	}
	var peer int64
	for _, sample := range t.Peer {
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

// size must agree with formatSize in assets/model.js.
func size(n int64) string {
	if n < 1024 {
		return fmt.Sprintf("%d B", n)
	}
	value, units := float64(n)/1024, "KMGTPE"
	for value >= 1024 {
		value, units = value/1024, units[1:]
	}
	decimals := 2
	if value >= 100 {
		decimals = 1
	}
	return fmt.Sprintf("%.*f %ciB", decimals, value, units[0])
}

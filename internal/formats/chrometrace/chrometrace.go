// Package chrometrace writes the JSON form of Chrome's Trace Event Format, which Perfetto opens.
package chrometrace

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"time"
)

// Writer writes a trace of one process, an event to a line. It keeps nothing but a small buffer. One goroutine uses it
// at a time, and no time that it is given may be negative.
type Writer struct {
	// out keeps the first error, and writes nothing after it.
	out       *bufio.Writer
	lastTrack Track
}

// Track is a row of the trace. The slices of one track must not overlap.
type Track int64

// Args are shown with an event. The values are strings and integers.
type Args map[string]any

type event struct {
	Phase    string      `json:"ph"`
	Name     string      `json:"name"`
	Category string      `json:"cat,omitempty"`
	Process  int64       `json:"pid"`
	Track    Track       `json:"tid"`
	At       json.Number `json:"ts,omitempty"`
	Length   json.Number `json:"dur,omitempty"`
	Scope    string      `json:"s,omitempty"`
	Args     Args        `json:"args,omitempty"`
}

// process is the number of the one process. Perfetto takes the track of that number for its main thread, so no other
// track has it.
const process = 1

// NewWriter starts a trace.
func NewWriter(w io.Writer, title string) *Writer {
	t := &Writer{out: bufio.NewWriterSize(w, 64<<10), lastTrack: process}
	t.write(`{"displayTimeUnit":"ns","traceEvents":[`, event{Phase: "M", Name: "process_name", Track: process, Args: Args{"name": title}})
	return t
}

// NewTrack adds a track. Those of a lower order come first.
func (t *Writer) NewTrack(name string, order int64) Track {
	t.lastTrack++
	t.add(event{Phase: "M", Name: "thread_name", Track: t.lastTrack, Args: Args{"name": name}})
	t.add(event{Phase: "M", Name: "thread_sort_index", Track: t.lastTrack, Args: Args{"sort_index": order}})
	return t.lastTrack
}

// Slice adds something that took time.
func (t *Writer) Slice(track Track, category, name string, start, end time.Duration, args Args) {
	t.add(event{Phase: "X", Name: name, Category: category, Track: track, At: micros(start), Length: micros(end - start), Args: args})
}

// Mark adds a moment to a track.
func (t *Writer) Mark(track Track, category, name string, at time.Duration, args Args) {
	t.add(event{Phase: "i", Scope: "t", Name: name, Category: category, Track: track, At: micros(at), Args: args})
}

// MarkAll adds a moment that belongs to no one track.
func (t *Writer) MarkAll(name string, at time.Duration) {
	t.add(event{Phase: "i", Scope: "p", Name: name, Track: process, At: micros(at)})
}

// Count gives the values of a counter from a moment on.
func (t *Writer) Count(name string, at time.Duration, values Args) {
	t.add(event{Phase: "C", Name: name, Track: process, At: micros(at), Args: values})
}

// Close ends the trace, and returns the first error of the writer beneath.
func (t *Writer) Close() error {
	_, _ = t.out.WriteString("\n]}\n") // Flush returns the error.
	return t.out.Flush()
}

func (t *Writer) add(e event) { t.write(",", e) }

func (t *Writer) write(before string, e event) {
	e.Process = process
	text, _ := json.Marshal(e) // Strings and integers always encode.
	fmt.Fprintf(t.out, "%s\n%s", before, text)
}

// micros keeps every nanosecond, so that rounding cannot make neighbouring slices overlap.
func micros(d time.Duration) json.Number {
	return json.Number(fmt.Sprintf("%d.%03d", d/time.Microsecond, d%time.Microsecond))
}

package trace

import (
	"bufio"
	"io"
	"strconv"
	"strings"

	"github.com/tarn/tarn/internal/formats/table"
)

// MaxText is the most bytes of a label or a stream's name that a Writer keeps, so that every row
// it writes can be read, here and by Python's csv module.
const MaxText = 16 << 10

// Writer records a trace as CSV in constant memory. It is not safe for concurrent use. After a
// failed write it drops all events, and Flush returns the error.
type Writer struct {
	out *bufio.Writer
	row []byte
}

// NewWriter begins a trace on w.
func NewWriter(w io.Writer) *Writer {
	t := &Writer{out: bufio.NewWriterSize(w, 64<<10)}
	t.write(append(t.row, "op,id,bytes,stream,label"...))
	return t
}

// Alloc records an allocation. Stream and label read back exactly if they are UTF-8 within MaxText.
func (w *Writer) Alloc(id uint64, bytes int64, stream, label string) {
	row := strconv.AppendUint(append(w.row, "alloc,"...), id, 10)
	row = strconv.AppendInt(append(row, ','), bytes, 10)
	row = append(appendText(append(row, ','), stream), ',')
	if label != "" {
		row = appendText(row, label)
	}
	w.write(row)
}

// Free records the release of an id that Alloc has recorded.
func (w *Writer) Free(id uint64) {
	w.write(append(strconv.AppendUint(append(w.row, "free,"...), id, 10), ",,,"...))
}

// Step records that a step or a request begins.
func (w *Writer) Step() { w.write(append(w.row, "step,,,,"...)) }

// Flush writes what is buffered, and returns the first error of any write.
func (w *Writer) Flush() error { return w.out.Flush() }

// write hands on whole rows only, so that the trace of a killed process is still valid.
func (w *Writer) write(row []byte) {
	row = append(row, '\n')
	if len(row) > w.out.Available() {
		_ = w.out.Flush() // out keeps the error for Flush
	}
	_, _ = w.out.Write(row)
	w.row = row[:0]
}

func appendText(row []byte, text string) []byte {
	text = strings.ToValidUTF8(text, "\ufffd")
	if len(text) > MaxText {
		text = strings.ToValidUTF8(text[:MaxText], "")
	}
	return table.AppendCell(row, table.Escape(text))
}

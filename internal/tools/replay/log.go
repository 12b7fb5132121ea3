package replay

import (
	"bufio"
	"io"
	"strconv"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/internal/formats/table"
)

// Log writes a placement log, which docs/tools.md describes. After a failed write it drops all rows, and Flush
// returns the error.
type Log struct {
	out *bufio.Writer
	ids map[uint64]string // of live buffers
}

// NewLog begins a log on w.
func NewLog(w io.Writer) *Log {
	l := &Log{out: bufio.NewWriterSize(w, 64<<10), ids: map[uint64]string{}}
	_, _ = l.out.WriteString("op,id,buffer,offset,bytes\n") // the writer keeps its error for Flush
	return l
}

// absent leaves a cell empty.
const absent = -1

// Follow is a [Listener].
func (l *Log) Follow(e tarn.Event, id string) {
	page, offset := int64(e.Page), e.Offset
	if e.Page == 0 {
		page, offset = absent, absent
	}
	switch e.Kind {
	case tarn.PageCreated:
		l.row("create", "", page, absent, e.Size)
	case tarn.PageDestroyed:
		l.row("destroy", "", page, absent, absent)
	case tarn.BufferAllocated:
		l.ids[e.Buffer] = table.Escape(id)
		l.row("alloc", l.ids[e.Buffer], page, offset, e.Size)
	case tarn.BufferMoved:
		l.row("move", l.ids[e.Buffer], page, offset, e.Size)
	case tarn.BufferSpilled:
		l.row("spill", l.ids[e.Buffer], absent, absent, e.Size)
	case tarn.BufferRestored:
		l.row("restore", l.ids[e.Buffer], page, offset, e.Size)
	case tarn.BufferReleased:
		l.row("free", l.ids[e.Buffer], absent, absent, absent)
		delete(l.ids, e.Buffer)
	case tarn.StepBegan:
		l.row("step", "", absent, absent, absent)
	}
}

func (l *Log) row(op, id string, page, offset, bytes int64) {
	row := append(append(l.out.AvailableBuffer(), op...), ',')
	if id != "" {
		row = table.AppendCell(row, id)
	}
	for _, number := range [...]int64{page, offset, bytes} {
		row = append(row, ',')
		if number != absent {
			row = strconv.AppendInt(row, number, 10)
		}
	}
	_, _ = l.out.Write(append(row, '\n')) // the writer keeps its error for Flush
}

// Flush writes what is buffered, and returns the first error of any write.
func (l *Log) Flush() error { return l.out.Flush() }

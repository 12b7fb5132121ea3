package trace

import (
	"bytes"
	"cmp"
	"regexp"
	"slices"

	"github.com/tarn/tarn/internal/formats/table"
	"github.com/tarn/tarn/internal/formats/text"
)

const (
	opColumn = iota
	idColumn
	bytesColumn
	streamColumn
	labelColumn
)

var columns = []table.Column{
	opColumn:     {Names: []string{"op"}},
	idColumn:     {Names: []string{"id"}},
	bytesColumn:  {Names: []string{"bytes", "size"}, IsSize: true},
	streamColumn: {Names: []string{"stream"}, Optional: true},
	labelColumn:  {Names: []string{"label"}, Optional: true},
}

// defaultStream is the stream of an allocation that names none.
const defaultStream = "0"

// maxInterned bounds the table of repeated texts, which only costs where every label is new.
const maxInterned = 1 << 16

type csvReader struct {
	builder
	rows      *table.Reader
	byID      map[string]liveAlloc
	texts     map[string]string
	maxAllocs int
}

type liveAlloc struct {
	index int32
	line  uint32
}

func readCSV(source table.Source, maxAllocs int) (*Trace, error) {
	other := otherFormat(source)
	rows, err := table.NewReader(source, columns)
	if err != nil {
		return nil, cmp.Or(other, err)
	}
	r := csvReader{rows: rows, maxAllocs: cmp.Or(maxAllocs, table.MaxRows), byID: map[string]liveAlloc{}, texts: map[string]string{}}
	for rows.Next() {
		if err := r.readRow(); err != nil {
			return nil, err
		}
	}
	if err := rows.Err(); err != nil {
		return nil, err
	}
	r.Warnings = rows.Warnings()
	r.Notes = slices.Clone(r.Warnings)
	return r.finish(), nil
}

var (
	oldPickle = regexp.MustCompile(`^(\([dl]p\d+\n|[}\]]q[\x00\x01])`)
	jsonStart = regexp.MustCompile(`^\s*(\[\s*)?\{\s*"`)
)

// otherFormat returns the error for a snapshot in a form that is not read, or nil. A title above a header could begin
// in the same way, so the error counts only if no header is found.
func otherFormat(source table.Source) error {
	head, _ := source.Peek(256) // a failed read fails again in the search for the header
	if oldPickle.Match(head) {
		return table.Errorf(0, table.ErrUnsupported, "a pickle of protocol 0 or 1: save it with pickle.dump(snapshot, file, protocol=4)")
	}
	if start, _ := text.ReadAll(bytes.NewReader(head), 4*len(head)); jsonStart.Match(start) {
		return table.Errorf(0, table.ErrUnsupported, "JSON: a trace is CSV, or the pickle that torch.cuda.memory._dump_snapshot writes")
	}
	return nil
}

func (r *csvReader) readRow() error {
	switch op := r.rows.Word(opColumn); {
	case bytes.EqualFold(op, []byte("alloc")):
		return r.readAlloc()
	case bytes.EqualFold(op, []byte("free")):
		return r.readFree()
	case bytes.EqualFold(op, []byte("step")):
		r.step()
	case len(op) == 0:
		return r.rows.Errorf(table.ErrMissingValue, "op is empty")
	case op[0] != '#':
		return r.rows.Errorf(table.ErrMalformed, "op %s is not alloc, free or step", table.Excerpt(op))
	}
	return nil
}

func (r *csvReader) readAlloc() error {
	id, line := r.rows.Text(idColumn), r.rows.Line()
	if len(id) == 0 {
		return r.rows.Errorf(table.ErrMissingValue, "id is empty")
	}
	if r.allocs.Len() == r.maxAllocs {
		return r.rows.Errorf(table.ErrLimit, "more than %d allocations", r.maxAllocs)
	}
	if first, ok := r.byID[string(id)]; ok {
		return r.rows.Errorf(table.ErrDuplicateID, "%s was allocated on line %d and is still live%s",
			table.Excerpt(id), first.line, roundingHint(id))
	}
	a := Alloc{ID: string(id), Label: r.text(labelColumn, "")}
	var err error
	a.Bytes, err = r.rows.Int(bytesColumn)
	if err != nil {
		return err
	}
	a.Stream, err = r.stream(line, r.text(streamColumn, defaultStream))
	if err != nil {
		return err
	}
	index, err := r.alloc(line, a)
	r.byID[a.ID] = liveAlloc{index, uint32(line)}
	return err
}

func (r *csvReader) readFree() error {
	id := r.rows.Text(idColumn)
	if len(id) == 0 {
		return r.rows.Errorf(table.ErrMissingValue, "id is empty")
	}
	live, ok := r.byID[string(id)]
	if !ok {
		return r.rows.Errorf(table.ErrFreeOfNothing, "id %s %s%s", table.Excerpt(id), r.whyNotLive(id), roundingHint(id))
	}
	delete(r.byID, r.allocs.At(int(live.index)).ID)
	r.free(live.index)
	return nil
}

func (r *csvReader) whyNotLive(id []byte) string {
	for i := range r.allocs.Len() {
		if r.allocs.At(i).ID == string(id) {
			return "is already freed"
		}
	}
	return "was never allocated"
}

func roundingHint(id []byte) string {
	if table.Scientific(id) {
		return "; a spreadsheet may have rounded the ids"
	}
	return ""
}

// text returns a label or a stream's name. Equal cells share one string.
func (r *csvReader) text(column int, fallback string) string {
	cell := r.rows.Text(column)
	if len(cell) == 0 {
		return fallback
	}
	text, ok := r.texts[string(cell)]
	if !ok {
		key := string(cell)
		text = table.Unescape(key)
		if len(r.texts) < maxInterned {
			r.texts[key] = text
		}
	}
	return text
}

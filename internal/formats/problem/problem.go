// Package problem reads and writes static planning problems in MiniMalloc's CSV format.
package problem

import (
	"bufio"
	"fmt"
	"io"
	"math"
	"regexp"
	"strconv"

	"github.com/tarn/tarn/internal/formats/chunks"
	"github.com/tarn/tarn/internal/formats/table"
)

// MaxTotal bounds the sum of a problem's sizes, so that no offset in any plan can overflow.
const MaxTotal = 1 << 61

// Buffer needs Size bytes during [Lower, Upper). After Read, 0 <= Lower <= Upper and 0 <= Size.
type Buffer struct {
	ID                 string
	Lower, Upper, Size int64
}

const (
	idColumn = iota
	lowerColumn
	upperColumn
	sizeColumn
	alignmentColumn
	gapsColumn
	offsetColumn
)

// The later names are those of MiniMalloc's older format.
var columns = []table.Column{
	idColumn:        {Names: []string{"id", "buffer_id", "buffer"}},
	lowerColumn:     {Names: []string{"lower", "start", "begin"}},
	upperColumn:     {Names: []string{"upper", "end"}},
	sizeColumn:      {Names: []string{"size", "bytes"}, IsSize: true},
	alignmentColumn: {Names: []string{"alignment"}, Optional: true},
	gapsColumn:      {Names: []string{"gaps"}, Optional: true},
	offsetColumn:    {Names: []string{"offset"}, Optional: true},
}

var totalsHeading = regexp.MustCompile(`(?i)^((grand |sub)?totals?|sum):?$`)

// Problem is the content of a file.
type Problem struct {
	Buffers []Buffer
	// Warnings are sentences about rows that may not mean what they were read as.
	Warnings []string
}

// Read parses a problem of up to maxBuffers rows. Every error is a *table.Error.
func Read(r io.Reader, maxBuffers int) (Problem, error) {
	source, err := table.Open(r, table.MaxBytes)
	if err != nil {
		return Problem{}, err
	}
	rows, err := table.NewReader(source, columns)
	if err != nil {
		return Problem{}, err
	}
	buffers, err := readBuffers(rows, maxBuffers)
	return Problem{buffers, rows.Warnings()}, err
}

func readBuffers(rows *table.Reader, maxBuffers int) ([]Buffer, error) {
	var buffers chunks.List[Buffer]
	var total int64
	lines := map[string]int{}
	for rows.Next() {
		if buffers.Len() == maxBuffers {
			return nil, rows.Errorf(table.ErrLimit, "more than %d buffers", maxBuffers)
		}
		buffer, err := readBuffer(rows)
		if err != nil {
			return nil, err
		}
		if first, ok := lines[buffer.ID]; ok {
			return nil, rows.Errorf(table.ErrDuplicateID, "%s is already on line %d", table.Excerpt(buffer.ID), first)
		}
		if buffers.Len() > 0 && buffer.Size == total && totalsHeading.MatchString(buffer.ID) {
			return nil, rows.Errorf(table.ErrMalformed,
				"%s looks like a row of totals; remove it, or rename it if it is a buffer", table.Excerpt(buffer.ID))
		}
		if buffer.Size > MaxTotal-total {
			return nil, rows.Errorf(table.ErrLimit, "the sizes add up to more than 2^61")
		}
		total += buffer.Size
		lines[buffer.ID] = rows.Line()
		buffers.Add(buffer)
	}
	if err := rows.Err(); err != nil {
		return nil, err
	}
	return buffers.Slice(), nil
}

func readBuffer(rows *table.Reader) (b Buffer, err error) {
	b.ID = table.Unescape(string(rows.Text(idColumn)))
	if b.ID == "" {
		return b, rows.Errorf(table.ErrMissingValue, "%s is empty", rows.Name(idColumn))
	}
	b.Lower, err = rows.Int(lowerColumn)
	if err != nil {
		return b, err
	}
	b.Upper, err = rows.Int(upperColumn)
	if err != nil {
		return b, err
	}
	b.Size, err = rows.Int(sizeColumn)
	if err != nil {
		return b, err
	}
	if b.Upper < b.Lower {
		return b, rows.Errorf(table.ErrMalformed, "%s %d is less than %s %d",
			rows.Name(upperColumn), b.Upper, rows.Name(lowerColumn), b.Lower)
	}
	// MiniMalloc takes "end" as the last moment of life, and "upper" as the first after it.
	if rows.Name(upperColumn) == "end" {
		if b.Upper == math.MaxInt64 {
			return b, rows.Errorf(table.ErrLimit, "end must be less than 2^63 - 1")
		}
		b.Upper++
	}
	return b, refuseConstraints(rows)
}

// refuseConstraints stops a plan that ignores a constraint from passing as a solution.
func refuseConstraints(rows *table.Reader) error {
	if len(rows.Word(alignmentColumn)) > 0 {
		alignment, err := rows.Int(alignmentColumn)
		if err != nil {
			return err
		}
		if alignment != 1 {
			return rows.Errorf(table.ErrUnsupported,
				"alignment %d would not be honoured; round every size up to a common alignment and remove the column", alignment)
		}
	}
	if gaps := rows.Word(gapsColumn); len(gaps) > 0 {
		return rows.Errorf(table.ErrUnsupported,
			"gaps %s would not be used; remove the column to plan whole lifetimes", table.Excerpt(gaps))
	}
	if offset := rows.Word(offsetColumn); len(offset) > 0 {
		return rows.Errorf(table.ErrUnsupported,
			"offset %s would not be kept; remove the column to plan afresh", table.Excerpt(offset))
	}
	return nil
}

// Write prints a solution: the problem with offsets[i] as the offset of buffers[i].
func Write(w io.Writer, buffers []Buffer, offsets []int64) error {
	if len(offsets) != len(buffers) {
		return fmt.Errorf("problem: %d offsets for %d buffers", len(offsets), len(buffers))
	}
	out := bufio.NewWriter(w)
	_, _ = out.WriteString("id,lower,upper,size,offset\n") // Flush reports any failed write
	for i, b := range buffers {
		row := table.AppendCell(out.AvailableBuffer(), table.Escape(b.ID))
		for _, n := range [...]int64{b.Lower, b.Upper, b.Size, offsets[i]} {
			row = strconv.AppendInt(append(row, ','), n, 10)
		}
		_, _ = out.Write(append(row, '\n'))
	}
	return out.Flush()
}

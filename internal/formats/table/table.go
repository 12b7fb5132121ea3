// Package table reads delimited text as people and spreadsheets save it, and writes cells that
// read back exactly. Traces and planning problems are both read through it.
package table

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/tarn/tarn/internal/formats/text"
)

// Limits on input. Passing one gives ErrLimit, or for MaxTitleRows, ErrNoHeader.
const (
	MaxBytes     = 2 << 30    // after decompression
	MaxLine      = 1 << 20    // bytes in a row, quoted line ends included
	MaxRows      = 25_000_000 // rows of data
	MaxTitleRows = 100        // rows of text above the header
	maxBlankRun  = 2_000_000  // rows skipped in a run; a spreadsheet can pad a file to 1,048,576
)

// Column describes a column that the caller reads.
type Column struct {
	// Names are the lower-case headings that mean this column. The earliest present is taken.
	Names    []string
	Optional bool
	// IsSize marks numbers that are seldom all below 1,000. See Reader.Warnings.
	IsSize bool
}

// Reader yields the data rows of a table. Its methods name a column by its index among those given
// to NewReader.
type Reader struct {
	scan       scanner
	separator  byte
	header     []string
	columns    []Column
	splits     []split // for each Column
	positions  []int   // for each Column, its place in a row, or -1
	leastWidth int     // the cells that a row needs to reach every required column
	line       int
	rows       int
	maxRows    int
	// firstWidth is the number of cells in the first data row, and ragged tells whether a row has
	// left out trailing cells. They show what is normal for this file.
	firstWidth int
	ragged     bool
	err        error
}

// NewReader finds the header: the first row that names every required column.
func NewReader(source Source, columns []Column) (*Reader, error) {
	decoded, err := text.NewReader(source)
	if err != nil {
		return nil, readError(err)
	}
	r := &Reader{scan: scanner{r: decoded, line: 1}, columns: columns, splits: make([]split, len(columns)), maxRows: MaxRows}
	if err := r.findHeader(columns); err != nil {
		return nil, err
	}
	return r, nil
}

// Next advances to the next data row. It returns false at the end, or on a fault that Err tells.
func (r *Reader) Next() bool {
	for skipped := 0; r.err == nil; skipped++ {
		r.line = r.scan.line
		var comment bool
		comment, r.err = r.peekRow()
		if r.err != nil {
			break
		}
		r.scan.consume()
		if !comment && !r.skippable() {
			r.err = r.checkRow()
			return r.err == nil
		}
		if skipped == maxBlankRun {
			r.err = r.Errorf(ErrLimit, "more than %d blank rows follow each other", maxBlankRun)
		}
	}
	return false
}

// Err returns the fault that stopped Next, if one did.
func (r *Reader) Err() error {
	if errors.Is(r.err, io.EOF) {
		return nil
	}
	return r.err
}

// peekRow finds the next row, and reports whether it is a comment. A comment is one line, whatever quotes it holds.
func (r *Reader) peekRow() (comment bool, err error) {
	err = r.scan.peek(r.separator)
	// A row that begins with # and has the shape of data is data, since an id may begin so too.
	if !bytes.HasPrefix(bytes.TrimLeft(r.scan.rest, " "), []byte("#")) || err == nil && r.hasDataShape() {
		return false, err
	}
	return true, r.scan.peek(wholeLine)
}

func (r *Reader) hasDataShape() bool {
	cells := r.scan.cells
	return len(cells) >= r.leastWidth && !blank(cells[1:]) && blank(cells[min(len(r.header), len(cells)):])
}

// skippable reports whether the row is blank, a quoted comment, Markdown's fence or rule, or the header again.
func (r *Reader) skippable() bool {
	cells := r.scan.cells
	if blank(cells) || bytes.HasPrefix(cells[0], []byte("#")) && blank(cells[1:]) {
		return true
	}
	return len(cells) == 1 && string(cells[0]) == "```" || r.separator == '|' && isRule(cells) || r.repeatsHeader()
}

func isRule(cells [][]byte) bool {
	return !slices.ContainsFunc(cells, func(cell []byte) bool { return len(bytes.Trim(cell, ":-")) > 0 })
}

func (r *Reader) repeatsHeader() bool {
	for i, name := range r.header {
		if cell := heading(r.cell(i)); len(cell) != len(name) || !strings.EqualFold(string(cell), name) {
			return false
		}
	}
	return true
}

func blank(cells [][]byte) bool {
	return !slices.ContainsFunc(cells, func(cell []byte) bool { return len(trim(cell)) > 0 })
}

func (r *Reader) checkRow() error {
	have, want := len(r.scan.cells), len(r.header)
	r.rows++
	if r.rows == 1 {
		r.firstWidth = have
	}
	switch {
	case r.rows > r.maxRows:
		return r.Errorf(ErrLimit, "more than %d rows", r.maxRows)
	case have > want && !blank(r.scan.cells[want:]):
		return r.Errorf(ErrMalformed, "%d cells under a header of %d; quote any cell that holds %q", have, want, r.separator)
	case have < want && !r.scan.ended && !r.ragged:
		return r.Errorf(ErrCutOff, "the last row has %d of %d cells and no line end", have, want)
	case have < want:
		r.ragged = true
	}
	return nil
}

// Line returns the line on which the current row begins.
func (r *Reader) Line() int { return r.line }

// Errorf returns an Error at the current row.
func (r *Reader) Errorf(cause Cause, format string, args ...any) error {
	return Errorf(r.line, cause, format, args...)
}

// Name returns the column's heading in this file, in lower case. The column must be present.
func (r *Reader) Name(column int) string { return r.header[r.positions[column]] }

// Text returns a cell as UTF-8, empty if the row or the file lacks it. Spaces count only inside
// quotes. The result is valid until Next.
func (r *Reader) Text(column int) []byte { return text.Valid(r.cell(r.positions[column])) }

// Word returns a cell as Text does, but without surrounding spaces even if they are quoted.
func (r *Reader) Word(column int) []byte { return trim(r.Text(column)) }

func (r *Reader) cell(position int) []byte {
	if position < 0 || position >= len(r.scan.cells) {
		return nil
	}
	return r.scan.cells[position]
}

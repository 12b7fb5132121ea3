package table

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
)

const usualSeparators = ",;\t|"

func (r *Reader) findHeader(columns []Column) error {
	separators := []byte(usualSeparators)
	required := missing(columns, nil)
	// The row that comes nearest to a header makes the most useful complaint.
	nearest, lacking := 1, required
	for titles := range MaxTitleRows + 1 {
		line, err := r.nextText()
		if errors.Is(err, io.EOF) && titles == 0 {
			return Errorf(1, ErrNoHeader, "the file is empty")
		}
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return err
		}
		if declared, ok := declaredSeparator(line); ok {
			separators = append([]byte{declared}, usualSeparators...)
		}
		size, breaks := r.scan.size, r.scan.breaks
		for _, separator := range separators {
			if r.scan.peek(separator) != nil {
				continue // a title need not be valid CSV
			}
			names := headings(r.scan.cells)
			absent := missing(columns, names)
			if len(absent) == 0 {
				r.line, r.separator, r.header = r.scan.line, separator, names
				r.scan.consume()
				return r.locate(columns)
			}
			if len(absent) < len(lacking) {
				nearest, lacking = r.scan.line, absent
			}
		}
		r.scan.size, r.scan.breaks = size, breaks
		r.scan.consume()
	}
	if len(lacking) < len(required) {
		return Errorf(nearest, ErrNoHeader, "the columns must include %s; this row lacks %s",
			strings.Join(required, ", "), strings.Join(lacking, ", "))
	}
	return Errorf(1, ErrNoHeader, "none of the first %d rows names the columns %s", MaxTitleRows+1, strings.Join(required, ", "))
}

// nextText skips blank lines and peeks at the next one.
func (r *Reader) nextText() ([]byte, error) {
	for range maxBlankRun {
		if err := r.scan.peek(wholeLine); err != nil {
			return nil, err
		}
		if line := r.scan.cells[0]; len(bytes.Trim(line, ",;\t \"")) > 0 {
			return line, nil
		}
		r.scan.consume()
	}
	return nil, Errorf(r.scan.line, ErrLimit, "more than %d blank rows follow each other", maxBlankRun)
}

// declaredSeparator reads Excel's "sep=;" line.
func declaredSeparator(line []byte) (byte, bool) {
	line = bytes.Trim(line, `"`)
	if len(line) == 5 && strings.EqualFold(string(line[:4]), "sep=") {
		return line[4], true
	}
	return 0, false
}

func headings(cells [][]byte) []string {
	names := make([]string, len(cells))
	for i, cell := range cells {
		names[i] = strings.ToLower(string(heading(cell)))
	}
	return names
}

// heading drops a leading #, since numpy.savetxt, among others, writes the header as a comment.
func heading(cell []byte) []byte { return trim(bytes.TrimPrefix(cell, []byte("#"))) }

func (c Column) position(names []string) int {
	for _, name := range c.Names {
		if at := slices.Index(names, name); at >= 0 {
			return at
		}
	}
	return -1
}

func missing(columns []Column, names []string) []string {
	var absent []string
	for _, column := range columns {
		if !column.Optional && column.position(names) < 0 {
			absent = append(absent, column.Names[0])
		}
	}
	return absent
}

func (r *Reader) locate(columns []Column) error {
	for _, column := range columns {
		at := column.position(r.header)
		if at >= 0 && slices.Contains(r.header[at+1:], r.header[at]) {
			return r.Errorf(ErrDuplicateColumn, "the header names %q twice", r.header[at])
		}
		r.positions = append(r.positions, at)
		if !column.Optional {
			r.leastWidth = max(r.leastWidth, at+1)
		}
	}
	return nil
}

package table

import "fmt"

// A number written as 1,024 without quotes falls into two cells. Mostly the row then has too many, and is refused.
// This file is about the rows that have room for them.

// splitNumber spots a split number where the surplus cell that it causes is empty, and so looks like a harmless
// trailing comma.
func (r *Reader) splitNumber(position int) bool {
	width := len(r.scan.cells)
	if width <= len(r.header) || width == r.firstWidth && r.rows > 1 || !r.mayBeSplit(position) {
		return false
	}
	// The first row has no precedent, so only a leading zero gives it away.
	return r.rows > 1 || r.cell(position + 1)[0] == '0'
}

// mayBeSplit reports whether a short cell is followed by a comma and exactly three digits.
func (r *Reader) mayBeSplit(position int) bool {
	if r.separator != ',' || len(r.cell(position)) > 3 || len(r.cell(position+1)) != 3 {
		return false
	}
	_, digits := plainDigits(r.cell(position + 1))
	return digits
}

// split is the evidence on whether a column's numbers were split.
type split struct {
	warning string // about the first row that looks so
	refuted bool   // by a number above 999 in one cell
}

func (r *Reader) noteSplit(column int, n int64) {
	s, position := &r.splits[column], r.positions[column]
	s.refuted = s.refuted || n > 999
	if s.refuted || s.warning != "" || !r.mayBeSplit(position) {
		return
	}
	// Small times are ordinary, and so is a size of three digits after them, unless it begins with a zero.
	if next := r.cell(position + 1); r.columns[column].IsSize || next[0] == '0' {
		s.warning = fmt.Sprintf("On line %d, %s is read as %d, but the next cell is %s and no value of the column exceeds 999: "+
			"thousands separators may have split the numbers. If so, remove those commas or quote the numbers.", r.line, r.Name(column), n, next)
	}
}

// Warnings returns a sentence for each column whose numbers seem to have been split at their thousands. Such rows can
// be valid, so they are read as they stand. Call it after the last row.
func (r *Reader) Warnings() []string {
	var warnings []string
	for _, s := range r.splits {
		if s.warning != "" && !s.refuted {
			warnings = append(warnings, s.warning)
		}
	}
	return warnings
}

package table

import (
	"bytes"
	"regexp"
	"strconv"
	"strings"
)

// Int returns a cell as a whole number that is not negative.
func (r *Reader) Int(column int) (int64, error) {
	n, err := r.parseInt(column)
	if err == nil {
		r.noteSplit(column, n)
	}
	return n, err
}

func (r *Reader) parseInt(column int) (int64, error) {
	cell := r.Word(column)
	if r.splitNumber(r.positions[column]) {
		return 0, r.Errorf(ErrAmbiguous, "%s %s may be the start of a number with unquoted commas, since the row has too many cells",
			r.Name(column), Excerpt(cell))
	}
	// pandas writes 4096.0 in any column that has gaps, so that form must be fast too.
	if n, ok := plainDigits(bytes.TrimSuffix(cell, []byte(".0"))); ok {
		return n, nil
	}
	if len(cell) == 0 {
		return 0, r.Errorf(ErrMissingValue, "%s is empty", r.Name(column))
	}
	n, cause := parseFormatted(string(cell), r.separator)
	if cause != "" {
		return 0, r.Errorf(cause, "%s %s %s", r.Name(column), Excerpt(cell), advice[cause])
	}
	return n, nil
}

var advice = map[Cause]string{
	ErrNotNumber:  "must be a whole number in plain digits",
	ErrNegative:   "must not be negative",
	ErrFractional: "must be a whole number",
	ErrRounded:    "is in scientific notation and may have lost digits; save the column with all its digits",
	ErrAmbiguous:  "may hold a decimal mark or a thousands separator; write plain digits",
	ErrLimit:      "does not fit in 63 bits",
}

func plainDigits(cell []byte) (int64, bool) {
	n, err := strconv.ParseUint(string(cell), 10, 63)
	return int64(n), err == nil
}

var (
	scientific = regexp.MustCompile(`^(\d+)(?:[.,](\d*))?[eE]([+-]?\d{1,3})$`)
	oneMark    = regexp.MustCompile(`^[1-9]\d{0,2}[.,]\d{3}$`)
	// Each form captures the whole part, then the decimals.
	numberForms = []*regexp.Regexp{
		regexp.MustCompile(`^(\d*)(?:[.,](\d*))?$`),
		regexp.MustCompile(`^([1-9]\d{0,2}(?:,\d{2,3})*,\d{3})(?:\.(\d*))?$`), // pairs as in India, too
		regexp.MustCompile(`^([1-9]\d{0,2}(?:\.\d{3})+)(?:,(\d*))?$`),
		regexp.MustCompile(`^([1-9]\d{0,2}(?:[ _'\x{2019}\x{a0}\x{202f}\x{2009}]\d{3})+)(?:[.,](\d*))?$`),
	}
)

// Scientific reports whether text looks like a number that a spreadsheet has shortened.
func Scientific(text []byte) bool { return scientific.Match(text) }

func parseFormatted(text string, separator byte) (int64, Cause) {
	const longest = 64 // patterns cost too much to try on a long cell
	if len(text) > longest {
		return 0, ErrNotNumber
	}
	for _, minus := range []string{"-", "\u2212"} {
		if magnitude, ok := strings.CutPrefix(text, minus); ok {
			if n, cause := parseMagnitude(magnitude, separator); cause == ErrNotNumber || cause == "" && n == 0 {
				return 0, cause
			}
			return 0, ErrNegative
		}
	}
	return parseMagnitude(strings.TrimPrefix(text, "+"), separator)
}

func parseMagnitude(text string, separator byte) (int64, Cause) {
	if parts := scientific.FindStringSubmatch(text); parts != nil {
		return parseScientific(parts[1], parts[2], parts[3])
	}
	if oneMark.MatchString(text) {
		// Locales with a decimal comma do not separate cells with commas.
		if separator != ',' || strings.Contains(text, ".") {
			return 0, ErrAmbiguous
		}
		text = strings.Replace(text, ",", "", 1)
	}
	for _, form := range numberForms {
		if parts := form.FindStringSubmatch(text); parts != nil && parts[1]+parts[2] != "" {
			return wholeNumber(strings.Map(keepDigit, parts[1]), parts[2])
		}
	}
	return 0, ErrNotNumber
}

// parseScientific accepts a number only if its digits reach the units, so that none can be lost.
func parseScientific(whole, decimals, exponent string) (int64, Cause) {
	shift, _ := strconv.Atoi(exponent) // three digits at most
	if shift > len(decimals) {
		return 0, ErrRounded
	}
	digits, point := whole+decimals, max(len(whole)+shift, 0)
	return wholeNumber(digits[:point], digits[point:])
}

func wholeNumber(digits, decimals string) (int64, Cause) {
	if strings.Trim(decimals, "0") != "" {
		return 0, ErrFractional
	}
	n, err := strconv.ParseInt("0"+digits, 10, 64)
	if err != nil {
		return 0, ErrLimit
	}
	return n, ""
}

func keepDigit(r rune) rune {
	if r < '0' || r > '9' {
		return -1
	}
	return r
}

package table

import (
	"strings"
	"unicode/utf8"
)

// AppendCell appends text as a cell of a comma-separated row, quoted if a reader would otherwise
// split or trim it.
func AppendCell(row []byte, text string) []byte {
	first, _ := utf8.DecodeRuneInString(text)
	last, _ := utf8.DecodeLastRuneInString(text)
	// Semicolons and tabs split cells in some spreadsheets.
	if !invisible(first) && !invisible(last) && !strings.ContainsAny(text, ",;\t\"\r\n") {
		return append(row, text...)
	}
	row = append(row, '"')
	row = append(row, strings.ReplaceAll(text, `"`, `""`)...)
	return append(row, '"')
}

// Escape puts an apostrophe before text that a spreadsheet would run as a formula. Empty text gets
// one too, which tells it from an absent cell, and so does text that Unescape would shorten.
func Escape(text string) string {
	if needsEscape(text) {
		return "'" + text
	}
	return text
}

// Unescape undoes Escape.
func Unescape(text string) string {
	if rest, ok := strings.CutPrefix(text, "'"); ok && needsEscape(rest) {
		return rest
	}
	return text
}

func needsEscape(text string) bool {
	text = strings.TrimLeft(text, "'")
	if text == "" || text[0] == '\t' || text[0] == '\r' || text[0] == '\n' {
		return true
	}
	text = strings.TrimLeftFunc(text, invisible)
	first, size := utf8.DecodeRuneInString(text)
	if first == '-' && len(text) > size && strings.Trim(text[size:], "0123456789") == "" {
		return false // a negative integer is no formula, and other tools match on such ids
	}
	return strings.ContainsRune("=+-@＝＋－＠", first)
}

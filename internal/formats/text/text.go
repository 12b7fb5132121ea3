// Package text turns the bytes of a file into UTF-8, for every reader of the project.
package text

import (
	"bufio"
	"io"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
	"golang.org/x/text/transform"
)

// NewReader decodes UTF-16 and UTF-32, and drops a leading byte-order mark. Other bytes pass unchanged.
func NewReader(r io.Reader) (io.Reader, error) {
	buffered := bufio.NewReader(r)
	head, err := buffered.Peek(4)
	if err != nil && err != io.EOF { // A failure that wraps io.EOF is not the end.
		return nil, err
	}
	// The first two characters of every format are ASCII, which shows UTF-16 that has no mark.
	unmarked := encoding.Nop
	switch {
	case len(head) < 4:
	case string(head) == "\xff\xfe\x00\x00", string(head) == "\x00\x00\xfe\xff":
		return utf32.UTF32(utf32.LittleEndian, utf32.UseBOM).NewDecoder().Reader(buffered), nil
	case head[0] != 0 && head[1] == 0 && head[3] == 0:
		unmarked = unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)
	case head[0] == 0 && head[1] != 0 && head[2] == 0:
		unmarked = unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)
	}
	return transform.NewReader(buffered, unicode.BOMOverride(unmarked.NewDecoder())), nil
}

// Valid returns a piece of a NewReader's text as it is or, if it is not UTF-8, read as Windows-1252. That is what
// Excel calls plain "CSV" in western locales, and nothing at the start of a file shows it.
func Valid(piece []byte) []byte {
	if !utf8.Valid(piece) {
		piece, _ = charmap.Windows1252.NewDecoder().Bytes(piece) // every byte has a character
	}
	return piece
}

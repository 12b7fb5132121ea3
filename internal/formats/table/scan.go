package table

import (
	"bytes"
	"errors"
	"io"
	"unicode"
)

const byteOrderMark = "\ufeff"

// scanner splits text into rows of cells. encoding/csv will not do: it takes no lone CR as a line
// end, rewrites CRLF inside quotes, refuses spaces after a quote and has no limit on a row.
type scanner struct {
	r     io.Reader
	store []byte
	rest  []byte // the part of store that is read but not consumed
	err   error  // what ended r, to be reported once rest runs out
	atEnd bool   // whether err is io.EOF
	line  int    // the line on which rest begins

	// The row that peek last found. Cells point into store or unquoted.
	cells    [][]byte
	unquoted []byte
	size     int  // bytes, with the line end
	breaks   int  // line ends, inside quotes too
	ended    bool // whether a line end follows it
}

type outcome uint8

const (
	whole outcome = iota
	needsMore
	openQuote
	strayQuote
)

// peek parses the next row without consuming it. It returns io.EOF if there is none.
func (s *scanner) peek(separator byte) error {
	for {
		if len(s.rest) == 0 && s.atEnd {
			return io.EOF
		}
		result := s.split(separator, s.atEnd)
		switch {
		case result == whole && s.size <= MaxLine:
			return nil
		case result == openQuote:
			return Errorf(s.line, ErrCutOff, "a quote opens here and the file ends before it closes")
		case result == strayQuote:
			return Errorf(s.line, ErrMalformed, `text follows a closing quote; inside quotes, write a quote as ""`)
		case len(s.rest) > MaxLine:
			return Errorf(s.line, ErrLimit, "the line is longer than %d MiB, or a quote in it is never closed", MaxLine>>20)
		case s.err != nil:
			failure := *readError(s.err)
			failure.Line = s.line
			return &failure
		}
		s.fill()
	}
}

// consume drops the row that peek found. Its cells stay valid until the next peek.
func (s *scanner) consume() {
	s.rest = s.rest[s.size:]
	s.line += s.breaks
}

// fill reads until the store is full, so that a reader of single bytes does not have every row
// parsed again for each of them.
func (s *scanner) fill() {
	if len(s.rest) >= len(s.store)/2 {
		s.store = make([]byte, max(2*len(s.store), 16<<10))
	}
	n := copy(s.store, s.rest)
	for n < len(s.store) && s.err == nil {
		var got int
		got, s.err = s.r.Read(s.store[n:])
		n += got
	}
	s.rest, s.atEnd = s.store[:n], errors.Is(s.err, io.EOF)
}

// wholeLine is the separator with which peek takes one line as one cell, quotes and all.
const wholeLine = '\n'

func (s *scanner) split(separator byte, final bool) outcome {
	text, at := s.rest, 0
	s.cells, s.unquoted, s.breaks = s.cells[:0], s.unquoted[:0], 0
	// A mark can begin any line: files get joined end to end.
	if bytes.HasPrefix(text, []byte(byteOrderMark)) {
		at = len(byteOrderMark)
	}
	for {
		for at < len(text) && text[at] != separator && (text[at] == ' ' || text[at] == '\t') {
			at++
		}
		quoted := at < len(text) && text[at] == '"' && separator != wholeLine
		if quoted {
			at = s.unquote(at + 1)
			if at < 0 && final {
				return openQuote
			} else if at < 0 {
				return needsMore
			}
		}
		start := at
		for at < len(text) && text[at] != separator && text[at] != '\n' && text[at] != '\r' {
			at++
		}
		if !final && (at == len(text) || at == len(text)-1 && text[at] == '\r') {
			return needsMore
		}
		if cell := trim(text[start:at]); !quoted {
			s.cells = append(s.cells, cell)
		} else if len(cell) > 0 {
			return strayQuote
		}
		if at == len(text) {
			s.size, s.ended = at, false
			return whole
		}
		if text[at] == '\n' || text[at] == '\r' {
			if text[at] == '\r' && at+1 < len(text) && text[at+1] == '\n' {
				at++
			}
			s.size, s.ended = at+1, true
			s.breaks++
			return whole
		}
		at++
	}
}

// unquote adds the quoted cell whose content begins at start. It returns the position after the
// closing quote, or -1 if rest holds none.
func (s *scanner) unquote(start int) int {
	text, first := s.rest, len(s.unquoted)
	for at := start; at < len(text); at++ {
		c := text[at]
		if c == '"' {
			at++
			if at == len(text) || text[at] != '"' {
				s.cells = append(s.cells, s.unquoted[first:])
				return at
			}
		} else if c == '\r' || c == '\n' && text[at-1] != '\r' {
			s.breaks++
		}
		s.unquoted = append(s.unquoted, c)
	}
	return -1
}

// trim looks at the ends first, since TrimFunc on every cell takes a fifth of a read's time.
func trim(cell []byte) []byte {
	if len(cell) == 0 || visibleASCII(cell[0]) && visibleASCII(cell[len(cell)-1]) {
		return cell
	}
	return bytes.TrimFunc(cell, invisible)
}

func visibleASCII(c byte) bool { return c > ' ' && c < 0x7f }

// Besides spaces: the zero-width characters that come along with pasted text, and DOS's end mark.
func invisible(r rune) bool {
	return unicode.IsSpace(r) || r == '\u200b' || r == '\ufeff' || r == '\x1a'
}

package wgsl

import (
	"strings"
	"unicode/utf8"
)

type kind uint8

const (
	operator kind = iota
	word
	number
	opener // ( [ { and the < of a template list
	closer
)

type token struct {
	text   string
	offset int
	kind   kind
	// match is the index of the other bracket, for an opener or closer.
	match int
}

func (t token) end() int { return t.offset + len(t.text) }

// span is the tokens from lo up to, but not including, hi.
type span struct{ lo, hi int }

func (s span) len() int { return s.hi - s.lo }

const (
	lineBreaks = "\n\v\f\r\u0085\u2028\u2029"
	blanks     = " \t\u200e\u200f" + lineBreaks
)

// No pair begins with '>', because that may close a template list, as in `array<vec2<f32>>=`.
var pairs = map[string]bool{"<<": true, "<=": true, "==": true, "!=": true, "&&": true, "||": true, "->": true}

func (r *reader) tokenize() error {
	for i, c := range r.source {
		if c == 0 || c == utf8.RuneError && !strings.HasPrefix(r.source[i:], "\ufffd") {
			return r.errorAtByte(i, "the source must be UTF-8 text without NUL bytes")
		}
	}
	for i := 0; i < len(r.source); {
		rest := r.source[i:]
		c, n := utf8.DecodeRuneInString(rest)
		switch {
		case strings.ContainsRune(blanks, c):
		case strings.HasPrefix(rest, "//"):
			n = strings.IndexAny(rest, lineBreaks)
			if n < 0 {
				n = len(rest)
			}
		case strings.HasPrefix(rest, "/*"):
			n = commentLength(rest)
			if n < 0 {
				return r.errorAtByte(i, "this comment never ends")
			}
		default:
			k := operator
			switch {
			case isDigit(rest[0]) || c == '.' && len(rest) > 1 && isDigit(rest[1]):
				k, n = number, numberLength(rest)
			case inWord(c):
				k = word
				n = strings.IndexFunc(rest, func(c rune) bool { return !inWord(c) })
				if n < 0 {
					n = len(rest)
				}
			case len(rest) > 1 && pairs[rest[:2]]:
				n = 2
			}
			r.tokens = append(r.tokens, token{text: rest[:n], offset: i, kind: k})
		}
		i += n
	}
	r.findTemplates()
	return r.matchBrackets()
}

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

// inWord admits all of Unicode but its blanks: which letters are legal is for the compiler to say.
func inWord(c rune) bool {
	if c >= utf8.RuneSelf {
		return !strings.ContainsRune(blanks, c)
	}
	return c == '_' || isDigit(byte(c)) || 'a' <= c|0x20 && c|0x20 <= 'z'
}

// commentLength measures the block comment that begins s, or returns -1 if it does not end.
func commentLength(s string) int {
	depth := 0
	for i := 0; i+1 < len(s); i++ {
		switch s[i : i+2] {
		case "/*":
			depth++
			i++
		case "*/":
			depth--
			i++
			if depth == 0 {
				return i + 1
			}
		}
	}
	return -1
}

func numberLength(s string) int {
	exponent := byte('e')
	if len(s) > 1 && s[0] == '0' && s[1]|0x20 == 'x' {
		exponent = 'p'
	}
	for i := 1; i < len(s); i++ {
		c := s[i]
		sign := (c == '+' || c == '-') && s[i-1]|0x20 == exponent
		if !sign && c != '.' && (c >= utf8.RuneSelf || !inWord(rune(c))) {
			return i
		}
	}
	return len(s)
}

// findTemplates tells angle brackets from comparisons: a '<' after a word opens a list if a '>' follows within the
// same expression.
func (r *reader) findTemplates() {
	type candidate struct{ index, depth int }
	var open []candidate
	depth := 0
	for i, t := range r.tokens {
		switch t.text {
		case "<":
			if i > 0 && r.tokens[i-1].kind == word {
				open = append(open, candidate{i, depth})
			}
		case ">":
			if n := len(open) - 1; n >= 0 && open[n].depth == depth {
				r.tokens[open[n].index].kind, r.tokens[i].kind = opener, closer
				open = open[:n]
			}
		case "(", "[":
			depth++
		case ")", "]", "&&", "||":
			for len(open) > 0 && open[len(open)-1].depth >= depth {
				open = open[:len(open)-1]
			}
			if len(t.text) == 1 {
				depth--
			}
		case ";", ":", "{", "}":
			open = open[:0]
		}
	}
}

var closerOf = map[string]string{"(": ")", "[": "]", "{": "}", "<": ">"}

func (r *reader) matchBrackets() error {
	var open []int
	for i := range r.tokens {
		t := &r.tokens[i]
		switch t.text {
		case "(", "[", "{":
			t.kind = opener
		case ")", "]", "}":
			t.kind = closer
		}
		switch t.kind {
		case opener:
			open = append(open, i)
			if len(open) > maxNesting {
				return r.errorAt(i, "brackets nest more than %d deep", maxNesting)
			}
		case closer:
			n := len(open) - 1
			if n < 0 || closerOf[r.text(open[n])] != t.text {
				return r.errorAt(i, "unexpected %q", t.text)
			}
			t.match, r.tokens[open[n]].match = open[n], i
			open = open[:n]
		}
	}
	if n := len(open) - 1; n >= 0 {
		return r.errorAt(open[n], "this %q is never closed", r.text(open[n]))
	}
	return nil
}

// at returns token i, or an empty one outside the source, so that looking around needs no checks.
func (r *reader) at(i int) token {
	if i < 0 || i >= len(r.tokens) {
		return token{offset: len(r.source)}
	}
	return r.tokens[i]
}

func (r *reader) text(i int) string { return r.at(i).text }

// next steps over token i and, if it is an opener, all that it encloses.
func (r *reader) next(i int) int {
	if t := r.at(i); t.kind == opener {
		return t.match + 1
	}
	return i + 1
}

// find returns the first token of s outside brackets that reads text, or s.hi.
func (r *reader) find(s span, text string) int {
	for i := s.lo; i < s.hi; i = r.next(i) {
		if r.text(i) == text {
			return i
		}
	}
	return s.hi
}

// list splits the inside of the bracket at i by commas. It is empty if i is no opener.
func (r *reader) list(i int) []span {
	t := r.at(i)
	if t.kind != opener {
		return nil
	}
	var items []span
	for lo := i + 1; lo < t.match; {
		hi := r.find(span{lo, t.match}, ",")
		items = append(items, span{lo, hi})
		lo = hi + 1
	}
	return items
}

// only returns the text of a span of one token, and "" for any other.
func (r *reader) only(s span) string {
	if s.len() != 1 {
		return ""
	}
	return r.text(s.lo)
}

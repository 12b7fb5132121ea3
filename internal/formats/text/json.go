package text

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"
)

// ErrTooLong is the error of ReadAll for text that passes its limit.
var ErrTooLong = errors.New("the text is too long")

// ReadAll returns all the text of r, if that is at most limit bytes of UTF-8.
func ReadAll(r io.Reader, limit int) ([]byte, error) {
	decoded, err := NewReader(r)
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(io.LimitReader(decoded, int64(limit)+1))
	if err == nil && len(data) > limit {
		return nil, ErrTooLong
	}
	return data, err
}

const curlyQuotes = "“”„‟‘’‚‛"

// ExplainJSON adds the line to an error that encoding/json found in data. That package reports one byte of an
// unexpected character as if it were the whole, so such a character is named here.
func ExplainJSON(data []byte, err error) error {
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		where := cmp.Or(wrong.Field[strings.LastIndexByte(wrong.Field, '.')+1:], "the file")
		return fmt.Errorf("line %d: unexpected %.60s in %s", lineAt(data, int(wrong.Offset)), wrong.Value, where)
	}
	syntax, ok := errors.AsType[*json.SyntaxError](err)
	if !ok {
		return err
	}
	at := max(int(syntax.Offset)-1, 0)
	line := lineAt(data, at)
	var found rune
	if strings.HasPrefix(syntax.Error(), "invalid character") {
		_, size := utf8.DecodeRune(data[at:])
		found, _ = utf8.DecodeRune(Valid(data[at : at+size]))
	}
	// A curly quote where a string should end is taken into it, and the error comes later on its line.
	before := Valid(data[bytes.LastIndexByte(data[:at], '\n')+1 : at])
	if i := bytes.IndexAny(before, curlyQuotes); i >= 0 {
		found, _ = utf8.DecodeRune(before[i:])
	}
	switch {
	case strings.ContainsRune(curlyQuotes, found):
		return fmt.Errorf(`line %d: %c is a curly quote, and JSON needs the straight "`, line, found)
	case found >= utf8.RuneSelf:
		return fmt.Errorf("line %d: invalid character %#U", line, found)
	case found == '/' || found == '#':
		return fmt.Errorf("line %d: %w; JSON has no comments", line, err)
	case bytes.HasSuffix(bytes.TrimSpace(data[:at]), []byte(",")) && (found == '}' || found == ']'):
		return fmt.Errorf("line %d: JSON allows no comma before %c", line, found)
	}
	return fmt.Errorf("line %d: %w", line, err)
}

func lineAt(data []byte, offset int) int { return 1 + bytes.Count(data[:offset], []byte("\n")) }

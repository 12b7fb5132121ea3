package text

import (
	"encoding/json"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

func TestEveryEncodingGivesTheSameTextUnderTheSameLimit(t *testing.T) {
	const want = "{\"é\": \"😀\"}\r\n"
	for _, e := range []encoding.Encoding{
		unicode.UTF8, unicode.UTF8BOM,
		unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), unicode.UTF16(unicode.BigEndian, unicode.UseBOM),
		unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM), unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM),
		utf32.UTF32(utf32.LittleEndian, utf32.UseBOM), utf32.UTF32(utf32.BigEndian, utf32.UseBOM),
	} {
		file, err := e.NewEncoder().String(want)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := ReadAll(iotest.OneByteReader(strings.NewReader(file)), len(want)); err != nil || string(got) != want {
			t.Errorf("%v: got %q, %v", e, got, err)
		}
		if _, err := ReadAll(strings.NewReader(file), len(want)-1); !errors.Is(err, ErrTooLong) {
			t.Errorf("%v, past the limit: got %v", e, err)
		}
	}
}

func TestAFailureAmongTheFirstBytesIsReported(t *testing.T) {
	if _, err := ReadAll(iotest.TimeoutReader(io.MultiReader(strings.NewReader("{"), strings.NewReader("}"))), 9); !errors.Is(err, iotest.ErrTimeout) {
		t.Errorf("got %v", err)
	}
}

func TestSyntaxErrorsNameTheLineAndTheCharacter(t *testing.T) {
	for data, want := range map[string]string{
		"{\n“a”: 1}":        "line 2: “ is a curly quote",
		"{\"a\":\n\n‘b’}":   "line 3: ‘ is a curly quote",
		"{\x93a\x94: 1}":    "line 1: “ is a curly quote",
		"{\"a”: \"b\"}":     "line 1: ” is a curly quote",
		"{\"a\": \"b”\n}":   "line 1: ” is a curly quote",
		"{\u00a0}":          "line 1: invalid character U+00A0",
		"{\n// note\n}":     "no comments",
		"{\"a\": [1,\n]}":   "line 2: JSON allows no comma before ]",
		"{\"a\": \"b\nc\"}": "line 1: invalid character '\\n'",
		"{\n\"a\": \"é":     "line 2: unexpected end",
		"":                  "line 1: unexpected end",
	} {
		err := ExplainJSON([]byte(data), json.Unmarshal([]byte(data), new(json.RawMessage)))
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", data, err, want)
		}
	}
}

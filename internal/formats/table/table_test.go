package table

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
	"pgregory.net/rapid"
)

var testColumns = []Column{{Names: []string{"name"}}, {Names: []string{"size", "bytes"}}, {Names: []string{"note"}, Optional: true}}

type row struct {
	Name string
	Size int64
}

func readRows(in io.Reader, maxBytes int64, maxRows int) ([]row, error) {
	source, err := Open(in, maxBytes)
	if err != nil {
		return nil, err
	}
	r, err := NewReader(source, testColumns)
	if err != nil {
		return nil, err
	}
	r.maxRows = maxRows
	var rows []row
	for r.Next() {
		size, err := r.Int(1)
		if err != nil {
			return nil, err
		}
		rows = append(rows, row{string(r.Text(0)), size})
	}
	return rows, r.Err()
}

func read(text string) ([]row, error) { return readRows(strings.NewReader(text), MaxBytes, MaxRows) }

func gzipped(text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = io.WriteString(w, text)
	_ = w.Close()
	return out.String()
}

func wantFault(t *testing.T, err error, cause Cause, line int) {
	t.Helper()
	if fault, ok := errors.AsType[*Error](err); !ok || !errors.Is(err, cause) || fault.Line != line {
		t.Errorf("got %v, want %q on line %d", err, cause, line)
	}
}

func TestOrdinaryVariantsGiveTheCleanResult(t *testing.T) {
	const clean = "name,size\né,4096\nb c,7\n"
	encoded := func(e encoding.Encoding) string {
		text, err := e.NewEncoder().String(clean)
		if err != nil {
			t.Fatal(err)
		}
		return text
	}
	for name, text := range map[string]string{
		"clean":                  clean,
		"gzip":                   gzipped(clean),
		"gzip twice":             gzipped(gzipped(clean)),
		"gzip in two parts":      gzipped(clean[:13]) + gzipped(clean[13:]),
		"CRLF":                   strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":                     strings.ReplaceAll(clean, "\n", "\r"),
		"CRCRLF":                 strings.ReplaceAll(clean, "\n", "\r\r\n"),
		"no last line end":       strings.TrimSuffix(clean, "\n"),
		"BOM and quote":          "\ufeff\"name\"" + clean[4:],
		"UTF-16LE":               encoded(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM)),
		"UTF-16BE":               encoded(unicode.UTF16(unicode.BigEndian, unicode.UseBOM)),
		"UTF-16LE, no BOM":       encoded(unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)),
		"UTF-16BE, no BOM":       encoded(unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)),
		"UTF-32":                 encoded(utf32.UTF32(utf32.BigEndian, utf32.UseBOM)),
		"Windows-1252":           encoded(charmap.Windows1252),
		"semicolons":             strings.ReplaceAll(clean, ",", ";"),
		"tabs":                   "x\tname\tsize\n\té\t4096\n\tb c\t7\n",
		"sep line":               "sep=:\n" + strings.ReplaceAll(clean, ",", ":"),
		"quotes and spaces":      " \"name\" , \"size\"\n \"é\" ,\" 4096 \"\n b c\u00a0, 7 \n",
		"case, order, extra":     "x,SIZE,x,Name\n\"1\n2\",4096,,é\n,7,,b c\n",
		"alias":                  "name,bytes\né,4096\nb c,7\n",
		"blank rows":             "\n,\nname,size\n\né,4096\n  \n,,,\nb c,7\n\n\x1a",
		"titles":                 "\"Sizes; by name, 5\" disks\n\nsize,1\n" + clean,
		"comments and fence":     "```csv\n# name,size\né,4096\n# next\nb c,7\n```\n",
		"comments with marks":    "name,size\n# a, b, c\né,4096\n # see, \"a\" and b\n# padded,\n# 5, \"open\nb c,7\n",
		"Markdown table":         "| name | size |\n|:---|---:|\n| é | 4096 |\n| b c | 7 |\n",
		"commented header again": "# name,size,\né,4096\n# name,size\nname,size,,\nb c,7\n",
		"header again":           "name,size\né,4096\n\ufeffname,size\nb c,7\n",
		"trailing commas":        "name,size\né,4096,\nb c,7,\n",
		"short rows":             "name,size,note\né,4096\nb c,7",
	} {
		t.Run(name, func(t *testing.T) {
			for _, in := range []io.Reader{strings.NewReader(text), iotest.OneByteReader(strings.NewReader(text))} {
				got, err := readRows(in, MaxBytes, MaxRows)
				if diff := cmp.Diff([]row{{"é", 4096}, {"b c", 7}}, got); err != nil || diff != "" {
					t.Errorf("error %v, rows:\n%s", err, diff)
				}
			}
		})
	}
}

func TestARowWhoseNameBeginsWithAHashIsData(t *testing.T) {
	got, err := read("name,size,note\n#1,1,x\n#2,2\n#3,3,,\n#4,4,\"x\ny\"\n")
	if diff := cmp.Diff([]row{{"#1", 1}, {"#2", 2}, {"#3", 3}, {"#4", 4}}, got); err != nil || diff != "" {
		t.Errorf("error %v, rows:\n%s", err, diff)
	}
}

func TestFaultsCarryTheirLineAndCause(t *testing.T) {
	zipped := gzipped("name,size\na,1\n")
	for name, c := range map[string]struct {
		text  string
		cause Cause
		line  int
	}{
		"empty":                {"", ErrNoHeader, 1},
		"no header":            {"a,1\nb,2\n", ErrNoHeader, 1},
		"missing column":       {"title\nname,weight\n", ErrNoHeader, 2},
		"too many titles":      {strings.Repeat("t\n", MaxTitleRows+1) + "name,size\n", ErrNoHeader, 1},
		"duplicate column":     {"\nname,size,Size\n", ErrDuplicateColumn, 2},
		"open quote":           {"name,size\na,1\n\"b,2\nc,3\n", ErrCutOff, 3},
		"stray quote":          {"name,size\n\"a\"b,1\n", ErrMalformed, 2},
		"cut in the last row":  {"name,size,note\na,1,\nb,40", ErrCutOff, 3},
		"cut gzip":             {zipped[:len(zipped)-4], ErrCutOff, 3},
		"damaged gzip":         {zipped[:len(zipped)-8] + "12345678", ErrUnreadable, 3},
		"surplus cell":         {"name,size\na,1,024\n", ErrMalformed, 2},
		"hidden surplus cell":  {"name,size,note\na,1,\nb,1,500,\n", ErrAmbiguous, 3},
		"after quoted breaks":  {"name,size\r\n\"a\r\nb\nc\",1\r\nd,x\r\n", ErrNotNumber, 5},
		"long line":            {"name,size\n" + strings.Repeat("a", MaxLine) + ",1\n", ErrLimit, 2},
		"long line, no header": {strings.Repeat("a", 2*MaxLine), ErrLimit, 1},
		"gzip thrice":          {gzipped(gzipped(zipped)), ErrLimit, 0},
		"bzip2, fast":          {"BZh1...", ErrUnsupported, 0},
		"tar":                  {gzipped(strings.Repeat("\x00", 257) + "ustar\x00"), ErrUnsupported, 0},
		"after a comment":      {"name,size\n# a, \"b\nc,x\n\"d\",1\n", ErrNotNumber, 3},
		"workbook":             {"PK\x03\x04...", ErrUnsupported, 0},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := read(c.text)
			wantFault(t, err, c.cause, c.line)
		})
	}
}

func TestFormattedNumbersReadExactlyOrNotAtAll(t *testing.T) {
	for text, want := range map[string]int64{
		"+5": 5, "007": 7, "-0": 0, "4096.0": 4096, "4096,000": 4096, "1,048,576": 1 << 20, "1.048.576,00": 1 << 20,
		"1\u00a0024": 1024, "1'024": 1024, "1_024": 1024, "10,48,576": 1 << 20, "9.95328E+05": 995328,
		"4.096000e+03": 4096, "9223372036854775807": 1<<63 - 1,
	} {
		if got, err := read("name;size\na;" + text); err != nil || got[0].Size != want {
			t.Errorf("%s: got %v, %v; want %d", text, got, err, want)
		}
	}
	for text, cause := range map[string]Cause{
		"": ErrMissingValue, "-1": ErrNegative, "\u22121,5": ErrNegative, "1.5": ErrFractional, "0,125": ErrFractional,
		"5e-9": ErrFractional, "1.2E+09": ErrRounded, "1,23457E+09": ErrRounded, "1e3": ErrRounded, "4.096": ErrAmbiguous,
		"4,096": ErrAmbiguous, "4 KiB": ErrNotNumber, "NaN": ErrNotNumber, "0x10": ErrNotNumber, "-": ErrNotNumber,
		".": ErrNotNumber, "1,2,3": ErrNotNumber, "9223372036854775808": ErrLimit,
	} {
		t.Run(text, func(t *testing.T) {
			_, err := read("name;size\na;" + text)
			wantFault(t, err, cause, 2)
		})
	}
	if got, err := read("name,size\na,\"4,096\""); err != nil || got[0].Size != 4096 {
		t.Errorf("a comma among commas: got %v, %v", got, err)
	}
}

type endless struct {
	text string
	at   int
}

func (e *endless) Read(p []byte) (int, error) {
	for i := range p {
		p[i] = e.text[e.at%len(e.text)]
		e.at++
	}
	return len(p), nil
}

func TestEndlessInputIsRefused(t *testing.T) {
	for name, c := range map[string]struct{ head, body, want string }{
		"rows":               {"name,size\n", "a,1\n", "more than 1000 rows"},
		"blank rows":         {"name,size\n", "\n", "blank rows"},
		"blank above header": {"", "\n", "blank rows"},
		"one line":           {"name,size\n", "a", "longer than 1 MiB"},
		"one quote":          {"name,size\n\"", "\n", "longer than 1 MiB"},
	} {
		_, err := readRows(io.MultiReader(strings.NewReader(c.head), &endless{text: c.body}), MaxBytes, 1000)
		if !errors.Is(err, ErrLimit) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}

func TestTheSizeLimitCountsExpandedBytes(t *testing.T) {
	bomb := gzipped("name,size\n" + strings.Repeat("a,1\n", 1<<19))
	if _, err := readRows(strings.NewReader(bomb), 1<<20, MaxRows); !errors.Is(err, ErrLimit) {
		t.Errorf("got %v", err)
	}
}

func TestAReadersOwnErrorIsKept(t *testing.T) {
	_, err := readRows(io.MultiReader(strings.NewReader("name,size\na,1\n"), iotest.ErrReader(io.ErrClosedPipe)), MaxBytes, MaxRows)
	wantFault(t, err, ErrUnreadable, 3)
	if !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("%v does not wrap the reader's error", err)
	}
}

func TestAFailureThatWrapsEOFIsNotTheEnd(t *testing.T) {
	broken := iotest.ErrReader(fmt.Errorf("connection lost: %w", io.EOF))
	_, err := readRows(io.MultiReader(strings.NewReader("name,size\na,1\n"), broken), MaxBytes, MaxRows)
	wantFault(t, err, ErrCutOff, 3)
}

func TestRowsSurviveEveryPlaceThatARefillCanCutThem(t *testing.T) {
	const body = "\"a\"\"\r\n\" , 12\r\n"
	for shift := range len(body) {
		text := "name,size" + strings.Repeat(" ", shift) + "\r\n" + strings.Repeat(body, 2000)
		rows, err := read(text)
		if err != nil || len(rows) != 2000 {
			t.Fatalf("%d rows, %v", len(rows), err)
		}
		for _, got := range rows {
			if got != (row{"a\"\r\n", 12}) {
				t.Fatalf("got %+v", got)
			}
		}
		_, err = read(text + "b,x\r\n")
		wantFault(t, err, ErrNotNumber, 4002)
	}
}

func TestWrittenCellsReadBackExactly(t *testing.T) {
	awkward := rapid.StringOf(rapid.RuneFrom([]rune("'\"=+-@,;#1a \t\r\n\x00\u00a0\ufeff\u200b")))
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.OneOf(awkward, rapid.String()).Draw(t, "text")
		rows, err := read(fmt.Sprintf("name,size\n%s,1\n", AppendCell(nil, Escape(text))))
		if err != nil || len(rows) != 1 || Unescape(rows[0].Name) != text {
			t.Fatalf("got %+v, %v", rows, err)
		}
	})
}

func TestOnlyFormulasAreEscaped(t *testing.T) {
	for text, want := range map[string]string{
		"=1+1": "'=1+1", "+a": "'+a", "-1+1": "'-1+1", "@x": "'@x", "\u00a0=x": "'\u00a0=x", "\tx": "'\tx", "'=x": "''=x",
		"a=b": "a=b", "-12": "-12", "'tis": "'tis",
	} {
		if got := Escape(text); got != want {
			t.Errorf("Escape(%q) = %q, want %q", text, got, want)
		}
	}
}

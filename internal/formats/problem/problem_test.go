package problem

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/tarn/tarn/internal/formats/table"
)

var accepted = map[string]string{
	"clean":                 "id,lower,upper,size\nb1,0,3,4\n02,3,9,4096\n",
	"from a spreadsheet":    "\ufeffPlan\r\n\r\nSize;ID;Upper;Lower;\r\n4;b1;3;0;\r\n4096,0;\"02\";9;3;\r\n;;;;\r\n",
	"older, inclusive ends": "buffer_id,start,end,size\nb1,0,2,4\n02,3,8,4096\n",
	"trivial constraints":   "id,lower,upper,size,alignment,gaps,offset,hint\nb1,0,3,4,1,,,8\n02,3,9,4096,,,,\n",
}

func TestVariantsOfAProblemGiveTheSameBuffers(t *testing.T) {
	for name, text := range accepted {
		got, err := Read(strings.NewReader(text), 1000)
		if diff := cmp.Diff([]Buffer{{"b1", 0, 3, 4}, {"02", 3, 9, 4096}}, got.Buffers); err != nil || diff != "" {
			t.Errorf("%s: error %v, buffers:\n%s", name, err, diff)
		}
	}
}

func TestWrongProblemsAreRefusedWithLineAndCause(t *testing.T) {
	for _, c := range []struct {
		row   string
		cause table.Cause
		names string
	}{
		{"a,1,2,3,,,", table.ErrDuplicateID, "line 2"},
		{",1,2,3,,,", table.ErrMissingValue, "id"},
		{"b,5,2,3,,,", table.ErrMalformed, "upper 2"},
		{"b,-1,2,3,,,", table.ErrNegative, "lower"},
		{"b,1,2,1.2E+09,,,", table.ErrRounded, "size"},
		{"b,1,2,2305843009213693952,,,", table.ErrLimit, "add up"},
		{"Total,0,1,8,,,", table.ErrMalformed, "totals"},
		{"b,1,2,3,64,,", table.ErrUnsupported, "alignment"},
		{"b,1,9,3,,2-4,", table.ErrUnsupported, "gaps"},
		{"b,1,2,3,,,0", table.ErrUnsupported, "offset"},
	} {
		_, err := Read(strings.NewReader("id,lower,upper,size,alignment,gaps,offset\na,0,1,8,,,\n"+c.row+"\n"), 1000)
		fault, ok := errors.AsType[*table.Error](err)
		if !ok || fault.Cause != c.cause || fault.Line != 3 || !strings.Contains(fault.Detail, c.names) {
			t.Errorf("%s: got %v, want %q on line 3, naming %q", c.row, err, c.cause, c.names)
		}
	}
}

func TestNumbersThatSeemSplitGiveAWarning(t *testing.T) {
	for rows, want := range map[string]string{
		"b1,0,3,1,024\n":               "line 2, size is read as 1",
		"b1,0,1,024,8\n":               "line 2, upper is read as 1",
		"b1,0,300,512,x\n":             "",
		"b1,0,3,1,024\nb2,0,3,4096,\n": "",
	} {
		got, err := Read(strings.NewReader("id,lower,upper,size,note\n"+rows), 1000)
		if err != nil || len(got.Warnings) != min(len(want), 1) || !strings.Contains(strings.Join(got.Warnings, ""), want) {
			t.Errorf("%q: got %q, %v; want %q", rows, got.Warnings, err, want)
		}
	}
}

func TestBuffersAreRefusedAsTheyPassTheLimit(t *testing.T) {
	if _, err := Read(strings.NewReader(accepted["clean"]), 2); err != nil {
		t.Error(err)
	}
	_, err := Read(strings.NewReader(accepted["clean"]+"nonsense\n"), 1)
	if fault, ok := errors.AsType[*table.Error](err); !ok || fault.Cause != table.ErrLimit || fault.Line != 3 {
		t.Errorf("got %v", err)
	}
}

func TestWritePrintsOffsetsAndKeepsIDsText(t *testing.T) {
	var out strings.Builder
	err := Write(&out, []Buffer{{"0", 0, 3, 4}, {"a,b", 1, 2, 8}, {"=x", 2, 3, 1}}, []int64{8, 0, 0})
	if want := "id,lower,upper,size,offset\n0,0,3,4,8\n\"a,b\",1,2,8,0\n'=x,2,3,1,0\n"; err != nil || out.String() != want {
		t.Errorf("got %q, %v; want %q", out.String(), err, want)
	}
}

func TestWriteReportsFailure(t *testing.T) {
	if err := Write(io.Discard, make([]Buffer, 2), []int64{0}); err == nil {
		t.Error("too few offsets were accepted")
	}
	r, w := io.Pipe()
	_ = r.Close()
	if err := Write(w, nil, nil); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("got %v", err)
	}
}

func FuzzRead(f *testing.F) {
	for _, text := range accepted {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		problem, err := Read(bytes.NewReader(data), 1000)
		buffers := problem.Buffers
		if err != nil {
			if _, ok := errors.AsType[*table.Error](err); !ok {
				t.Fatalf("untyped error %v", err)
			}
			return
		}
		for _, b := range buffers {
			if b.ID == "" || b.Lower < 0 || b.Upper < b.Lower || b.Size < 0 {
				t.Fatalf("invalid buffer %+v", b)
			}
		}
		var out strings.Builder
		if err := Write(&out, buffers, make([]int64, len(buffers))); err != nil {
			t.Fatal(err)
		}
		again, err := Read(strings.NewReader(strings.Replace(out.String(), "offset", "unused", 1)), 1000)
		if diff := cmp.Diff(buffers, again.Buffers); err != nil || diff != "" {
			t.Fatalf("written and read again: error %v, buffers:\n%s", err, diff)
		}
	})
}

package trace

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/tarn/tarn/internal/formats/table"
)

func readText(text string) (*Trace, error) { return Read(strings.NewReader(text), Options{}) }

func mustRead(t *testing.T, path string, device int) *Trace {
	t.Helper()
	trace, err := Read(bytes.NewReader(contents(t, path)), Options{Device: device})
	if err != nil {
		t.Fatal(err)
	}
	checkValid(t, trace)
	return trace
}

func contents(t testing.TB, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// checkValid checks what Trace promises, and returns the bytes live at the end.
func checkValid(t *testing.T, trace *Trace) (live int64) {
	t.Helper()
	var peak int64
	var made int32
	ids := map[string]int32{}
	for i, e := range trace.Events {
		if e.Kind == KindStep {
			continue
		}
		a := trace.Allocs[e.Index]
		holder, held := ids[a.ID]
		if e.Kind == KindFree {
			if !held || holder != e.Index {
				t.Fatalf("event %d frees %+v, which is not live", i, a)
			}
			delete(ids, a.ID)
			live -= a.Bytes
			continue
		}
		if held || e.Index != made || a.Bytes < 0 || int(a.Stream) >= len(trace.Streams) {
			t.Fatalf("event %d wrongly allocates %+v", i, a)
		}
		ids[a.ID] = e.Index
		made++
		live += a.Bytes
		peak = max(peak, live)
	}
	if peak != trace.PeakLive || peak > MaxLive || int(made) != len(trace.Allocs) {
		t.Fatalf("the events give peak %d and %d allocations; the trace says %d and %d", peak, made, trace.PeakLive, len(trace.Allocs))
	}
	return live
}

const sample = `op,id,bytes,stream,label
alloc,7,100,,weights
STEP
alloc,07,50,decode,"a, b"
free,7,,,
#alloc,9,1,0,
alloc,7,0,0,
`

func TestIDsAreTextAndMayRecurAfterTheirFree(t *testing.T) {
	got, err := readText(sample)
	want := &Trace{
		Events:   []Event{{KindAlloc, 0}, {KindStep, -1}, {KindAlloc, 1}, {KindFree, 0}, {KindAlloc, 2}},
		Allocs:   []Alloc{{"7", 100, 0, "weights"}, {"07", 50, 1, "a, b"}, {"7", 0, 0, ""}},
		Streams:  []string{"0", "decode"},
		PeakLive: 150,
	}
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Errorf("error %v, trace:\n%s", err, diff)
	}
}

func TestTheStreamColumnIsOptional(t *testing.T) {
	got, err := readText("op,id,bytes\nalloc,a,1\n")
	if err != nil || !cmp.Equal(got.Streams, []string{"0"}) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestRecordedTracesMatchPyTorchsCounters(t *testing.T) {
	for name, want := range map[string][3]int64{
		"bert-serve-4streams":  {24804, 1642806784, 5}, // the weights have a stream of their own
		"mixed-serve-8streams": {20988, 2439829432, 9},
		"llama-decode":         {52074, 3283469585, 1},
	} {
		trace := mustRead(t, "../../../bench/traces/"+name+".csv.gz", 0)
		if got := [3]int64{int64(len(trace.Allocs)), trace.PeakLive, int64(len(trace.Streams))}; got != want {
			t.Errorf("%s: allocations, peak and streams are %v, want %v", name, got, want)
		}
	}
}

func TestWrongTracesAreRefusedWithLineAndCause(t *testing.T) {
	for _, c := range []struct {
		row   string
		cause table.Cause
		names string
	}{
		{"alloc,1,8,0", table.ErrDuplicateID, "line 2"},
		{"free,2,,", table.ErrFreeOfNothing, "already freed"},
		{"free,3,,", table.ErrFreeOfNothing, "never allocated"},
		{"free,1.4E+14,,", table.ErrFreeOfNothing, "spreadsheet"},
		{"free,,,", table.ErrMissingValue, "id"},
		{"alloc,,8,0", table.ErrMissingValue, "id"},
		{"alloc,3,,0", table.ErrMissingValue, "bytes"},
		{",3,8,0", table.ErrMissingValue, "op"},
		{"realloc,3,8,0", table.ErrMalformed, "realloc"},
		{"alloc,3,-8,0", table.ErrNegative, "-8"},
		{"alloc,3,1.2E+09,0", table.ErrRounded, "1.2E+09"},
		{"alloc,3,9223372036854775807,0", table.ErrLimit, "1 PiB"},
		{"alloc,3,40", table.ErrCutOff, "3 of 4"},
	} {
		_, err := readText("op,id,bytes,stream\nalloc,1,8,0\nalloc,2,8,0\nfree,2,,\n" + c.row)
		fault, ok := errors.AsType[*table.Error](err)
		if !ok || fault.Cause != c.cause || fault.Line != 5 || !strings.Contains(fault.Detail, c.names) {
			t.Errorf("%s: got %v, want %q on line 5, naming %q", c.row, err, c.cause, c.names)
		}
	}
}

func TestNumbersThatSeemSplitGiveAWarning(t *testing.T) {
	for rows, want := range map[string]string{
		"alloc,1,8,0,\nalloc,2,1,048,576\nalloc,3,2,097,152\n": "line 3, bytes is read as 1, but the next cell is 048",
		"alloc,1,512,000,0\n":               "line 2, bytes is read as 512",
		"alloc,1,8,100,\nalloc,2,1000,0,\n": "",
		"alloc,1,1000,0,\nalloc,2,8,100,\n": "",
		"alloc,1,8,10,\nalloc,2,8,1000,\n":  "",
		"alloc,1,8,abc,\nfree,1,8,100,\n":   "",
	} {
		text := "op,id,bytes,stream,label\n" + rows
		got, err := readText(text)
		if err != nil {
			t.Fatal(err)
		}
		if len(got.Warnings) != min(len(want), 1) || !strings.Contains(strings.Join(got.Warnings, ""), want) || !cmp.Equal(got.Notes, got.Warnings) {
			t.Errorf("%q: warnings %q and notes %q, want %q", rows, got.Warnings, got.Notes, want)
		}
		if got, err := readText(strings.ReplaceAll(text, ",", ";")); err != nil || got.Warnings != nil {
			t.Errorf("%q with semicolons: got %+v, %v", rows, got, err)
		}
	}
}

func TestAllocationsAreRefusedAsTheyPassTheCallersLimit(t *testing.T) {
	if _, err := Read(strings.NewReader(sample), Options{MaxAllocs: 3}); err != nil {
		t.Error(err)
	}
	_, err := Read(strings.NewReader(sample+"nonsense\n"), Options{MaxAllocs: 2})
	if fault, ok := errors.AsType[*table.Error](err); !ok || fault.Cause != table.ErrLimit || fault.Line != 7 {
		t.Errorf("got %v", err)
	}
}

func TestTooManyStreamsAreRefused(t *testing.T) {
	var out bytes.Buffer
	w := NewWriter(&out)
	for i := range MaxStreams + 1 {
		w.Alloc(uint64(i), 1, fmt.Sprint(i), "")
	}
	if err := w.Flush(); err != nil {
		t.Fatal(err)
	}
	_, err := Read(&out, Options{})
	if fault, ok := errors.AsType[*table.Error](err); !ok || fault.Cause != table.ErrLimit || fault.Line != MaxStreams+2 {
		t.Errorf("got %v", err)
	}
}

func TestRecordedTextReadsBackExactlyAndIsNoFormula(t *testing.T) {
	texts := []string{"", "a,b", `"q"`, "x\r\ny\n", "  lead", "tail ", "=cmd()", "+1", "-a", "@b", "'=c", "a;=b", "日本語", "#"}
	var out bytes.Buffer
	w := NewWriter(&out)
	for i, text := range texts {
		w.Step()
		w.Alloc(uint64(i), 8, text, text)
		w.Free(uint64(i))
	}
	if err := w.Flush(); err != nil {
		t.Fatal(err)
	}
	trace, err := readText(out.String())
	if err != nil || len(trace.Events) != 3*len(texts) {
		t.Fatalf("got %+v, %v", trace, err)
	}
	for i, a := range trace.Allocs {
		if a.Label != texts[i] || trace.Streams[a.Stream] != texts[i] {
			t.Errorf("%q came back as label %q and stream %q", texts[i], a.Label, trace.Streams[a.Stream])
		}
	}
	rows, err := csv.NewReader(&out).ReadAll()
	if err != nil {
		t.Fatalf("a strict reader refuses the trace: %v", err)
	}
	for _, row := range rows {
		for _, cell := range row {
			if strings.IndexAny(cell, "=+-@\t\r") == 0 {
				t.Errorf("a spreadsheet would run %q", cell)
			}
		}
	}
}

func TestOverlongOrInvalidTextStillGivesAReadableTrace(t *testing.T) {
	var out bytes.Buffer
	w := NewWriter(&out)
	w.Alloc(1, 1, "a\xffb", "x"+strings.Repeat("é", table.MaxLine))
	if err := w.Flush(); err != nil {
		t.Fatal(err)
	}
	trace, err := Read(&out, Options{})
	if err != nil || trace.Streams[0] != "a\ufffdb" || trace.Allocs[0].Label != "x"+strings.Repeat("é", MaxText/2-1) {
		t.Errorf("the text was not repaired; error %v", err)
	}
}

func TestAnUnflushedTraceEndsOnAWholeRow(t *testing.T) {
	var out bytes.Buffer
	w := NewWriter(&out)
	for i := range 10_000 {
		w.Alloc(uint64(i), 4096, "main", "label")
	}
	if !strings.HasSuffix(out.String(), ",4096,main,label\n") {
		t.Errorf("the %d bytes written so far end inside a row", out.Len())
	}
}

func TestFlushReportsAnEarlierFailedWrite(t *testing.T) {
	r, pipe := io.Pipe()
	_ = r.Close()
	w := NewWriter(pipe)
	for range 100_000 {
		w.Step()
	}
	if err := w.Flush(); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("got %v", err)
	}
}

func TestRecordingAllocatesNothing(t *testing.T) {
	w := NewWriter(io.Discard)
	if n := testing.AllocsPerRun(100, func() { w.Alloc(1, 4096, "main", "kv cache"); w.Free(1) }); n != 0 {
		t.Errorf("%v heap allocations a pair", n)
	}
}

func fuzzRead(t *testing.T, data []byte) {
	trace, err := Read(bytes.NewReader(data), Options{Device: BusiestDevice})
	if err == nil {
		checkValid(t, trace)
	} else if _, ok := errors.AsType[*table.Error](err); !ok {
		t.Fatalf("untyped error %v", err)
	}
}

func FuzzCSV(f *testing.F) {
	f.Add([]byte(sample))
	f.Add([]byte("\ufeffsep=;\r\nTitle\r\nID;Op;Bytes\r\n\"a\"\"\";alloc;1.048.576,0\r\nb;alloc;1,024E+03\r\n"))
	f.Add([]byte("\xff\xfeo\x00p\x00\t\x00i\x00d\x00\t\x00s\x00i\x00z\x00e\x00\n\x00"))
	f.Fuzz(fuzzRead)
}

// Time and bytes for each event should be the same at both sizes.
func BenchmarkRead(b *testing.B) {
	for _, events := range []int{200_000, 2_000_000} {
		var text bytes.Buffer
		w := NewWriter(&text)
		for i := range uint64(events / 2) {
			w.Alloc(i, int64(i%977)*4096, "main", "activations")
			if i >= 1000 {
				w.Free(i - 1000)
			}
		}
		if err := w.Flush(); err != nil {
			b.Fatal(err)
		}
		b.Run(fmt.Sprint(events), func(b *testing.B) {
			b.SetBytes(int64(text.Len()))
			b.ReportAllocs()
			for b.Loop() {
				if _, err := Read(bytes.NewReader(text.Bytes()), Options{}); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

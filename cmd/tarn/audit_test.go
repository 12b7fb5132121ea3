package main

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/csv"
	"errors"
	"fmt"
	"github.com/tarn/tarn/internal/testing/gputest"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// The audit in this file reads traces and logs by itself, and shares no code with what it checks.

type audited struct {
	Allocs         int64 `json:"allocs"`
	PeakLive       int64 `json:"peak_live"`
	PeakReserved   int64 `json:"peak_reserved"`
	BuffersCreated int64 `json:"buffers_created"`
	BytesCreated   int64 `json:"bytes_created"`
	BytesMoved     int64 `json:"bytes_moved"`
	PlanFallbacks  int64 `json:"plan_fallbacks"`
}

type extent struct {
	buffer     string
	start, end int64
}

type auditedBuffer struct {
	size      int64
	taken     []extent // by start
	destroyed bool
}

type auditor struct {
	audited
	trace          [][]string // op, id, bytes and more; what is left of it
	buffers        map[string]*auditedBuffer
	places         map[string]extent // with no buffer while an allocation is in host memory
	live, reserved int64
}

// auditLog checks a log against the rows of its trace, and returns the figures that it implies.
func auditLog(trace [][]string, log io.Reader) (audited, error) {
	a := auditor{trace: trace[1:], buffers: map[string]*auditedBuffer{}, places: map[string]extent{}}
	rows := csv.NewReader(log)
	rows.ReuseRecord = true
	if header, err := rows.Read(); err != nil || strings.Join(header, ",") != "op,id,buffer,offset,bytes" {
		return audited{}, errors.New("wrong header")
	}
	for line := 2; ; line++ {
		row, err := rows.Read()
		if errors.Is(err, io.EOF) {
			break
		}
		if err == nil {
			err = a.apply(row[0], row[1], row[2], row[3], row[4])
		}
		if err != nil {
			return audited{}, fmt.Errorf("line %d, %q: %w", line, row, err)
		}
	}
	if len(a.trace) > 0 {
		return audited{}, fmt.Errorf("%d events are missing", len(a.trace))
	}
	return a.audited, nil
}

func (a *auditor) apply(op, id, buffer, offset, sizeText string) error {
	if op == "alloc" || op == "free" || op == "step" {
		if len(a.trace) == 0 || a.trace[0][0] != op || a.trace[0][1] != id || op == "alloc" && a.trace[0][2] != sizeText {
			return errors.New("not the trace's next event")
		}
		a.trace = a.trace[1:]
	}
	size, _ := strconv.ParseInt(sizeText, 10, 64) // 0 where the cell is empty
	old, isLive := a.places[id]
	switch b := a.buffers[buffer]; op {
	case "create":
		if b != nil {
			return errors.New("buffer number reused")
		}
		a.buffers[buffer] = &auditedBuffer{size: size}
		a.BuffersCreated, a.BytesCreated, a.reserved = a.BuffersCreated+1, a.BytesCreated+size, a.reserved+size
		a.PeakReserved = max(a.PeakReserved, a.reserved)
	case "destroy":
		if b == nil || b.destroyed || len(b.taken) > 0 {
			return errors.New("buffer is unknown or in use")
		}
		b.destroyed, a.reserved = true, a.reserved-b.size
	case "alloc":
		a.Allocs, a.live = a.Allocs+1, a.live+size
		a.PeakLive = max(a.PeakLive, a.live)
		return a.occupy(id, buffer, offset, size)
	case "spill":
		if old.buffer == "" || size != old.end-old.start || buffer+offset != "" {
			return errors.New("not resident at that size")
		}
		a.vacate(old)
		a.places[id] = extent{end: size}
	case "move", "restore":
		if !isLive || size != old.end-old.start {
			return errors.New("not live at that size")
		}
		if (old.buffer == "") != (op == "restore") {
			return errors.New("comes from the wrong memory")
		}
		a.BytesMoved += size
		defer a.vacate(old) // both places are in use during the copy
		return a.occupy(id, buffer, offset, size)
	case "free":
		a.live -= old.end - old.start
		a.vacate(old)
		delete(a.places, id)
	case "step":
	default:
		return errors.New("unknown op")
	}
	return nil
}

func byStart(a, b extent) int { return cmp.Compare(a.start, b.start) }

func (a *auditor) occupy(id, buffer, offset string, size int64) error {
	if size == 0 {
		a.places[id] = (extent{})
		if buffer != "" || offset != "" {
			return errors.New("a place for no bytes")
		}
		return nil
	}
	start, err := strconv.ParseInt(offset, 10, 64)
	b, e := a.buffers[buffer], extent{buffer, start, start + size}
	switch {
	case b == nil || b.destroyed:
		return errors.New("no such buffer")
	case err != nil || start < 0 || start%256 != 0:
		return errors.New("misaligned")
	case e.end > b.size:
		return errors.New("leaves its buffer")
	}
	at, _ := slices.BinarySearchFunc(b.taken, e, byStart)
	if at > 0 && b.taken[at-1].end > e.start || at < len(b.taken) && b.taken[at].start < e.end {
		return errors.New("overlaps")
	}
	b.taken, a.places[id] = slices.Insert(b.taken, at, e), e
	return nil
}

func (a *auditor) vacate(e extent) {
	if b := a.buffers[e.buffer]; b != nil {
		at, _ := slices.BinarySearchFunc(b.taken, e, byStart)
		b.taken = slices.Delete(b.taken, at, at+1)
	}
}

func traceRows(t *testing.T, path string) [][]string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	var in io.Reader = bytes.NewReader(data)
	if filepath.Ext(path) == ".gz" {
		in, err = gzip.NewReader(in)
		if err != nil {
			t.Fatal(err)
		}
	}
	rows, err := csv.NewReader(in).ReadAll()
	if err != nil {
		t.Fatal(err)
	}
	return rows
}

// replayAudited replays a trace, and checks that its log is sound and gives the figures that were printed.
func replayAudited(t *testing.T, path string, rows [][]string, flags ...string) audited {
	t.Helper()
	logPath := filepath.Join(t.TempDir(), "log.csv")
	printed := mustRunJSON[audited](t, append([]string{"replay", path, "--log", logPath}, flags...)...)
	log, err := os.ReadFile(logPath)
	if err != nil {
		t.Fatal(err)
	}
	if implied, err := auditLog(rows, bytes.NewReader(log)); err != nil {
		t.Errorf("%q: %v", flags, err)
	} else if implied != printed {
		t.Errorf("%q: the log gives %+v, but %+v was printed", flags, implied, printed)
	}
	return printed
}

func TestLogsOfRealTracesPassTheAudit(t *testing.T) {
	paths, err := filepath.Glob("../../bench/traces/*.csv.gz")
	if err != nil || len(paths) == 0 {
		t.Fatalf("no traces: %v", err)
	}
	if testing.Short() || raceDetector {
		paths = []string{"../../bench/traces/resnet50-train.csv.gz", "../../bench/traces/mixed-serve-3streams.csv.gz"}
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			t.Parallel()
			rows := traceRows(t, path)
			for _, pools := range []string{"adaptive", "largest", "exclusive"} {
				want := replayAudited(t, path, rows, "--pools", pools)
				want.BuffersCreated, want.BytesCreated = 0, 0
				if dry := mustRunJSON[audited](t, "replay", path, "--pools", pools, "--dry"); dry != want {
					t.Errorf("with %s pools, a dry run gives %+v and not %+v", pools, dry, want)
				}
			}
			if planned := replayAudited(t, path, rows, "--plan"); planned.BytesMoved != 0 || planned.PlanFallbacks != 0 {
				t.Errorf("with a plan: %+v", planned)
			}
		})
	}
}

// churnTrace writes a small trace that strands long-lived allocations among short-lived ones of growing size.
func churnTrace(t *testing.T) string {
	t.Helper()
	var b strings.Builder
	b.WriteString("op,id,bytes,stream,label\n")
	for round := range 6 {
		b.WriteString("step,,,,\n")
		for i := range 24 {
			size := []int{0, 1, 63, 65, 129, 300_001}[i%6] + i/6*round*70_003
			fmt.Fprintf(&b, "alloc,%d.%d,%d,%d,</script><b>\n", round, i, size, i%2)
		}
		for i := range 24 {
			if i%7 != 0 {
				fmt.Fprintf(&b, "free,%d.%d,,,\n", round, i)
			}
		}
	}
	// Sparse pages and then larger requests call for relocation.
	for i := range 32 {
		fmt.Fprintf(&b, "alloc,sparse%d,200003,0,\n", i)
	}
	for i := range 32 {
		if i%4 != 0 {
			fmt.Fprintf(&b, "free,sparse%d,,,\n", i)
		}
	}
	for i := range 12 {
		fmt.Fprintf(&b, "alloc,large%d,%d,0,</script><b>\n", i, 2_000_000+i)
	}
	path := filepath.Join(t.TempDir(), "churn.csv")
	if err := os.WriteFile(path, []byte(b.String()), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestVerifiedReplayPassesTheAuditOnRealDevices(t *testing.T) {
	path := churnTrace(t)
	for _, name := range []string{"host", "wgpu"} {
		t.Run(name, func(t *testing.T) {
			if name == "wgpu" {
				gputest.Need(t)
			}
			var moved int64
			for _, flags := range []string{"", "--pools largest", "--pools exclusive", "--plan --passes 2", "--max-buffer 2MiB"} {
				moved += replayAudited(t, path, traceRows(t, path), append(strings.Fields(flags), "--verify", "--device", name)...).BytesMoved
			}
			if moved == 0 {
				t.Error("nothing moved, so no relocation was verified")
			}
		})
	}
}

func TestNoRelocationMovesNothing(t *testing.T) {
	const path = "../../bench/traces/resnet50-train.csv.gz"
	config := filepath.Join(t.TempDir(), "config.json")
	if err := os.WriteFile(config, []byte(`{"no_relocation": true}`), 0o600); err != nil {
		t.Fatal(err)
	}
	for moves, variants := range map[bool][][]string{
		false: {{"--no-relocation"}, {"--config", config}},
		true:  {{}, {"--config", config, "--no-relocation=false"}},
	} {
		for _, flags := range variants {
			if f := mustRunJSON[audited](t, append([]string{"replay", path}, flags...)...); (f.BytesMoved > 0) != moves {
				t.Errorf("%q: %+v", flags, f)
			}
		}
	}
}

func TestAuditRefusesEachKindOfBadLog(t *testing.T) {
	trace := [][]string{{"op", "id", "bytes"}, {"alloc", "a", "300"}, {"alloc", "b", "300"}, {"free", "a", ""}}
	const good = "op,id,buffer,offset,bytes\ncreate,,1,,2048\nalloc,a,1,0,300\nalloc,b,1,512,300\nmove,b,1,1024,300\nfree,a,,,\n"
	want := audited{Allocs: 2, PeakLive: 600, PeakReserved: 2048, BuffersCreated: 1, BytesCreated: 2048, BytesMoved: 300}
	if got, err := auditLog(trace, strings.NewReader(good)); err != nil || got != want {
		t.Fatalf("got %+v, %v", got, err)
	}
	for _, c := range []struct{ old, new, want string }{
		{"b,1,512", "b,1,256", "overlaps"},
		{"b,1,1024", "b,1,768", "overlaps"},
		{"b,1,512", "b,1,520", "misaligned"},
		{"b,1,512", "b,1,1792", "leaves"},
		{"b,1,512", "b,2,512", "no such buffer"},
		{"alloc,b", "free,a,,,\nalloc,b", "next event"},
		{"move,b", "move,c", "not live"},
		{"move,b", "restore,b", "wrong memory"},
		{"move,b", "spill,b,,,300\nmove,b", "wrong memory"},
		{"move,b", "spill,b,,,300\nspill,b,,,300\nrestore,b", "not resident"},
		{"move,b,1,1024", "spill,b,,,300\nrestore,b,1,256", "overlaps"},
		{"free,a,,,\n", "", "missing"},
		{"free,a", "destroy,,1,,\nfree,a", "in use"},
		{"free,a", "create,,1,,256\nfree,a", "reused"},
	} {
		if _, err := auditLog(trace, strings.NewReader(strings.Replace(good, c.old, c.new, 1))); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("with %q: %v", c.new, err)
		}
	}
}

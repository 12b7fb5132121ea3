package pickle

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/tarn/tarn/internal/formats/table"
)

func decode(body string) (Value, error) {
	root, _, err := Decode(bufio.NewReader(strings.NewReader("\x80\x04" + body)))
	return root, err
}

func mustDecode(t *testing.T, body string) Value {
	t.Helper()
	root, err := decode(body)
	if err != nil {
		t.Fatal(err)
	}
	return root
}

func ints(l List) (all []int64) {
	for _, item := range l.All() {
		n, _ := item.Int()
		all = append(all, n)
	}
	return all
}

func TestIntegersKeepTheirValueAndSign(t *testing.T) {
	for body, want := range map[string]int64{
		"K\xff": 255, "M\xff\xff": 65535, "J\xfe\xff\xff\xff": -2, "J\x00\x00\x00\x20": 1 << 29, "J\xff\xff\xff\x1f": 1<<29 - 1,
		"\x8a\x00": 0, "\x8a\x01\xff": -1, "\x8a\x02\xff\x00": 255, "\x8a\x05\x00\x00\x00\x80\x00": 1 << 31,
		"\x8a\x05\x00\x00\x00\x00\xff": -1 << 32, "\x8a\x08\xff\xff\xff\xff\xff\xff\xff\x7f": 1<<63 - 1,
		"\x8a\x09\x05\x00\x00\x00\x00\x00\x00\x80\x00": -1<<63 + 5,
	} {
		if got, ok := mustDecode(t, body+".").Int(); !ok || got != want {
			t.Errorf("%q: got %d, %v; want %d", body, got, ok, want)
		}
	}
	for _, body := range []string{"N", "\x88", "G12345678", "C\x01a", "\x8a\x09\x00\x00\x00\x00\x00\x00\x00\x00\x01"} {
		if got, ok := mustDecode(t, body+".").Int(); ok {
			t.Errorf("%q passes for the integer %d", body, got)
		}
	}
}

func TestAListThatGrowsLeavesAnEqualOneUnchanged(t *testing.T) {
	// Three lists start as [1, 2, 3]. Two grow, and the first is referred to again.
	const start = "(K\x01K\x02K\x03e"
	root := mustDecode(t, "(]\x94"+start+"K\x04a]"+start+"K\x05a]"+start+"h\x00t.").List()
	for i, want := range [][]int64{{1, 2, 3, 4}, {1, 2, 3, 5}, {1, 2, 3}, {1, 2, 3, 4}} {
		if got := ints(root.At(i).List()); !slices.Equal(got, want) {
			t.Errorf("list %d is %v, want %v", i, got, want)
		}
	}
	if id := func(i int) ListID { return root.At(i).List().ID() }; id(0) != id(3) || id(0) == id(1) || id(0) == id(2) {
		t.Error("the lists' ids do not follow their items")
	}
}

func TestTheLastOfEqualKeysCountsInADictOfAnySize(t *testing.T) {
	for _, others := range []int{0, 1000} {
		var body strings.Builder
		for i := range others {
			fmt.Fprintf(&body, "\x8c\x04%04dN", i)
		}
		root := mustDecode(t, "}(\x8c\x01aK\x01"+body.String()+"K\x07N\x8c\x01aK\x02u.")
		if got, _ := root.Get("a").Int(); got != 2 || !root.Get("b").IsNone() {
			t.Errorf("beside %d others, a is %d", others, got)
		}
	}
}

func TestTextMayBeLongerThanTheReadersBuffer(t *testing.T) {
	want := strings.Repeat("é", 10_000)
	if got := mustDecode(t, "X"+string(binary.LittleEndian.AppendUint32(nil, uint32(len(want))))+want+".").Text(); got != want {
		t.Errorf("got %d bytes", len(got))
	}
}

func TestWrongPicklesAreRefusedWithTheirCause(t *testing.T) {
	for name, c := range map[string]struct {
		body  string
		cause table.Cause
	}{
		"a function":        {"cos\nsystem\n.", table.ErrUnsupported},
		"nested tuples":     {"N" + strings.Repeat("\x85", MaxDepth+1) + ".", table.ErrLimit},
		"nested lists":      {strings.Repeat("]", 99) + strings.Repeat("a", 98) + ".", table.ErrLimit},
		"nested marks":      {strings.Repeat("](", 99), table.ErrLimit},
		"tall stack":        {strings.Repeat("N", maxStack+1), table.ErrLimit},
		"many containers":   {"]" + strings.Repeat("}a", MaxContainers) + ".", table.ErrLimit},
		"vast string":       {"X\xff\xff\xff\xffa.", table.ErrCutOff},
		"unknown reference": {"h\x05.", table.ErrMalformed},
		"list as a key":     {"}]Ns.", table.ErrMalformed},
		"key without value": {"}(Nu.", table.ErrMalformed},
		"append to a dict":  {"}Na.", table.ErrMalformed},
		"append past mark":  {"](Na.", table.ErrMalformed},
		"two results":       {"NN.", table.ErrMalformed},
	} {
		if _, err := decode(c.body); !errors.Is(err, c.cause) {
			t.Errorf("%s: got %v, want %q", name, err, c.cause)
		}
	}
}

// repeated gives its text again and again.
type repeated struct {
	text string
	at   int
}

func (r *repeated) Read(p []byte) (int, error) {
	n := copy(p, r.text[r.at%len(r.text):])
	r.at += n
	return n, nil
}

func TestAnEndlessPickleIsRefusedAsItPassesTheLimit(t *testing.T) {
	body := &repeated{text: "B\x00\x00\x01\x00" + strings.Repeat("x", 1<<16) + "a"}
	_, _, err := Decode(bufio.NewReaderSize(io.MultiReader(strings.NewReader("\x80\x04]"), body), 1<<17))
	if !errors.Is(err, table.ErrLimit) || body.at > MaxBytes+1<<20 {
		t.Errorf("got %v after %d bytes", err, body.at)
	}
}

// PyTorch gives each event a list of its own, of frames that they all share.
func TestEventsWithDeepStacksTakeLessMemoryThanTheirFile(t *testing.T) {
	const events = 20_000
	event := "}\x94(h\x00\x8a\x06\x01\x02\x03\x04\x05\x06h\x01]\x94(" + strings.Repeat("j\x02\x00\x00\x00", 60) + "eua"
	body := "(\x8c\x04addr\x94\x8c\x06frames\x94}\x94]" + strings.Repeat(event, events) + "t."
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	root, _, err := Decode(bufio.NewReader(strings.NewReader(body)))
	runtime.ReadMemStats(&after)
	if frames := root.List().At(3).List().At(events - 1).Get("frames").List(); err != nil || frames.Len() != 60 {
		t.Fatalf("the last event has %d frames; error %v", frames.Len(), err)
	}
	if took := after.TotalAlloc - before.TotalAlloc; took > uint64(len(body))/2 {
		t.Errorf("%d bytes took %d", len(body), took)
	}
}

package trace

import (
	"bufio"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/tarn/tarn/internal/formats/pickle"
	"github.com/tarn/tarn/internal/formats/stack"
)

func TestARealSnapshotKeepsWholeStacksAndIsLabelledByTheUsersLines(t *testing.T) {
	trace := mustRead(t, "testdata/resnet18-stacks.pickle.gz", BusiestDevice)
	distinct, labels := map[*stack.Stack]bool{}, map[string]int{}
	frames, inResNet := 0, 0
	for i, s := range trace.Stacks {
		distinct[s] = true
		labels[trace.Allocs[i].Label]++
		for ; s != nil; s = s.Caller {
			frames++
			if strings.HasSuffix(s.Frame.File, "/torchvision/models/resnet.py") {
				inResNet++
			}
		}
	}
	// As Python's own unpickler counts them.
	if len(distinct) != 37 || frames != 3952 || inResNet != 604 {
		t.Errorf("%d stacks, with %d frames in all and %d in resnet.py", len(distinct), frames, inResNet)
	}
	if diff := cmp.Diff(map[string]int{"<module> (train.py:5)": 122, "<module> (train.py:7)": 2, "<module> (train.py:8)": 210, "<module> (train.py:9)": 2, "": 322}, labels); diff != "" {
		t.Error(diff)
	}
}

// snapshotOf has an allocation for each stack, whose files are given innermost first.
func snapshotOf(t *testing.T, stacks ...[]string) *Trace {
	t.Helper()
	text := func(s string) string { return "\x8c" + string([]byte{byte(len(s))}) + s }
	number := func(n int) string { return "K" + string([]byte{byte(n)}) }
	dict := func(items ...string) string { return "}(" + strings.Join(items, "") + "u" }
	list := func(items ...string) string { return "](" + strings.Join(items, "") + "e" }
	var events []string
	for i, files := range stacks {
		var frames []string
		for _, file := range files {
			frames = append(frames, dict(text("filename"), text(file), text("name"), text("f"), text("line"), number(7)))
		}
		events = append(events, dict(text("action"), text("alloc"), text("addr"), number(i), text("size"), number(1), text("frames"), list(frames...)))
	}
	trace, err := readText("\x80\x04" + dict(text("device_traces"), list(list(events...))) + ".")
	if err != nil {
		t.Fatal(err)
	}
	return trace
}

func TestLabelsSkipInstalledPackagesAndKeepFilesApart(t *testing.T) {
	const packages = "/envs/torch/lib/python3.12/site-packages/"
	trace := snapshotOf(t,
		[]string{"??", packages + "torch/nn/conv.py", packages + "timm/vit.py", "/projects/torch/encoder/model.py", "/projects/torch/main.py"},
		[]string{"/projects/torch/decoder/model.py", "/projects/torch/main.py"},
		[]string{packages + "torch/nn/conv.py", packages + "vllm/worker.py", "<frozen runpy>"},
		[]string{"??"},
	)
	for i, want := range []string{"f (encoder/model.py:7)", "f (decoder/model.py:7)", "f (worker.py:7)", ""} {
		if got := trace.Allocs[i].Label; got != want || trace.Stacks[i] == nil {
			t.Errorf("allocation %d has the label %q, want %q, and the stack %v", i, got, want, trace.Stacks[i])
		}
	}
}

func TestPastTheLimitAStackKeepsItsSiteAndSaysSo(t *testing.T) {
	frame := func(file string) string {
		return "}(\x8c\x08filename\x8c" + string(rune(len(file))) + file + "\x8c\x04name\x8c\x01fu"
	}
	frames, _, err := pickle.Decode(bufio.NewReader(strings.NewReader(
		"](" + frame("??") + frame("inner.py") + frame("outer.py") + "\x94e(" + strings.Repeat("h\x00", maxStacks) + "e.")))
	if err != nil {
		t.Fatal(err)
	}
	var r stackReader
	s := r.of(frames.List())
	if got := fmt.Sprint(s.Site().File, s.Caller.Frame.Function); !strings.HasPrefix(got, "inner.py(frames left out") || r.table.Len() != 2 {
		t.Errorf("got %q, and %d stacks", got, r.table.Len())
	}
}

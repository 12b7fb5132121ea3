package view

import (
	"fmt"
	"strings"
	"testing"

	"github.com/chromedp/chromedp/kb"
	"github.com/google/go-cmp/cmp"

	"github.com/tarn/tarn/internal/formats/stack"
	"github.com/tarn/tarn/internal/tools/view/viewtest"
)

// pythonStack returns a stack of these files, outermost first.
func pythonStack(table *stack.Table, files ...string) (s *stack.Stack) {
	for _, file := range files {
		s = table.Push(s, table.Frame(stack.Frame{Function: "f", File: file, Line: 7, Origin: stack.OfPython(file)}))
	}
	return s
}

// wantFlame compares the graph's frames, row by row. Each is given as its row, its text and its share of the width.
func wantFlame(t *testing.T, page *viewtest.Page, want ...string) {
	t.Helper()
	got := viewtest.Eval[[]string](page, `[...document.querySelectorAll(".frame")].map(e =>
		[e.offsetTop / FLAME_ROW, e.textContent, Math.round(100 * e.offsetWidth / e.parentNode.offsetWidth) + "%"].join(" "))`)
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestTheFlameGraphAndTheInspectorShowWholeStacks(t *testing.T) {
	const packages, hostile = "/envs/torch/lib/python3.12/site-packages/", "/app/`<b>`.py"
	var table stack.Table
	encoder := pythonStack(&table, "/app/train.py", packages+"torch/nn/module.py", "/app/encoder/model.py", packages+"timm/vit.py", "??")
	timeline := &Timeline{Source: FromSnapshot}
	timeline.Create(1, 10<<10)
	timeline.Alloc(1, 1, 0, Request{Size: 4 << 10, Stack: encoder})
	timeline.Alloc(2, 1, 4<<10, Request{Size: 1 << 10, Stack: encoder, Label: "named"})
	timeline.Alloc(3, 1, 5<<10, Request{Size: 3 << 10, Stack: pythonStack(&table, "/app/train.py", "/app/decoder/model.py")})
	timeline.Alloc(4, 1, 8<<10, Request{Size: 2 << 10})
	timeline.Free(1)
	timeline.Free(3)
	timeline.Free(4)
	timeline.Alloc(5, 1, 0, Request{Size: 3 << 10, Stack: pythonStack(&table, hostile)})
	page := viewtest.Open(t, save(t, timeline))

	wantFlame(t, page, "0 all live memory 10 KiB 100%", "1 train.py:7 f 8 KiB 80%", "1 (no stack) 2 KiB 20%",
		"2 encoder/model.py:7 f 5 KiB 50%", "2 decoder/model.py:7 f 3 KiB 30%", "3 vit.py:7 f 5 KiB 50%")
	wantText(t, page.Text("#by-label tbody"), "f (encoder/model.py:7)\t1\t4 KiB", "f (decoder/model.py:7)\t1\t3 KiB", "named\t1\t1 KiB")
	wantText(t, page.Text("#stacks"), "Some of this memory has no stack", "backward pass")
	wantText(t, page.Hover(".frame.installed", 0.5, 0.5), packages+"timm/vit.py:7", "5 KiB (50.0%)", "allocations\n2")

	page.TabTo(".frame")
	page.Press(kb.ArrowDown + kb.ArrowDown + kb.ArrowRight + kb.ArrowLeft + kb.Enter)
	wantFlame(t, page, "0 all live memory 10 KiB 100%", "1 train.py:7 f 8 KiB 100%", "2 encoder/model.py:7 f 5 KiB 100%", "3 vit.py:7 f 5 KiB 100%")
	if got := sumOf(page, "#largest"); got != 5<<10 || !page.Focused(`.frame[aria-pressed="true"]`) {
		t.Errorf("the frame's allocations have %d bytes, or it lost the focus", got)
	}

	page.Click("#largest .link", 0.5, 0.5)
	wantText(t, page.Text("#stack ol"), "f ??:7\nf …/timm/vit.py:7\nf /app/encoder/model.py:7\nf …/torch/nn/module.py:7\nf /app/train.py:7")
	wantText(t, page.Text("#stack .site"), "/app/encoder/model.py:7")
	page.Click("#page", 0.9, 0.98)
	wantText(t, page.Text("#inspector"), "Allocation #4", "has no call stack", "set_multithreading_enabled(False)")

	page.Click("#to-end", 0.5, 0.5)
	page.Click("#internals", 0.5, 0.5)
	wantFlame(t, page, "0 all live memory 4 KiB 100%", "1 `<b>`.py:7 f 3 KiB 75%", "1 train.py:7 f 1 KiB 25%", "2 module.py:7 f 1 KiB 25%",
		"3 encoder/model.py:7 f 1 KiB 25%", "4 vit.py:7 f 1 KiB 25%", "5 f 1 KiB 25%")
	wantText(t, page.Text("#inspector"), "now\nfreed")
	page.Click("#largest .link", 0.5, 0.5)
	wantText(t, page.Text("#stack"), hostile)
	if text := page.Text("#stacks"); strings.Contains(text, "no stack") || viewtest.Eval[int](page, `document.querySelectorAll("b").length`) != 0 {
		t.Errorf("every allocation has a stack and all text is text, but the page has %q", text)
	}

	for source, want := range map[Source]string{FromService: "opened with Config.CallSites", FromCSV: "A CSV trace", FromSnapshot: "recorded without"} {
		timeline := &Timeline{Source: source}
		timeline.Create(1, 8)
		timeline.Alloc(1, 1, 0, Request{Size: 8})
		page.Visit(save(t, timeline))
		page.Click("#largest .link", 0.5, 0.5)
		wantText(t, page.Text("#stacks"), want)
		wantText(t, page.Text("#stack"), want)
	}

	// A recursion far deeper than the graph draws at once is still whole in the inspector.
	timeline = new(Timeline)
	timeline.Create(1, 8)
	timeline.Alloc(1, 1, 0, Request{Size: 8, Stack: pythonStack(&table, strings.Fields(strings.Repeat("a.py ", 3000))...)})
	page.Visit(save(t, timeline))
	page.Click("#largest .link", 0.5, 0.5)
	if got := viewtest.Eval[[2]int](page, `[".frame", "#stack li"].map(s => document.querySelectorAll(s).length)`); got[0] > 200 || got[1] != 3000 {
		t.Errorf("the graph and the inspector have %d frames", got)
	}
}

func TestEachStackAndFrameIsStoredOnce(t *testing.T) {
	var table stack.Table
	var timeline Timeline
	for id := range uint64(1000) {
		timeline.Alloc(id, 0, 0, Request{Stack: pythonStack(&table, "/app/main.py", fmt.Sprintf("/app/%d.py", id%2), "/app/shared.py")})
	}
	if p := timeline.stacks.payload(stackAdvice{}); len(p.Frames) != 4 || len(p.Calls) != 3*5 {
		t.Errorf("there are %d frames and %d stacks", len(p.Frames), len(p.Calls)/3)
	}
}

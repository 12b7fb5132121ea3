package view

import (
	"slices"

	"github.com/tarn/tarn/internal/formats/stack"
)

// Source is where a timeline's events come from. It decides what the page advises when stacks are missing.
type Source uint8

// The sources.
const (
	FromService Source = iota
	FromCSV
	FromSnapshot
)

// stackAdvice says why stacks are missing and how to get them. The page sets text between backquotes as code.
type stackAdvice struct {
	// All is for a recording without any stack, and One for an allocation without one among others that have.
	All string `json:"all"`
	One string `json:"one"`
}

const recordStacks = "`torch.cuda.memory._record_memory_history(stacks=\"python\")`"

var advice = map[Source]stackAdvice{
	FromService: {
		All: "No call stacks were recorded. A service keeps them only if it was opened with `Config.CallSites`.",
		One: "The service kept no call stack for it. Give it a name with `tarn.Label`.",
	},
	FromCSV: {
		All: "A CSV trace holds no call stacks. To get them, view a PyTorch snapshot recorded after " + recordStacks +
			", or in Go set `Config.CallSites` and write this page with `Service.RecordView`.",
	},
	FromSnapshot: {
		All: "This snapshot was recorded without call stacks. To get them, call " + recordStacks +
			" before the model is built, and leave its `context` at the default.",
		One: "PyTorch records no Python stack in the backward pass, which runs on a thread of its own, nor before the recording " +
			"begins. Start recording before the model is built, and run the backward pass under " +
			"`torch.autograd.set_multithreading_enabled(False)`, or record C++ frames too with `stacks=\"all\"`.",
	},
}

// stackTable numbers the stacks and frames of a timeline from 1. A caller has a lower number than what it calls.
type stackTable struct {
	stacks map[*stack.Stack]int64
	frames map[*stack.Frame]int64
	// list has the frames in order, and calls has three numbers for each stack: its caller, its frame and its site.
	list      []*stack.Frame
	calls     []int64
	textBytes int
}

// number returns a stack's number, which is 0 for the empty one.
func (t *stackTable) number(s *stack.Stack) int64 {
	if t.stacks == nil {
		t.stacks, t.frames = map[*stack.Stack]int64{}, map[*stack.Frame]int64{}
	}
	var added []*stack.Stack
	for outer := s; outer != nil && t.stacks[outer] == 0; outer = outer.Caller {
		added = append(added, outer)
	}
	for _, call := range slices.Backward(added) {
		f := call.Frame
		if t.frames[f] == 0 {
			t.list = append(t.list, f)
			t.frames[f] = int64(len(t.list))
			t.textBytes += len(f.Function) + len(f.File)
		}
		t.calls = append(t.calls, t.stacks[call.Caller], t.frames[f], t.frames[call.Site()])
		t.stacks[call] = int64(len(t.stacks) + 1)
	}
	return t.stacks[s]
}

// stacksPayload is what assets/stacks.js reads.
type stacksPayload struct {
	Frames []framePayload `json:"frames,omitempty"`
	Calls  []int64        `json:"calls,omitempty"`
	Advice stackAdvice    `json:"advice"`
}

type framePayload struct {
	Label    string       `json:"label"`
	Place    string       `json:"place"` // which ends the label, in brackets, unless it is empty
	Function string       `json:"function"`
	File     string       `json:"file"`
	Line     int64        `json:"line"`
	Origin   stack.Origin `json:"origin"`
}

// stackAdvice does not blame the recording on a page that shows none of its allocations.
func (t *Timeline) stackAdvice() stackAdvice {
	a := advice[t.Source]
	if t.allocated == 0 && (t.Failure == nil || t.Failure.Request == nil) {
		a.All = "This page has no allocations, and so no call stacks."
	}
	return a
}

func (t *stackTable) payload(advice stackAdvice) stacksPayload {
	p, names := stacksPayload{Calls: t.calls, Advice: advice}, stack.NewNames(t.list)
	for _, f := range t.list {
		p.Frames = append(p.Frames, framePayload{names.Label(f), names.Place(f), f.Function, f.File, f.Line, f.Origin})
	}
	return p
}

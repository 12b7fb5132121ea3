// Package stack holds the call stacks of allocations, from Python or Go, and finds the user's own line in each.
package stack

import "strings"

// Frame is one line of a stack. Line is 0 if it is unknown.
type Frame struct {
	Function, File string
	Line           int64
	Origin         Origin
}

// Stack is a call, and the stack of its caller. The nil Stack is empty.
type Stack struct {
	Frame  *Frame
	Caller *Stack
	site   *Frame
}

// Site returns the frame that an allocation is named after: the innermost of those whose origin is nearest to the
// user. It is nil if the stack has only native frames, or none.
func (s *Stack) Site() *Frame {
	if s == nil {
		return nil
	}
	return s.site
}

// Table stores each frame and each stack once, so both can be compared as pointers. The zero value is ready to use. It
// is not safe for concurrent use.
type Table struct {
	frames map[Frame]*Frame
	stacks map[call]*Stack
}

type call struct {
	frame  *Frame
	caller *Stack
}

// MaxText is the most bytes that are kept of a function's name or a file's path. C++ templates have longer names.
const MaxText = 1024

// Frame returns the table's copy of f, whose texts are valid UTF-8. A long path loses its beginning, and a long name
// its end.
func (t *Table) Frame(f Frame) *Frame {
	if len(f.Function) > MaxText {
		f.Function = f.Function[:MaxText] + "…"
	}
	if len(f.File) > MaxText {
		f.File = "…" + f.File[len(f.File)-MaxText:]
	}
	f.Function, f.File = strings.ToValidUTF8(f.Function, "\ufffd"), strings.ToValidUTF8(f.File, "\ufffd")
	if t.frames == nil {
		t.frames = map[Frame]*Frame{}
	}
	known := t.frames[f]
	if known == nil {
		known = new(f)
		t.frames[f] = known
	}
	return known
}

// Push returns the stack in which caller has called f, which is a frame of this table.
func (t *Table) Push(caller *Stack, f *Frame) *Stack {
	if t.stacks == nil {
		t.stacks = map[call]*Stack{}
	}
	s := t.stacks[call{f, caller}]
	if s == nil {
		s = &Stack{Frame: f, Caller: caller, site: Nearer(caller.Site(), f)}
		t.stacks[call{f, caller}] = s
	}
	return s
}

// Len returns the number of stacks, counting those that are only the outer part of others.
func (t *Table) Len() int { return len(t.stacks) }

// Nearer returns the site of a stack that ends in inner, given the site of the stack around it, which may be nil.
func Nearer(outer, inner *Frame) *Frame {
	if inner.Origin == Native || outer != nil && outer.Origin < inner.Origin {
		return outer
	}
	return inner
}

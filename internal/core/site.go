package core

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/tarn/tarn/internal/formats/stack"
)

// Site is the call stack of an allocation: its innermost call, and the stack of that call's caller. Stacks that begin
// alike share that part, so a deep recursion costs no more than its depth.
type Site struct {
	pc     uintptr
	caller *Site
}

// Sites keeps one copy of each distinct stack.
type Sites struct {
	mu    sync.RWMutex // guards known
	known map[Site]*Site
}

// Here returns the caller's whole stack, or nil if s is.
func (s *Sites) Here() *Site {
	if s == nil {
		return nil
	}
	return s.capture()
}

func (s *Sites) capture() *Site {
	const skip = 3 // Callers, capture and Here
	pcs := make([]uintptr, 64)
	depth := runtime.Callers(skip, pcs)
	for depth == len(pcs) {
		pcs = make([]uintptr, 4*depth)
		depth = runtime.Callers(skip, pcs)
	}
	if site := s.find(pcs[:depth]); site != nil {
		return site
	}
	return s.add(pcs[:depth])
}

func (s *Sites) find(pcs []uintptr) (site *Site) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for _, pc := range slices.Backward(pcs) {
		site = s.known[Site{pc, site}]
		if site == nil {
			return nil
		}
	}
	return site
}

func (s *Sites) add(pcs []uintptr) (site *Site) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.known == nil {
		s.known = map[Site]*Site{}
	}
	for _, pc := range slices.Backward(pcs) {
		call := Site{pc, site}
		if s.known[call] == nil {
			s.known[call] = new(call)
		}
		site = s.known[call]
	}
	return site
}

const module = "github.com/tarn/tarn"

// ownFrames begin the names of the functions between a user's call and its allocation.
var ownFrames = []string{module + ".", module + "/actors.", module + "/actors/", module + "/internal/engine/mailbox.", "github.com/asynkron/protoactor-go/actor."}

// Frames returns the stack from the user's call outward. A nil Site has none.
func (s *Site) Frames() []runtime.Frame {
	var pcs []uintptr
	for ; s != nil; s = s.caller {
		pcs = append(pcs, s.pc)
	}
	var found []runtime.Frame
	frames := runtime.CallersFrames(pcs)
	for more := len(pcs) > 0; more; {
		var f runtime.Frame
		f, more = frames.Next()
		own := slices.ContainsFunc(ownFrames, func(prefix string) bool { return strings.HasPrefix(f.Function, prefix) })
		if len(found) > 0 || !own {
			found = append(found, f)
		}
	}
	return found
}

// Stack returns the same frames, stored in a table.
func (s *Site) Stack(table *stack.Table) (calls *stack.Stack) {
	for _, f := range slices.Backward(s.Frames()) {
		calls = table.Push(calls, table.Frame(stack.Go(f)))
	}
	return calls
}

// String names the function and line that [stack.Stack.Site] chooses.
func (s *Site) String() string {
	f := s.Stack(new(stack.Table)).Site()
	if f == nil {
		return ""
	}
	return fmt.Sprintf("%s (%s:%d)", f.Function, f.File, f.Line)
}

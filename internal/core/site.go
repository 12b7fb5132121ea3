package core

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
)

// Site is the call stack of an allocation, innermost first and padded with zeros.
type Site [32]uintptr

// Sites keeps one copy of each distinct stack.
type Sites struct {
	mu    sync.RWMutex
	known map[Site]*Site
}

// Here returns the caller's stack, or nil if s is.
func (s *Sites) Here() *Site {
	if s == nil {
		return nil
	}
	return s.capture()
}

func (s *Sites) capture() *Site {
	var site Site
	runtime.Callers(3, site[:]) // without Callers, capture and Here
	s.mu.RLock()
	known := s.known[site]
	s.mu.RUnlock()
	if known != nil {
		return known
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.known == nil {
		s.known = map[Site]*Site{}
	}
	if s.known[site] == nil {
		s.known[site] = new(site)
	}
	return s.known[site]
}

const module = "github.com/tarn/tarn"

// ownFrames begin the names of the functions between a user's call and its allocation.
var ownFrames = []string{module + ".", module + "/actors.", module + "/actors/", module + "/internal/engine/mailbox.", "github.com/asynkron/protoactor-go/actor."}

// Frames returns the stack from the user's call outward. A nil Site has none.
func (s *Site) Frames() []runtime.Frame {
	if s == nil {
		return nil
	}
	pcs := s[:]
	if end := slices.Index(pcs, 0); end >= 0 {
		pcs = pcs[:end]
	}
	var stack []runtime.Frame
	frames := runtime.CallersFrames(pcs)
	for more := len(pcs) > 0; more; {
		var f runtime.Frame
		f, more = frames.Next()
		own := slices.ContainsFunc(ownFrames, func(prefix string) bool { return strings.HasPrefix(f.Function, prefix) })
		if len(stack) > 0 || !own {
			stack = append(stack, f)
		}
	}
	return stack
}

// String names the user's function and line.
func (s *Site) String() string {
	stack := s.Frames()
	if len(stack) == 0 {
		return ""
	}
	return fmt.Sprintf("%s (%s:%d)", stack[0].Function, stack[0].File, stack[0].Line)
}

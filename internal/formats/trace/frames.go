package trace

import (
	"github.com/tarn/tarn/internal/formats/pickle"
	"github.com/tarn/tarn/internal/formats/stack"
)

// maxStacks bounds the distinct stacks of a snapshot, counting each outer part of one too. Past it, a stack keeps only
// the frame that labels it, below a frame that says so.
const maxStacks = 1_000_000

// stackReader turns a snapshot's lists of frames into stacks. Events share those lists, and stacks share files, so it
// remembers both.
type stackReader struct {
	table   stack.Table
	byList  map[pickle.ListID]*stack.Stack
	origins map[string]stack.Origin
}

// of returns the stack of a list whose innermost frame comes first.
func (r *stackReader) of(frames pickle.List) *stack.Stack {
	if frames.Len() == 0 {
		return nil
	}
	if r.byList == nil {
		r.byList, r.origins = map[pickle.ListID]*stack.Stack{}, map[string]stack.Origin{}
	}
	s, known := r.byList[frames.ID()]
	if !known {
		s = r.read(frames)
		r.byList[frames.ID()] = s
	}
	return s
}

func (r *stackReader) read(frames pickle.List) (s *stack.Stack) {
	var site *stack.Frame
	whole := r.table.Len()+frames.Len() <= maxStacks
	for i := frames.Len() - 1; i >= 0; i-- {
		f := r.frame(frames.At(i))
		site = stack.Nearer(site, f)
		if whole {
			s = r.table.Push(s, f)
		}
	}
	if whole {
		return s
	}
	s = r.table.Push(nil, r.table.Frame(stack.Frame{Function: "(frames left out: the snapshot has too many stacks)", Origin: stack.Native}))
	if site != nil {
		s = r.table.Push(s, site)
	}
	return s
}

func (r *stackReader) frame(v pickle.Value) *stack.Frame {
	f := stack.Frame{Function: v.Get("name").Text(), File: v.Get("filename").Text()}
	f.Line, _ = v.Get("line").Int()
	tail := f.File[max(len(f.File)-stack.MaxText, 0):]
	origin, known := r.origins[tail]
	if !known {
		origin = stack.OfPython(tail)
		r.origins[tail] = origin
	}
	f.Origin = origin
	return r.table.Frame(f)
}

// labelByStacks names each allocation after the site of its stack.
func (t *Trace) labelByStacks() {
	var sites []*stack.Frame
	labels := map[*stack.Frame]string{}
	for _, s := range t.Stacks {
		if _, known := labels[s.Site()]; !known && s.Site() != nil {
			sites, labels[s.Site()] = append(sites, s.Site()), ""
		}
	}
	names := stack.NewNames(sites)
	for _, site := range sites {
		labels[site] = names.Label(site)
	}
	for i, s := range t.Stacks {
		t.Allocs[i].Label = labels[s.Site()]
	}
}

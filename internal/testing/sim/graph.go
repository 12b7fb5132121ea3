package sim

import (
	"errors"
	"slices"

	"github.com/tarn/tarn"
)

type graph struct {
	*tarn.Graph
	*capture
	group *group
	// The graph holds what it names, apart from its temporaries.
	kept, temporaries []*allocation
}

// group is the graphs that one stream has captured. The service may lay their temporaries over each other, and end
// those that it then has no use for. The model keeps each graph's own bytes all the same.
type group struct {
	// temporaries has those that have not ended, each with one hold and one pin.
	temporaries []*allocation
	// shares is set once any has ended early, and last is the graph replayed since then.
	shares  bool
	last    *graph
	account *account
}

// keepGraph follows a recording that has ended well.
func (w *world) keepGraph(s *stream, handle *tarn.Graph) {
	g := &graph{Graph: handle, capture: s.capture, group: s.group}
	for _, a := range g.named {
		if a.holds == 1 && slices.Contains(g.handed, a) && !a.written {
			g.temporaries = append(g.temporaries, a)
		} else {
			g.kept = append(g.kept, a)
		}
		a.holds++
		a.pins++
	}
	g.group.temporaries = append(g.group.temporaries, g.temporaries...)
	w.graphs = append(w.graphs, g)
	if w.followTemporaries(g.group) {
		w.counts["graphs that share temporaries"]++
		g.group.shares, g.group.last = true, nil
	}
}

// followTemporaries reports whether any of a group's have ended. Those that are left must be enough for each of its
// graphs, and go with the last graph that has any.
func (w *world) followTemporaries(of *group) (ended bool) {
	of.temporaries = slices.DeleteFunc(of.temporaries, func(a *allocation) bool {
		if w.places[a.id] != nil {
			return false
		}
		a.holds--
		a.pins--
		ended = true
		return true
	})
	left, needed := totalSize(of.temporaries), int64(0)
	for _, g := range w.graphs {
		if g.group == of {
			needed = max(needed, totalSize(g.temporaries))
		}
	}
	if left < needed || needed == 0 && left > 0 {
		w.failf("a stream's graphs have %d bytes of temporaries, and the largest needs %d", left, needed)
	}
	return ended
}

func totalSize(all []*allocation) (bytes int64) {
	for _, a := range all {
		bytes += a.size
	}
	return bytes
}

func (w *world) releaseGraph(at int) {
	g := w.graphs[at]
	w.tell("release graph %d", at)
	w.must(errors.Join(g.Release(), g.Release()))
	w.graphs = slices.Delete(w.graphs, at, at+1)
	w.forgetGraph(g)
}

// forgetGraph follows the end of a graph that is no longer listed.
func (w *world) forgetGraph(g *graph) {
	w.expect(w.auditor.Replay(g.Graph), tarn.ErrReleased)
	for _, a := range g.kept {
		a.holds--
		a.pins--
	}
	w.followTemporaries(g.group)
	w.bury()
}

func (w *world) graphStep() {
	if len(w.graphs) == 0 {
		return
	}
	at := w.IntN(len(w.graphs))
	// If a full device refused part of a replay, its one error would not say which.
	if w.oneIn(4) || w.capacity > 0 {
		w.releaseGraph(at)
		return
	}
	w.replay(w.stream(), w.graphs[at])
}

func (w *world) replay(s stream, g *graph) {
	w.tell("%s: replay graph %d, dry %t", s.Name(), slices.Index(w.graphs, g), w.dry(s))
	switch err := s.Replay(g.Graph); {
	case s.recording():
		w.expect(err, tarn.ErrCapture)
		return
	case w.dry(s):
		w.must(err)
		return
	default:
		w.must(err)
	}
	if g.group.shares && g.group.last != g {
		g.group.last = g
		for _, a := range g.temporaries {
			w.counts["replays on shared temporaries"]++
			for _, e := range a.extents() {
				e.set(unspecified)
			}
		}
	}
	for _, c := range g.commands {
		w.counts["replayed commands"]++
		c.apply(s.Name(), nil)
	}
}

// relayStep captures a graph that passes bytes through temporaries, and then replays all graphs on any streams. Chance
// alone seldom gives one stream two such graphs.
func (w *world) relayStep() {
	home := w.streams[0]
	if len(w.owners) == 0 || home.capture != nil || w.capacity > 0 {
		return
	}
	s, dst := stream{Stream: home.Stream, endDryRuns: home.endDryRuns, capture: &capture{}}, w.apart(maxArg)
	src := w.apart(dst.len, dst)
	dst = w.narrow(dst, 0, src.len)
	sizes := []int64{max(src.len, 1), src.len + w.between(1, 600)}
	w.tell("%s: capture a relay", s.Name())
	w.must(s.PrepareCapture())
	home.capture = s.capture
	w.relay(s, dst, src, sizes)
	w.must(s.BeginCapture())
	s.capture.recording = true
	w.relay(s, dst, src, sizes)
	w.finishCapture(home)
	for range len(w.graphs) {
		w.replay(w.stream(), pick(w.dice, w.graphs...))
	}
}

// relay copies src to dst by way of new buffers of the given sizes, and sometimes fails on the way.
func (w *world) relay(s stream, dst, src view, sizes []int64) {
	copyTo := func(to view) {
		w.issue(s, w.copyOf(to.extent, src.extent), func() error { return s.Copy(to.buffer, src.buffer) })
	}
	for _, size := range sizes {
		o := w.alloc(s, request{size: size})
		if o == nil {
			continue
		}
		defer w.release(o)
		if o.reach[0].len < src.len {
			continue
		}
		whole := w.viewOf(o, o.reach[0])
		switch w.IntN(4) {
		case 0:
			w.fill(s, whole, pick(w.dice, w.Uint32(), doomedPattern))
		case 1:
			w.stamp(s, whole)
		}
		// A range that ends with its buffer may be padded, and no longer ends with the one that it is laid over.
		to := w.narrow(whole, pick(w.dice, 0, whole.len-src.len), src.len)
		if w.oneIn(3) {
			// The bytes that it leaves unwritten must not pass on another graph's failure.
			src = w.narrow(src, 0, src.len/2)
		}
		copyTo(w.narrow(to, 0, src.len))
		src = to
	}
	copyTo(dst)
}

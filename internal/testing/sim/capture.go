package sim

import (
	"errors"
	"slices"

	"github.com/tarn/tarn"
)

type capture struct {
	recording bool
	// held has what the capture allocated or named.
	held, named []*allocation
	// clobbered has what was handed out again after a command named it, and has not been written since.
	clobbered []*allocation
	commands  []*command
	// A recording is doomed if a command was rejected or read what is clobbered. It is at risk if one read a taint,
	// which the service may not have found yet.
	doomed, atRisk bool
}

func (c *capture) hold(a *allocation) {
	if !slices.Contains(c.held, a) {
		a.holds++
		c.held = append(c.held, a)
	}
}

// hand follows an allocation that the stream hands out.
func (c *capture) hand(a *allocation) {
	c.hold(a)
	if slices.Contains(c.named, a) {
		c.clobbered = append(c.clobbered, a)
	}
}

func (c *capture) record(command *command, err error) {
	c.commands = append(c.commands, command)
	c.doomed = c.doomed || err != nil || slices.ContainsFunc(command.inputs[:len(command.inputs)-command.updates], func(in extent) bool {
		return slices.Contains(c.clobbered, in.allocation)
	})
	for _, out := range command.outputs {
		c.clobbered = slices.DeleteFunc(c.clobbered, func(a *allocation) bool { return a == out.allocation })
	}
	c.atRisk = c.atRisk || slices.ContainsFunc(command.inputs, extent.tainted)
	for _, e := range slices.Concat(command.inputs, command.outputs) {
		c.hold(e.allocation)
		if !slices.Contains(c.named, e.allocation) {
			c.named = append(c.named, e.allocation)
		}
	}
}

type graph struct {
	*tarn.Graph
	*capture
}

func (w *world) endCapture(s *stream) {
	if s.capture != nil {
		for _, a := range s.capture.held {
			a.holds--
		}
	}
	s.capture = nil
	w.bury()
}

func (w *world) captureStep() {
	s := pick(w.dice, w.streams...)
	if at := slices.IndexFunc(w.streams, func(s *stream) bool { return s.capture != nil }); at >= 0 && !w.oneIn(8) {
		s = w.streams[at]
	}
	const prepare, begin, end, abandon = 0, 1, 2, 3
	call := prepare
	switch {
	case w.oneIn(6):
		call = w.IntN(4)
	case s.recording():
		call = end
	case s.capture != nil:
		call = begin
	case w.oneIn(2):
		return
	}
	w.tell("%s: %s a capture", s.Name(), []string{"prepare", "begin", "end", "abandon"}[call])
	switch {
	case call == abandon:
		w.must(s.AbandonCapture())
		w.endCapture(s)
	case call == end:
		w.finishCapture(s)
	case call == prepare && s.recording():
		w.expect(s.PrepareCapture(), tarn.ErrCapture)
	case call == prepare:
		w.must(s.PrepareCapture())
		if s.capture == nil {
			s.capture = &capture{}
		}
	case s.capture == nil || s.recording():
		w.expect(s.BeginCapture(), tarn.ErrCapture)
		w.counts["capture calls out of order"]++
	default:
		w.must(s.BeginCapture())
		s.capture.recording = true
	}
}

func (w *world) finishCapture(s *stream) {
	defer w.endCapture(s)
	c := s.capture
	g, err := s.EndCapture()
	switch {
	case !s.recording():
		w.expect(err, tarn.ErrCapture)
	case c.doomed || c.atRisk && err != nil:
		w.expect(err, tarn.ErrCapture)
		w.counts["doomed recordings"]++
		m := w.rejected(&root{op: "capture", stream: s.Name(), cause: err})
		for _, command := range c.commands {
			command.taint(m)
		}
	default:
		w.must(err)
		w.keep(&graph{Graph: g, capture: c})
	}
}

func (w *world) keep(g *graph) {
	for _, a := range g.named {
		a.holds++
		a.pins++
	}
	w.graphs = append(w.graphs, g)
	if len(w.graphs) > 2 {
		w.releaseGraph(0)
	}
}

func (w *world) releaseGraph(at int) {
	g := w.graphs[at]
	w.tell("release graph %d", at)
	w.must(errors.Join(g.Release(), g.Release()))
	w.expect(w.auditor.Replay(g.Graph), tarn.ErrReleased)
	for _, a := range g.named {
		a.holds--
		a.pins--
	}
	w.graphs = slices.Delete(w.graphs, at, at+1)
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
	s, g := w.stream(), w.graphs[at]
	w.tell("%s: replay graph %d, dry %t", s.Name(), at, w.dry(s))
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
	for _, c := range g.commands {
		w.counts["replayed commands"]++
		c.apply(s.Name(), nil)
	}
}

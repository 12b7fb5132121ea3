package sim

import (
	"slices"

	"github.com/tarn/tarn"
)

type capture struct {
	recording bool
	// held has what the capture allocated or named.
	held, named []*allocation
	// clobbered has what was handed out again after a command named it, and has not been written since.
	clobbered []*allocation
	// handed has what was handed out during the recording.
	handed   []*allocation
	commands []*command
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
	if c.recording {
		c.handed = append(c.handed, a)
	}
	if slices.Contains(c.named, a) {
		c.clobbered = append(c.clobbered, a)
	}
}

func (c *capture) record(command *command, err error) {
	c.commands = append(c.commands, command)
	c.doomed = c.doomed || err != nil
	for _, in := range command.inputs[:len(command.inputs)-command.updates] {
		c.doomed = c.doomed || slices.Contains(c.clobbered, in.allocation)
	}
	for _, out := range command.outputs {
		c.clobbered = without(c.clobbered, out.allocation)
	}
	c.atRisk = c.atRisk || slices.ContainsFunc(command.inputs, extent.tainted)
	for _, e := range command.named() {
		c.hold(e.allocation)
		if !slices.Contains(c.named, e.allocation) {
			c.named = append(c.named, e.allocation)
		}
	}
}

func without(all []*allocation, a *allocation) []*allocation {
	return slices.DeleteFunc(all, func(other *allocation) bool { return other == a })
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
	const maxGraphs = 3
	c, since := s.capture, w.disturbances
	anySpilled := c != nil && slices.ContainsFunc(c.named, w.isSpilled)
	g, err := s.EndCapture()
	switch {
	case !s.recording():
		w.expect(err, tarn.ErrCapture)
	case c.doomed || c.atRisk && isTaint(err):
		w.expect(err, tarn.ErrCapture)
		w.counts["doomed recordings"]++
		w.failCapture(s, err)
	case err == nil:
		w.keepGraph(s, g)
	case anySpilled && slices.ContainsFunc(c.held, func(a *allocation) bool { return w.places[a.id] == nil }):
		// The buffers that took the room have ended with the capture, so the refusal can no longer be checked.
		w.expect(err, tarn.ErrOutOfMemory)
		w.failCapture(s, err)
	default:
		var named []extent
		for _, command := range c.commands {
			named = append(named, command.named()...)
		}
		if !w.refused(err, since, named...) {
			w.must(err)
		}
		w.failCapture(s, err)
	}
	w.endCapture(s)
	if len(w.graphs) > maxGraphs {
		w.releaseGraph(0)
	}
}

func (w *world) failCapture(s *stream, cause error) {
	m := w.rejected(&root{op: "capture", stream: s.Name(), cause: cause})
	for _, command := range s.capture.commands {
		command.taint(m)
	}
}

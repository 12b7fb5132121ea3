package main

import (
	"errors"

	"github.com/tarn/tarn"
)

// captured is the whole network for fixedBatch rows, recorded once. Each replay goes from input to output.
type captured struct {
	graph         *tarn.Graph
	input, output tarn.Buffer
}

func capture(s *tarn.Stream, m *model) (c *captured, err error) {
	c = new(captured)
	if c.input, err = s.Alloc(activationBytes(0, fixedBatch), tarn.Label(labels[0]), tarn.Zeroed()); err != nil {
		return nil, err
	}
	// The warm-up shows the stream how much memory to set aside, so that recording creates none.
	if err := s.PrepareCapture(); err != nil {
		return nil, err
	}
	warm, err := forward(s, m, c.input)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(warm.Release(), s.BeginCapture()); err != nil {
		return nil, err
	}
	if c.output, err = forward(s, m, c.input); err != nil {
		return nil, err
	}
	c.graph, err = s.EndCapture()
	return c, err
}

// forward runs the network through the stream's methods, as a launcher that is a plain goroutine would.
func forward(s *tarn.Stream, m *model, x tarn.Buffer) (tarn.Buffer, error) {
	for layer := range depth {
		y, err := s.Alloc(activationBytes(layer+1, fixedBatch), tarn.Label(labels[layer+1]))
		if err != nil {
			return tarn.Buffer{}, err
		}
		for _, launch := range m.launches(layer, fixedBatch, x, y) {
			err = errors.Join(err, s.Launch(launch.Kernel, launch.Grid, launch.Args...))
		}
		if layer > 0 {
			err = errors.Join(err, x.Release()) // the launches, or the graph, keep it for as long as they need it
		}
		if err != nil {
			return tarn.Buffer{}, err
		}
		x = y
	}
	return x, nil
}

func (c *captured) release() error {
	return errors.Join(c.graph.Release(), c.input.Release(), c.output.Release())
}

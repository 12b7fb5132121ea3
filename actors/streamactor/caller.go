package streamactor

import "github.com/tarn/tarn/internal/core"

// caller lets work of several steps serve both a method and a message. A method takes the turn for each step, and a
// message's handler keeps its place throughout.
type caller struct {
	*Actor
	cancel core.Cancel
	// posted is set for a message's handler, which has the turn.
	posted bool
}

func (c caller) withTurn(step func() error) error {
	if !c.posted {
		return c.call(c.cancel, step)
	}
	if err := c.refusal(); err != nil {
		return err
	}
	return step()
}

func (c caller) withoutTurn(step func()) {
	if c.posted {
		c.box.Park(step)
	} else {
		step()
	}
}

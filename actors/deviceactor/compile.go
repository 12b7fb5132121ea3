package deviceactor

import (
	"cmp"
	"fmt"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/core"
)

// Compile fills in a program, or returns why it cannot be launched.
func (a *Actor) Compile(source device.Source, p *core.Program) error {
	var err error
	switch {
	case a.driver.compute == nil:
		return cmp.Or(a.shared.Err(), core.Errorf(device.ErrUnsupported, "the backend runs no kernels"))
	case a.driver.abilities.ConcurrentCompile && !a.driver.shared():
		err = a.beside(func() error { return a.compile(source, p) })
	default:
		m := &compile{source: source, program: p}
		err = cmp.Or(a.ask(core.Cancel{}, m), m.err)
	}
	if err == nil {
		p.Free = func() {
			a.Timeline.EndKernel(p)
			a.DestroyUnused()
		}
	}
	return err
}

// compileAlone parks the actor, which tells those who have another way on not to wait for it.
func (a *Actor) compileAlone(source device.Source, p *core.Program) (err error) {
	a.box.Park(func() { err = a.compile(source, p) })
	if a.Timeline.Due() {
		a.wakePoller()
	}
	return a.check(err)
}

func (a *Actor) compile(source device.Source, p *core.Program) error {
	id, params, err := a.driver.compile(source)
	if err != nil {
		return fmt.Errorf("tarn: kernel %q: %w", p.Name, err)
	}
	p.ID, p.Params = id, params
	a.Timeline.AddKernel(p)
	return nil
}

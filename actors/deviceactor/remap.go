package deviceactor

import (
	"cmp"
	"time"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/residency"
)

// remap changes the size of a page's buffer, and the bytes that the ledger has reserved for it.
type remap struct {
	buffer   device.Buffer
	from, to int64
	took     time.Duration
	reply
}

// RemapGranule returns the multiple in which pages can be enlarged, which is also the least that can be. It is 0 if none can.
func (a *Actor) RemapGranule() int64 {
	if a.driver.remapper == nil {
		return 0
	}
	return a.driver.abilities.PageGranule
}

// Enlarge gives a page's buffer size bytes, and calls adopt with a function that returns the page that then stands for
// it. If adopt reports false, the bytes go back. The caller keeps the page from being retired, and has no turn.
func (a *Actor) Enlarge(c core.Cancel, p *core.Page, size int64, adopt func(enlarged func() *core.Page) bool) error {
	m := &remap{buffer: a.Timeline.BufferOf(p), from: p.Size, to: size}
	if m.buffer == 0 {
		return core.Errorf(device.ErrUnsupported, "a lazy page cannot be remapped")
	}
	if err := cmp.Or(a.ask(c, m), m.err); err != nil {
		return err
	}
	if adopt(func() *core.Page { return a.Ledger.Enlarged(p, size, m.took) }) {
		return nil
	}
	m.from, m.to = m.to, m.from
	return cmp.Or(a.ask(core.Cancel{}, m), m.err)
}

func (a *Actor) remap(m *remap) error {
	a.destroyUnused()
	more := m.to - m.from
	if more > 0 {
		if err := a.Ledger.Reserve(residency.PageRequest{Size: more}); err != nil {
			return err
		}
	}
	start := time.Now()
	err := a.driver.remap(m.buffer, m.to)
	m.took = time.Since(start)
	switch {
	case more < 0 && err != nil:
		a.lose(err) // The ledger would no longer say what the device holds.
	case more < 0:
		a.Ledger.Unreserve(-more, m.took)
	case err != nil:
		a.Ledger.Unreserve(more, m.took)
	}
	return a.check(err)
}

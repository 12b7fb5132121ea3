package deviceactor

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/residency"
	"github.com/tarn/tarn/internal/engine/staging"
	"github.com/tarn/tarn/internal/engine/timeline"
)

// NewPage returns a page, or an error that wraps [device.ErrOutOfMemory] if the budget or the driver refuses.
func (a *Actor) NewPage(c core.Cancel, r residency.PageRequest) (*core.Page, error) {
	if a.driver.abilities.ConcurrentCreate {
		if err := a.ask(c, collect{}); err != nil {
			return nil, err
		}
		var page *core.Page
		err := a.beside(func() (err error) {
			page, err = a.newPage(r)
			return err
		})
		return page, err
	}
	m := &newPage{PageRequest: r}
	err := a.ask(c, m)
	return m.page, cmp.Or(err, m.err)
}

// newPage uses nothing that the turn guards.
func (a *Actor) newPage(r residency.PageRequest) (*core.Page, error) {
	if err := a.Ledger.Reserve(r); err != nil {
		return nil, err
	}
	if r.State == core.Lazy {
		return a.Ledger.Add(r, 0, 0), nil
	}
	buffer, took, err := a.createMain(r.Size)
	if err != nil {
		a.Ledger.Unreserve(r.Size, took)
		return nil, err
	}
	return a.Ledger.Add(r, buffer, took), nil
}

func (a *Actor) createMain(size int64) (device.Buffer, time.Duration, error) {
	start := time.Now()
	buffer, err := a.driver.Create(device.Main, size)
	return buffer, time.Since(start), err
}

func (a *Actor) create(missing *timeline.MissingError) error {
	a.destroyUnused()
	if missing.Page != nil {
		return a.materialize(missing.Page)
	}
	err := a.staging.Prepare(missing.Lane, missing.Staging)
	if err == nil {
		a.Timeline.Prepared(missing.Lane, missing.Staging)
	}
	return a.check(err)
}

// materialize gives a lazy page its buffer, unless another operation has had that done.
func (a *Actor) materialize(p *core.Page) error {
	if a.Ledger.State(p) != core.Lazy {
		a.Timeline.EndMaterialize(p, 0)
		return nil
	}
	buffer, took, err := a.createMain(p.Size)
	if err != nil {
		a.Timeline.EndMaterialize(p, 0)
		return a.check(fmt.Errorf("tarn: cannot create %s of device memory to materialize a lazy page: %w", core.Bytes(p.Size), err))
	}
	a.Ledger.Materialized(p, buffer, took)
	return nil
}

// TakeUpload returns a mapped slot for a chunk of a large write. It does not wait for one: it fails with
// [staging.ErrFull] or [ErrOccupied] instead.
func (a *Actor) TakeUpload(size int64) (*staging.Slot, error) {
	m := &takeUpload{size: size}
	err := a.askBriefly(m)
	return m.slot, cmp.Or(err, m.err)
}

func (a *Actor) takeUpload(size int64) (*staging.Slot, error) {
	slot, err := a.staging.TakeUpload(size)
	if errors.Is(err, staging.ErrFull) && a.poll() {
		slot, err = a.staging.TakeUpload(size)
	}
	return slot, a.check(err)
}

// TakeSpill returns slots for the chunks of a spilled buffer, or nil if the backend has no such memory or refuses it.
// Pinning a new slot takes a millisecond or two, so others get the turn between them.
func (a *Actor) TakeSpill(c core.Cancel, size int64) (slots []*staging.Slot) {
	for ; size > 0 && a.driver.abilities.SpillBuffers; size -= staging.ChunkSize {
		m := &takeSpill{size: min(size, staging.ChunkSize)}
		if cmp.Or(a.ask(c, m), m.err) != nil {
			for _, slot := range slots {
				slot.Unref()
			}
			return nil
		}
		slots = append(slots, m.slot)
	}
	return slots
}

// destroyUnused destroys the pages, kernels and staging that have been given up, and that no unfinished batch names.
func (a *Actor) destroyUnused() {
	if a.lost {
		return
	}
	unused := a.Timeline.TakeUnused()
	for _, p := range unused.Pages {
		if p.Buffer != 0 {
			a.driver.Destroy(p.Buffer)
		}
		a.Ledger.Destroyed(p.Page)
	}
	for _, k := range unused.Kernels {
		a.driver.destroyKernel(k)
	}
	a.staging.DestroyUnwanted()
}

// DestroyUnused destroys what has been given up and is not in use, if the actor is free. Otherwise that is done at
// its next advance.
func (a *Actor) DestroyUnused() { a.try(collect{}) }

// ReplacePage is NewPage for a request that Replaces a retired page. It first waits until that one is destroyed, and
// the work inherits the priority of s.
func (a *Actor) ReplacePage(s *timeline.Stream, r residency.PageRequest) (*core.Page, error) {
	var never core.Cancel
	for {
		marks, _ := a.Timeline.Retiring(nil)
		if err := a.AwaitFinished(never, s, marks); err != nil {
			return nil, err
		}
		if page, err := a.NewPage(never, r); !errors.Is(err, residency.ErrStale) {
			return page, err
		}
		nap(minNap) // an operation that found the old page lazy is still having it materialized
	}
}

// AwaitRetired waits until the pages retired so far are destroyed. If onlyOwn is set, it leaves out those on which a
// stream other than s has work. The work inherits the priority of s, unless that is nil.
func (a *Actor) AwaitRetired(c core.Cancel, s *timeline.Stream, onlyOwn bool) error {
	if _, retiring := a.Ledger.Reserved(); retiring == 0 {
		return a.shared.Err()
	}
	var own *timeline.Stream
	if onlyOwn {
		own = s
	}
	marks, _ := a.Timeline.Retiring(own)
	if err := a.AwaitFinished(c, s, marks); err != nil {
		return err
	}
	return a.ask(c, collect{})
}

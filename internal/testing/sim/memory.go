package sim

import (
	"errors"
	"fmt"
	"slices"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/device/devicetest"
	"github.com/tarn/tarn/internal/core"
)

// owner is a handle that must be released. It starts at base in its allocation, and reaches the given extents.
type owner struct {
	*allocation
	buffer tarn.Buffer
	base   int64
	reach  []extent
}

func (e extent) String() string { return fmt.Sprintf("#%d[%d:%d]", e.id, e.start, e.start+e.len) }

func (w *world) allocation(id uint64) *allocation {
	if at := slices.IndexFunc(w.allocations, func(a *allocation) bool { return a.id == id }); at >= 0 {
		return w.allocations[at]
	}
	return nil
}

// born follows a new allocation. A capture holds it even if the call that made it goes on to fail, but
// not if it is a loan to another stream.
func (w *world) born(e tarn.Event) {
	a := newAllocation(e.Buffer, e.Size, w.scale != sparse || e.Size < 8*sampleSize)
	w.allocations, w.newest = append(w.allocations, a), a.id
	for _, home := range w.streams {
		if home.Name() == e.Stream && e.Stream == w.asker && home.capture != nil && e.Size > 0 {
			home.capture.hand(a)
		}
	}
}

func (w *world) own(o *owner) *owner {
	o.owners++
	o.holds++
	w.owners = append(w.owners, o)
	return o
}

func (w *world) viewOf(o *owner, e extent) view {
	if e.len == o.buffer.Size() {
		return view{e, o.buffer}
	}
	b, err := o.buffer.Slice(e.start-o.base, e.len)
	w.must(err)
	return view{e, b}
}

func (w *world) narrow(v view, offset, size int64) view {
	b, err := v.buffer.Slice(offset, size)
	w.must(err)
	return view{v.cut(offset, size), b}
}

// view picks a range of some buffer. There must be one.
func (w *world) view() view {
	o := pick(w.dice, w.owners...)
	v := w.viewOf(o, pick(w.dice, o.reach...))
	offset := w.between(0, v.len)
	switch w.IntN(5) {
	case 0, 1:
		return v
	case 2:
		return w.narrow(v, offset&^31, v.len-offset&^31)
	case 3:
		offset = min(w.between(0, 5), v.len)
	}
	return w.narrow(v, offset, w.between(0, v.len-offset))
}

// inject makes the backend fail the next chance of a fault within call, and reports whether there was one.
func (w *world) inject(fault devicetest.Fault, call func()) bool {
	w.tell("with a %v:", fault)
	before := w.faulty.Injected(fault)
	copies := fault == devicetest.FailedCopy // these fail when submitted, so they need a batch of their own
	if copies {
		w.submitAll()
	}
	w.faulty.FailNext(fault, 1)
	call()
	if copies {
		w.submitAll()
	}
	w.faulty.FailNext(fault, 0)
	return w.faulty.Injected(fault) > before
}

// relocating runs a call that may move buffers, and sometimes fails the moves.
func (w *world) relocating(call func()) {
	switch w.IntN(4 + w.faultEvery) {
	case 0, 1:
		if w.inject(devicetest.FailedCopy, call) {
			w.counts["moves called off"]++
		}
	case 2:
		w.inject(devicetest.RefusedCreate, call)
	case 3:
		w.tell("with moves that fail late:")
		w.submitAll()
		w.movesFailLate = true
		call()
		w.movesFailLate = false
	default:
		call()
	}
}

func (w *world) allocStep() {
	if len(w.owners) >= w.maxOwners {
		w.releaseStep()
	}
	mode := tarn.Auto
	if w.oneIn(6) {
		mode = pick(w.dice, tarn.Persistent, tarn.Dedicated)
	}
	s, size, try, zeroed := w.stream(), w.size(w.dice), w.oneIn(10), w.oneIn(3)
	var o *owner
	if w.scale == sparse || w.budget > 0 {
		w.relocating(func() { o = w.alloc(s, size, mode, try, zeroed) })
	} else {
		o = w.alloc(s, size, mode, try, zeroed)
	}
	if o != nil && !zeroed && !s.recording() && !w.oneIn(4) {
		w.initialize(s, o)
	}
}

// temporaryStep reuses memory whose earlier owner's work has yet to run, or to fail.
func (w *world) temporaryStep() {
	s, size := w.stream(), pick[int64](w.dice, 64, 1001)
	first := w.alloc(s, size, tarn.Auto, false, false)
	if first == nil {
		return
	}
	w.fill(s, w.viewOf(first, first.reach[0]), pick(w.dice, w.Uint32(), doomedPattern))
	w.release(first)
	if len(w.owners) >= w.maxOwners {
		w.releaseStep()
	}
	if second := w.alloc(s, size, tarn.Auto, false, false); second != nil && w.oneIn(2) && !w.patient {
		w.read(w.auditor, w.viewOf(second, second.reach[0]))
	}
}

// handoverStep has one stream write memory on which another still has work for its earlier owner. The writer's flush
// lets it overtake that work, unless it needs it.
func (w *world) handoverStep() {
	s, writer, size := w.stream(), w.stream(), pick[int64](w.dice, 64, 1001)
	if s.recording() || writer.recording() {
		return
	}
	if len(w.owners) >= w.maxOwners {
		w.releaseStep()
	}
	first := w.alloc(s, size, tarn.Auto, false, false)
	if first == nil {
		return
	}
	w.fill(s, w.viewOf(first, first.reach[0]), w.Uint32())
	w.release(first)
	second := w.alloc(s, size, tarn.Auto, false, false)
	if second == nil {
		return
	}
	w.initialize(writer, second)
	w.must(writer.Flush())
	w.drain()
	w.read(w.auditor, w.viewOf(second, second.reach[0]))
	w.counts["handovers"]++
}

// compactionStep leaves a new stream's pages sparse, and cleans up while the writes of what is left in them are held.
// They have a low priority, so a move overtakes them unless it needs them.
func (w *world) compactionStep() {
	if w.scale != sparse {
		return
	}
	s := w.openStreamAt(tarn.PriorityLow)
	w.must(s.SetLayout(tarn.Layout{}))
	var made, kept []*owner
	for range 8 {
		if o := w.alloc(s, w.between(100*kib, 300*kib), tarn.Auto, false, false); o != nil {
			made = append(made, o)
		}
	}
	for _, o := range made {
		if w.oneIn(3) {
			w.initialize(s, o)
			kept = append(kept, o)
		} else {
			w.release(o)
		}
	}
	w.cleanupStep()
	for _, o := range kept {
		w.read(w.auditor, w.viewOf(o, pick(w.dice, o.reach...)))
		w.release(o)
	}
	w.closeStream(len(w.streams) - 1)
	w.counts["compactions under held writes"]++
}

func (w *world) initialize(s stream, o *owner) {
	for _, e := range o.reach {
		w.write(s, w.viewOf(o, e), w.bytes(e.len))
	}
}

// alloc returns nil if the service refuses for a good reason.
func (w *world) alloc(s stream, size int64, mode tarn.Mode, try, zeroed bool) *owner {
	alloc, options := s.Window(mode).Alloc, []tarn.AllocOption{}
	if try {
		alloc = s.Window(mode).TryAlloc
	}
	if zeroed {
		options = append(options, tarn.Zeroed())
	}
	w.tell("%s: alloc %d, mode %d, try %t, zeroed %t, dry %t", s.Name(), size, mode, try, zeroed, w.dry(s))
	w.newest, w.asker = 0, s.Name()
	b, err := alloc(size, options...)
	if err != nil {
		w.bury()
		w.checkRefusal(s, try, err)
		return nil
	}
	id := core.AllocationOf(core.Buffer(b)).ID
	a, served := w.allocation(id), w.places[id]
	if s.real && len(s.endDryRuns)+len(w.endDryRuns) > 0 && served != nil && served.mode == tarn.Dedicated {
		mode = tarn.Dedicated
	}
	switch {
	case served == nil || served.size != size || b.Size() != size || !w.mayServe(mode, served.mode):
		w.failf("%d bytes in mode %d were served as %+v", size, mode, served)
	case id == w.newest:
	case s.capture == nil || a.holds != 1 || !slices.Contains(s.capture.held, a):
		w.failf("buffer %d was handed out again while it is in use", id)
	default:
		w.counts["buffers reused by a capture"]++
		s.capture.hand(a)
	}
	o := w.own(&owner{allocation: a, buffer: b, reach: a.extents()})
	if served.stream != s.Name() {
		w.counts["holes lent by another stream"]++
	}
	for _, e := range o.reach {
		e.set(unspecified)
		if zeroed && s.recording() {
			s.capture.record(w.fillOf(e, 0), nil)
		} else if zeroed {
			e.fill(0)
		}
	}
	return o
}

func (w *world) mayServe(asked, served tarn.Mode) bool {
	switch {
	case asked == tarn.Dedicated || w.persistence == tarn.PersistenceEnabled:
		return served == asked
	case w.persistence == tarn.PersistenceDisabled:
		return served == tarn.Auto
	}
	return served == tarn.Persistent || served == asked && w.persistence == tarn.PersistenceSizeMatch
}

func (w *world) checkRefusal(s stream, try bool, err error) {
	w.tell("  refused: %v", err)
	var full *tarn.PoolFullError
	var spent *tarn.OutOfMemoryError
	switch {
	case try && (errors.Is(err, tarn.ErrNoRoom) || errors.Is(err, tarn.ErrBusy)):
	case s.recording() && errors.Is(err, tarn.ErrCapture):
	case errors.As(err, &full) || errors.Is(err, tarn.ErrTooBig):
		w.counts["refusals by a layout"]++
	case errors.As(err, &spent) && w.budget+w.capacity > 0:
		w.counts["out of memory"]++
		if want := w.usage(); spent.Usage != want {
			w.failf("the error gives the usage %+v, want %+v", spent.Usage, want)
		}
	default:
		w.failf("an allocation failed: %v", err)
	}
}

func (w *world) releaseStep() {
	if len(w.owners) > 0 {
		w.release(pick(w.dice, w.owners...))
	}
}

func (w *world) release(o *owner) {
	w.tell("release an owner of #%d", o.id)
	sole, err := o.buffer.SoleOwner()
	w.must(err)
	if sole != (o.owners == 1) {
		w.failf("SoleOwner is %t with %d owners", sole, o.owners)
	}
	part, err := o.buffer.Slice(0, o.buffer.Size()/2)
	w.must(err)
	w.expect(part.Release(), tarn.ErrInvalid)
	w.must(o.buffer.Release())
	o.owners--
	o.holds--
	w.owners = slices.DeleteFunc(w.owners, func(other *owner) bool { return other == o })
	w.stale = append(w.stale, o.buffer, part)
	w.bury()
}

// bury drops the allocations that nothing holds.
func (w *world) bury() {
	w.allocations = slices.DeleteFunc(w.allocations, func(a *allocation) bool { return a.holds == 0 })
}

func (w *world) retainStep() {
	if len(w.owners) == 0 || len(w.owners) > w.maxOwners {
		return
	}
	v := w.view()
	w.tell("retain %v", v.extent)
	b, err := v.buffer.Retain()
	w.must(err)
	w.own(&owner{v.allocation, b, v.start, []extent{v.extent}})
}

func (w *world) staleStep() {
	if len(w.stale) == 0 {
		return
	}
	b := pick(w.dice, w.stale...)
	w.tell("use a stale handle")
	_, errRetain := b.Retain()
	_, errSlice := b.Slice(0, 0)
	_, errSole := b.SoleOwner()
	_, errRead := w.auditor.Read(background, b)
	_, errPin := w.auditor.Pin(tarn.Out(b))
	for _, err := range []error{
		b.Release(), errRetain, errSlice, errSole, errRead, errPin, w.auditor.Sync(background, b),
		w.auditor.Write(b, make([]byte, min(b.Size(), 8))), w.auditor.Real().Fill(b, 1),
	} {
		w.expect(err, tarn.ErrReleased)
	}
}

func (w *world) cleanupStep() {
	w.relocating(func() {
		w.tell("clean up")
		w.must(w.service.Cleanup(background))
	})
	w.drains++
}

func (w *world) layoutStep() {
	which, s := w.IntN(len(layouts)), w.stream()
	install, name := s.SetLayout, s.Name()
	if w.oneIn(3) {
		install, name = w.service.SetLayout, "the service"
	}
	w.tell("install layout %d on %s", which, name)
	var inUse *tarn.PoolsInUseError
	switch err := install(layouts[which]); {
	case err == nil:
		w.counts["layouts installed"]++
	case errors.As(err, &inUse) && inUse.Buffers > 0:
	case !slices.ContainsFunc(w.streams, (*stream).recording):
		w.must(err)
	default:
		w.expect(err, tarn.ErrCapture)
	}
}

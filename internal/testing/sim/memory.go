package sim

import (
	"errors"
	"fmt"
	"slices"

	"github.com/tarn/tarn"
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
// not if it comes of a resize.
func (w *world) born(e tarn.Event) {
	a := newAllocation(e.Buffer, e.Size, w.scale != sparse || e.Size < 8*sampleSize)
	a.account = w.accountOf[e.Stream]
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
	w.stale = append(w.stale, part)
	w.disown(o)
}

// disown follows the end of an owner.
func (w *world) disown(o *owner) {
	o.owners--
	o.holds--
	w.owners = slices.DeleteFunc(w.owners, func(other *owner) bool { return other == o })
	w.stale = append(w.stale, o.buffer)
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
	_, errResize := w.auditor.Resize(b, 1)
	for _, err := range []error{
		errResize, w.auditor.Spill(b), w.auditor.Prefetch(b),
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
	if w.defaultPools {
		which = 0
	}
	install, name := s.SetLayout, s.Name()
	if w.oneIn(3) {
		install, name = w.service.SetLayout, "the service"
	}
	w.tell("install layout %d on %s", which, name)
	w.otherPools = w.otherPools || which != 0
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

package timeline

import (
	"cmp"
	"slices"

	"github.com/tarn/tarn/internal/core"
)

// A graph's temporaries are dead between replays, so the graphs of one stream can use the same bytes for theirs. Of
// the new graph's temporaries and those of all the others, the smaller set is laid over the larger, and then ends.

// placement is a range of a host that stands in for a temporary.
type placement struct {
	host   *core.Allocation
	offset int64
}

// shareTemporaries adds a recording to its group, and reports whether anything was laid over anything else.
func (t *Timeline) shareTemporaries(r *core.Recording) bool {
	g := r.Group
	var hosts []*core.Allocation
	for _, other := range g.Recordings {
		hosts = append(hosts, other.Temporaries...)
	}
	hosts, guests := largestFirst(hosts), largestFirst(r.Temporaries)
	if totalSize(guests) > totalSize(hosts) {
		hosts, guests = guests, hosts
	}
	g.Recordings = append(g.Recordings, r)
	places := layOver(hosts, guests, t.limits.Alignment)
	if len(places) == 0 {
		return false
	}
	for _, each := range g.Recordings {
		t.rebind(each, places)
	}
	g.Shares, g.Last = true, nil
	return true
}

// largestFirst returns a sorted copy with no allocation twice.
func largestFirst(all []*core.Allocation) []*core.Allocation {
	return slices.Compact(slices.SortedFunc(slices.Values(all), func(a, b *core.Allocation) int {
		return cmp.Or(cmp.Compare(b.Size, a.Size), cmp.Compare(a.ID, b.ID))
	}))
}

func totalSize(all []*core.Allocation) (bytes int64) {
	for _, a := range all {
		bytes += a.Size
	}
	return bytes
}

// layOver gives each guest in turn the least room in a host that it fits, if there is any.
func layOver(hosts, guests []*core.Allocation, align int64) map[*core.Allocation]placement {
	room := func(p placement, size int64) int { return cmp.Compare(p.host.Size-p.offset, size) }
	var free []placement // with the least room first
	for _, host := range slices.Backward(hosts) {
		free = append(free, placement{host: host})
	}
	places := map[*core.Allocation]placement{}
	for _, guest := range guests {
		at, _ := slices.BinarySearchFunc(free, guest.Size, room)
		if at == len(free) {
			continue
		}
		rest := free[at]
		places[guest], rest.offset = rest, rest.offset+core.AlignUp(guest.Size, align)
		to, _ := slices.BinarySearchFunc(free[:at], rest.host.Size-rest.offset, room)
		copy(free[to+1:], free[to:at])
		free[to] = rest
	}
	return places
}

// rebind has a recording name, hold and pin the hosts in place of their guests.
func (t *Timeline) rebind(r *core.Recording, places map[*core.Allocation]placement) {
	for _, op := range r.Ops {
		for i := range op.Accesses {
			access := &op.Accesses[i]
			if p, laid := places[access.Allocation]; laid {
				// A launch's binding is rounded up into that padding, so later work on those bytes must wait for it.
				access.Padded = access.Padded || access.Offset+access.Size == access.Allocation.Size
				access.Allocation, access.Offset = p.host, access.Offset+p.offset
			}
		}
	}
	var hosts []*core.Allocation
	guest := func(a *core.Allocation) bool { return places[a].host != nil }
	r.Held = slices.DeleteFunc(r.Held, guest)
	r.Temporaries = slices.DeleteFunc(r.Temporaries, func(a *core.Allocation) bool {
		if !guest(a) {
			return false
		}
		hosts = append(hosts, places[a].host)
		t.unpin(a)
		a.Drop()
		return true
	})
	for _, host := range largestFirst(hosts) {
		host.Hold(host.Gen)
		t.pin(host)
		r.Held, r.Temporaries = append(r.Held, host), append(r.Temporaries, host)
	}
}

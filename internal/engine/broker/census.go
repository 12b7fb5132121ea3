package broker

import (
	"cmp"
	"slices"

	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/policy"
	"github.com/tarn/tarn/internal/engine/residency"
	"github.com/tarn/tarn/internal/lockrank"
)

// census is what all streams have of the budget.
type census struct {
	snapshot
	// needed is what would be left of owned if all possible room were made, without spilling.
	budget, owned, needed int64
	// unsettled is set if some page is in no pool.
	unsettled bool

	// victims are those that would help and that the spill budget has room for, coldest first.
	victims  []core.Victim
	spilling bool
	// spillable describes all the spillable buffers, and spilled is the padded bytes of those in host memory.
	spillable core.SpillableSizes
	spilled   int64
	// replaced is the allocation that the demand resizes, if there is one.
	replaced core.Victim
	// leaving is the bytes of the released buffers that calls still hold. Only an exact census has it.
	leaving int64
	// replacements are the resizes that have their new buffer, and have yet to end the old one.
	replacements []*core.Replacement
}

// census asks the streams one at a time. An exact one stops them all, since memory that one releases and the next
// allocates would otherwise count twice.
func (b *Broker) census(d *Demand, exact bool) census {
	c := census{budget: b.Ledger.Budget(), needed: b.Ledger.Planned()}
	streams, pooled := slices.Collect(b.Streams), c.needed
	if exact {
		turns := make([]*lockrank.Mutex, len(streams))
		for i, s := range streams {
			turns[i] = s.Turn()
		}
		defer lockrank.LockAll(turns)()
	}
	for _, s := range streams {
		// This comes first, so that a resize which is not seen here has ended its old buffer.
		if r := s.Activity().Table.Replacing.Load(); r != nil {
			c.replacements = append(c.replacements, r)
		}
	}
	for _, s := range streams {
		held := s.Holdings(exact, d.replaces())
		c.add(s, held.Pages)
		pooled, c.needed, c.leaving = pooled+held.Reserved, c.needed+held.Needed, c.leaving+held.Leaving
		c.victims, c.spilled = append(c.victims, held.Victims...), c.spilled+held.Spilled
		c.spillable.Merge(held.Spillable)
		if held.Replaced.Allocation != nil {
			c.replaced = held.Replaced
		}
	}
	c.owned, _ = b.Ledger.Reserved()
	c.unsettled = pooled != c.owned
	var room int64
	room, c.spilling = b.Ledger.SpillRoom()
	slices.SortFunc(c.victims, func(a, b core.Victim) int { return cmp.Compare(a.LastUse, b.LastUse) })
	for i := range c.victims {
		if v := &c.victims[i]; v.HoleIn != nil && v.HoleIn == d.Want.Pool && core.AlignUp(v.Size, b.Shared.Limits.Alignment) >= d.Want.Min {
			v.Gain = d.Want.Min // the demand can take its place
		}
	}
	all := slices.DeleteFunc(c.victims, func(v core.Victim) bool { return v.Gain == 0 || v.Allocation == c.replaced.Allocation })
	if r := d.Request; r != nil && r.Waits && len(all) > 0 && (c.budget == 0 || r.Traits&core.Spillable == 0) {
		// Admit has not seen this request, which should still leave room for one buffer to go out so that another can come back.
		room -= slices.MaxFunc(all, bySize).Size
	}
	c.victims = within(all, room)
	if len(c.victims) < len(all) && c.hopeless(d) {
		// Small, cold buffers may have taken the room that a large one needs.
		slices.SortStableFunc(all, func(a, b core.Victim) int { return bySize(b, a) })
		c.victims = within(all, room)
	}
	return c
}

func bySize(a, b core.Victim) int { return cmp.Compare(a.Size, b.Size) }

// within returns each victim in turn that still fits in so many bytes.
func within(all []core.Victim, room int64) (chosen []core.Victim) {
	for _, v := range all {
		if v.SpillRoom() <= room {
			chosen, room = append(chosen, v), room-v.SpillRoom()
		}
	}
	return chosen
}

func (d *Demand) replaces() *core.Allocation {
	if d.Request == nil {
		return nil
	}
	return d.Request.Replaces
}

func owner(v core.Victim) Stream {
	s, _ := v.Allocation.Table.Actor.(Stream)
	return s
}

// lacking returns the bytes that must go before a demand's least page fits.
func (c *census) lacking(d *Demand) int64 { return c.owned + d.Want.Min - c.budget }

// hopeless reports whether no new page for a demand can fit, whatever is done.
func (c *census) hopeless(d *Demand) bool { return c.beyondHope(d, 0) }

// beyondHope reports whether that would be so even if more bytes went.
func (c *census) beyondHope(d *Demand, more int64) bool {
	gain := more + c.replaced.Gain
	for _, v := range c.victims {
		gain += v.Gain
	}
	return max(c.needed-gain, 0)+d.Want.Min+d.Further > c.budget
}

// refuseIfHopeless keeps a request that cannot fit from costing others their pages, and itself a wait.
func (b *Broker) refuseIfHopeless(d *Demand) error {
	budget := b.Ledger.Budget()
	if owned, _ := b.Ledger.Reserved(); budget == 0 || owned+d.Want.Min+d.Further <= budget {
		return nil
	}
	for _, exact := range [...]bool{false, true} {
		if c := b.census(d, exact); !c.hopeless(d) {
			return nil
		}
	}
	return residency.BudgetError(budget)
}

// Room returns the size that the buffer of a resize should be able to grow to, and its [core.Request.ViaHost].
func (b *Broker) Room(r *core.Request) (room int64, viaHost bool) {
	needed, most := int64(0), b.Shared.MaxPage()
	if budget := b.Ledger.Budget(); budget > 0 {
		needed = max(b.census(&Demand{}, false).needed-r.Replaces.Size, 0) + r.Size
		most = min(most, r.Size+max(budget-needed, 0))
	}
	room, viaHost = policy.Room(r.Size, r.Mode, needed, b.Ledger.Budget())
	// A page of whole granules can go on growing by mapping.
	return policy.Granular(min(room, most), b.PageGranule, most), viaHost
}

// FreeSpillRoom has every stream collect what was released, if the spill budget seems to lack so many bytes. A spilled
// buffer counts against it until then.
func (b *Broker) FreeSpillRoom(bytes int64) {
	if room, _ := b.Ledger.SpillRoom(); room < bytes {
		b.census(&Demand{}, false)
	}
}

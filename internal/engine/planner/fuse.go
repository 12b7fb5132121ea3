package planner

// joint says that a block was made part of another, at a height above its base.
type joint struct {
	whole, part int32
	above       int64
}

// fuse joins blocks that form a rectangle together: two of one lifetime, one on
// the other, or two of one size, one after the other. Each join invites more, and
// compiled programs shrink severalfold. It is a guess, since a join can rule out
// every solution, so each is refused with the chance given. It overwrites list.
func (s *search) fuse(list []pending, refusal float64) ([]pending, []joint) {
	s.rng.Shuffle(len(list), func(i, j int) { list[i], list[j] = list[j], list[i] })
	var joints []joint
	var apart []pending
	// An edge is a block's shape with one of its three measures left out.
	edges := make(map[block]int, 2*len(list))
	const anyEnd, anyFirst, anySize = -1, -1, 0
	for before := -1; before < len(joints); {
		before = len(joints)
		s.meter.work += 200 * int64(len(list))
		clear(edges)
		kept := list[:0]
		for _, b := range list {
			// An entry goes stale when its block grows, hence the second look.
			match := func(edge block, fits func(a block) bool) *pending {
				if i, ok := edges[edge]; ok && fits(kept[i].block) {
					return &kept[i]
				}
				return nil
			}
			a := match(block{b.first, b.end, anySize}, func(a block) bool { return a.first == b.first && a.end == b.end })
			if a == nil {
				a = match(block{anyFirst, b.first, b.size}, func(a block) bool { return a.end == b.first && a.size == b.size })
			}
			if a == nil {
				a = match(block{b.end, anyEnd, b.size}, func(a block) bool { return a.first == b.end && a.size == b.size })
			}
			switch {
			case a == nil || a.first == b.first && a.size+b.size > s.largest:
				edges[block{b.first, b.end, anySize}] = len(kept)
				edges[block{anyFirst, b.end, b.size}] = len(kept)
				edges[block{b.first, anyEnd, b.size}] = len(kept)
				kept = append(kept, b)
			case s.rng.Float64() < refusal:
				apart = append(apart, b)
			case a.first == b.first:
				joints = append(joints, joint{a.id, b.id, a.size})
				a.size += b.size
			default:
				joints = append(joints, joint{a.id, b.id, 0})
				a.first, a.end = min(a.first, b.first), max(a.end, b.end)
			}
		}
		list = kept
		if s.meter.spent() {
			break
		}
	}
	return append(list, apart...), joints
}

// unfuse gives the parts their offsets once the wholes have theirs.
func (s *search) unfuse(joints []joint) {
	for i := len(joints) - 1; i >= 0; i-- {
		j := joints[i]
		s.offsets[j.part] = s.offsets[j.whole] + j.above
	}
}

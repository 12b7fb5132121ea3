package planner

import "fmt"

// Verify checks, in O(n log n) time, that packing is a safe placement of items
// within the limits in opts. It trusts none of its arguments. A fault in the
// packing is reported as [ErrInvalidPacking], and one in the items or options as
// [Pack] reports it. LowerBound is only checked to lie between 0 and Total.
func Verify(items []Item, packing Packing, opts Options) error {
	alignment, maxBuffer, err := opts.limits()
	if err != nil {
		return err
	}
	if err := checkItems(items, alignment, maxBuffer); err != nil {
		return err
	}
	if len(packing.Places) != len(items) {
		return invalid("%d places for %d items", len(packing.Places), len(items))
	}
	bases, err := bufferBases(packing, alignment, maxBuffer)
	if err != nil {
		return err
	}
	addresses := make([]int64, len(items))
	for i, at := range packing.Places {
		var err error
		switch size := items[i].Size; {
		case size == 0:
			if at != (Place{Buffer: NoBuffer}) {
				err = invalid("it is empty but has offset %d in buffer %d", at.Offset, at.Buffer)
			}
		case at.Buffer < 0 || at.Buffer >= len(bases):
			err = invalid("buffer %d does not exist", at.Buffer)
		case at.Offset < 0 || at.Offset > packing.Buffers[at.Buffer]-size:
			err = invalid("at offset %d it does not lie inside buffer %d, of %d bytes", at.Offset, at.Buffer, packing.Buffers[at.Buffer])
		case at.Offset%alignment != 0:
			err = invalid("offset %d is not a multiple of %d", at.Offset, alignment)
		default:
			addresses[i] = bases[at.Buffer] + at.Offset
		}
		if err != nil {
			return &ItemError{Index: i, Item: items[i], Err: err}
		}
	}
	return checkOverlaps(items, addresses)
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalidPacking, fmt.Sprintf(format, args...))
}

// bufferBases checks the buffers and lays them end to end.
func bufferBases(packing Packing, alignment, maxBuffer int64) ([]int64, error) {
	if len(packing.Buffers) > len(packing.Places) {
		return nil, invalid("%d buffers for %d items", len(packing.Buffers), len(packing.Places))
	}
	bases := make([]int64, len(packing.Buffers))
	var total int64
	for i, size := range packing.Buffers {
		switch {
		case size <= 0 || size%alignment != 0:
			return nil, invalid("buffer %d has %d bytes, not a positive multiple of %d", i, size, alignment)
		case size > maxBuffer:
			return nil, invalid("buffer %d has %d bytes, and the limit is %d", i, size, maxBuffer)
		case total+size > MaxBytes:
			return nil, fmt.Errorf("%w: the buffers' %w", ErrInvalidPacking, ErrOverflow)
		}
		bases[i] = total
		total += size
	}
	if total != packing.Total {
		return nil, invalid("the total is %d, but the buffers add up to %d", packing.Total, total)
	}
	if packing.LowerBound < 0 || packing.LowerBound > total {
		return nil, invalid("the lower bound, %d, is not between 0 and the total, %d", packing.LowerBound, total)
	}
	return bases, nil
}

// checkOverlaps sweeps through time. The live items are disjoint so far, so a
// new one can only collide with its two neighbours by address.
func checkOverlaps(items []Item, addresses []int64) error {
	n := len(items)
	byAddress := orderBy(n, func(i int) uint64 { return ascending(addresses[i]) })
	starts := orderBy(n, func(r int) uint64 { return ascending(items[byAddress[r]].Lower) })
	ends := orderBy(n, func(r int) uint64 { return ascending(items[byAddress[r]].Upper) })
	live := newRankSet(n)
	for _, rank := range starts {
		i := byAddress[rank]
		it := items[i]
		if it.Size == 0 || it.Lower == it.Upper {
			continue
		}
		for ; items[byAddress[ends[0]]].Upper <= it.Lower; ends = ends[1:] {
			live.remove(int(ends[0]))
		}
		for _, neighbour := range [...]int{live.before(int(rank)), live.after(int(rank))} {
			if neighbour < 0 {
				continue
			}
			if j := byAddress[neighbour]; addresses[i] < addresses[j]+items[j].Size && addresses[j] < addresses[i]+it.Size {
				return &ItemError{Index: int(i), Item: it, Err: invalid("it overlaps item %d", j)}
			}
		}
		live.insert(int(rank))
	}
	return nil
}

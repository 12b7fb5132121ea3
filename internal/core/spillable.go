package core

// SpillableSizes sums up the padded sizes of some spillable buffers. The zero value has none.
type SpillableSizes struct {
	// unit divides them all.
	largest, second, unit, total int64
}

// Add counts a buffer, unless it is too large ever to be spilled.
func (s *SpillableSizes) Add(size, spillBudget int64) {
	if size <= spillBudget {
		s.Merge(SpillableSizes{largest: size, unit: size, total: size})
	}
}

// Merge counts the buffers of other too.
func (s *SpillableSizes) Merge(other SpillableSizes) {
	s.largest, s.second = max(s.largest, other.largest), max(s.second, other.second, min(s.largest, other.largest))
	s.total += other.total
	for other.unit != 0 {
		s.unit, other.unit = other.unit, s.unit%other.unit
	}
}

// CanMakeWay reports whether enough of the others can go out for any of the buffers, while excess bytes are beyond the
// budget.
func (s SpillableSizes) CanMakeWay(excess int64) bool { return excess <= s.total-s.largest }

// ExchangeRoom returns the spill budget with which any of the buffers can come back, while excess bytes are beyond the
// budget. That buffer is in host memory until it is back, and the last to go out for it may be larger than was needed.
func (s SpillableSizes) ExchangeRoom(excess int64) int64 {
	if s.unit == 0 {
		return 0
	}
	return (excess-1)/s.unit*s.unit + s.largest + s.second
}

package core

// A placeholder stands for the buffer or graph that an earlier request of a batch will make. A Buffer that is one has no
// owner, so nothing takes it for a handle, and its gen has the request's index.
const (
	isPlaceholder = 2
	indexShift    = 2
	// maxIndex is past the end of any batch.
	maxIndex = 1 << 30
)

// ErrPlaceholder answers the use of a placeholder as a handle.
var ErrPlaceholder = Errorf(ErrInvalid, "a placeholder means something only in a request of its batch")

// BufferPlaceholder returns the placeholder for a request's buffer.
func BufferPlaceholder(request int) Buffer {
	return Buffer{gen: uint64(min(max(request, -1), maxIndex))<<indexShift | isPlaceholder}
}

// IsPlaceholder reports whether b is a placeholder, or a view of one.
func IsPlaceholder(b Buffer) bool { return b.owner == nil && b.gen != 0 }

// MakerOf returns the index of the request for whose buffer a placeholder stands.
func MakerOf(placeholder Buffer) int { return int(int64(placeholder.gen) >> indexShift) }

// Resolve returns the part of made for which a placeholder stands.
func Resolve(placeholder, made Buffer) (Buffer, error) {
	if placeholder.gen&isView == 0 {
		return made, nil
	}
	return made.Slice(placeholder.offset, placeholder.size)
}

// GraphPlaceholder returns the placeholder for a request's graph.
func GraphPlaceholder(request int) *GraphHandle { return &GraphHandle{maker: &request} }

// MakerOfGraph returns the index of the request for whose graph g stands, if it is a placeholder.
func MakerOfGraph(g *GraphHandle) (request int, placeholder bool) {
	if g == nil || g.maker == nil {
		return 0, false
	}
	return *g.maker, true
}

// Borrow holds b's allocation, and returns a view of the same bytes that outlasts b's owner. The caller must drop that
// hold. If b is not a valid handle, Borrow returns it as it is, and no allocation.
func Borrow(b Buffer) (Buffer, *Allocation) {
	a, err := b.hold()
	if err != nil {
		return b, nil
	}
	b.owner, b.gen = &owner{of: a}, b.gen|isView
	return b, a
}

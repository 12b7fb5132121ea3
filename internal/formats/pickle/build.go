package pickle

import (
	"hash/maphash"
	"slices"
)

// maxRecent bounds the tables of texts and lists that may come again. A full table starts afresh.
const maxRecent = 1 << 16

// builder makes the objects of a pickle, and lets equal ones share their memory.
type builder struct {
	objects     *objects
	stored      int // items in containers
	recentTexts map[string]ref
	recentLists map[uint64][]ref // by the hash of their items
	seed        maphash.Seed
}

func newBuilder() builder {
	return builder{
		objects:     &objects{indexes: map[ref]map[string]ref{}},
		recentTexts: map[string]ref{}, recentLists: map[uint64][]ref{}, seed: maphash.MakeSeed(),
	}
}

func (b *builder) integer(n int64) ref {
	if n >= 0 && n < smallsEnd {
		return newRef(small, int(n))
	}
	return newRef(integer, b.objects.integers.Add(n))
}

// long makes an integer from little-endian two's complement.
func (b *builder) long(digits []byte) ref {
	switch n := len(digits); {
	case n == 9 && digits[8] == 0: // unsigned, with the highest of 64 bits set
		digits = digits[:8]
	case n > 8:
		return newRef(opaque, 0)
	}
	unused := 64 - 8*len(digits)
	return b.integer(int64(littleEndian(digits)) << unused >> unused)
}

func (b *builder) text(data []byte) ref {
	r, known := b.recentTexts[string(data)]
	if !known {
		if len(b.recentTexts) == maxRecent {
			clear(b.recentTexts)
		}
		s := string(data)
		r = newRef(text, b.objects.texts.Add(s))
		b.recentTexts[s] = r
	}
	return r
}

func (b *builder) container(k kind) ref {
	return newRef(k, b.objects.containers.Add(container{depth: 1}))
}

// extend adds a copy of items to a container, and returns how deep its nesting then is.
func (b *builder) extend(target ref, items []ref) uint8 {
	c := b.objects.containers.At(target.index())
	for _, item := range items {
		if item.kind() >= list {
			c.depth = max(c.depth, b.objects.containers.At(item.index()).depth+1)
		}
	}
	if len(c.items) == 0 && target.kind() != dict {
		c.items, c.shares = b.share(items), true
	} else {
		if c.shares {
			b.stored += len(c.items) // append is about to copy them
		}
		c.items, c.shares = append(c.items, items...), false
		b.stored += len(items)
	}
	return c.depth
}

// share returns a slice equal to items. It has no spare capacity, so a list that grows later leaves it unchanged.
func (b *builder) share(items []ref) []ref {
	var hash uint64
	for _, item := range items {
		hash = maphash.Comparable(b.seed, hash^uint64(item))
	}
	shared := b.recentLists[hash]
	if !slices.Equal(shared, items) {
		if len(b.recentLists) == maxRecent {
			clear(b.recentLists)
		}
		shared = slices.Clip(slices.Clone(items))
		b.recentLists[hash] = shared
		b.stored += len(items)
	}
	return shared
}

package planner

import "math/bits"

// rankSet is a set of small integers: a bitmap under levels of summary bitmaps.
type rankSet [][]uint64

func newRankSet(n int) rankSet {
	var s rankSet
	for {
		n = n/64 + 1
		s = append(s, make([]uint64, n))
		if n == 1 {
			return s
		}
	}
}

func (s rankSet) insert(i int) {
	for _, level := range s {
		level[i/64] |= 1 << (i % 64)
		i /= 64
	}
}

func (s rankSet) remove(i int) {
	for _, level := range s {
		level[i/64] &^= 1 << (i % 64)
		if level[i/64] != 0 {
			return
		}
		i /= 64
	}
}

// before returns the greatest member below i, or -1.
func (s rankSet) before(i int) int {
	if len(s) == 0 {
		return -1
	}
	word, members := i/64, s[0][i/64]&(1<<(i%64)-1)
	if members == 0 {
		word = s[1:].before(word)
		if word < 0 {
			return -1
		}
		members = s[0][word]
	}
	return word*64 + bits.Len64(members) - 1
}

// after returns the least member above i, or -1.
func (s rankSet) after(i int) int {
	if len(s) == 0 {
		return -1
	}
	word, members := i/64, s[0][i/64]&^(2<<(i%64)-1)
	if members == 0 {
		word = s[1:].after(word)
		if word < 0 {
			return -1
		}
		members = s[0][word]
	}
	return word*64 + bits.TrailingZeros64(members)
}

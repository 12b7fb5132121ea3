package main

import (
	"encoding/binary"
	"hash/fnv"
)

// reference follows a conversation with neither tarn, the kernels nor the cluster.
type reference struct {
	rows [][rowWords]uint32
}

func newReference() *reference { return &reference{rows: make([][rowWords]uint32, 1)} }

// say adds tokens, and returns the digest that a node must give for the transcript so far.
func (r *reference) say(tokens []uint32) uint64 {
	for _, token := range tokens {
		next, recalled := r.rows[len(r.rows)-1], &r.rows[token%uint32(len(r.rows))]
		for i := range next {
			next[i] = 1664525*next[i] + recalled[(i+int(token%rowWords))%rowWords]/128 + token + uint32(i)
		}
		r.rows = append(r.rows, next)
	}
	last := make([]byte, 0, rowSize)
	for _, word := range &r.rows[len(r.rows)-1] {
		last = binary.LittleEndian.AppendUint32(last, word)
	}
	hash := fnv.New64a()
	hash.Write(last)
	return hash.Sum64()
}

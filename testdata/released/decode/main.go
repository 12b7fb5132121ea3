// Decode generates tokens for several sequences whose caches together outgrow the budget.
//
// When a cache cannot grow, the youngest sequence is evicted, and starts again once another has finished.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/tarn/tarn"
)

const (
	budget     = 4 << 20
	vocabulary = 256
	rowWords   = 4096 // what each token adds to its sequence's cache
	rowSize    = 4 * rowWords
	growRows   = 16
)

// attend is a toy model: it fills the cache's last row from a token, and picks the next token from every row.
var attend = tarn.Source{
	Name: "attend",
	WGSL: `
		@group(0) @binding(0) var<storage, read> weights: array<u32>;
		@group(0) @binding(1) var<storage, read_write> cache: array<u32>;
		@group(0) @binding(2) var<storage, read_write> token: u32;
		@compute @workgroup_size(1) fn main() {
			let end = arrayLength(&cache);
			for (var i = end - 4096; i < end; i++) { cache[i] = weights[token] + i; }
			var hash = 0u;
			for (var i = 0u; i < end; i += 1024) { hash = hash * 31 + cache[i]; }
			token = hash >> 24;
		}`,
	Host: func(_ tarn.Grid, args [][]byte) error {
		weights, cache, token := tarn.As[uint32](args[0]), tarn.As[uint32](args[1]), tarn.As[uint32](args[2])
		for i := len(cache) - rowWords; i < len(cache); i++ {
			cache[i] = weights[token[0]] + uint32(i)
		}
		var hash uint32
		for i := 0; i < len(cache); i += 1024 {
			hash = hash*31 + cache[i]
		}
		token[0] = hash >> 24
		return nil
	},
}

type model struct {
	stream         *tarn.Stream
	kernel         *tarn.Kernel
	weights, token tarn.Buffer
}

type sequence struct {
	tokens []uint32 // the first is the prompt
	cache  tarn.Buffer
}

// step adds a token to seq. If the cache cannot grow, seq stays as it was.
func (m *model) step(ctx context.Context, seq *sequence) error {
	s, size := m.stream, int64(len(seq.tokens))*rowSize
	if size > seq.cache.Size() {
		grown, err := s.Alloc(seq.cache.Size()+growRows*rowSize, tarn.Label("kv cache"))
		if err != nil {
			return err
		}
		if seq.cache != (tarn.Buffer{}) {
			err = errors.Join(s.Copy(grown, seq.cache), seq.cache.Release()) // the queued copy keeps its source
		}
		if seq.cache = grown; err != nil {
			return err
		}
	}
	rows, err := seq.cache.Slice(0, size)
	if err != nil {
		return err
	}
	if err := s.Write(m.token, tarn.AsBytes(seq.tokens[len(seq.tokens)-1:])); err != nil {
		return err
	}
	if err := s.Launch(m.kernel, tarn.Grid{X: 1}, tarn.In(m.weights), tarn.InOut(rows), tarn.InOut(m.token)); err != nil {
		return err
	}
	next, err := tarn.Download[uint32](ctx, s, m.token)
	seq.tokens = append(seq.tokens, next...)
	return err
}

// release frees the cache, if seq has one.
func (seq *sequence) release() error {
	cache := seq.cache
	if seq.cache = (tarn.Buffer{}); cache == seq.cache {
		return nil
	}
	return cache.Release()
}

// generate extends each sequence to length tokens. It fails only if one of them does not fit by itself.
func (m *model) generate(ctx context.Context, queue []*sequence, length int) (evictions int, err error) {
	// The first running sequences of the queue take turns, and the rest wait.
	for running, turn := len(queue), 0; len(queue) > 0; turn %= max(running, 1) {
		switch err := m.step(ctx, queue[turn]); {
		case errors.Is(err, tarn.ErrOutOfMemory) && running > 1:
			running--
			evictions++
			queue[running].tokens = queue[running].tokens[:1]
			if err := queue[running].release(); err != nil {
				return evictions, err
			}
		case err != nil:
			for _, seq := range queue {
				err = errors.Join(err, seq.release())
			}
			return evictions, err
		case len(queue[turn].tokens) >= length:
			if err := queue[turn].release(); err != nil {
				return evictions, err
			}
			queue = append(queue[:turn:turn], queue[turn+1:]...)
			running = min(running, len(queue))
		default:
			turn++
		}
	}
	return evictions, nil
}

// decode loads the model, and generates with it.
func decode(ctx context.Context, svc *tarn.Service, weights []uint32, queue []*sequence, length int) (_ int, err error) {
	var m model
	if m.kernel, err = svc.Compile(attend); err != nil {
		return 0, err
	}
	if m.stream, err = svc.NewStream("decode"); err != nil {
		return 0, err
	}
	persistent := m.stream.Window(tarn.Persistent)
	if m.weights, err = tarn.Upload(persistent, weights, tarn.Label("weights")); err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, m.weights.Release()) }()
	if m.token, err = persistent.Alloc(4, tarn.Label("token")); err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, m.token.Release()) }()
	return m.generate(ctx, queue, length)
}

func toyWeights() []uint32 {
	weights := make([]uint32, vocabulary)
	for i := range weights {
		weights[i] = uint32(i+1) * 2654435761
	}
	return weights
}

func main() {
	svc, err := tarn.Open(tarn.Config{Budget: budget})
	if err != nil {
		log.Fatal(err)
	}
	var queue []*sequence
	for prompt := range uint32(6) {
		queue = append(queue, &sequence{tokens: []uint32{prompt}})
	}
	evictions, err := decode(context.Background(), svc, toyWeights(), queue, 60)
	if err := errors.Join(err, svc.Close()); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s: %d evictions\n", svc.Device().Name, evictions)
	for _, seq := range queue {
		fmt.Printf("%3d ... %3d\n", seq.tokens[:6], seq.tokens[len(seq.tokens)-3:])
	}
}

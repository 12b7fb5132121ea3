package stress

import (
	"errors"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/actors"
)

// use announces that a launcher is about to need some cells' buffers resident, until end.
func (r *run) use(all ...*contents) (end func()) {
	var sizes []int64
	for _, c := range all {
		sizes = append(sizes, c.spillable)
	}
	return r.gauge.ask(sizes...)
}

// spill runs beside others' reads, pins and prefetches of the same buffer.
func (l *launcher) spill() {
	l.look(func(c *cell) {
		switch err := l.port(l.stream(), &actors.Spill{Buffer: c.view})[0].Err; {
		case c.spillable == 0 && errors.Is(err, tarn.ErrInvalid):
		case c.spillable == 0 && err == nil:
			l.problem(errors.New("a buffer that is not spillable was spilled"))
		case !errors.Is(err, tarn.ErrBusy) && !l.injected(err):
			l.problem(err)
		}
	})
}

func (l *launcher) prefetch() {
	l.look(func(c *cell) { l.do(l.stream(), &actors.Prefetch{Buffer: c.view}) })
}

// resize gives a cell another size, and writes only the words that it gains.
func (l *launcher) resize() {
	l.change(func(c *cell) {
		if c.retained {
			return
		}
		words := []int64{l.anyWords(), 1 + l.Int64N(c.words), min(c.words+1+l.Int64N(c.words/8+64), largestSize/4-2)}[l.IntN(3)]
		skew := c.owner.Size() - 4*c.words
		b, ok := l.obtain(l.stream(), &actors.Resize{Buffer: c.owner, Size: skew + 4*words})
		if !ok {
			return
		}
		l.resizes.Add(1)
		before := c.words
		c.owner, c.view, c.words = b, l.slice(b, skew, 4*words), words
		if c.spillable > 0 {
			c.spillable = b.Size()
		}
		defer l.use(&c.contents)()
		if words <= before {
			return
		}
		// The other operations assume that a planted failure taints the whole of a cell.
		from := before
		if c.doomed {
			from, c.value = 0, l.anyValue()
		}
		l.do(l.stream(), &actors.Write{Buffer: l.slice(c.view, 4*from, 4*(words-from)), Data: c.from(from).bytes(words - from)})
	})
}

// squeeze asks for nearly all that the guarantee allows, so that every page must be compacted while others use it. It
// sometimes gets there by resizing a buffer that cannot fit beside the new one.
func (l *launcher) squeeze() {
	const probe = 256
	size, resizes := l.gauge.headroom()-l.Int64N(l.budget/16), l.oneIn(2)
	if size < 4*probe || size > minMaxBuffer {
		return
	}
	first := size
	if resizes {
		first = size / 2
	}
	b, ok := l.obtain(l.stream(), &actors.Alloc{Size: first})
	if !ok {
		return
	}
	if resizes {
		v := l.anyValue()
		l.do(l.stream(), &actors.Write{Buffer: b, Data: v.bytes(probe / 4)})
		if grown, ok := l.obtain(l.stream(), &actors.Resize{Buffer: b, Size: size}); ok {
			b = grown
		}
		reply := l.port(l.stream(), &actors.Read{Buffer: l.slice(b, 0, probe)})[0]
		l.judge(v, 0, probe, reply.Data, reply.Err)
	}
	l.problem(b.Release())
}

package stress

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/actors"
)

// largestSize takes three chunks of staging.
const largestSize = 9 * mib

// launcher is one goroutine's state.
type launcher struct {
	*run
	*rand.Rand
	name string
	own  *tarn.Stream
	port port
	// reads finish the asynchronous reads under way, oldest first.
	reads []func()
}

type operation struct {
	weight int
	run    func(*launcher)
}

var operations = []operation{
	{12, (*launcher).replace}, {2, (*launcher).drop}, {8, (*launcher).write}, {4, (*launcher).fill},
	{8, (*launcher).copy}, {16, (*launcher).compute}, {6, (*launcher).chain}, {1, (*launcher).plant},
	{14, (*launcher).read}, {8, (*launcher).readAsync}, {2, (*launcher).sync}, {1, (*launcher).pin},
	{1, (*launcher).dryRun}, {2, (*launcher).graph}, {1, (*launcher).reopen}, {1, (*launcher).fan},
	{4, (*launcher).spill}, {2, (*launcher).prefetch}, {6, (*launcher).resize}, {1, (*launcher).squeeze},
}

func (r *run) launch(ctx context.Context, number int, round uint64) {
	pulse := r.pulse()
	defer pulse.stop()
	l := &launcher{
		run: r, Rand: rand.New(rand.NewPCG(r.Seed, round*MaxStreams+uint64(number))),
		name: fmt.Sprint("launcher ", number), port: byCalls,
	}
	if number%2 == 1 {
		var stop func() error
		l.port, stop = byMessages(r.service.ActorSystem())
		defer func() { r.problem(stop()) }()
	}
	l.reopen()
	if l.own == nil {
		return
	}
	const maxWeight = 16
	for ctx.Err() == nil {
		if op := operations[l.IntN(len(operations))]; l.IntN(maxWeight) < op.weight {
			op.run(l)
			r.operations.Add(1)
			pulse.beat()
		}
	}
	l.finishReads(0)
	r.problem(l.own.Close())
}

func (l *launcher) oneIn(n int) bool { return l.IntN(n) == 0 }

func (l *launcher) stream() *tarn.Stream {
	if l.oneIn(5) {
		return l.common
	}
	return l.own
}

func (l *launcher) reopen() {
	priority := tarn.PriorityLow + tarn.Priority(l.IntN(3))
	s, err := l.service.OpenStream(tarn.StreamConfig{Name: l.name, Priority: priority})
	l.problem(err)
	if err != nil {
		return
	}
	if l.own != nil {
		l.problem(l.own.Close())
	}
	l.own = s
}

// do makes requests whose outputs the model takes as written. If an injected fault or a lack of room rejects one, its
// output is tainted, so a read still gives what the model says or an error.
func (l *launcher) do(s *tarn.Stream, requests ...actors.Request) {
	wasTight := l.gauge.watch()
	for _, reply := range l.port(s, requests...) {
		l.checkRoom(reply.Err, wasTight)
	}
}

// obtain makes a request for a buffer, and reports whether it came.
func (l *launcher) obtain(s *tarn.Stream, request actors.Request) (tarn.Buffer, bool) {
	switch m := request.(type) {
	case *actors.Alloc:
		defer l.gauge.ask(m.Size)()
	case *actors.Upload:
		defer l.gauge.ask(int64(len(m.Data)))()
	case *actors.Resize:
		defer l.gauge.askToResize(m.Buffer, m.Size)()
	}
	wasTight := l.gauge.watch()
	reply := l.port(s, request)[0]
	// A recording may not add a page, and another thread can hold the warm-up's buffer for a moment.
	if !errors.Is(reply.Err, tarn.ErrCapture) {
		l.checkRoom(reply.Err, wasTight)
	}
	return reply.Buffer, reply.Err == nil
}

func (l *launcher) slice(b tarn.Buffer, offset, size int64) tarn.Buffer {
	view, err := b.Slice(offset, size)
	l.problem(err)
	return view
}

func (l *launcher) anyWords() int64 {
	switch n := l.IntN(200); {
	case n == 0:
		return (4*mib + l.Int64N(largestSize-4*mib-256)) / 4
	case n < 20:
		return (256*kib + l.Int64N(2*mib)) / 4
	case n < 50:
		return 1 + l.Int64N(32*kib)
	case n < 120:
		return 64 << l.IntN(3) // sizes that recur match plans and persistent slices
	}
	return 1 + l.Int64N(kib)
}

func (l *launcher) anyValue() value { return value{step: l.Uint32(), first: l.Uint32()} }
func (l *launcher) anyCell() *cell  { return &l.cells[l.IntN(len(l.cells))] }

// change runs use on a cell that has a buffer, with the right to write it.
func (l *launcher) change(use func(c *cell)) {
	c := l.anyCell()
	c.Lock()
	defer c.Unlock()
	if c.words > 0 {
		defer l.use(&c.contents)()
		use(c)
	}
}

// look is change for reading.
func (l *launcher) look(use func(c *cell)) {
	c := l.anyCell()
	c.RLock()
	defer c.RUnlock()
	if c.words > 0 {
		defer l.use(&c.contents)()
		use(c)
	}
}

// combine runs use on one cell, and on as many words from somewhere in another.
func (l *launcher) combine(use func(dst *cell, src contents)) {
	i, j := l.IntN(len(l.cells)), l.IntN(len(l.cells))
	if i == j {
		return
	}
	dst, src := &l.cells[min(i, j)], &l.cells[max(i, j)]
	dst.Lock()
	defer dst.Unlock()
	src.Lock()
	defer src.Unlock()
	if dst.words > src.words || dst.words == src.words && i < j {
		dst, src = src, dst
	}
	if dst.words > 0 {
		defer l.use(&dst.contents, &src.contents)()
		skip := l.Int64N(src.words-dst.words+1) * l.Int64N(2)
		use(dst, contents{value: src.from(skip), view: l.slice(src.view, 4*skip, 4*dst.words), words: dst.words})
	}
}

func (l *launcher) drop() { l.change(func(c *cell) { l.problem(c.empty()) }) }

func (l *launcher) replace() {
	words, skew, mode := l.anyWords(), []int64{0, 0, 0, 1, 4, 7}[l.IntN(6)], tarn.Auto
	if l.oneIn(8) {
		mode = []tarn.Mode{tarn.Persistent, tarn.Dedicated}[l.IntN(2)]
	}
	zeroed := l.oneIn(3)
	request := &actors.Alloc{Size: skew + 4*words, Mode: mode, Zeroed: zeroed}
	if l.oneIn(2) {
		request.Spillable, request.Label = true, spillableLabel
	}
	b, ok := l.obtain(l.stream(), request)
	if !ok {
		l.drop()
		return
	}
	fresh := contents{owner: b, view: l.slice(b, skew, 4*words), words: words}
	if request.Spillable {
		fresh.spillable = request.Size
	}
	defer l.use(&fresh)()
	if !zeroed {
		fresh.value = l.anyValue()
		l.do(l.stream(), &actors.Write{Buffer: fresh.view, Data: fresh.bytes(words)})
	}
	if l.oneIn(4) {
		var err error
		fresh.owner, err = fresh.view.Retain()
		fresh.view, fresh.retained = fresh.owner, skew > 0
		l.problem(errors.Join(err, b.Release()))
	}
	l.install(fresh)
}

func (l *launcher) install(fresh contents) {
	c := l.anyCell()
	c.Lock()
	defer c.Unlock()
	l.problem(c.empty())
	c.contents = fresh
}

func (l *launcher) write() {
	l.change(func(c *cell) {
		c.value = l.anyValue()
		l.do(l.stream(), &actors.Write{Buffer: c.view, Data: c.bytes(c.words)})
	})
}

func (l *launcher) fill() {
	l.change(func(c *cell) {
		c.value = value{first: l.Uint32()}
		l.do(l.stream(), &actors.Fill{Buffer: c.view, Pattern: c.first})
	})
}

func (l *launcher) copy() {
	l.combine(func(dst *cell, src contents) {
		dst.value = src.value
		l.do(l.stream(), &actors.Copy{Dst: dst.view, Src: src.view})
	})
}

// anyTerms returns terms that read dst only if it may be read.
func (l *launcher) anyTerms(readDst bool) terms {
	t := terms{Src: l.Uint32() | 1, Plus: l.Uint32()}
	if readDst && l.oneIn(2) {
		t.Dst = l.Uint32() | 1
	}
	return t
}

func (l *launcher) launchOf(t terms, dst, src tarn.Buffer) *actors.Launch {
	out := tarn.Out(dst)
	if t.Dst != 0 {
		out = tarn.InOut(dst)
	}
	return &actors.Launch{Kernel: l.affine, Grid: gridFor(dst.Size() / 4), Args: []tarn.Arg{tarn.Uniform(t), tarn.In(src), out}}
}

// indirectly sends a launch with its grid in a buffer, which it releases at once.
func (l *launcher) indirectly(launch *actors.Launch) {
	grid, ok := l.obtain(l.stream(), &actors.Upload{Data: tarn.AsBytes([]uint32{launch.Grid.X, 1, 1})})
	if !ok {
		l.directly(launch)
		return
	}
	launch.Indirect, launch.Grid = grid, tarn.Grid{}
	l.do(l.stream(), launch, &actors.Release{Buffer: grid})
}

func (l *launcher) directly(launch *actors.Launch) {
	if launch.Grid.X <= l.service.Device().Limits.MaxGrid {
		l.do(l.stream(), launch)
	} else if err := l.port(l.stream(), launch)[0].Err; !errors.Is(err, tarn.ErrLimit) && !l.lost(err) {
		l.problem(errors.Join(errors.New("a grid past the limit was not rejected as such"), err))
	}
}

func (l *launcher) compute() {
	l.combine(func(dst *cell, src contents) {
		t := l.anyTerms(true)
		dst.value = t.apply(dst.value, src.value)
		if launch := l.launchOf(t, dst.view, src.view); l.oneIn(8) {
			l.indirectly(launch)
		} else {
			l.directly(launch)
		}
	})
}

// plant makes a launch fail: at the call, on the device, or by a panic.
func (l *launcher) plant() {
	l.change(func(c *cell) {
		c.doomed = true
		info := l.service.Device()
		launch := &actors.Launch{Kernel: l.planted, Grid: tarn.Grid{X: info.Limits.MaxGrid + 1}, Args: []tarn.Arg{tarn.Out(c.view)}}
		if strings.HasPrefix(info.Name, "host") && l.oneIn(2) {
			launch.Grid.X = 1
		}
		if l.oneIn(2) {
			l.indirectly(launch)
		} else {
			l.directly(launch)
		}
	})
}

// through computes dst from src by way of a buffer that it releases at once, and reports whether it could.
func (l *launcher) through(s *tarn.Stream, label string, first, second terms, dst, src tarn.Buffer) bool {
	between, ok := l.obtain(s, &actors.Alloc{Size: dst.Size(), Label: label})
	if ok {
		l.do(s, l.launchOf(first, between, src), l.launchOf(second, dst, between), &actors.Release{Buffer: between})
	}
	return ok
}

func (l *launcher) chain() {
	l.combine(func(dst *cell, src contents) {
		first, second := l.anyTerms(false), l.anyTerms(true)
		if l.through(l.stream(), "", first, second, dst.view, src.view) {
			dst.value = second.apply(dst.value, first.apply(value{}, src.value))
		}
	})
}

// fan computes many small new buffers from one, which a backend may do side by side, and then folds them all into dst.
func (l *launcher) fan() {
	l.combine(func(dst *cell, src contents) {
		if dst.words > 16*kib {
			return
		}
		s := l.stream()
		var spread, fold []actors.Request
		for range 16 + l.IntN(64) {
			between, ok := l.obtain(s, &actors.Alloc{Size: 4 * dst.words})
			if !ok {
				break
			}
			first, second := l.anyTerms(false), terms{Src: l.Uint32() | 1, Dst: 1}
			spread = append(spread, l.launchOf(first, between, src.view))
			fold = append(fold, l.launchOf(second, dst.view, between), &actors.Release{Buffer: between})
			dst.value = second.apply(dst.value, first.apply(value{}, src.value))
		}
		if len(spread) > 0 {
			l.do(s, append(spread, fold...)...)
		}
	})
}

// dryRun issues work that must not run, and leaves a buffer whose page may be lazy for others to use.
func (l *launcher) dryRun() {
	end := l.own.BeginDryRun()
	defer end()
	l.combine(func(dst *cell, src contents) {
		l.through(l.own, "", l.anyTerms(false), l.anyTerms(true), dst.view, src.view)
	})
	words := l.anyWords()
	if b, ok := l.obtain(l.own, &actors.Alloc{Size: 4 * words, Zeroed: true}); ok {
		l.install(contents{owner: b, view: b, words: words})
	}
}

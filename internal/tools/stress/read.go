package stress

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/actors"
)

// part picks some bytes of a cell.
func (l *launcher) part(c *cell) (view tarn.Buffer, offset int64) {
	size := c.view.Size()
	if l.oneIn(3) {
		offset = l.Int64N(size)
		size = 1 + l.Int64N(size-offset)
	}
	return l.slice(c.view, offset, size), offset
}

func (l *launcher) read() {
	l.look(func(c *cell) {
		view, offset := l.part(c)
		reply := l.port(l.stream(), &actors.Read{Buffer: view})[0]
		l.judge(c.value, offset, view.Size(), reply.Data, reply.Err)
	})
}

// readAsync leaves a read running while others write or release its buffer, and sometimes cancels it.
func (l *launcher) readAsync() {
	l.look(func(c *cell) {
		patience := time.Hour
		if l.oneIn(4) {
			patience = time.Duration(l.Int64N(int64(time.Millisecond)))
		}
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		view, offset := l.part(c)
		want, got := c.value, make([]byte, view.Size())
		outcome := l.stream().ReadAsync(ctx, got, view)
		l.reads = append(l.reads, func() {
			defer cancel()
			if err := <-outcome; ctx.Err() == nil || !errors.Is(err, ctx.Err()) {
				l.judge(want, offset, view.Size(), got, err)
			}
		})
	})
	l.finishReads(3)
}

func (l *launcher) finishReads(keep int) {
	for ; len(l.reads) > keep; l.reads = l.reads[1:] {
		l.reads[0]()
	}
}

func (l *launcher) sync() {
	l.look(func(c *cell) {
		if err := l.port(l.stream(), &actors.Sync{Buffers: []tarn.Buffer{c.view}})[0].Err; err != nil || c.doomed {
			l.judge(c.value, 0, 0, nil, err)
		}
	})
}

// pin checks that a buffer stays where it is while others compact around it.
func (l *launcher) pin() {
	l.look(func(c *cell) {
		defer l.gauge.anchor(c.owner)()
		var pins []*tarn.Pin
		for range 2 {
			wasTight := l.gauge.watch()
			p, err := l.stream().Pin(tarn.In(c.view))
			if err == nil {
				pins = append(pins, p)
			} else if !l.explains(c.value, err) {
				l.checkRoom(err, wasTight)
			}
			l.do(l.stream(), &actors.Sync{})
		}
		if len(pins) == 2 && pins[0].Range != pins[1].Range {
			l.problem(fmt.Errorf("a pinned buffer moved from %+v to %+v", pins[0].Range, pins[1].Range))
		}
		for _, p := range pins {
			l.problem(p.Unpin())
		}
	})
}

package stress

import (
	"github.com/tarn/tarn"
	"github.com/tarn/tarn/actors"
)

// chainGraph is a captured chain.
type chainGraph struct {
	*tarn.Graph
	first, second terms
	// rounds is how often it repeats the chain. A backend may turn a long graph into one of its own.
	rounds int
}

func (g *chainGraph) advance(dst *cell, src contents) {
	dst.value = g.second.apply(dst.value, g.first.apply(value{}, src.value))
}

// graph captures one chain or two, which then share their temporaries, and replays them on whichever streams.
func (l *launcher) graph() {
	l.combine(func(dst *cell, src contents) {
		defer l.gauge.anchor(dst.view)()
		defer l.gauge.anchor(src.view)()
		var graphs []*chainGraph
		for range 1 + l.IntN(2) {
			if g := l.capture(dst, src); g != nil {
				graphs = append(graphs, g)
			}
		}
		for len(graphs) > 0 {
			for range 1 + l.IntN(5) {
				g := graphs[l.IntN(len(graphs))]
				l.do(l.stream(), &actors.Replay{Graph: g.Graph})
				for range g.rounds {
					g.advance(dst, src)
				}
				l.replays.Add(1)
			}
			l.problem(graphs[0].Release())
			graphs = graphs[1:]
		}
	})
}

// capture returns nil if it fails for a good reason, or is abandoned on purpose.
func (l *launcher) capture(dst *cell, src contents) *chainGraph {
	g := &chainGraph{first: l.anyTerms(false), second: l.anyTerms(true), rounds: 1 + 4*l.IntN(2)}
	l.problem(l.own.PrepareCapture())
	defer func() { l.problem(l.own.AbandonCapture()) }()
	if !l.through(l.own, temporaryLabel, g.first, g.second, dst.view, src.view) {
		return nil
	}
	g.advance(dst, src)
	l.problem(l.own.BeginCapture())
	for range g.rounds {
		if !l.through(l.own, temporaryLabel, g.first, g.second, dst.view, src.view) {
			return nil
		}
	}
	if l.oneIn(8) {
		return nil
	}
	wasTight := l.gauge.watch()
	var err error
	if g.Graph, err = l.own.EndCapture(); err == nil {
		return g
	}
	if !l.explains(dst.value, err) {
		l.checkRoom(err, wasTight)
	}
	return nil
}

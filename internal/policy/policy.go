// Package policy decides how large adaptive pages are, and which to give up.
package policy

import (
	"math"
	"os"
	"strconv"

	"github.com/tarn/tarn/internal/core"
)

func knob(name string, def float64) float64 {
	if v, err := strconv.ParseFloat(os.Getenv(name), 64); err == nil {
		return v
	}
	return def
}

var (
	SmallAlloc = int64(knob("SMALL", 64<<10))
	fraction   = int64(knob("FRAC", 32))
	base       = knob("BASE", 0.0)
	slackStep  = knob("STEP", 0.02)
	slackMax   = knob("SMAX", 0.5)
	sparse     = knob("SPARSE", 0.5)
	round      = int64(knob("ROUND", 2<<20))
	order      = knob("ORDER", 0)
	grow       = knob("GROW", 0)
	minPage    = int64(knob("MINP", 2<<20))
)

const Negligible = 256 << 10

func Page(size, reserved int64) core.Want {
	if size <= SmallAlloc {
		page := min(max(4*reserved, 32<<10, core.AlignUp(size, 32<<10)), max(2<<20, reserved/8))
		return core.Want{Min: size, Size: page, Adopt: max(page * 2)}
	}
	page := max(max(reserved/fraction, min(minPage, 4*reserved))/size, 1) * size
	page += int64(float64(page) * grow)
	if page >= 1<<20 {
		page = core.AlignUp(page, round)
	}
	return core.Want{Min: size, Size: page, Adopt: math.MaxInt64}
}

type Allowance struct {
	live, reserved int64
	slack          float64
}

func (a *Allowance) Miss(live, peak, reserved, budget int64) int64 {
	a.reserved = max(a.reserved, reserved)
	if live = max(live, peak); live > a.live {
		a.live, a.slack = live, 0
	} else {
		a.slack = min(a.slack+slackStep, slackMax)
	}
	limit := max(a.reserved, int64(float64(a.live)*(1+base+a.slack)))
	if budget > 0 {
		limit = min(limit, budget)
	}
	return limit
}

func (a *Allowance) Shrunk(reserved int64) {
	a.reserved, a.live = min(a.reserved, reserved), min(a.live, reserved)
}

type Action struct {
	Page int
	Size int64
}

func Next(pages []core.PageInfo, want core.Want, room int64, relocate bool) Action {
	if want.Size <= room {
		return Action{-1, want.Size}
	}
	empty, victim := -1, -1
	for i, p := range pages {
		switch {
		case p.Used == 0:
			if empty < 0 || p.Page.Size < pages[empty].Page.Size {
				empty = i
			}
		case relocate && p.Page.Pins.Load() == 0 && float64(p.Used) <= sparse*float64(p.Page.Size) && p.Free() > Negligible*4:
			if victim < 0 || p.Free() > pages[victim].Free() {
				victim = i
			}
		}
	}
	if empty >= 0 {
		return Action{Page: empty}
	}
	return Action{victim, want.Size}
}

func Sparse(p core.PageInfo, kind core.Cleanup) bool {
	if kind == core.Periodic {
		return p.Idle && p.Used > 0 && p.Used <= p.Page.Size/2 && p.Free() > Negligible
	}
	return p.Free() >= p.Page.Size/4 && p.Free() > Negligible
}

//go:build invariants

package lockrank

import (
	"fmt"
	"strings"
	"testing"
)

func TestEachBreachPanicsAndNamesTheLock(t *testing.T) {
	take := func(r Rank) func() {
		return func() {
			m := Mutex{Rank: r}
			m.Lock()
			defer m.Unlock()
		}
	}
	for _, c := range []struct {
		holding Rank
		do      func()
		want    string
	}{
		{StreamTurn, take(Timeline), "<nil>"},
		{Timeline, take(StreamTurn), "takes StreamTurn while it holds Timeline"},
		{StreamTurn, take(StreamTurn), "takes StreamTurn while it holds StreamTurn"},
		{PlanChange, take(0), "takes no rank"},
		{DeviceTurn, BeforeDriverCall, "<nil>"},
		{StreamTurn, BeforeDriverCall, "calls the driver while it holds StreamTurn"},
		{Relocation, BeforeWait, "<nil>"},
		{DeviceTurn, BeforeWait, "waits for the GPU while it holds DeviceTurn"},
	} {
		func() {
			m := Mutex{Rank: c.holding}
			m.Lock()
			defer m.Unlock()
			defer func() {
				if got := fmt.Sprint(recover()); !strings.Contains(got, c.want) {
					t.Errorf("holding %v gave %s, want %s", c.holding, got, c.want)
				}
			}()
			c.do()
		}()
	}
	if len(held) > 0 {
		t.Errorf("locks are still noted as held: %v", held)
	}
}

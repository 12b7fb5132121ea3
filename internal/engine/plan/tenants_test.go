package plan

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/tarn/tarn/internal/core"
)

func TestARangeIsLetExactlyWhenNoLiveTenantHasAnyOfIt(t *testing.T) {
	random, table := rand.New(rand.NewPCG(1, 2)), &core.Table{Shared: new(core.Shared)}
	var ts tenants
	var live []tenant
	var refused, mostBlocks int
	for step := range 30_000 {
		// Many narrow ranges split the blocks, and a wide one now and then spans several.
		start, width := random.Int64N(20_000), 1+random.Int64N(4)
		if step%500 == 0 {
			width = random.Int64N(8000) + 1
		}
		a := table.Next()
		candidate := tenant{start, start + width, a, a.Upcoming()}
		vacant := !slices.ContainsFunc(live, func(o tenant) bool { return o.start < candidate.end && candidate.start < o.end })
		if ts.let(candidate) != vacant {
			t.Fatalf("step %d: %d to %d is vacant: %t, and let disagrees", step, start, start+width, vacant)
		}
		mostBlocks = max(mostBlocks, len(ts))
		if !vacant {
			refused++
			continue
		}
		table.Issue(a)
		live = append(live, candidate)
		for len(live) > (step/2000%2)*200+2 {
			at := random.IntN(len(live))
			if err := live[at].allocation.FirstOwner().Release(); err != nil {
				t.Fatal(err)
			}
			live = slices.Delete(live, at, at+1)
		}
	}
	if refused < 100 || mostBlocks < 20 {
		t.Errorf("only %d refusals and %d blocks", refused, mostBlocks)
	}
}

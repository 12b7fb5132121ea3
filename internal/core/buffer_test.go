package core_test

import (
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/rs/zerolog"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/core"
)

func newTable() *core.Table {
	return &core.Table{Shared: core.NewShared(device.Limits{}, zerolog.Nop())}
}

func issue(table *core.Table) *core.Allocation {
	a := table.Next()
	a.Size = 8
	table.Issue(a)
	return a
}

func expectError(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got the error %v, want %v", err, want)
	}
}

func TestAnAllocationEndsWithItsLastOwnerOrHold(t *testing.T) {
	random, table := rand.New(rand.NewPCG(1, 0)), newTable()
	// Every round reuses one record, so the stale handles of earlier rounds point at it too.
	var stale []core.Buffer
	for range 500 {
		a := issue(table)
		owners, holds := []core.Buffer{a.FirstOwner()}, 0
		for len(owners)+holds > 0 {
			if table.HasEnded() || !a.Alive(a.Gen) || a.Owned() != (len(owners) > 0) {
				t.Fatalf("the allocation is wrong about its %d owners and %d holds", len(owners), holds)
			}
			switch choice := random.IntN(7); {
			case choice < 2 && holds > 0:
				a.Drop()
				holds--
			case choice == 2 && len(stale) > 0:
				b := stale[len(stale)-1-random.IntN(min(len(stale), 8))]
				_, err := b.Retain()
				expectError(t, err, core.ErrReleased)
				expectError(t, b.Release(), core.ErrReleased)
			case len(owners) == 0:
			case choice == 3:
				_, err := table.Shared.Hold(owners[0])
				expectError(t, err, nil)
				holds++
			case choice == 4:
				b, err := owners[0].Retain()
				expectError(t, err, nil)
				owners = append(owners, b)
			default:
				i := random.IntN(len(owners))
				if sole, err := owners[i].SoleOwner(); err != nil || sole != (len(owners) == 1) {
					t.Fatalf("SoleOwner gave %t and %v with %d owners", sole, err, len(owners))
				}
				view, _ := owners[i].Slice(0, 4)
				expectError(t, view.Release(), core.ErrInvalid)
				expectError(t, owners[i].Release(), nil)
				stale = append(stale, owners[i], view)
				owners = slices.Delete(owners, i, i+1)
			}
		}
		if table.Ended() != a || a.NextEnded() != nil || a.Hold(a.Gen) {
			t.Fatal("the allocation did not end exactly once")
		}
		table.Recycle(a)
	}
}

func TestRacingReleasesAndHoldsEndAnAllocationOnce(t *testing.T) {
	table := newTable()
	for range 2000 {
		a := issue(table)
		b := a.FirstOwner()
		var releases atomic.Int32
		var group sync.WaitGroup
		for range 3 {
			group.Go(func() {
				a, err := table.Shared.Hold(b)
				if b.Release() == nil {
					releases.Add(1)
				}
				if err != nil {
					return
				}
				if table.HasEnded() {
					t.Error("the allocation ended under a hold")
				}
				a.Drop()
			})
		}
		group.Wait()
		if releases.Load() != 1 || table.Ended() != a || a.NextEnded() != nil {
			t.Fatalf("%d releases succeeded, or the allocation did not end exactly once", releases.Load())
		}
		table.Recycle(a)
	}
}

func TestAHandleServesOnlyItsOwnOpenService(t *testing.T) {
	table := newTable()
	b := issue(table).FirstOwner()
	_, err := newTable().Shared.Hold(b)
	expectError(t, err, core.ErrForeign)
	expectError(t, core.Buffer{}.Release(), core.ErrInvalid)
	table.Shared.Close()
	expectError(t, b.Release(), core.ErrClosed)
}

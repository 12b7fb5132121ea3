package simdevice_test

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/testing/must"
	"github.com/tarn/tarn/internal/testing/simdevice"
)

// recorder notes the order in which launches run.
type recorder struct {
	*simdevice.Backend
	order []byte
}

func newRecorder(seed uint64, lanes int) *recorder {
	return &recorder{Backend: simdevice.New(simdevice.Options{Seed: seed, Lanes: lanes})}
}

// launches returns a launch for each letter, which adds that letter to the order.
func (r *recorder) launches(letters string) (commands []device.Command) {
	for _, letter := range []byte(letters) {
		kernel, _, _ := r.Compile(device.Source{Host: func(device.Grid, [][]byte) error { r.order = append(r.order, letter); return nil }})
		commands = append(commands, device.Command{Op: device.Launch, Kernel: kernel, Grid: device.Grid{X: 1, Y: 1, Z: 1}})
	}
	return commands
}

func pollLane(b *simdevice.Backend, lane int) device.Fence {
	done, failures, err := b.PollLane(lane)
	if err != nil || failures != nil {
		panic(fmt.Sprint(failures, err))
	}
	return done
}

func TestSeedsReachEveryLegalOrderAndNoOther(t *testing.T) {
	orderOf := func(seed uint64) string {
		r := newRecorder(seed, 3)
		must.Get(r.Submit(device.Batch{Lane: 0, Fence: 1, Commands: r.launches("ab")}))
		must.Get(r.Submit(device.Batch{Lane: 1, Fence: 1, Commands: r.launches("XY")}))
		must.Get(r.Submit(device.Batch{Lane: 2, Fence: 1, Commands: r.launches("c"), Needs: []device.LaneFence{{Lane: 0, Fence: 1}}}))
		for len(r.order) < 5 {
			poll(r.Backend)
		}
		return string(r.order)
	}
	var got []string
	for seed := range uint64(2000) {
		order := orderOf(seed)
		if again := orderOf(seed); again != order {
			t.Fatalf("seed %d gave %s and %s", seed, order, again)
		}
		got = append(got, order)
	}
	slices.Sort(got)
	want := strings.Fields("XYabc XaYbc XabYc XabcY aXYbc aXbYc aXbcY abXYc abXcY abcXY")
	if got := slices.Compact(got); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

// An even choice at each step would almost never let a long batch overtake another whole.
func TestNewerWorkOftenOvertakesOlderWhole(t *testing.T) {
	const seeds, length = 200, 30
	overtaken := 0
	for seed := range uint64(seeds) {
		r := newRecorder(seed, 8)
		must.Get(r.Submit(device.Batch{Lane: 0, Fence: 1, Commands: r.launches(strings.Repeat("o", length))}))
		must.Get(r.Submit(device.Batch{Lane: 1, Fence: 1, Commands: r.launches(strings.Repeat("n", length))}))
		for len(r.order) < length {
			poll(r.Backend)
		}
		if !slices.Contains(r.order[:length], 'o') {
			overtaken++
		}
	}
	if overtaken < seeds/4 {
		t.Errorf("in %d of %d runs", overtaken, seeds)
	}
}

func TestALaneStarvesForManyPollsButNoMoreThanTheBound(t *testing.T) {
	const lanes, bound = 3, 16 * 3
	for _, needsOthers := range []bool{false, true} {
		b := simdevice.New(simdevice.Options{Lanes: lanes})
		most := 0
		for fence := device.Fence(1); fence <= 3000; fence++ {
			must.Get(b.Submit(device.Batch{Lane: 0, Fence: fence}))
			must.Get(b.Submit(device.Batch{Lane: 1, Fence: fence, Needs: []device.LaneFence{{Lane: 0, Fence: fence}}}))
			last := device.Batch{Lane: 2, Fence: fence}
			if needsOthers {
				last.Needs = []device.LaneFence{{Lane: 1, Fence: fence}}
			}
			must.Get(b.Submit(last))
			polls := 1
			for pollLane(b, 2) != fence {
				polls++
			}
			most = max(most, polls)
		}
		if most != bound {
			t.Errorf("needs others %t: at most %d polls for one step, want %d", needsOthers, most, bound)
		}
	}
}

func TestADestroyedBufferStaysPoisonedUntilEveryLaneIsPastIt(t *testing.T) {
	for seed := range uint64(50) {
		b := simdevice.New(simdevice.Options{Seed: seed, Lanes: 3})
		doomed, copied := create(b, device.Main), create(b, device.Main)
		must.Get(b.Submit(device.Batch{Lane: 1, Fence: 1, Commands: []device.Command{{Op: device.Copy, Dst: copied, Src: doomed}}}))
		must.Get(b.Submit(device.Batch{Lane: 2, Fence: 1}))
		b.Destroy(doomed.Buffer)
		for done := device.Fence(0); done < 2; {
			done = pollLane(b, 1) + pollLane(b, 2)
		}
		if got := b.Bytes(copied.Buffer); !bytes.Equal(got, bytes.Repeat([]byte{simdevice.Poison}, 16)) || b.Bytes(doomed.Buffer) != nil {
			t.Fatalf("seed %d: copied % x, and the destroyed buffer has % x", seed, got, b.Bytes(doomed.Buffer))
		}
	}
}

func TestABatchThatCouldNeverRunIsRefused(t *testing.T) {
	b := simdevice.New(simdevice.Options{Lanes: 2})
	for _, batch := range []device.Batch{
		{Fence: 1, Lane: 2},
		{Fence: 1, Needs: []device.LaneFence{{Lane: -1}}},
		{Fence: 1, Needs: []device.LaneFence{{Lane: 1, Fence: 1}}},
	} {
		if _, err := b.Submit(batch); !errors.Is(err, device.ErrLost) {
			t.Errorf("%+v: %v", batch, err)
		}
	}
	if _, _, err := b.PollLane(2); !errors.Is(err, device.ErrLost) {
		t.Errorf("PollLane: %v", err)
	}
}

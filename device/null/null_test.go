package null_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/devicetest"
	"github.com/tarn/tarn/device/null"
)

func TestConformance(t *testing.T) {
	devicetest.RunWithoutBytes(t, func(*testing.T) device.Storage { return null.New(null.Options{}) })
}

func create(t *testing.T, b *null.Backend, kind device.Kind, size int64) device.Buffer {
	t.Helper()
	id, err := b.Create(kind, size)
	if err != nil {
		t.Fatal(err)
	}
	return id
}

func TestCountsFollowCallsAndBuffers(t *testing.T) {
	b := null.New(null.Options{MaxBuffer: 1 << 50})
	first := create(t, b, device.Main, 1<<50)
	create(t, b, device.Main, 400)
	create(t, b, device.Upload, 64)
	b.Destroy(first)
	if got, want := b.Counts(), (null.Counts{Calls: 4, MainCreated: 2, LiveBuffers: 2, LiveMainBytes: 400}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestCapacityBoundsOnlyMainBytes(t *testing.T) {
	b := null.New(null.Options{Capacity: 100})
	full := create(t, b, device.Main, 100)
	create(t, b, device.Download, 200)
	if _, err := b.Create(device.Main, 4); !errors.Is(err, device.ErrOutOfMemory) {
		t.Errorf("past the capacity: %v", err)
	}
	b.Destroy(full)
	create(t, b, device.Main, 100)
}

func TestDeclaredParamsStandInForWGSL(t *testing.T) {
	want := []device.Param{{Name: "x", Binding: device.UniformBlock, MinSize: 8}}
	_, got, err := null.New(null.Options{}).Compile(device.Source{Params: want})
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestSubmitAndPollDoNotAllocate(t *testing.T) {
	b := null.New(null.Options{})
	batch := device.Batch{Commands: []device.Command{{Op: device.Fill, Dst: device.Range{Buffer: create(t, b, device.Main, 4), Size: 4}}}}
	allocs := testing.AllocsPerRun(100, func() {
		batch.Fence++
		_, submitErr := b.Submit(batch)
		if done, _, err := b.Poll(); done != batch.Fence || err != nil || submitErr != nil {
			t.Fatal(done, submitErr, err)
		}
	})
	if allocs != 0 {
		t.Errorf("%v allocations per batch", allocs)
	}
}

func TestConcurrentCompileIsDeclared(t *testing.T) {
	if got := device.AbilitiesOf(null.New(null.Options{})); got.Lanes != 1 || !got.ConcurrentCompile {
		t.Errorf("got %+v", got)
	}
}

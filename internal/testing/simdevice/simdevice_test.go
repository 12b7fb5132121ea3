package simdevice_test

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/devicetest"
	"github.com/tarn/tarn/internal/testing/must"
	"github.com/tarn/tarn/internal/testing/simdevice"
)

func TestConformance(t *testing.T) {
	tiny := device.Limits{MaxBuffer: 4096, Alignment: 16}
	for name, options := range map[string]simdevice.Options{
		"Default": {Seed: 1}, "Tiny": {Seed: 1, Limits: tiny}, "TwoLanes": {Seed: 1, Lanes: 2}, "TinyWithLanes": {Seed: 1, Limits: tiny, Lanes: 7},
	} {
		t.Run(name, func(t *testing.T) {
			devicetest.Run(t, func(*testing.T) device.Storage { return simdevice.New(options) })
		})
	}
}

func create(b *simdevice.Backend, kind device.Kind) device.Range {
	return device.Range{Buffer: must.Get(b.Create(kind, 16)), Size: 16}
}

func poll(b *simdevice.Backend) device.Fence {
	done, failures, err := b.Poll()
	if err != nil || failures != nil {
		panic(fmt.Sprint(failures, err))
	}
	return done
}

func TestTheSeedDecidesGarbageAndPace(t *testing.T) {
	history := func(seed uint64) (garbage, pace string) {
		b := simdevice.New(simdevice.Options{Seed: seed})
		for fence := range device.Fence(50) {
			must.Get(b.Submit(device.Batch{Fence: fence + 1}))
			pace += fmt.Sprint(poll(b), " ")
		}
		return string(b.Bytes(create(b, device.Main).Buffer)), pace
	}
	garbage, pace := history(1)
	if g, p := history(1); g != garbage || p != pace {
		t.Error("one seed gave two histories")
	}
	if g, p := history(2); g == garbage || p == pace {
		t.Error("two seeds gave one history")
	}
}

func TestPollSometimesIdlesButAlwaysGetsThere(t *testing.T) {
	b := simdevice.New(simdevice.Options{})
	most := 0
	for fence := range device.Fence(5000) {
		must.Get(b.Submit(device.Batch{Fence: fence + 1}))
		idle := 0
		for poll(b) == fence {
			idle++
		}
		most = max(most, idle)
	}
	if most != 3 {
		t.Errorf("at most %d idle polls in a row, want 3", most)
	}
}

func TestActingBeforeCompletionGivesWrongBytes(t *testing.T) {
	b := simdevice.New(simdevice.Options{})
	upload, doomed := create(b, device.Upload), create(b, device.Main)
	fromUpload, fromDoomed := create(b, device.Main), create(b, device.Main)
	staged := must.Get(b.Map(upload.Buffer))
	copy(staged, "meant to be sent")
	must.Get(b.Submit(device.Batch{Fence: 1, Commands: []device.Command{
		{Op: device.Copy, Dst: fromUpload, Src: upload},
		{Op: device.Copy, Dst: fromDoomed, Src: doomed},
	}}))
	copy(staged, "written too soon")
	b.Destroy(doomed.Buffer)
	for done := device.Fence(0); done == 0; {
		done = poll(b)
	}
	if got := string(b.Bytes(fromUpload.Buffer)); got != "written too soon" {
		t.Errorf("from reused staging: %q", got)
	}
	if got := b.Bytes(fromDoomed.Buffer); !bytes.Equal(got, bytes.Repeat([]byte{simdevice.Poison}, 16)) {
		t.Errorf("from a destroyed buffer: % x", got)
	}
	if b.Bytes(doomed.Buffer) != nil {
		t.Error("the destroyed buffer outlived its batch")
	}
}

package main

import (
	"slices"
	"testing"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/host"
	"github.com/tarn/tarn/internal/testing/gputest"
)

func TestACacheComputesOnlyTheRowsThatItLacks(t *testing.T) {
	t.Run("host", func(t *testing.T) { testCache(t, host.New(host.Options{})) })
	t.Run("wgpu", func(t *testing.T) { testCache(t, gputest.Open(t)) })
}

func testCache(t *testing.T, backend device.Storage) {
	svc, err := tarn.Open(tarn.Config{Backend: backend})
	must(t, err)
	kernel, err := svc.Compile(attend)
	must(t, err)
	c, err := openCache(svc, kernel, "test")
	must(t, err)
	tokens := someTokens(0, 40)
	for _, step := range []struct {
		name       string
		transcript []uint32
		launches   uint32
	}{
		{"empty", nil, 0},
		{"first", tokens[:10], 10},
		{"next", tokens, 30},
		{"repeated", tokens, 0},
		{"late", tokens[:10], 0},
		{"edited", slices.Concat(tokens[:5], tokens[20:23]), 3},
		{"restored", tokens, 35},
	} {
		before := c.applied
		digest, err := c.digestAfter(patient(t), step.transcript)
		must(t, err)
		if want := newReference().say(step.transcript); digest != want || c.applied-before != step.launches {
			t.Errorf("%s: %x after %d launches, want %x after %d", step.name, digest, c.applied-before, want, step.launches)
		}
	}
	must(t, c.close())
	must(t, svc.Close())
}

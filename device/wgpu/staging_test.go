package wgpu

import (
	"slices"
	"testing"

	"github.com/tarn/tarn/device"
)

func TestStagingIsMappedByThePollThatFindsItFinished(t *testing.T) {
	r := newRig(t)
	up, page, down := r.staged(words(4, 7)), r.create(device.Main, 4), r.create(device.Download, 4)
	for _, batch := range [][]device.Command{{copyOf(page, up)}, {copyOf(down, page)}, {copyOf(page, up), copyOf(down, page)}} {
		r.do(batch...)
		if r.mappedBytes(up.Buffer) == nil || batch[len(batch)-1].Dst == down && !slices.Equal(r.mappedBytes(down.Buffer), words(4, 7)) {
			t.Fatalf("after %v", batch)
		}
	}
}

func TestStagingMayBeNamedAgainBeforeItIsBack(t *testing.T) {
	c := newCounter(newRig(t))
	down := c.create(device.Download, 4)
	for round := range uint32(5) {
		for range 3 {
			c.start(c.batch(copyOf(down, c.word))...)
		}
		c.wait(c.fence)
		if !slices.Equal(c.bytes(down), words(4, 3*(round+1)*worthDeferring)) {
			t.Fatalf("round %d: %v", round, c.bytes(down))
		}
	}
}

func TestStagingThatAnUnfinishedBatchNamesIsLeftForMap(t *testing.T) {
	r := newRig(t)
	page, down := r.filled(device.Main, words(4, 7)), r.create(device.Download, 4)
	r.fence++
	r.buffers[down.Buffer].lastUse = r.fence // as if that batch were running
	r.do(copyOf(down, page))
	if r.mappedBytes(down.Buffer) != nil || !slices.Equal(r.bytes(down), words(4, 7)) {
		t.Errorf("it was mapped early, or holds %v", r.bytes(down))
	}
}

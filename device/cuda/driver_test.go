//go:build linux

package cuda_test

import (
	"encoding/binary"
	"testing"
	"time"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/testing/cudatest"
	"github.com/tarn/tarn/internal/testing/must"
)

// The stand-in assumes which of the real driver's calls wait for a running kernel. A call that did would outlast it.
func TestTheRealDriverWaitsForNoKernelWhereTheBackendAssumesSo(t *testing.T) {
	if !cudatest.Real() {
		t.Skip("it needs a real GPU: set TARN_TEST_CUDA=1")
	}
	r := newRig(t, cudatest.Library(t))
	spin, add := r.compile("spin"), r.compile("add")
	busy, cell, staged, value := r.create(device.Main, 4), r.create(device.Main, 4), r.create(device.Upload, 8), r.create(device.Uniform, 8)
	binary.LittleEndian.PutUint64(must.Get(r.Map(staged.Buffer)), uint64(2*time.Second))
	r.submit(0, nil, copyTo(value, staged), launch(spin, one, busy, busy, value))
	value.Size = 4
	for _, c := range []struct {
		what string
		do   func()
	}{
		{"making and freeing a page", func() { r.Destroy(r.create(device.Main, 64<<20).Buffer) }},
		{"pinning memory", func() { r.create(device.Download, 1<<20) }},
		{"a kernel's first launch", func() { r.submit(1, nil, launch(add, one, cell, value)) }},
		{"a fill and a copy", func() { r.submit(1, nil, fill(cell, 1), copyTo(cell, r.create(device.Main, 4))) }},
		{"building, launching and freeing graphs", func() {
			for pattern := range uint32(6) {
				r.submitGraph(1, fill(cell, pattern/3), launch(add, one, cell, value))
			}
		}},
		{"work on every other lane", func() {
			for lane := 1; lane < r.Abilities().Lanes; lane++ {
				r.submit(lane, nil, launch(add, one, cell, value), copyTo(r.create(device.Download, 4), cell))
				r.await(lane)
			}
		}},
	} {
		c.do()
		if failures := r.await(1); failures != nil || r.finished(0) {
			t.Fatalf("%s waited for another lane's kernel, or failed: %v", c.what, failures)
		}
	}
}

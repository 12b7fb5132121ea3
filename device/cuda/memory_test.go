//go:build linux

package cuda_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/testing/cudatest"
	"github.com/tarn/tarn/internal/testing/must"
)

const granule = 2 << 20

func TestSmallBuffersShareGranulesAndGiveThemBack(t *testing.T) {
	r := newRig(t, cudatest.Library(t))
	before := r.freeMemory()
	var buffers []device.Range
	for range 1000 {
		buffers = append(buffers, r.create(device.Main, 8<<10))
	}
	if taken := before - r.freeMemory(); taken > 5*granule {
		t.Errorf("1,000 buffers of 8 KiB took %d bytes", taken)
	}
	random := rand.New(rand.NewPCG(1, 1))
	for range 2000 {
		i := random.IntN(len(buffers))
		r.Destroy(buffers[i].Buffer)
		buffers[i] = r.create(device.Main, 4+4*random.Int64N(4<<random.IntN(19)))
	}
	slices.SortFunc(buffers, func(a, b device.Range) int { return int(must.Get(r.Pointer(a)) - must.Get(r.Pointer(b))) })
	var end uintptr
	for _, b := range buffers {
		at := must.Get(r.Pointer(b))
		if at < end || at%256 != 0 {
			t.Fatalf("a buffer begins at %#x, and the one before it ends at %#x", at, end)
		}
		end = at + uintptr(b.Size)
	}
	for _, i := range random.Perm(len(buffers)) {
		r.Destroy(buffers[i].Buffer)
	}
	if kept := before - r.freeMemory(); kept > 0 {
		t.Errorf("%d bytes were kept", kept)
	}
}

func TestAFullDeviceRefusesAndRecovers(t *testing.T) {
	r := newRig(t, cudatest.Library(t))
	limit := r.Info().Limits.MaxBuffer
	_, err := r.Create(device.Main, limit+4)
	wantError(t, err, device.ErrUnsupported)
	large := r.create(device.Main, limit/8*5&^3)
	_, err = r.Create(device.Main, large.Size)
	wantError(t, err, device.ErrOutOfMemory)
	r.Destroy(large.Buffer)

	// The last word lies past 4 GiB.
	large, download := r.create(device.Main, large.Size), r.create(device.Download, 4)
	word := device.Range{Buffer: large.Buffer, Offset: large.Size - 4, Size: 4}
	r.submit(0, nil, fill(word, 0x64636261), copyTo(download, word))
	r.await(0)
	if got := string(must.Get(r.Map(download.Buffer))); got != "abcd" {
		t.Errorf("got %q", got)
	}
}

func TestAnOverlappingCopyFailsAloneOnAFullDevice(t *testing.T) {
	r := newRig(t, cudatest.StandIn(t, "MEBIBYTES=2"))
	all := r.create(device.Main, granule)
	failures := r.submit(0, nil, fill(all, 1), copyTo(device.Range{Buffer: all.Buffer, Size: 8}, device.Range{Buffer: all.Buffer, Offset: 4, Size: 8}))
	if len(failures) != 1 || failures[0].Index != 1 || r.await(0) != nil {
		t.Fatalf("failures: %+v", failures)
	}
	wantError(t, failures[0].Err, device.ErrOutOfMemory)
}

func TestCopiesOverlapByMoreThanAPiece(t *testing.T) {
	const size, shift = 5 << 20, 1<<20 + 12
	r := newRig(t, cudatest.Library(t))
	main, up, down := r.create(device.Main, size), r.create(device.Upload, size), r.create(device.Download, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(must.Get(r.Map(up.Buffer)))
	low, high := device.Range{Buffer: main.Buffer, Size: size - shift}, device.Range{Buffer: main.Buffer, Offset: shift, Size: size - shift}
	for _, c := range []device.Command{copyTo(low, high), copyTo(high, low)} {
		want := slices.Clone(must.Get(r.Map(up.Buffer)))
		copy(want[c.Dst.Offset:], want[c.Src.Offset:][:c.Src.Size])
		r.submit(0, nil, copyTo(main, up), c, copyTo(down, main))
		r.await(0)
		if !slices.Equal(must.Get(r.Map(down.Buffer)), want) {
			t.Errorf("wrong bytes after %+v", c)
		}
	}
}

func TestFreeingWaitsForNoKernelAndPinnedMemoryIsReused(t *testing.T) {
	r := newRig(t, cudatest.StandIn(t))
	kernel := r.compile("add")
	r.hold(0)
	r.submit(0, nil, fill(r.create(device.Main, granule), 1))
	stalls, pinned := call(r.library, "standinStalls"), call(r.library, "standinPinnedBytes")
	r.DestroyKernel(kernel)
	for range 10 {
		for kind := range device.Uniform + 1 {
			r.Destroy(r.create(kind, 4<<20).Buffer)
		}
	}
	if n := call(r.library, "standinStalls") - stalls; n > 0 {
		t.Errorf("%d calls waited for the running work", n)
	}
	if n := call(r.library, "standinPinnedBytes") - pinned; n != 4<<20 {
		t.Errorf("%d bytes were pinned for one buffer at a time", n)
	}
}

func TestIdlePinnedMemoryServesASmallerBufferWhenNoMoreCanBePinned(t *testing.T) {
	r := newRig(t, cudatest.StandIn(t, "PINNABLE=4"))
	r.Destroy(r.create(device.Spill, 4<<20).Buffer)
	small, err := r.Create(device.Download, 4)
	check(t, err)
	_, err = r.Create(device.Upload, 4)
	wantError(t, err, device.ErrOutOfMemory)
	r.Destroy(small)
	_, err = r.Create(device.Spill, 4<<20)
	check(t, err)
}

package wgpu

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/tarn/tarn/device"
)

// fan is a page with an input of 7 in its first slot, and launches of incrementSource from there to each other slot.
type fan struct {
	*rig
	page     device.Range
	launches []device.Command
}

const slotSize = 256

func newFan(r *rig, n int64) *fan {
	f := &fan{rig: r, page: r.filled(device.Main, slices.Repeat(words(4, 7), int(n+1)*slotSize/4))}
	k := r.kernel(incrementSource)
	for i := range n {
		f.launches = append(f.launches, fresh(launchOf(k, f.slot(0), f.slot(1+i)), 0b10))
	}
	return f
}

func fresh(c device.Command, args uint64) device.Command {
	c.Fresh = args
	return c
}

// limitWriteBacks plays a device on which a write-back binds only n spares.
func (f *fan) limitWriteBacks(n int) {
	f.spares.kernel.release(f.dev)
	f.compileWriteBack(n)
}

// slot has two words, of which the kernel writes one.
func (f *fan) slot(i int64) device.Range { return part(f.page, i*slotSize, 8) }

// runAndCountSpares runs the launches and counts those that had a spare, whose second word is 0 where the page had 7.
func (f *fan) runAndCountSpares() (n int) {
	f.tb.Helper()
	f.do(f.launches...)
	data := f.read(f.page)
	for i := range f.launches {
		switch got := data[(1+i)*slotSize:][:12]; {
		case bytes.Equal(got, words(12, 8, 0, 7)):
			n++
		case !bytes.Equal(got, words(12, 8, 7, 7)):
			f.tb.Fatalf("slot %d holds %v", 1+i, got)
		}
	}
	return n
}

func TestOnlyLongStretchesOfFreshOutputsGetSpares(t *testing.T) {
	for _, c := range []struct {
		name       string
		launches   int64
		change     func(*fan)
		wantSpares int
	}{
		{"short", minSaved, nil, 0},
		{"long", 40, nil, 40},
		{"past the spares", 2*maxSpares + 30, nil, 2*maxSpares + 30},
		{"past the table", (maxWriteBacks + 2) * maxPerWriteBack, func(f *fan) { f.limitWriteBacks(16) }, maxWriteBacks * 16},
		{"few bindings", 60, func(f *fan) { f.limitWriteBacks(perWriteBackFor(8)) }, 60},
		{"one is not fresh", 40, func(f *fan) { f.launches[9].Fresh = 0 }, 30},
		{"only an input is fresh", 40, func(f *fan) { f.launches[9].Fresh = 1 }, 30},
		{"the page cannot be bound whole", 40, func(f *fan) { f.info.Limits.MaxBinding = 1024 }, 0},
	} {
		t.Run(c.name, func(t *testing.T) {
			f := newFan(newRig(t), c.launches)
			if c.change != nil {
				c.change(f)
			}
			if got := f.runAndCountSpares(); got != c.wantSpares || f.BurstLaunches() != int64(got) {
				t.Errorf("%d launches had spares and %d were counted, want %d", got, f.BurstLaunches(), c.wantSpares)
			}
		})
	}
}

func TestAFirstBurstCompilesNothing(t *testing.T) {
	f := newFan(newRig(t), 40)
	before := f.Live().Pipelines
	if got := f.runAndCountSpares(); got != 40 || f.Live().Pipelines != before {
		t.Errorf("%d launches had spares, and the pipelines went from %d to %d", got, before, f.Live().Pipelines)
	}
}

func TestOnlyAKernelWithAnInputIsCompiledTwice(t *testing.T) {
	r := newRig(t)
	for source, want := range map[string]int{addSource: 1, incrementSource: 2} {
		before := r.Live().Pipelines
		r.kernel(source)
		if got := r.Live().Pipelines - before; got != want {
			t.Errorf("%d pipelines for %s", got, source)
		}
	}
}

func TestBurstsWorkOnAnAdoptedDevice(t *testing.T) {
	if got := newFan(newFramework(t).adopt(t), 40).runAndCountSpares(); got != 40 {
		t.Errorf("%d launches had spares", got)
	}
}

func TestOutputsUpToASparesSizeArriveWholeAndAlone(t *testing.T) {
	r := newRig(t)
	k := r.kernel(`
		@group(0) @binding(0) var<storage, read_write> dst: array<u32>;
		var<workgroup> zero: u32;
		@compute @workgroup_size(64) fn main(@builtin(local_invocation_index) id: u32) {
			for (var i = id; i < arrayLength(&dst); i += 64u) { dst[i] = arrayLength(&dst) + i + zero; }
		}`)
	const stride = spareSize + 2*slotSize
	sizes := slices.Concat(slices.Repeat([]int64{spareSize, 4, 4100, 5}, 10), []int64{spareSize + 4})
	want := noise(0, int64(len(sizes))*stride)
	page := r.filled(device.Main, want)
	var launches []device.Command
	for i, size := range sizes {
		launches = append(launches, fresh(launchOf(k, part(page, int64(i*stride), size)), 1))
		for n, j := uint32(size+3)/4, uint32(0); j < n; j++ {
			copy(want[i*stride+4*int(j):], words(4, n+j))
		}
	}
	r.do(launches...)
	if !bytes.Equal(r.read(page), want) || len(r.spares.buffers) == 0 {
		t.Errorf("wrong bytes, with %d spares", len(r.spares.buffers))
	}
}

func TestKernelSeesItsOwnWritesThroughAnotherParameter(t *testing.T) {
	f := newFan(newRig(t), 40)
	k := f.kernel(`
		@group(0) @binding(0) var<storage, read_write> a: array<atomic<u32>>;
		@group(0) @binding(1) var<storage, read_write> b: array<atomic<u32>>;
		@compute @workgroup_size(1) fn main() { atomicStore(&a[0], 4u); storageBarrier(); atomicAdd(&b[0], 4u); }`)
	f.launches[20] = fresh(launchOf(k, f.slot(21), f.slot(21)), 0b11)
	if got := f.runAndCountSpares(); got != 39 {
		t.Errorf("%d launches had spares", got)
	}
}

func TestALaunchWaitsForAnyEarlierOutputInWhateverOrderTheyLie(t *testing.T) {
	f := newFan(newRig(t), 40)
	k, result := f.launches[0].Kernel, f.create(device.Main, 4)
	random := rand.New(rand.NewPCG(1, 2))
	for slot := range int64(40) {
		random.Shuffle(40, func(i, j int) { f.launches[i], f.launches[j] = f.launches[j], f.launches[i] })
		f.do(slices.Concat([]device.Command{fillOf(f.page, 7)}, f.launches, []device.Command{fresh(launchOf(k, f.slot(1+slot), result), 0b10)})...)
		f.expect(result, 9)
	}
}

func TestAReplacedOutputIsWrittenNowhere(t *testing.T) {
	f := newFan(newRig(t), 40)
	other := f.create(device.Main, f.page.Size)
	// The write-back to the page passes over the spare of an output that belonged elsewhere.
	f.launches[5].Args[1], f.launches[39].Args[1] = part(other, 0, 8), part(other, 0, 8)
	f.do(f.launches...)
	f.expect(f.slot(0), 7, 7)
	f.expect(other, 8, 0)
}

func TestABadLaunchInABurstFailsAlone(t *testing.T) {
	f := newFan(newRig(t), 40)
	f.launches[3].Grid.X = f.Info().Limits.MaxGrid + 1
	f.launches[30].Args[0].Offset = 4
	failures := f.try(append([]device.Command{fillOf(f.slot(0), 9)}, f.launches...)...)
	if !slices.Equal(indexes(failures), []int{4, 31}) || !errors.Is(failures[0].Err, device.ErrUnsupported) {
		t.Fatalf("failures: %v", failures)
	}
	for _, i := range []int64{1, 3, 5, 30, 32, 40} {
		f.expect(f.slot(i), 10, 0)
	}
}

func TestLaunchesFindTheirBindGroupsWhereverBatchesEnd(t *testing.T) {
	f := newFan(newRig(t), 150)
	inputs := f.create(device.Main, f.page.Size)
	for i := range f.launches {
		f.launches[i].Args[0] = part(inputs, int64(i)*slotSize, 4)
	}
	dependent := launchOf(f.launches[0].Kernel, f.slot(150), f.slot(150))
	var groups int
	for round, cut := range []int{0, 20, 45, 64, 101} {
		f.do(f.launches[:cut]...)
		f.do(append(slices.Clone(f.launches[cut:]), dependent)...)
		if round == 0 {
			groups = f.Live().BindGroups
		}
	}
	// A stretch too short for a burst binds its outputs where they are.
	if got := f.Live().BindGroups; got > groups+2*minSaved {
		t.Errorf("%d bind groups after the first round, and %d in the end", groups, got)
	}
}

func TestDestroyingAKernelOrPageForgetsItsBursts(t *testing.T) {
	r := newRig(t)
	var first Objects
	for round := range 3 {
		f := newFan(r, 40)
		if got := f.runAndCountSpares(); round == 0 && got != 40 {
			t.Fatalf("%d launches had spares", got)
		}
		before := r.Live().BindGroups
		r.DestroyKernel(f.launches[0].Kernel)
		if r.Live().BindGroups != before-40 {
			t.Errorf("%d bind groups with the kernel, and %d without", before, r.Live().BindGroups)
		}
		r.Destroy(f.page.Buffer)
		r.spares.first = 0
		if round == 0 {
			first = r.Live()
		} else if r.Live() != first {
			t.Errorf("%+v, then %+v", first, r.Live())
		}
	}
}

func TestAWriteBackBindsAPowerOfTwoOfSparesBesideItsPage(t *testing.T) {
	got := fmt.Sprint(perWriteBackFor(4), perWriteBackFor(8), perWriteBackFor(9), perWriteBackFor(32), perWriteBackFor(33), perWriteBackFor(1<<20))
	if got != "2 4 8 16 32 32" {
		t.Error(got)
	}
}

package devicetest

import (
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tarn/tarn/device"
)

func infoIsConsistentAndConstant(r *rig) {
	info := r.backend.Info()
	l := info.Limits
	powers := map[string]int64{"Alignment": l.Alignment}
	if _, ok := r.backend.(device.Compute); ok {
		powers["BindAlignment"], powers["BindGranule"], powers["UniformAlignment"] = l.BindAlignment, l.BindGranule, l.UniformAlignment
		if l.Alignment < l.BindAlignment || l.MaxBinding <= 0 || l.MaxUniform < 16 || l.MaxGrid == 0 {
			r.Errorf("no kernel can run within %+v", l)
		}
	}
	for name, n := range powers {
		if n <= 0 || n&(n-1) != 0 {
			r.Errorf("%s is %d, not a power of two", name, n)
		}
	}
	if info.Name == "" || info.Ordering > device.ByFence || l.Alignment < 4 || l.MaxBuffer < l.Alignment {
		r.Errorf("unusable Info: %+v", info)
	}
	r.main(64)
	r.finish()
	if now := r.backend.Info(); now != info {
		r.Errorf("Info changed from %+v to %+v", info, now)
	}
}

func abilitiesAreConsistentAndConstant(r *rig) {
	declarer, ok := r.backend.(device.Declarer)
	if !ok {
		r.Skip("the backend is no Declarer")
	}
	first := device.AbilitiesOf(r.backend)
	if lanes := declarer.Abilities().Lanes; lanes < 0 || first.Lanes > device.MaxLanes {
		r.Fatalf("%d lanes; want from 0 to %d", lanes, device.MaxLanes)
	}
	r.main(64)
	r.finish()
	now := device.AbilitiesOf(r.backend)
	if now.Lanes != first.Lanes || now.ConcurrentCompile != first.ConcurrentCompile || (now.Shared == nil) != (first.Shared == nil) {
		r.Errorf("Abilities changed from %d lanes, ConcurrentCompile %t and Shared %p to %d, %t and %p",
			first.Lanes, first.ConcurrentCompile, first.Shared, now.Lanes, now.ConcurrentCompile, now.Shared)
	}
}

func buffersOfEveryKindAreDistinct(r *rig) {
	for _, size := range []int64{4, 12, 260, 4092} {
		r.main(size)
		r.mapped(r.create(device.Download, size))
		r.write(r.create(device.Uniform, size), r.noise(size))
		for kind := range device.Uniform + 1 {
			r.destroy(r.create(kind, size))
		}
	}
}

func aBufferPastTheLimitIsRefused(r *rig) {
	size := r.limits.MaxBuffer&^3 + 4
	if size < 0 {
		r.Skip("the backend has no limit")
	}
	if _, err := r.backend.Create(device.Main, size); err == nil || errors.Is(err, device.ErrLost) {
		r.Errorf("Create of %d bytes: %v; want a refusal", size, err)
	}
	r.main(16)
}

func emptyBatchesFinish(r *rig) {
	r.poll()
	r.submit()
	r.finish()
	r.main(16)
	for range 3 {
		r.submit()
	}
	r.finish()
	r.poll()
}

// eachOddRange calls f for ranges of every alignment at both ends, with untouched bytes between them.
func eachOddRange(r *rig, f func(dst device.Range)) {
	for _, size := range []int64{1, 2, 3, 4, 5, 6, 7, 8, 9, 17, 255} {
		const count = 4
		stride := roundUp(size, 4) + 12
		whole := r.main(count * stride)
		for i := range int64(count) {
			f(part(whole, i*stride+4+i, size))
		}
	}
	// A backend that rounds ranges outwards must still stay inside the buffer.
	for size := range int64(7) {
		whole := r.main(16)
		f(part(whole, 0, size+1))
		f(part(whole, 15-size, size+1))
	}
}

func copyAtEveryShift(r *rig, src device.Range) {
	for shift := range int64(4) {
		eachOddRange(r, func(dst device.Range) { r.copy(dst, part(src, shift, dst.Size)) })
	}
	eachOddRange(r, func(dst device.Range) { r.copy(dst, part(src, src.Size-dst.Size, dst.Size)) })
}

func oddUploadsSpareTheirNeighbours(r *rig) {
	upload := r.create(device.Upload, 260)
	r.stage(upload, r.noise(upload.Size))
	copyAtEveryShift(r, upload)
}

func oddCopiesSpareTheirNeighbours(r *rig) { copyAtEveryShift(r, r.main(260)) }

func oddFillsSpareTheirNeighbours(r *rig) {
	for _, pattern := range []uint32{0, 0xa1b2c3d4, 0xffffffff} {
		eachOddRange(r, func(dst device.Range) { r.fill(dst, pattern) })
	}
}

func overlappingCopiesReadBeforeTheyWrite(r *rig) {
	for _, size := range []int64{5, 64, 1021} {
		for _, shift := range []int64{0, 1, 3, 4, 32, size} {
			up, down := r.main(2048), r.main(2048)
			r.copy(part(up, shift, size), part(up, 0, size))
			r.copy(part(down, 0, size), part(down, shift, size))
		}
		r.verify()
		r.destroyAll()
	}
}

// destroyAll needs all work to have finished.
func (r *rig) destroyAll() {
	for id := range r.buffers {
		r.destroy(device.Range{Buffer: id})
	}
}

// The size passes what one row of 65,535 workgroups of 64 words covers, and any likely scratch buffer.
func largeTransfersArriveWhole(r *rig) {
	size := min(17<<20+4, r.limits.MaxBuffer&^3)
	a, b := r.main(size), r.create(device.Main, size)
	r.copy(b, a)
	r.copy(part(a, 4, size-4), part(a, 0, size-4))
	r.copy(part(b, 1, size-8), part(b, 7, size-8))
	r.verify()
	r.copy(part(b, 3, size-5), part(b, 1, size-5))
	r.fill(part(a, 1, size-2), 0x01020304)
}

// relay passes bytes along a chain in which every step overwrites what the one before it read.
func relay(r *rig, between func()) {
	a, b, log := r.main(16), r.main(16), r.main(16*40)
	early := r.create(device.Download, 16)
	for i := range int64(40) {
		if i%2 == 0 {
			r.write(a, r.noise(16))
		} else {
			r.fill(a, r.random.Uint32())
		}
		between()
		r.copy(b, a)
		between()
		r.copy(part(log, 16*i, 16), b)
		if i == 20 {
			r.copy(early, b)
		}
	}
	r.finish()
	r.compare(r.mapped(early), early)
}

func commandsSeeThoseBeforeThem(r *rig) { relay(r, func() {}) }
func batchesSeeThoseBeforeThem(r *rig)  { relay(r, func() { r.submit() }) }

func stagingCanBeReused(r *rig) {
	const size = 256
	whole, upload, download := r.main(2*size), r.create(device.Upload, size), r.create(device.Download, size)
	for range 8 {
		r.stage(upload, r.noise(size))
		// Each is named by two batches with no Map in between.
		r.copy(part(whole, 0, size), upload)
		r.copy(part(download, 0, 100), part(whole, 4, 100))
		r.submit()
		r.copy(part(whole, size+1, 99), part(upload, 2, 99))
		r.copy(part(download, 100, size-100), part(whole, size, size-100))
		r.finish()
		r.compare(r.mapped(download), download)
		r.compare(r.mapped(download), download)
	}
}

func mappedBytesOutliveOtherWork(r *rig) {
	whole, upload, download := r.main(64), r.create(device.Upload, 64), r.create(device.Download, 64)
	r.copy(download, whole)
	r.finish()
	in, out := r.mapped(upload), r.mapped(download)
	r.fill(whole, 1)
	r.verify()

	data, got := r.noise(64), make([]byte, 64)
	var elsewhere sync.WaitGroup
	elsewhere.Go(func() { copy(in, data); copy(got, out) })
	r.main(64)
	r.finish()
	elsewhere.Wait()
	r.compare(got, download)
	copy(r.model(upload), data)
	r.copy(whole, upload)
}

func callsMayComeFromAnyThread(r *rig) {
	var whole device.Range
	var threads sync.WaitGroup
	release := make(chan struct{})
	defer threads.Wait()
	defer close(release)
	for _, step := range []func(){
		func() { whole = r.main(64) },
		func() { r.submit() },
		func() { r.fill(part(whole, 3, 9), 5); r.submit() },
		r.verify,
	} {
		// Each goroutine keeps its thread to the end, so no two steps share one.
		done := make(chan struct{})
		threads.Go(func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			func() {
				defer close(done)
				step()
			}()
			<-release
		})
		<-done
		if r.Failed() {
			r.FailNow()
		}
	}
}

func progressSignalsEveryBatch(r *rig) { checkProgress(r, 1) }

// checkProgress waits for a signal before every poll, of batches that go to each of the first few lanes.
func checkProgress(r *rig, lanes int) {
	signaler, ok := r.backend.(device.Signaler)
	if !ok {
		r.Skip("the backend is no Signaler")
	}
	progress := signaler.Progress()
	whole := r.main(64)
	for i := range 20 * lanes {
		r.begin(i / 20)
		if i%4 != 3 {
			r.fill(whole, r.random.Uint32())
		}
		batch := r.submit()
		for r.lanes[batch.Lane].finished < batch.Fence {
			select {
			case <-progress:
			case <-time.After(r.patience):
				r.Fatalf("no signal for batch %d on lane %d", batch.Fence, batch.Lane)
			}
			r.pollLane(batch.Lane)
		}
	}
	if signaler.Progress() != progress {
		r.Error("Progress returned another channel")
	}
}

// within returns size bytes at a random offset in whole.
func (r *rig) within(whole device.Range, size, alignment int64) device.Range {
	return part(whole, r.random.Int64N(whole.Size-size+1)&^(alignment-1), size)
}

func randomCommandsMatchByteSlices(r *rig) {
	mains := []device.Range{r.main(64), r.main(1024), r.main(4096)}
	upload := r.create(device.Upload, 4096)
	anyMain := func() device.Range { return mains[r.random.IntN(len(mains))] }
	var kernel device.Kernel
	if r.runsKernels() {
		kernel, _ = r.compile(mixKernel)
	}
	for range 20 {
		r.stage(upload, r.noise(upload.Size))
		for range 50 {
			dst, src := anyMain(), anyMain()
			size := 1 + r.random.Int64N(min(dst.Size, src.Size, 8<<r.random.IntN(10)))
			alignment := int64(1)
			if r.random.IntN(2) == 0 {
				size, alignment = roundUp(size, 4), 4
			}
			switch r.random.IntN(6) {
			case 0:
				r.copy(r.within(dst, size, alignment), r.within(upload, size, alignment))
			case 1:
				r.fill(r.within(dst, size, alignment), r.random.Uint32())
			case 2:
				size = roundUp(size, 4)
				if kernel != 0 && dst != src {
					bind := max(r.limits.BindAlignment, 4)
					r.launch(kernel, one, r.within(src, size, bind), r.within(dst, size, bind))
				}
			case 3:
				r.submit()
				r.poll()
			default:
				r.copy(r.within(dst, size, alignment), r.within(src, size, alignment))
			}
		}
		r.verify()
	}
}

func closeWaitsForSubmittedWork(r *rig) { checkClose(r, 1) }

// checkClose closes the backend while the first few lanes have work. Every other batch needs the one before it.
func checkClose(r *rig, lanes int) {
	r.mapped(r.create(device.Download, 16))
	wholes := make([]device.Range, lanes)
	for lane := range wholes {
		wholes[lane] = r.create(device.Main, 4096)
	}
	var ran atomic.Int64
	var kernel device.Kernel
	// Only a Go kernel can show afterwards that it ran.
	if compute, ok := r.backend.(device.Compute); ok && r.hasBytes {
		kernel, _, _ = compute.Compile(device.Source{Host: func(device.Grid, [][]byte) error { ran.Add(1); return nil }})
	}
	batches := 50 * lanes
	var last device.LaneFence
	for i := range batches {
		r.begin(i % lanes)
		if i%2 == 1 {
			r.need(last)
		}
		r.fill(wholes[r.lane], 9)
		if kernel != 0 {
			r.commands = append(r.commands, device.Command{Op: device.Launch, Kernel: kernel, Grid: one})
		}
		last = r.submit()
	}
	r.close()
	if kernel != 0 && ran.Load() != int64(batches) {
		r.Errorf("Close returned after %d of %d launches", ran.Load(), batches)
	}
}

package devicetest

import (
	"slices"

	"github.com/tarn/tarn/device"
)

// withLanes makes a check skip on a backend with one lane, and finish every lane before the buffers are compared.
func withLanes(body func(*rig)) func(*rig) {
	return func(r *rig) {
		if len(r.lanes) == 1 {
			r.Skip("the backend has one lane")
		}
		body(r)
		if !r.closed {
			r.finish()
		}
	}
}

// delay queues commands that only take time, so that a batch which fails to wait for this one overtakes it.
func (r *rig) delay(scratch device.Range) {
	for range 30 {
		r.fill(scratch, r.random.Uint32())
	}
}

func eachLaneNumbersAndOrdersItsBatches(r *rig) {
	var cells []device.Range
	for range r.lanes {
		cells = append(cells, r.main(256))
	}
	r.finish()
	// Each round leaves out the lanes below it, so the lanes reach different fences.
	for round := range min(len(r.lanes), 8) {
		for step := range int64(8) {
			for lane := round; lane < len(r.lanes); lane++ {
				r.begin(lane)
				if step != 5 {
					r.copy(part(cells[lane], 16*step+16, 16), part(cells[lane], 16*step, 16))
					r.fill(part(cells[lane], 16*step, 16), r.random.Uint32())
				}
				r.submit()
			}
			r.poll()
		}
		r.finish()
		r.verify()
	}
}

func needsOrderAChain(r *rig) {
	const links = 24
	cell, log, scratch := r.main(16), r.main(16*links), r.main(4096)
	download := r.create(device.Download, log.Size)
	last := r.submit()
	for round := range 8 {
		r.deferrable = round%2 == 1
		for i := range links {
			r.begin(last.Lane+1, last)
			// An empty batch must pass on the order too.
			if i%5 != 4 {
				r.copy(part(log, 16*int64(i), 16), cell)
				r.delay(scratch)
				r.fill(cell, r.random.Uint32())
			}
			last = r.submit()
		}
		r.begin(last.Lane+1, last)
		r.copy(download, log)
		last = r.submit()
		// The other lanes must run though nobody polls them.
		r.await(last)
		r.compare(r.mapped(download), download)
	}
}

func needsOrderADiamond(r *rig) {
	const rounds = 32
	top, sides, log := r.main(16), r.main(32), r.main(32*rounds)
	scratches := []device.Range{r.main(4096), r.main(4096)}
	join := r.submit()
	for round := range rounds {
		r.begin(round, join)
		r.delay(scratches[0])
		r.fill(top, r.random.Uint32())
		fork := r.submit()
		var branches []device.LaneFence
		for side, scratch := range scratches {
			r.begin(round+1+side, fork)
			// The slow side changes, so that neither place in Needs can be ignored.
			if side == round/2%2 {
				r.delay(scratch)
			}
			r.copy(part(sides, 16*int64(side), 16), top)
			branches = append(branches, r.submit())
		}
		r.begin(round+3, branches...)
		r.copy(part(log, 32*int64(round), 32), sides)
		join = r.submit()
	}
}

func needsHoldAcrossFailures(r *rig) {
	mix, _ := r.compile(mixKernel)
	greedy, _ := r.compile(greedyKernel)
	small, a, b, scratch := r.main(16), r.main(16), r.main(16), r.main(4096)
	last := r.submit()
	for i := range 24 {
		r.begin(last.Lane+1, last)
		r.launch(greedy, one, small)
		// A batch of which nothing can run must still wait, and be waited for.
		if i%3 != 2 {
			r.launch(mix, one, a, b)
			r.delay(scratch)
			r.fill(a, r.random.Uint32())
		}
		last = r.submit()
	}
	// A failed launch may have written to its own ranges.
	r.begin(0, last)
	r.fill(small, 0)
}

func failuresComeFromTheirOwnLane(r *rig) {
	greedy, _ := r.compile(greedyKernel)
	var cells []device.Range
	for range r.lanes {
		cells = append(cells, r.main(16))
	}
	r.finish()
	for round := range 6 {
		r.deferrable = round >= 3
		for lane, cell := range cells {
			r.begin(lane)
			for i := range 4 {
				if (lane+round+i)%3 == 0 {
					r.launch(greedy, one, cell)
				}
				r.fill(cell, r.random.Uint32())
			}
			r.submit()
		}
		// Waiting for one lane alone leaves the failures of the others pending.
		lane := round % len(r.lanes)
		r.await(device.LaneFence{Lane: lane, Fence: r.lanes[lane].submitted})
	}
	r.finish()
	r.poll()
}

// A backend that writes an odd range by way of whole words would put back a neighbour's old bytes.
func lanesWriteNeighbouringBytes(r *rig) {
	whole, src, upload := r.main(1024), r.main(16), r.create(device.Upload, 16)
	r.stage(upload, r.noise(upload.Size))
	r.finish()
	for range 16 {
		pieces := make([][]device.Range, len(r.lanes))
		for i, offset := 0, int64(0); offset < whole.Size; i++ {
			size := min(1+r.random.Int64N(7), whole.Size-offset)
			pieces[i%len(pieces)] = append(pieces[i%len(pieces)], part(whole, offset, size))
			offset += size
		}
		for lane := range pieces {
			r.begin(lane)
			for _, piece := range pieces[lane] {
				switch r.random.IntN(3) {
				case 0:
					r.fill(piece, r.random.Uint32())
				case 1:
					r.copy(piece, r.within(src, piece.Size, 1))
				default:
					r.copy(piece, r.within(upload, piece.Size, 1))
				}
			}
			r.submit()
		}
		r.finish()
		r.verify()
	}
}

// access is a command's use of a range.
type access struct {
	device.Range
	writes bool
	batch  device.LaneFence
}

func (a access) conflictsWith(b access) bool {
	return (a.writes || b.writes) && a.Buffer == b.Buffer && a.Offset < b.Offset+b.Size && b.Offset < a.Offset+a.Size
}

// Each batch needs only those whose bytes it conflicts with, which leaves the backend all the freedom there is.
func randomCommandsOnRandomLanesMatchByteSlices(r *rig) {
	mains := []device.Range{r.main(256), r.main(1024), r.main(4096)}
	upload := r.create(device.Upload, 4096)
	var kernel device.Kernel
	if r.runsKernels() {
		kernel, _ = r.compile(mixKernel)
	}
	r.finish()
	for range 20 {
		r.stage(upload, r.noise(upload.Size))
		var earlier []access
		for range 30 {
			r.begin(r.random.IntN(len(r.lanes)))
			var own []access
			for range r.random.IntN(5) {
				own = append(own, r.queueRandomCommand(mains, upload, kernel)...)
			}
			for _, old := range earlier {
				if slices.ContainsFunc(own, old.conflictsWith) {
					r.need(old.batch)
				}
			}
			r.deferrable = r.random.IntN(2) == 0
			batch := r.submit()
			for _, a := range own {
				a.batch = batch
				earlier = append(earlier, a)
			}
			if r.random.IntN(8) == 0 {
				r.pollLane(r.random.IntN(len(r.lanes)))
			}
		}
		r.finish()
		r.verify()
	}
}

// queueRandomCommand returns the command's uses of the Main buffers. It launches nothing if kernel is 0.
func (r *rig) queueRandomCommand(mains []device.Range, upload device.Range, kernel device.Kernel) []access {
	to, from := mains[r.random.IntN(len(mains))], mains[r.random.IntN(len(mains))]
	size := 1 + r.random.Int64N(min(to.Size, from.Size, 8<<r.random.IntN(8)))
	dst, src := r.within(to, size, 1), r.within(from, size, 1)
	switch choice := r.random.IntN(4); {
	case choice == 0:
		r.copy(dst, r.within(upload, size, 1))
		return []access{{Range: dst, writes: true}}
	case choice == 1:
		r.fill(dst, r.random.Uint32())
		return []access{{Range: dst, writes: true}}
	case choice == 2 && kernel != 0 && to != from:
		// The backend binds whole granules, so those are the bytes that the launch uses.
		size = roundUp(size, max(r.limits.BindGranule, 4))
		bind := max(r.limits.BindAlignment, 4)
		dst, src = r.within(to, size, bind), r.within(from, size, bind)
		r.launch(kernel, one, src, dst)
	default:
		r.copy(dst, src)
	}
	return []access{{Range: dst, writes: true}, {Range: src}}
}

func progressSignalsEveryLane(r *rig) { checkProgress(r, len(r.lanes)) }
func closeWaitsForEveryLane(r *rig)   { checkClose(r, len(r.lanes)) }

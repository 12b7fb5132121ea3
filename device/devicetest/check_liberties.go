package devicetest

import "github.com/tarn/tarn/device"

// These checks give a backend the liberties of Batch.Deferrable and Command.Fresh, at a scale that may tempt it.

func deferrableBatchesKeepTheirOrder(r *rig) {
	mix, _ := r.compile(mixKernel)
	greedy, _ := r.compile(greedyKernel)
	small, a, b := r.main(16), r.main(16), r.main(16)
	for range 40 {
		for range []int{1, 40, 100}[r.random.IntN(3)] {
			r.launch(mix, one, a, b)
			r.launch(mix, one, b, a)
		}
		switch r.random.IntN(4) {
		case 0:
			r.launch(greedy, one, small)
			r.fill(small, 0)
		case 1:
			r.write(a, r.noise(7))
		}
		r.deferrable = r.random.IntN(12) > 0
		r.submit()
		if r.random.IntN(4) == 0 {
			r.poll()
		}
	}
}

func freshOutputsReachThoseWhoReadThem(r *rig) {
	fork, _ := r.compile(forkKernel)
	stride := max(r.limits.BindAlignment, 64)
	slots := min(96, r.limits.MaxBuffer/stride)
	pages := []device.Range{r.main(slots * stride), r.main(slots * stride), r.main(slots * stride)}
	at := func(i int64) device.Range {
		return r.slot(pages[i/slots%int64(len(pages))], i%slots, 4*(1+r.random.Int64N(16)))
	}
	r.deferrable = true
	next := int64(1)
	for round := range 24 {
		// Most outputs go to the next slots and most launches read the first. The others meet recent outputs.
		stray := func() bool { return r.random.IntN(20<<(round%4)) == 0 }
		for range 100 {
			left, src, right := next, int64(0), next+1
			if stray() {
				src = max(0, next-1-r.random.Int64N(8))
			} else if stray() {
				left = max(0, next-1-r.random.Int64N(8))
			}
			next += 2
			args := []device.Range{at(left), at(src), at(right)}
			if same := func(i, j int) bool { return args[i].Buffer == args[j].Buffer && args[i].Offset == args[j].Offset }; same(0, 1) || same(1, 2) {
				continue
			}
			r.launch(fork, one, args...)
			r.commands[len(r.commands)-1].Fresh = 0b101
			if r.random.IntN(100) == 0 {
				r.submit()
			}
		}
		r.verify()
	}
}

package broker_test

import "testing"

func TestASearchAsksNoMoreStreamsWhenThereAreTenTimesAsMany(t *testing.T) {
	asked := func(streams int) int {
		r := newRig(t, budgets{}, false)
		for range streams {
			r.other = r.newStream()
			r.give(8*mib, 5*mib)
		}
		if _, err := r.find(4 * mib); err != nil {
			t.Fatal(err)
		}
		return r.asked
	}
	if few, many := asked(200), asked(2000); few == 0 || many != few {
		t.Errorf("among 200 streams it asked %d times, and among 2,000 %d", few, many)
	}
}

func TestTheTightestHoleIsFoundAmongManyStreams(t *testing.T) {
	const streams = 300
	r := newRig(t, budgets{}, false)
	r.give(32*mib, 26*mib)
	for i := range streams {
		r.other = r.newStream()
		r.give(32*mib, [...]int64{20 * mib, 29 * mib}[i%2])
	}
	for range streams { // These searches ask every stream, and leave the first far behind.
		if _, err := r.find(16 * mib); err != nil {
			t.Fatal(err)
		}
	}
	d := r.demand(5 * mib)
	d.Want.Borrow = true
	if err := r.Find(d); err != nil {
		t.Fatal(err)
	}
	r.expectSteps("lend 1")
}

func TestRequestsAtTheBudgetShareTheCostOfAskingEveryStream(t *testing.T) {
	// Each page is too small for a request. It is empty, or else too full for any but the last resort to compact.
	for size, used := range map[int64]int64{4 << 10: 0, 4 * mib: 3 * mib} {
		askedForEach := func(streams int) int {
			r := newRig(t, budgets{device: int64(streams) * size}, true)
			for range streams {
				r.other = r.newStream()
				r.give(size, used)
			}
			requests := streams / 4
			for range requests {
				if _, err := r.find(size + size/4); err != nil {
					t.Fatal(err)
				}
			}
			return r.asked / requests
		}
		if few, many := askedForEach(200), askedForEach(2000); few == 0 || many > 2*few {
			t.Errorf("with %d bytes on each page, a request asked %d times among 200 streams, and %d among 2,000", used, few, many)
		}
	}
}

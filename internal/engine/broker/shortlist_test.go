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

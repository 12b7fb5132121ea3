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

func TestEveryStreamWithRoomIsAskedInTheEnd(t *testing.T) {
	const streams = 300
	r := newRig(t, budgets{}, false)
	empty := r.give(4*mib, 0)
	for range streams {
		r.other = r.newStream()
		r.give(8*mib, 5*mib)
	}
	for range streams {
		page, err := r.find(4 * mib)
		if err != nil {
			t.Fatal(err)
		}
		if page == empty {
			return
		}
	}
	t.Error("the first stream's empty page was never adopted")
}

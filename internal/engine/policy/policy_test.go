package policy_test

import (
	"slices"
	"testing"

	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/engine/policy"
)

const mib = 1 << 20

func TestAPageHoldsAWholeNumberOfRequestsWithLittleLeftOver(t *testing.T) {
	for size := int64(256); size < 4<<30; size = core.AlignUp(size*9/8+1, 256) {
		for reserved := int64(0); reserved < 1<<40; reserved = reserved*3 + 4096 {
			want := policy.Page(size, reserved)
			if want.Min != size || want.Size < size || want.Adopt < want.Size {
				t.Fatalf("%d bytes with %d reserved: %+v", size, reserved, want)
			}
			if size > policy.SmallAlloc && want.Size%size > want.Size/16 {
				t.Fatalf("%d bytes with %d reserved get a page of %d", size, reserved, want.Size)
			}
		}
	}
}

func TestASmallStreamGetsSmallPagesOnALargeDevice(t *testing.T) {
	if size := policy.Page(256, 0).Size; size != 8<<10 {
		t.Errorf("the first small page has %d bytes", size)
	}
	if size := policy.SharedPage(mib, mib, 64<<30); size > 2*mib {
		t.Errorf("a stream of 1 MiB gets a page of %d bytes", size)
	}
}

func TestSlackGrowsWithChurnAndGoesWithANewPeak(t *testing.T) {
	var a policy.Allowance
	miss := policy.Miss{LivePeak: 1000 * mib, Streams: 1}
	limits := []int64{a.Limit(miss)}
	for range 1000 {
		limits = append(limits, a.Limit(miss))
	}
	if limits[0] != 1000*mib || limits[4]/mib != 1080 || limits[14]/mib != 1100 || limits[1000] != 1500*mib {
		t.Errorf("the limit went %d, %d, %d, %d", limits[0], limits[4], limits[14], limits[1000])
	}
	miss.Budget = 1100 * mib
	if a.Limit(miss) != miss.Budget {
		t.Error("the limit passes the budget")
	}
	if limit := a.Limit(policy.Miss{LivePeak: 2000 * mib}); limit != 2000*mib {
		t.Errorf("after the peak doubled the limit is %d", limit)
	}
	a.Shrunk(100 * mib)
	if limit := a.Limit(policy.Miss{LivePeak: 200 * mib, Reserved: 100 * mib}); limit != 200*mib {
		t.Errorf("after a cleanup the limit is %d", limit)
	}
}

func TestRoomIsMadeInTheCheapestWay(t *testing.T) {
	page := func(used, size int64) core.PageInfo {
		return core.PageInfo{Page: &core.Page{Size: size * mib}, Used: used * mib}
	}
	pinned := page(1, 200)
	pinned.Page.Pins.Add(1)
	for _, c := range []struct {
		name         string
		room, credit int64
		pages        []core.PageInfo
		clear        int
		size         int64
	}{
		{"with room, nothing is given up", 64, 99, []core.PageInfo{page(0, 20)}, policy.Create, 64},
		{"the smallest empty page that is enough", 50, 99, []core.PageInfo{page(0, 8), page(0, 25), page(0, 16), page(1, 90)}, 2, 0},
		{"else the largest empty page", 0, 99, []core.PageInfo{page(0, 8), page(0, 16), page(0, 12)}, 1, 0},
		{"a tiny empty page is kept, and the new one shrinks", 40, 99, []core.PageInfo{page(0, 2), page(1, 90)}, policy.Create, 40},
		{"but not when tiny ones add up", 40, 99, slices.Repeat([]core.PageInfo{page(0, 2)}, 8), 0, 0},
		{"the most gained for the least moved", 0, 999, []core.PageInfo{page(100, 160), page(2, 50), pinned}, 1, 0},
		{"no move beyond the credit", 0, 10, []core.PageInfo{page(20, 100)}, policy.Create, 32},
		{"no move out of a nearly full page", 0, 999, []core.PageInfo{page(90, 100)}, policy.Create, 32},
	} {
		got := policy.Choose(policy.Situation{
			Want: core.Want{Min: 30 * mib, Size: 64 * mib}, Limit: 1000 * mib, Reserved: (1000 - c.room) * mib, Credit: c.credit * mib,
		}, c.pages)
		if got.Clear != c.clear || got.Clear == policy.Create && got.Size != c.size*mib {
			t.Errorf("%s: %+v", c.name, got)
		}
	}
}

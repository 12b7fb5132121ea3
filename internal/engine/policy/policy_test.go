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
	if size := policy.SharedPage(mib, mib, 64<<30); size > 8*mib {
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
	if limits[0] != 1000*mib || limits[3]/mib != 1050 || limits[13]/mib != 1070 || limits[1000]/mib != 1148 {
		t.Errorf("the limit went %d, %d, %d, %d", limits[0]/mib, limits[3]/mib, limits[13]/mib, limits[1000]/mib)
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

func TestAPeakOfReservedBytesIsExcusedOnlySoFar(t *testing.T) {
	for reserved, want := range map[int64]int64{1100: 1100, 2000: 1140} {
		var a policy.Allowance
		if limit := a.Limit(policy.Miss{LivePeak: 1000 * mib, Reserved: reserved * mib, Streams: 1}); limit/mib != want {
			t.Errorf("with %d MiB reserved the limit is %d", reserved, limit/mib)
		}
	}
}

func TestHeadroomRisesWhileRequestsKeepOutgrowingTheirPages(t *testing.T) {
	var a policy.Allowance
	after := func(misses int, allocations int64) (page int64) {
		for range misses {
			if limit := a.Limit(policy.Miss{LivePeak: 1000 * mib, Allocations: allocations, Unavoidable: true}); limit != 1000*mib {
				t.Fatalf("a miss that no slack would have spared raised the limit to %d", limit)
			}
			page = a.Outgrown(100 * mib)
		}
		return page / mib
	}
	if first, often, seldom := after(1, 0), after(50, 1), after(50, 2000); first != 100 || often != 120 || seldom != 100 {
		t.Errorf("pages of %d, %d and %d MiB", first, often, seldom)
	}
}

func TestAShortageIsMetWithTheLeastCopying(t *testing.T) {
	fixed := page(1, 200)
	fixed.Fixed = true
	for _, c := range []struct {
		name  string
		room  int64
		pages []core.PageInfo
		clear int
	}{
		{"an empty page first", 99, []core.PageInfo{page(1, 200), page(0, 1)}, 1},
		{"the least moved for what is lacking", 999, []core.PageInfo{page(200, 900), page(20, 60), fixed}, 1},
		{"a copy on the device before one by way of the host", 25, []core.PageInfo{page(30, 100), page(20, 25)}, 1},
		{"nothing that is full or cannot move", 999, []core.PageInfo{page(50, 50), fixed}, policy.Create},
	} {
		if got := policy.ToClear(c.pages, 40*mib, c.room*mib); got != c.clear {
			t.Errorf("%s: page %d", c.name, got)
		}
	}
}

func page(used, size int64) core.PageInfo {
	return core.PageInfo{Page: &core.Page{Size: size * mib}, Used: used * mib}
}

func TestRoomIsMadeInTheCheapestWay(t *testing.T) {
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
		{"the smallest empty page that is enough", 50, 99, []core.PageInfo{page(0, 8), page(0, 25), page(0, 16), page(9, 90)}, 2, 0},
		{"else the largest empty page", 0, 99, []core.PageInfo{page(0, 8), page(0, 16), page(0, 12)}, 1, 0},
		{"a tiny empty page is kept, and the new one shrinks", 40, 99, []core.PageInfo{page(0, 2), page(9, 90)}, policy.Create, 40},
		{"but not when tiny ones add up", 40, 99, slices.Repeat([]core.PageInfo{page(0, 2)}, 8), 0, 0},
		{"the most gained for the least moved", 0, 999, []core.PageInfo{page(100, 160), page(2, 50), pinned}, 1, 0},
		{"a few bytes leave a page that suits, for an empty one that does not", 0, 99, []core.PageInfo{page(0, 8), page(5, 40)}, 1, 0},
		{"no move beyond the credit", 15, 10, []core.PageInfo{page(20, 100)}, policy.Create, 32},
		{"unless the limit would be passed by much", 0, 10, []core.PageInfo{page(20, 100)}, 0, 0},
		{"no move out of a nearly full page", 0, 999, []core.PageInfo{page(90, 100)}, policy.Create, 32},
	} {
		got := policy.Choose(policy.Situation{
			Want: core.Want{Min: 30 * mib, Size: 64 * mib, Adopt: policy.AnySize}, MayMove: true,
			Limit: 1000 * mib, Reserved: (1000 - c.room) * mib, Credit: c.credit * mib,
		}, c.pages)
		if got.Clear != c.clear || got.Clear == policy.Create && got.Size != c.size*mib {
			t.Errorf("%s: %+v", c.name, got)
		}
	}
}

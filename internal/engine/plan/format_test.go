package plan

import (
	"bytes"
	"encoding/json"
	"errors"
	"math"
	"strings"
	"testing"

	"github.com/tarn/tarn/internal/core"
)

// stored returns a file whose checksum is right, whatever change has done to it.
func stored(t *testing.T, change func(*file)) []byte {
	f := file{header: header{formatName, version}, Alignment: 256, MaxBuffer: 4096, LowerBound: 1024, Pages: []int64{1024},
		Slots: []int64{500, 0, 0, 0, 2, 512, 0, 512, 1, 2}}
	change(&f)
	f.Checksum = f.sum()
	data, err := json.MarshalIndent(f, "", "  ")
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestPrettyPrintedPlanWithAByteOrderMarkOpens(t *testing.T) {
	p, err := Read(strings.NewReader("\ufeff" + string(stored(t, func(*file) {}))))
	if err != nil || p.Total != 1024 || len(p.Items) != 2 || p.Places[1].Offset != 512 {
		t.Errorf("got %+v and %v", p, err)
	}
}

func TestUnsafePlanIsRefusedDespiteItsChecksum(t *testing.T) {
	for cause, change := range map[string]func(*file){
		"overlaps":            func(f *file) { f.Slots[7] = 256 },
		"does not lie inside": func(f *file) { f.Slots[7] = 768 },
		"not a multiple":      func(f *file) { f.Slots[2] = 4 },
		"does not exist":      func(f *file) { f.Slots[1] = 1 },
		"has size 0":          func(f *file) { f.Slots[0] = 0 },
		"part of a slot":      func(f *file) { f.Slots = f.Slots[:9] },
		"a limit":             func(f *file) { f.Alignment = 0 },
		"the limit is 4096":   func(f *file) { f.Pages = []int64{math.MaxInt64 &^ 255, 1024} },
		"not a positive":      func(f *file) { f.Pages = []int64{1024, -256} },
		"lower bound":         func(f *file) { f.LowerBound = 2048 },
	} {
		if _, err := Read(bytes.NewReader(stored(t, change))); !errors.Is(err, core.ErrPlan) || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %s", err, cause)
		}
	}
}

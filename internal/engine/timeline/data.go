package timeline

import (
	"math/bits"

	"github.com/tarn/tarn/internal/engine/staging"
)

// An entry keeps its room for up to placeBytes of data. Larger room is shared, or every spare entry would come to have
// the largest, and is still reused, or a server's inputs would keep the garbage collector busy.
type spareData map[int][][]byte

// maxSpareData bounds the arrays of each size.
const maxSpareData = 32

// keepData gives an entry a copy of data.
func (t *Timeline) keepData(e *entry, data []byte) {
	if len(data) > placeBytes && len(data) <= staging.SmallWrite {
		size := 1 << bits.Len(uint(len(data)-1))
		if spare := t.spareData[size]; len(spare) > 0 {
			e.data, t.spareData[size] = spare[len(spare)-1], spare[:len(spare)-1]
		} else {
			e.data = make([]byte, 0, size)
		}
	}
	e.data = append(e.data, data...)
}

func (t *Timeline) dropLargeData(e *entry) {
	if size := cap(e.data); size <= staging.SmallWrite && size&(size-1) == 0 && len(t.spareData[size]) < maxSpareData {
		t.spareData[size] = append(t.spareData[size], e.data[:0])
	}
	e.data = nil
}

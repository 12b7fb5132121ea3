package host_test

import (
	"fmt"
	"os"
	"testing"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/host"
)

func memoryUse(t *testing.T) (mapped, resident int64) {
	t.Helper()
	text, err := os.ReadFile("/proc/self/statm")
	if err == nil {
		_, err = fmt.Sscan(string(text), &mapped, &resident)
	}
	if err != nil {
		t.Fatal(err)
	}
	page := int64(os.Getpagesize())
	return mapped * page, resident * page
}

func TestUntouchedPagesCostNothingAndAllIsReturned(t *testing.T) {
	const size, count = 1 << 30, 8
	f := open(t, host.Options{})
	_, residentBefore := memoryUse(t)
	var ids []device.Buffer
	for range count {
		ids = append(ids, f.create(device.Main, size).Buffer)
		f.Bytes(ids[len(ids)-1])[size-1] = 1
	}
	full, resident := memoryUse(t)
	if grown := resident - residentBefore; grown > size/8 {
		t.Errorf("%d more bytes are resident", grown)
	}
	for _, id := range ids[:count/2] {
		f.Destroy(id)
	}
	half, _ := memoryUse(t)
	if err := f.Close(); err != nil {
		t.Fatal(err)
	}
	none, _ := memoryUse(t)
	if least := int64(count/2-1) * size; full-half < least || half-none < least {
		t.Errorf("mapped bytes went from %d to %d by Destroy, and to %d by Close", full, half, none)
	}
}

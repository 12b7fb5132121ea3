package bench

import (
	"bytes"
	"errors"
	"fmt"
	"testing"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/host"
	"github.com/tarn/tarn/internal/testing/cudatest"
)

// BenchmarkCopyAcross copies between two services on one device, until the bytes have arrived. Beside it are what a
// program would otherwise write: a Read and then a Write, and the same through a slice that it keeps.
func BenchmarkCopyAcross(b *testing.B) {
	for _, on := range []struct {
		name    string
		backend func(*testing.B) device.Storage
	}{
		{"host", func(*testing.B) device.Storage { return host.New(host.Options{}) }},
		{"wgpu", gpu},
		{"cuda", func(b *testing.B) device.Storage { return cudatest.Open(b) }},
	} {
		b.Run("on="+on.name, func(b *testing.B) {
			to := newStream(b, open(b, tarn.Config{Backend: on.backend(b)}))
			from := newStream(b, open(b, tarn.Config{Backend: on.backend(b)}))
			for _, size := range []int64{4 << 10, 256 << 20} {
				copyEachWay(b, to, from, size)
			}
		})
	}
}

func copyEachWay(b *testing.B, to, from *tarn.Stream, size int64) {
	dst, src, kept := alloc(b, to, size), alloc(b, from, size), make([]byte, size)
	check(b, from.Fill(src, 7))
	measure := func(name string, transfer func() error) {
		b.Run(fmt.Sprintf("bytes=%d/by=%s", size, name), func(b *testing.B) {
			b.SetBytes(size)
			check(b, errors.Join(to.Fill(dst, 0), transfer(), to.ReadInto(b.Context(), kept, dst)))
			if right := bytes.Count(kept, []byte{7}); right != len(kept) {
				b.Fatalf("%d of %d bytes arrived", right, size)
			}
			for b.Loop() {
				check(b, errors.Join(transfer(), to.Sync(b.Context())))
			}
		})
	}
	measure("CopyAcross", func() error { return tarn.CopyAcross(b.Context(), to, dst, from, src) })
	measure("Read+Write", func() error {
		data, err := from.Read(b.Context(), src)
		return errors.Join(err, to.Write(dst, data))
	})
	measure("ReadInto+Write", func() error { return errors.Join(from.ReadInto(b.Context(), kept, src), to.Write(dst, kept)) })
}

package wgpu

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/tarn/tarn/device"
)

func noise(seed byte, size int64) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

// model holds what each buffer should contain.
type model map[device.Buffer][]byte

func (m model) add(r *rig, kind device.Kind, size int64) device.Range {
	data := noise(byte(len(m)), size)
	var whole device.Range
	if kind == device.Upload {
		whole = r.staged(data)
	} else {
		whole = r.filled(kind, data)
	}
	m[whole.Buffer] = data
	return whole
}

func (m model) apply(commands ...device.Command) []device.Command {
	for _, c := range commands {
		dst := m[c.Dst.Buffer][c.Dst.Offset:][:c.Dst.Size]
		if c.Op == device.Copy {
			copy(dst, m[c.Src.Buffer][c.Src.Offset:])
			continue
		}
		for n := copy(dst, words(word, c.Pattern)); n < len(dst); n *= 2 {
			copy(dst[n:], dst[:n])
		}
	}
	return commands
}

func (m model) check(r *rig, whole device.Range) {
	r.tb.Helper()
	if got, want := r.read(whole), m[whole.Buffer]; !bytes.Equal(got, want) {
		i := 0
		for got[i] == want[i] {
			i++
		}
		r.tb.Fatalf("byte %d is %#x, want %#x", i, got[i], want[i])
	}
}

// The batch also has more jobs than one job buffer holds, each of which must keep its own parameters.
func TestSmallTransfersAtEveryAlignmentChangeOnlyTheirRange(t *testing.T) {
	r, m := newRig(t), model{}
	const cell = 32
	sizes := []int64{1, 2, 3, 4, 5, 7, 8, 13}
	total := int64(len(sizes)) * 8 * 8 * 4 * cell
	dst, other, up := m.add(r, device.Main, total), m.add(r, device.Main, total), m.add(r, device.Upload, total)
	var batch []device.Command
	for _, size := range sizes {
		for to := range int64(8) {
			for from := range int64(8) {
				for _, src := range []device.Range{dst, other, up} {
					at := int64(len(batch)) * cell
					batch = append(batch, copyOf(part(dst, at+to, size), part(src, at+from, size)))
				}
				batch = append(batch, fillOf(part(dst, int64(len(batch))*cell+to, size), uint32(from)*0x01020304))
			}
		}
	}
	jobs := r.scratch.jobs
	r.do(m.apply(batch...)...)
	m.check(r, dst)
	m.check(r, other)
	if r.scratch.jobs == jobs {
		t.Error("the batch fitted in one job buffer")
	}
}

func TestTransfersLargerThanTheScratchBufferActLikeMemmove(t *testing.T) {
	r, m := newRig(t), model{}
	const size = 2*chunkSize + 1000
	a, b := m.add(r, device.Main, size+64), m.add(r, device.Main, size+64)
	for _, c := range []device.Command{
		copyOf(part(a, 8, size), part(a, 0, size)),
		copyOf(part(a, 0, size), part(a, 8, size)),
		copyOf(part(a, 5, size+1), part(a, 1, size+1)),
		copyOf(part(a, 2, size+1), part(a, 1, size+1)),
		copyOf(part(a, 1, size+2), part(a, 4, size+2)),
		copyOf(part(a, 3, size), part(b, 6, size)),
		fillOf(part(a, 1, size+1), 0x11223344),
		fillOf(part(a, 7, size-2), 0),
	} {
		r.do(m.apply(c)...)
		m.check(r, a)
	}
}

func TestUnalignedCopyReachesAUniformBuffer(t *testing.T) {
	r := newRig(t)
	total, amount := r.filled(device.Main, words(4)), r.filled(device.Uniform, words(16, 0x11223344))
	r.do(copyOf(part(amount, 1, 2), part(r.staged([]byte{0, 0, 0xAA, 0xBB}), 2, 2)), launchOf(r.kernel(addSource), total, amount))
	r.expect(total, 0x11BBAA44)
}

func TestLargestBufferWorksToItsLastByte(t *testing.T) {
	r := newRig(t)
	limits := r.Info().Limits
	whole := r.create(device.Main, limits.MaxBuffer)
	end := part(whole, whole.Size-256, 256)
	r.do(fillOf(part(whole, 0, 4), 6), launchOf(r.kernel(incrementSource), part(whole, 0, 4), end), fillOf(part(end, 253, 3), 0x030201))
	if got, want := r.read(end), slices.Concat(words(253, 7), []byte{1, 2, 3}); !bytes.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestStagingBufferMayBeNamedByBatchesInFlight(t *testing.T) {
	r := newRig(t)
	up, main, down := r.staged(words(8, 1, 2)), r.create(device.Main, 8), r.create(device.Download, 8)
	for i := range int64(2) {
		r.start(copyOf(part(main, 4*i, 4), part(up, 4*i, 4)), copyOf(part(down, 4*i, 4), part(main, 4*i, 4)))
	}
	r.wait(r.fence)
	if got := r.bytes(down); !bytes.Equal(got, words(8, 1, 2)) {
		t.Errorf("got %v", got)
	}
}

package wgpu

import (
	"encoding/binary"
	"fmt"
	"iter"
	"math/bits"
	"strings"

	"github.com/tarn/tarn/device"
)

const (
	maxSpares = 64
	spareSize = 64 << 10
	// maxPerWriteBack bounds the spares that one write-back copies.
	maxPerWriteBack = 32
	// A place is the offset and size, in words, to which a spare is copied. Uniform arrays pad it to 16 bytes.
	placeSize  = 16
	placesSize = maxPerWriteBack * placeSize
	// maxWriteBacks bounds those of one submit.
	maxWriteBacks    = 256
	wordsPerThread   = 4
	writeBackThreads = 256
)

// spares are the buffers that a burst's launches write to, and what it takes to write them back.
//
// A write-back is a launch that copies spares to one page. It binds perWriteBack neighbouring spares, always the same
// ones, so that its bind group is found in the cache.
type spares struct {
	buffers      []device.Buffer
	perWriteBack int
	kernel       *kernel
	// table holds the places of one submit's write-backs. It is written once they are all recorded.
	table  device.Buffer
	places []byte

	// The rest describes one burst. Its outputs take the spares from first on, in a ring.
	outputs []device.Range
	first   int
	// current has a bit for each output that no later one has replaced.
	current uint64
	// bounds cover the outputs, with one for each stretch of them on a page. Most ranges are cleared by these alone.
	bounds []device.Range
	// kernels has the kernel of each launch, which prepareBurst replaces by its variant for bursts.
	kernels []*kernel
	args    []device.Range
}

func (s *spares) replaced(output int) bool { return s.current>>output&1 == 0 }
func (s *spares) spareOf(output int) int   { return (s.first + output) % maxSpares }

// perWriteBackFor returns how many spares a write-back can bind beside its page.
func perWriteBackFor(bindings uint32) int {
	return min(maxPerWriteBack, 1<<(bits.Len32(max(bindings, 2)-1)-1))
}

const writeBackSource = `
%s
@group(1) @binding(0) var<storage, read_write> page: array<u32>;
@group(1) @binding(1) var<uniform> places: array<vec4u, %d>;

@compute @workgroup_size(%d)
fn main(@builtin(global_invocation_id) id: vec3u, @builtin(num_workgroups) groups: vec3u) {
	let place = places[id.y];
	for (var i = id.x; i < place.y; i += groups.x * %[3]du) {
		var value: u32;
		switch id.y {
			%s
			default: {}
		}
		page[place.x + i] = value;
	}
}`

// prepareSpares creates the buffers at the first burst.
func (b *Backend) prepareSpares() (err error) {
	s := &b.spares
	for len(s.buffers) < maxSpares {
		id, err := b.create(device.Main, spareSize)
		if err != nil {
			return err
		}
		s.buffers = append(s.buffers, id)
	}
	if s.table == 0 {
		s.table, err = b.create(device.Uniform, maxWriteBacks*placesSize)
	}
	return err
}

// compileWriteBack makes the kernel that copies n spares to a page. It runs as the backend opens, so that no burst
// holds up the device for it. If it fails, there are no bursts.
func (b *Backend) compileWriteBack(n int) {
	var bindings, cases strings.Builder
	for i := range n {
		fmt.Fprintf(&bindings, "@group(0) @binding(%d) var<storage, read> spare%[1]d: array<u32>;\n", i)
		fmt.Fprintf(&cases, "case %du: { value = spare%[1]d[i]; }\n", i)
	}
	source := fmt.Sprintf(writeBackSource, &bindings, maxPerWriteBack, writeBackThreads, &cases)
	b.spares.perWriteBack = n
	b.spares.kernel, _ = b.compilerOn(b.dev).compile(device.Source{WGSL: source}, asDeclared)
}

// eachWriteBack yields the first output of each write-back and the one after its last.
func (s *spares) eachWriteBack() iter.Seq2[int, int] {
	return func(yield func(first, end int) bool) {
		var end int
		for first := 0; first < len(s.outputs); first = end {
			end = first + 1
			if s.replaced(first) {
				continue
			}
			page := s.outputs[first].Buffer
			for end < len(s.outputs) && s.spareOf(end)%s.perWriteBack != 0 && (s.outputs[end].Buffer == page || s.replaced(end)) {
				end++
			}
			if !yield(first, end) {
				return
			}
		}
	}
}

func (s *spares) writeBacks() (n int) {
	for range s.eachWriteBack() {
		n++
	}
	return n
}

// recordWriteBacks copies the outputs of a burst to where they belong.
func (b *Backend) recordWriteBacks() {
	s := &b.spares
	for first, end := range s.eachWriteBack() {
		skipped := s.spareOf(first) % s.perWriteBack
		base, at := s.spareOf(first)-skipped, len(s.places)
		s.places = append(s.places, make([]byte, placesSize)...)
		var most int64
		for i := first; i < end; i++ {
			if s.replaced(i) {
				continue
			}
			dst, place := s.outputs[i], s.places[at+(skipped+i-first)*placeSize:]
			words := roundUp(dst.Size, word) / word
			binary.LittleEndian.PutUint32(place, uint32(dst.Offset/word))
			binary.LittleEndian.PutUint32(place[word:], uint32(words))
			most = max(most, words)
		}
		s.args = s.args[:0]
		for _, id := range s.buffers[base:][:s.perWriteBack] {
			s.args = append(s.args, device.Range{Buffer: id, Size: spareSize})
		}
		page := s.outputs[first].Buffer
		s.args = append(s.args,
			device.Range{Buffer: page, Size: b.buffers[page].size},
			device.Range{Buffer: s.table, Offset: int64(at), Size: placesSize})
		const step = writeBackThreads * wordsPerThread
		if err := b.dispatch(s.kernel, device.Grid{X: uint32(roundUp(most, step) / step), Y: uint32(skipped + end - first), Z: 1}, s.args); err != nil {
			panic(fmt.Errorf("writing back a burst that was checked: %w", err))
		}
	}
}

// sendPlaces writes the table for the write-backs recorded. A queue write lands after earlier submits and before this one.
func (b *Backend) sendPlaces() {
	if s := &b.spares; len(s.places) > 0 {
		b.dev.Write(b.buffers[s.table].handle, 0, s.places)
		s.places = s.places[:0]
	}
}

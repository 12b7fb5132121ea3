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
	maxShadows = 64
	shadowSize = 64 << 10
	// maxLoad bounds the shadows that one trip writes back.
	maxLoad = 32
	// placesSize holds a trip's table of an offset and a size for each shadow, in words. Uniform arrays pad them to 16 bytes.
	placeSize  = 16
	placesSize = maxLoad * placeSize
	// maxTrips bounds those of one submit.
	maxTrips       = 256
	wordsPerThread = 4
	tripThreads    = 256
)

// shadows are the buffers that a burst's launches write to. All is made at first need.
//
// A trip is a launch that writes shadows back to one page. It binds a load of neighbouring shadows, always the same,
// so that its bind group is found in the cache.
type shadows struct {
	buffers []device.Buffer
	load    int
	kernel  *kernel
	// table holds the places of one submit's trips. It is written once they are all recorded.
	table  device.Buffer
	places []byte

	// The rest describes one burst. homes has where each output belongs. They take the shadows from first on, in a ring.
	homes []device.Range
	first int
	// current has a bit for each output that no later one has replaced.
	current uint64
	// hulls cover the homes, with one for each stretch of them on a page. Most ranges are cleared by these alone.
	hulls   []device.Range
	kernels []*kernel
	args    []device.Range
}

func (s *shadows) replaced(output int) bool { return s.current>>output&1 == 0 }
func (s *shadows) shadowOf(output int) int  { return (s.first + output) % maxShadows }

// loadFor returns how many shadows a trip can bind beside its page.
func loadFor(bindings uint32) int { return min(maxLoad, 1<<(bits.Len32(max(bindings, 2)-1)-1)) }

const tripSource = `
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

func (b *Backend) prepareShadows() (err error) {
	s := &b.shadows
	for len(s.buffers) < maxShadows {
		id, err := b.create(device.Main, shadowSize)
		if err != nil {
			return err
		}
		s.buffers = append(s.buffers, id)
	}
	if s.table == 0 {
		if s.table, err = b.create(device.Uniform, maxTrips*placesSize); err != nil {
			return err
		}
	}
	if s.kernel == nil {
		var bindings, cases strings.Builder
		for i := range s.load {
			fmt.Fprintf(&bindings, "@group(0) @binding(%d) var<storage, read> shadow%[1]d: array<u32>;\n", i)
			fmt.Fprintf(&cases, "case %du: { value = shadow%[1]d[i]; }\n", i)
		}
		source := fmt.Sprintf(tripSource, &bindings, maxLoad, tripThreads, &cases)
		s.kernel, err = b.compile(device.Source{WGSL: source}, asDeclared)
	}
	return err
}

// eachTrip yields the first output of each trip and the one after its last.
func (s *shadows) eachTrip() iter.Seq2[int, int] {
	return func(yield func(first, end int) bool) {
		var end int
		for first := 0; first < len(s.homes); first = end {
			if end = first + 1; s.replaced(first) {
				continue
			}
			page := s.homes[first].Buffer
			for end < len(s.homes) && s.shadowOf(end)%s.load != 0 && (s.homes[end].Buffer == page || s.replaced(end)) {
				end++
			}
			if !yield(first, end) {
				return
			}
		}
	}
}

func (s *shadows) trips() (n int) {
	for range s.eachTrip() {
		n++
	}
	return n
}

// writeBack records the trips of a burst.
func (b *Backend) writeBack() {
	s := &b.shadows
	for first, end := range s.eachTrip() {
		skipped := s.shadowOf(first) % s.load
		base, at := s.shadowOf(first)-skipped, len(s.places)
		s.places = append(s.places, make([]byte, placesSize)...)
		var most int64
		for i := first; i < end; i++ {
			if s.replaced(i) {
				continue
			}
			home, place := s.homes[i], s.places[at+(skipped+i-first)*placeSize:]
			words := roundUp(home.Size, word) / word
			binary.LittleEndian.PutUint32(place, uint32(home.Offset/word))
			binary.LittleEndian.PutUint32(place[word:], uint32(words))
			most = max(most, words)
		}
		s.args = s.args[:0]
		for _, id := range s.buffers[base:][:s.load] {
			s.args = append(s.args, device.Range{Buffer: id, Size: shadowSize})
		}
		page := s.homes[first].Buffer
		s.args = append(s.args,
			device.Range{Buffer: page, Size: b.buffers[page].size},
			device.Range{Buffer: s.table, Offset: int64(at), Size: placesSize})
		const step = tripThreads * wordsPerThread
		if err := b.dispatch(s.kernel, device.Grid{X: uint32(roundUp(most, step) / step), Y: uint32(skipped + end - first), Z: 1}, s.args); err != nil {
			panic(fmt.Errorf("writing back a burst that was checked: %w", err))
		}
	}
}

// sendPlaces writes the table for the trips recorded. A queue write lands after earlier submits and before this one.
func (b *Backend) sendPlaces() {
	if s := &b.shadows; len(s.places) > 0 {
		b.dev.Write(b.buffers[s.table].handle, 0, s.places)
		s.places = s.places[:0]
	}
}

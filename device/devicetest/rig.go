package devicetest

import (
	"bytes"
	"encoding/binary"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/tarn/tarn/device"
)

// rig drives a backend and, in step with it, a model in which every buffer is a byte slice.
type rig struct {
	testing.TB
	backend  device.Storage
	limits   device.Limits
	hasBytes bool
	closed   bool
	// takesForms is nil until runsKernels has found out.
	takesForms *bool
	seeded     *rand.ChaCha8
	random     *rand.Rand
	// patience only turns a hang into a failure.
	patience time.Duration

	buffers map[device.Buffer]modelBuffer
	kernels map[device.Kernel]device.HostFunc

	// These make the next batch. The model runs each command when it is queued, so a check that uses several
	// lanes must give each batch the needs that make this order the only possible one.
	commands    []device.Command
	deferrable  bool
	lane        int
	needs       []device.LaneFence
	graph       device.Graph
	endedGraphs []device.Graph

	lanes []rigLane
	// timed has the timed batches that no poll has reported. It is nil unless the check is about timing.
	timed map[device.LaneFence]timedBatch
	// expected has the commands that must fail, and reported those that have.
	expected, reported []place
}

type modelBuffer struct {
	kind  device.Kind
	bytes []byte
}

func newRig(t testing.TB, backend device.Storage, hasBytes bool) *rig {
	seeded := rand.NewChaCha8([32]byte{})
	return &rig{
		TB: t, backend: backend, limits: backend.Info().Limits, hasBytes: hasBytes,
		seeded: seeded, random: rand.New(seeded), patience: time.Minute,
		lanes:   make([]rigLane, min(device.AbilitiesOf(backend).Lanes, device.MaxLanes)),
		buffers: map[device.Buffer]modelBuffer{}, kernels: map[device.Kernel]device.HostFunc{},
	}
}

func (r *rig) close() {
	if !r.closed {
		r.closed = true
		if err := r.backend.Close(); err != nil {
			r.Errorf("Close: %v", err)
		}
	}
}

func part(whole device.Range, offset, size int64) device.Range {
	return device.Range{Buffer: whole.Buffer, Offset: whole.Offset + offset, Size: size}
}

func words(values ...uint32) (data []byte) {
	for _, v := range values {
		data = binary.LittleEndian.AppendUint32(data, v)
	}
	return data
}

func (r *rig) noise(size int64) []byte {
	data := make([]byte, size)
	_, _ = r.seeded.Read(data)
	return data
}

func (r *rig) model(at device.Range) []byte {
	return r.buffers[at.Buffer].bytes[at.Offset : at.Offset+at.Size]
}

func (r *rig) create(kind device.Kind, size int64) device.Range {
	r.Helper()
	id, err := r.backend.Create(kind, size)
	if _, live := r.buffers[id]; err != nil || id == 0 || live {
		r.Fatalf("Create(%d, %d) = %d, %v; want a new buffer", kind, size, id, err)
	}
	r.buffers[id] = modelBuffer{kind, make([]byte, size)}
	return device.Range{Buffer: id, Size: size}
}

func (r *rig) destroy(whole device.Range) {
	r.backend.Destroy(whole.Buffer)
	delete(r.buffers, whole.Buffer)
}

func (r *rig) mapped(whole device.Range) []byte {
	r.Helper()
	data, err := r.backend.Map(whole.Buffer)
	if err != nil || int64(len(data)) != whole.Size {
		r.Fatalf("Map gave %d bytes of %d, %v", len(data), whole.Size, err)
	}
	return data
}

// stage fills an Upload buffer with data.
func (r *rig) stage(whole device.Range, data []byte) {
	r.Helper()
	copy(r.mapped(whole), data)
	copy(r.model(whole), data)
}

// write queues a copy of data to the start of dst.
func (r *rig) write(dst device.Range, data []byte) {
	r.Helper()
	size := int64(len(data))
	upload := r.create(device.Upload, roundUp(size, 4))
	r.stage(upload, data)
	r.copy(part(dst, 0, size), part(upload, 0, size))
}

// main makes a Main buffer and queues its filling with noise.
func (r *rig) main(size int64) device.Range {
	r.Helper()
	whole := r.create(device.Main, size)
	r.write(whole, r.noise(size))
	return whole
}

func (r *rig) copy(dst, src device.Range) {
	r.commands = append(r.commands, device.Command{Op: device.Copy, Dst: dst, Src: src})
	copy(r.model(dst), r.model(src))
}

func (r *rig) fill(dst device.Range, pattern uint32) {
	r.commands = append(r.commands, device.Command{Op: device.Fill, Dst: dst, Pattern: pattern})
	data := r.model(dst)
	for i := range data {
		data[i] = byte(pattern >> (i % 4 * 8))
	}
}

func (r *rig) launch(kernel device.Kernel, grid device.Grid, args ...device.Range) {
	r.queueLaunch(device.Command{Op: device.Launch, Kernel: kernel, Grid: grid, Args: args}, grid)
}

func (r *rig) launchIndirect(kernel device.Kernel, indirect device.Range, args ...device.Range) {
	data := r.model(indirect)
	grid := device.Grid{X: word(data, 0), Y: word(data, 1), Z: word(data, 2)}
	r.queueLaunch(device.Command{Op: device.Launch, Kernel: kernel, Indirect: indirect, Args: args}, grid)
}

// queueLaunch runs the kernel's Go form on the model. If that fails, so must the backend.
func (r *rig) queueLaunch(c device.Command, grid device.Grid) {
	var args [][]byte
	for _, arg := range c.Args {
		if r.buffers[arg.Buffer].kind == device.Main {
			arg.Size = roundUp(arg.Size, r.limits.BindGranule)
		}
		args = append(args, r.model(arg))
	}
	if min(grid.X, grid.Y, grid.Z) > 0 && r.kernels[c.Kernel](grid, args) != nil && r.hasBytes {
		r.expected = append(r.expected, place{r.lane, r.lanes[r.lane].submitted + 1, len(r.commands)})
	}
	r.commands = append(r.commands, c)
}

// compare checks bytes from a Download buffer against the model.
func (r *rig) compare(got []byte, at device.Range) {
	r.Helper()
	want := r.model(at)
	if !r.hasBytes || bytes.Equal(got, want) {
		return
	}
	i := 0
	for got[i] == want[i] {
		i++
	}
	end := min(i+16, len(want))
	r.Fatalf("from byte %d of %+v:\n got % x\nwant % x", i, at, got[i:end], want[i:end])
}

// verify finishes all work and checks every Main buffer. It reads them on lane 0, so other lanes must have finished.
func (r *rig) verify() {
	r.Helper()
	var downloads, sources []device.Range
	for _, id := range slices.Sorted(maps.Keys(r.buffers)) {
		if b := r.buffers[id]; b.kind == device.Main {
			source := device.Range{Buffer: id, Size: int64(len(b.bytes))}
			download := r.create(device.Download, source.Size)
			r.copy(download, source)
			downloads, sources = append(downloads, download), append(sources, source)
		}
	}
	r.finish()
	for i, download := range downloads {
		r.compare(r.mapped(download), sources[i])
		r.destroy(download)
	}
}

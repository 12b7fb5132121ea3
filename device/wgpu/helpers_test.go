package wgpu

import (
	"encoding/binary"
	"errors"
	"os"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/tarn/tarn/device"
)

// skipIfMissing skips a test that has no GPU to run on, unless one is required.
func skipIfMissing(tb testing.TB, err error) {
	tb.Helper()
	missing := errors.Is(err, ErrNoLibrary) || errors.Is(err, ErrVersion) || errors.Is(err, ErrNoAdapter)
	if missing && os.Getenv("TARN_REQUIRE_WGPU") != "1" {
		tb.Skip(err)
	}
	if err != nil {
		tb.Fatal(err)
	}
}

// rig drives a backend one batch at a time, and checks at the end that it leaks nothing.
type rig struct {
	*Backend
	tb    testing.TB
	fence device.Fence
}

func newRig(tb testing.TB) *rig { return newRigWith(tb, Options{}) }

func newRigWith(tb testing.TB, options Options) *rig {
	tb.Helper()
	b, err := Open(options)
	skipIfMissing(tb, err)
	return rigOn(tb, b)
}

func rigOn(tb testing.TB, b *Backend) *rig {
	tb.Cleanup(func() {
		if err := b.Close(); err != nil {
			tb.Error(err)
		}
		if live := b.Live(); live != (Objects{}) {
			tb.Errorf("after Close: %+v", live)
		}
	})
	return &rig{Backend: b, tb: tb}
}

func (r *rig) must(err error) {
	if err != nil {
		r.tb.Helper()
		r.tb.Fatal(err)
	}
}

func (r *rig) create(kind device.Kind, size int64) device.Range {
	r.tb.Helper()
	id, err := r.Create(kind, size)
	r.must(err)
	return device.Range{Buffer: id, Size: size}
}

func (r *rig) kernel(source string) device.Kernel {
	r.tb.Helper()
	k, _, err := r.Compile(device.Source{Name: "test", WGSL: source})
	r.must(err)
	return k
}

func (r *rig) start(commands ...device.Command) []device.Failure {
	r.fence++
	failures, err := r.Submit(device.Batch{Fence: r.fence, Commands: commands})
	r.must(err)
	return failures
}

// until yields until done, and only turns a hang into a failure.
func (r *rig) until(what string, done func() bool) {
	for deadline := time.Now().Add(time.Minute); !done(); runtime.Gosched() {
		if time.Now().After(deadline) {
			r.tb.Fatalf("never: %s", what)
		}
	}
}

func (r *rig) wait(fence device.Fence) (failures []device.Failure) {
	r.until("the batch finishes", func() bool {
		done, more, err := r.Poll()
		r.must(err)
		failures = append(failures, more...)
		return done >= fence
	})
	return failures
}

// try runs a batch to its end.
func (r *rig) try(commands ...device.Command) []device.Failure {
	failures := r.start(commands...)
	return append(failures, r.wait(r.fence)...)
}

func (r *rig) do(commands ...device.Command) {
	r.tb.Helper()
	if failures := r.try(commands...); len(failures) > 0 {
		r.tb.Fatalf("failures: %v", failures)
	}
}

func (r *rig) bytes(staging device.Range) []byte {
	data, err := r.Map(staging.Buffer)
	r.must(err)
	return data
}

// staged returns an Upload buffer that holds data.
func (r *rig) staged(data []byte) device.Range {
	up := r.create(device.Upload, int64(len(data)))
	copy(r.bytes(up), data)
	return up
}

func (r *rig) filled(kind device.Kind, data []byte) device.Range {
	r.tb.Helper()
	dst, up := r.create(kind, int64(len(data))), r.staged(data)
	r.do(copyOf(dst, up))
	r.Destroy(up.Buffer)
	return dst
}

func (r *rig) read(src device.Range) []byte {
	r.tb.Helper()
	down := r.create(device.Download, src.Size)
	defer r.Destroy(down.Buffer)
	r.do(copyOf(down, src))
	return slices.Clone(r.bytes(down))
}

// expect checks the first words of src.
func (r *rig) expect(src device.Range, want ...uint32) {
	r.tb.Helper()
	data := r.read(part(src, 0, int64(word*len(want))))
	got := make([]uint32, len(want))
	for i := range got {
		got[i] = binary.LittleEndian.Uint32(data[word*i:])
	}
	if !slices.Equal(got, want) {
		r.tb.Errorf("got %v, want %v", got, want)
	}
}

// words encodes values, followed by zeros up to size bytes.
func words(size int, values ...uint32) []byte {
	data := make([]byte, size)
	for i, v := range values {
		binary.LittleEndian.PutUint32(data[word*i:], v)
	}
	return data
}

func part(r device.Range, offset, size int64) device.Range {
	return device.Range{Buffer: r.Buffer, Offset: r.Offset + offset, Size: size}
}

func copyOf(dst, src device.Range) device.Command {
	return device.Command{Op: device.Copy, Dst: dst, Src: src}
}

func fillOf(dst device.Range, pattern uint32) device.Command {
	return device.Command{Op: device.Fill, Dst: dst, Pattern: pattern}
}

func launchOf(k device.Kernel, args ...device.Range) device.Command {
	return device.Command{Op: device.Launch, Kernel: k, Grid: device.Grid{X: 1, Y: 1, Z: 1}, Args: args}
}

func indexes(failures []device.Failure) []int {
	var list []int
	for _, f := range failures {
		list = append(list, f.Index)
	}
	return list
}

const incrementSource = `
@group(0) @binding(0) var<storage, read> a: array<u32>;
@group(0) @binding(1) var<storage, read_write> b: array<u32>;
@compute @workgroup_size(1) fn main() { b[0] = a[0] + 1u; }`

const addSource = `
@group(0) @binding(0) var<storage, read_write> total: u32;
@group(0) @binding(1) var<uniform> amount: u32;
@compute @workgroup_size(1) fn main() { total += amount; }`

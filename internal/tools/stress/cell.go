package stress

import (
	_ "embed"
	"errors"
	"fmt"
	"strconv"
	"sync"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/devicetest"
)

// value says what a buffer holds: word i is step*i + first. Every operation of a run keeps to that form, so the
// model of a buffer is three fields, whatever its size.
type value struct {
	step, first uint32
	// doomed is set if the bytes depend on a planted failure. A read must then fail.
	doomed bool
}

func (v value) from(word int64) value { return value{v.step, v.first + v.step*uint32(word), v.doomed} }

func (v value) bytes(words int64) []byte {
	data := make([]uint32, words)
	for i := range data {
		data[i] = v.first + v.step*uint32(i)
	}
	return tarn.AsBytes(data)
}

// cell is a buffer that all launchers share. Its lock is held over calls and not over the work that they queue, so
// the order that the model assumes is the one that the service promises.
type cell struct {
	sync.RWMutex
	contents
}

type contents struct {
	value
	// view may start at any byte of owner. There are no buffers while words is 0.
	owner, view tarn.Buffer
	words       int64
	// spillable is the size of the whole buffer if it may be spilled, and otherwise 0.
	spillable int64
	// retained is set if owner was made from a view, and so may not be resized.
	retained bool
}

func (c *cell) empty() (err error) {
	if c.words > 0 {
		err = c.owner.Release()
	}
	c.contents = contents{}
	return err
}

// terms is the affine kernel's uniform: dst = Src*src + Dst*dst + Plus.
type terms struct{ Src, Dst, Plus, _ uint32 }

func (t terms) apply(dst, src value) value {
	return value{
		step:   t.Src*src.step + t.Dst*dst.step,
		first:  t.Src*src.first + t.Dst*dst.first + t.Plus,
		doomed: src.doomed || t.Dst != 0 && dst.doomed,
	}
}

//go:generate go run ../ptxgen kernels.cu
//go:embed kernels.ptx
var ptx string

var affineSource = tarn.Source{
	Name: "affine", Entry: "affine", PTX: ptx, Block: device.Block{X: 64},
	WGSL: `
@group(0) @binding(0) var<uniform> terms: vec4u;
@group(0) @binding(1) var<storage, read> src: array<u32>;
@group(0) @binding(2) var<storage, read_write> dst: array<u32>;
@compute @workgroup_size(64)
fn affine(@builtin(global_invocation_id) id: vec3u, @builtin(num_workgroups) grid: vec3u) {
	for (var i = id.x; i < arrayLength(&dst); i += grid.x * 64u) {
		dst[i] = terms.x * src[i] + terms.y * dst[i] + terms.z;
	}
}`,
	Host: func(_ tarn.Grid, args [][]byte) error {
		t, src, dst := tarn.As[uint32](args[0]), tarn.As[uint32](args[1]), tarn.As[uint32](args[2])
		for i := range dst {
			dst[i] = t[0]*src[i] + t[1]*dst[i] + t[2]
		}
		return nil
	},
}

func gridFor(words int64) tarn.Grid { return tarn.Grid{X: uint32(min(words/256+1, 1024))} }

// plantedSource is launched with a grid past the device's limit, or on the host with any.
var plantedSource = tarn.Source{
	Name: "planted", Entry: "planted", PTX: ptx, Block: device.Block{X: 1},
	WGSL: `
@group(0) @binding(0) var<storage, read_write> dst: array<u32>;
@compute @workgroup_size(1) fn planted() { dst[0] = 0u; }`,
	Host: func(tarn.Grid, [][]byte) error { panic("planted") },
}

// injected reports whether the backend made err up. The failures of a taint are judged one by one instead.
func (r *run) injected(err error) bool {
	return r.Faults && errors.Is(err, devicetest.ErrInjected) && !errors.Is(err, tarn.ErrDeviceLost)
}

// explains reports whether a fault accounts for every failure in err, which came from bytes that should hold v.
func (r *run) explains(v value, err error) bool {
	var taint *tarn.TaintError
	if !errors.As(err, &taint) {
		return r.injected(err)
	}
	for _, f := range taint.Failures {
		planted := v.doomed && f.Op == "kernel "+strconv.Quote(plantedSource.Name)
		// A refusal was held to the guarantee when its call returned.
		if !planted && !isRefusal(f.Cause) && !r.explains(v, f.Cause) {
			return false
		}
	}
	return true
}

// judge checks the outcome of reading size bytes, from offset on, of a buffer that should hold v.
func (r *run) judge(v value, offset, size int64, got []byte, err error) {
	switch {
	case r.lost(err):
	case err != nil && r.explains(v, err):
		r.explained.Add(1)
	case err != nil:
		r.wrong(fmt.Errorf("no fault explains the error: %w", err))
	case v.doomed:
		r.wrong(errors.New("bytes that a failure left unwritten came without an error"))
	case int64(len(got)) != size:
		r.wrong(fmt.Errorf("%d bytes came, of %d", len(got), size))
	default:
		for i, b := range got {
			at := offset + int64(i)
			if want := byte(v.from(at/4).first >> (at % 4 * 8)); b != want {
				r.wrong(fmt.Errorf("byte %d of %d is %#x, and should be %#x", i, size, b, want))
				return
			}
		}
		r.rightReads.Add(1)
	}
}

func (r *run) wrong(err error) {
	r.wrongReads.Add(1)
	r.problem(fmt.Errorf("wrong read: %w", err))
}

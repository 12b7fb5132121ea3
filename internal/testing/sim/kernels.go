package sim

import (
	"errors"
	"unsafe"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/device"
)

// The kernels. All but stamp take (mixing, a, b, dst, extra).
const (
	mixKernel     = "mix"
	uniformKernel = "mix with b as a uniform"
	untypedKernel = "mix without parameters"
	refusedKernel = "mix that fails to encode"
	lateKernel    = "mix that the device fails"
	brokenKernel  = "mix that does not compile"
	stampKernel   = "stamp"
)

var kernelNames = []string{mixKernel, uniformKernel, untypedKernel, refusedKernel, lateKernel, brokenKernel, stampKernel}

// doomedPattern makes the device fail a fill.
const doomedPattern = 0xdeadf111

// mixing is the mix kernel's uniform. It has the lengths, since bindings are rounded up.
type mixing struct {
	A, B, Dst, Extra uint32
	Salt, Keep       uint32
	// Planted, if not 0, makes the kernel fail with that plantedError halfway. If it is odd, it does so by a panic.
	Planted uint32
}

type plantedError uint32

func (plantedError) Error() string { return "planted failure" }

// mix computes dst and extra. It is both the kernel and its model.
func (m *mixing) mix(x uint32, a, b, dst, extra []byte) {
	for i := range m.Dst {
		v := byte(m.Salt+x) + 5*byte(m.Keep)*dst[i]
		if m.A > 0 {
			v += a[i%m.A]
		}
		if m.B > 0 {
			v += 3 * b[i%m.B]
		}
		dst[i] = v
	}
	for i := range m.Extra {
		extra[i] = byte(m.Salt + i)
	}
}

// mixMarks says which bytes of dst depend on unspecified ones.
func (m *mixing) mixMarks(a, b, dst []mark) {
	for i := range m.Dst {
		dst[i] *= mark(m.Keep)
		if m.A > 0 {
			dst[i] |= a[i%m.A]
		}
		if m.B > 0 {
			dst[i] |= b[i%m.B]
		}
	}
}

func runMix(grid device.Grid, args [][]byte) error {
	var m mixing
	copy(unsafe.Slice((*byte)(unsafe.Pointer(&m)), unsafe.Sizeof(m)), args[0])
	if m.Planted != 0 {
		clear(args[3][:m.Dst/2])
		if m.Planted%2 == 1 {
			panic(plantedError(m.Planted))
		}
		return plantedError(m.Planted)
	}
	m.mix(grid.X, args[1], args[2], args[3], args[4])
	// A shader writes whole words.
	clear(args[3][m.Dst:])
	clear(args[4][m.Extra:])
	return nil
}

func stamp(x uint32, dst []byte) {
	for i := range dst {
		dst[i] = byte(x) + byte(i)
	}
}

func sourceOf(name string) tarn.Source {
	source := tarn.Source{Name: name, Host: runMix, Params: []device.Param{
		{Binding: device.UniformBlock}, {Binding: device.ReadOnlyStorage}, {Binding: device.ReadOnlyStorage}, {}, {},
	}}
	switch name {
	case uniformKernel:
		source.Params[2].Binding = device.UniformBlock
	case untypedKernel:
		source.Params = nil
	case brokenKernel:
		source.Host = nil
	case stampKernel:
		source.Params = []device.Param{{}}
		source.Host = func(grid device.Grid, args [][]byte) error { stamp(grid.X, args[0]); return nil }
	}
	return source
}

type kernel struct {
	*tarn.Kernel
	name string
}

func (w *world) compile(name string) {
	k, err := w.service.Compile(sourceOf(name))
	if (name == brokenKernel) != errors.Is(err, tarn.ErrUnsupported) {
		w.failf("compiling %q: %v", name, err)
	}
	w.kernels[name] = &kernel{Kernel: k, name: name}
}

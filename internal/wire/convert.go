package wire

import (
	"google.golang.org/protobuf/proto"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/core"
)

// EncodeLimits is the reverse of [Limits.Decode].
func EncodeLimits(l device.Limits) *Limits {
	return &Limits{
		Alignment: l.Alignment, MaxBuffer: l.MaxBuffer, BindAlignment: l.BindAlignment, BindGranule: l.BindGranule,
		MaxBinding: l.MaxBinding, UniformAlignment: l.UniformAlignment, MaxUniform: l.MaxUniform, MaxGrid: l.MaxGrid,
	}
}

// Decode does not check the limits, since opening a service does.
func (x *Limits) Decode() device.Limits {
	return device.Limits{
		Alignment: x.GetAlignment(), MaxBuffer: x.GetMaxBuffer(), BindAlignment: x.GetBindAlignment(), BindGranule: x.GetBindGranule(),
		MaxBinding: x.GetMaxBinding(), UniformAlignment: x.GetUniformAlignment(), MaxUniform: x.GetMaxUniform(), MaxGrid: x.GetMaxGrid(),
	}
}

// EncodeParams relies on the protocol numbering bindings as package device does.
func EncodeParams(params []device.Param) (encoded []*Param) {
	for _, p := range params {
		encoded = append(encoded, &Param{Name: Text(p.Name, len(p.Name)), Binding: Param_Binding(p.Binding), MinSize: p.MinSize})
	}
	return encoded
}

// DecodeParams returns nil for none.
func DecodeParams(params []*Param) (decoded []device.Param, _ error) {
	for i, p := range params {
		if _, known := Param_Binding_name[int32(p.GetBinding())]; !known || p.GetMinSize() < 0 {
			return nil, core.Errorf(core.ErrInvalid, "parameter %d has binding %v and a least size of %d", i+1, p.GetBinding(), p.GetMinSize())
		}
		decoded = append(decoded, device.Param{Name: p.GetName(), Binding: device.Binding(p.GetBinding()), MinSize: p.GetMinSize()})
	}
	return decoded, nil
}

// EncodeSource leaves out the Go form.
func EncodeSource(s device.Source) *Compile {
	whole := func(text string) string { return Text(text, len(text)) }
	encoded := &Compile{
		Name: whole(s.Name), Entry: whole(s.Entry), Wgsl: whole(s.WGSL), Cubin: s.Cubin, Ptx: whole(s.PTX), Cuda: whole(s.CUDA),
		Block: &Grid{X: s.Block.X, Y: s.Block.Y, Z: s.Block.Z}, SharedMemory: int64(s.SharedMemory), Params: EncodeParams(s.Params),
		Overrides: map[string]float64{},
	}
	for name, value := range s.Overrides {
		encoded.Overrides[whole(name)] = value
	}
	return encoded
}

// Decode is the reverse of [EncodeSource].
func (x *Compile) Decode() (device.Source, error) {
	params, err := DecodeParams(x.GetParams())
	return device.Source{
		Name: x.GetName(), Entry: x.GetEntry(), WGSL: x.GetWgsl(), Overrides: x.GetOverrides(), Cubin: x.GetCubin(), PTX: x.GetPtx(),
		CUDA: x.GetCuda(), Block: device.Block{X: x.GetBlock().GetX(), Y: x.GetBlock().GetY(), Z: x.GetBlock().GetZ()},
		SharedMemory: int(x.GetSharedMemory()), Params: params,
	}, err
}

// CheckSource refuses a kernel that is past the limits. A client calls it too, since a message that is too large would end its
// session.
func CheckSource(x *Compile) error {
	if size := proto.Size(x); size > MaxSource {
		return core.Errorf(core.ErrLimit, "a kernel has %s in all its forms, and a server takes %s", core.Bytes(int64(size)), core.Bytes(MaxSource))
	}
	if params, overrides := len(x.GetParams()), len(x.GetOverrides()); params > core.MaxArgs || overrides > maxOverrides {
		return core.Errorf(core.ErrLimit, "a kernel lists %d parameters and %d overrides, and a server takes %d and %d", params, overrides, core.MaxArgs, maxOverrides)
	}
	return nil
}

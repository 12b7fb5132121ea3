package core

// Direction says how an operation uses a range.
type Direction uint8

// The directions. Reads and Writes combine; Inline is data that the operation carries, with no allocation.
const (
	Reads Direction = 1 << iota
	Writes
	Inline
)

// Arg is one argument of a launch. Make it with In, Out, InOut or Uniform.
type Arg struct {
	buffer    Buffer
	direction Direction
	// A small uniform lies in the Arg itself, so that passing one allocates nothing.
	length uint8
	scalar bool
	small  [64]byte
	large  *[]byte
	err    error
}

// BufferArg returns an argument that binds b.
func BufferArg(b Buffer, dir Direction) Arg { return Arg{buffer: b, direction: dir} }

// UniformArg returns an argument that carries a copy of data, which is one number if scalar is set.
func UniformArg(data []byte, scalar bool) Arg {
	arg := Arg{direction: Inline, scalar: scalar}
	if len(data) > len(arg.small) {
		arg.large = new(append([]byte(nil), data...))
		return arg
	}
	arg.length = uint8(copy(arg.small[:], data))
	return arg
}

// BadArg returns an argument that fails its launch with err.
func BadArg(err error) Arg { return Arg{direction: Inline, err: err} }

// Buffer returns the buffer that the argument binds. For a uniform it is the zero Buffer.
func (a *Arg) Buffer() *Buffer { return &a.buffer }

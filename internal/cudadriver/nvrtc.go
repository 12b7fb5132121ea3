package cudadriver

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"unsafe"
)

// Compiler is a loaded NVRTC, which compiles CUDA C and needs no GPU. Any goroutine may use it.
type Compiler struct {
	Version Version
	fn      compilerFunctions
}

// compilerFunctions holds the address of the C function "nvrtc" + name for each field.
type compilerFunctions struct {
	Version, GetNumSupportedArchs, GetSupportedArchs uintptr
	CreateProgram, CompileProgram, DestroyProgram    uintptr
	GetProgramLogSize, GetProgramLog                 uintptr
	GetPTXSize, GetPTX, GetCUBINSize, GetCUBIN       uintptr
}

// LoadCompiler loads the file that TARN_NVRTC_LIB names or, if that is not set, the first NVRTC that it finds.
func LoadCompiler() (*Compiler, error) {
	paths := compilerNames
	if path := os.Getenv("TARN_NVRTC_LIB"); path != "" {
		paths = []string{path}
	}
	var reasons []string
	for _, path := range paths {
		c := new(Compiler)
		library, err := open(path)
		if err == nil {
			err = bind(library, "nvrtc", &c.fn)
		}
		if err == nil {
			var major, minor Version
			call(c.fn.Version, uintptr(unsafe.Pointer(&major)), uintptr(unsafe.Pointer(&minor)))
			c.Version = 1000*major + 10*minor
			return c, nil
		}
		reasons = append(reasons, err.Error())
	}
	return nil, fmt.Errorf("NVRTC was not found, and TARN_NVRTC_LIB can name it: %s", strings.Join(reasons, "; "))
}

// Architectures lists those that the compiler can target, in rising order.
func (c *Compiler) Architectures() []int32 {
	var count int32
	call(c.fn.GetNumSupportedArchs, uintptr(unsafe.Pointer(&count)))
	all := make([]int32, count)
	call(c.fn.GetSupportedArchs, uintptr(unsafe.Pointer(unsafe.SliceData(all))))
	return all
}

// PTX compiles source for an architecture and all later ones. Its error is the compiler's log.
func (c *Compiler) PTX(name, source string, architecture int) (string, error) {
	text, err := c.compile(name, source, fmt.Sprint("-arch=compute_", architecture), c.fn.GetPTXSize, c.fn.GetPTX)
	return strings.TrimRight(text, "\x00"), err
}

// Cubin compiles source to an architecture's machine code. Its error is the compiler's log.
func (c *Compiler) Cubin(name, source string, architecture int) (string, error) {
	return c.compile(name, source, fmt.Sprint("-arch=sm_", architecture), c.fn.GetCUBINSize, c.fn.GetCUBIN)
}

func (c *Compiler) compile(name, source, option string, getSize, get uintptr) (string, error) {
	var program uintptr
	code := call(c.fn.CreateProgram, uintptr(unsafe.Pointer(&program)), uintptr(unsafe.Pointer(cString(source))),
		uintptr(unsafe.Pointer(cString(name))), 0, 0, 0)
	if code != 0 {
		return "", fmt.Errorf("nvrtcCreateProgram gave error %d", code)
	}
	defer func() { call(c.fn.DestroyProgram, uintptr(unsafe.Pointer(&program))) }()
	fetch := func(getSize, get uintptr) string {
		var size int64
		call(getSize, program, uintptr(unsafe.Pointer(&size)))
		data := make([]byte, size+1)
		call(get, program, uintptr(unsafe.Pointer(&data[0])))
		return string(data[:size])
	}
	options := []*byte{cString(option)}
	if code := call(c.fn.CompileProgram, program, 1, uintptr(unsafe.Pointer(&options[0]))); code != 0 {
		log := strings.Trim(fetch(c.fn.GetProgramLogSize, c.fn.GetProgramLog), "\x00\n")
		return "", errors.New(strings.TrimSpace(fmt.Sprintf("NVRTC gave error %d\n%s", code, log)))
	}
	return fetch(getSize, get), nil
}

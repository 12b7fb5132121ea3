package cudadriver

import (
	"errors"
	"fmt"
	"unsafe"
)

// Code is a CUresult.
type Code int32

// The codes that callers tell apart.
const (
	InvalidValue   Code = 1
	OutOfMemory    Code = 2
	StubLibrary    Code = 34
	NoDevice       Code = 100
	NoBinaryForGPU Code = 209
	NotReady       Code = 600
)

// fatalCodes leave the context unusable, by NVIDIA's documentation. They are listed under their names in cuda.h.
var fatalCodes = map[Code]string{
	4: "DEINITIALIZED", 214: "ECC_UNCORRECTABLE", 220: "NVLINK_UNCORRECTABLE", 226: "CONTAINED",
	700: "ILLEGAL_ADDRESS", 702: "LAUNCH_TIMEOUT", 709: "CONTEXT_IS_DESTROYED", 710: "ASSERT",
	714: "HARDWARE_STACK_ERROR", 715: "ILLEGAL_INSTRUCTION", 716: "MISALIGNED_ADDRESS", 717: "INVALID_ADDRESS_SPACE",
	718: "INVALID_PC", 719: "LAUNCH_FAILED", 721: "TENSOR_MEMORY_LEAK", 911: "EXTERNAL_DEVICE", 999: "UNKNOWN",
}

// Error is a driver call that failed.
type Error struct {
	Code Code
	text string
}

func (e *Error) Error() string { return e.text }

// CodeOf returns the code of the [Error] that err wraps, or 0.
func CodeOf(err error) Code {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Code
	}
	return 0
}

// Fatal reports whether err leaves its context unusable.
func Fatal(err error) bool { return fatalCodes[CodeOf(err)] != "" }

func (d *Driver) check(function string, code Code) error {
	if code == 0 {
		return nil
	}
	var name, meaning *byte
	call(d.fn.GetErrorName, uintptr(code), uintptr(unsafe.Pointer(&name)))
	call(d.fn.GetErrorString, uintptr(code), uintptr(unsafe.Pointer(&meaning)))
	return &Error{code, fmt.Sprintf("%s: %s (%s, %d)", function, goString(meaning), goString(name), code)}
}

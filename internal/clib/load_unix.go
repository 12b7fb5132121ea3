//go:build unix

package clib

import "github.com/ebitengine/purego"

// Open loads the library at path, or by the system's search if path is a bare name.
func Open(path string) (uintptr, error) {
	return purego.Dlopen(path, purego.RTLD_NOW|purego.RTLD_LOCAL)
}

// Symbol returns the address of a function.
func Symbol(library uintptr, name string) (uintptr, error) { return purego.Dlsym(library, name) }

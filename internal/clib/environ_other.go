//go:build !linux

package clib

// AddToEnvironment does nothing on this system.
func AddToEnvironment(string) {}

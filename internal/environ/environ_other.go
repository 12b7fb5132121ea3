//go:build !linux

package environ

// Add does nothing on this system.
func Add(string) {}

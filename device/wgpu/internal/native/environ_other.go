//go:build !linux

package native

// AddToEnvironment does nothing, since only drivers on Linux need it.
func AddToEnvironment(string) {}

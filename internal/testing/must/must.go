// Package must is for the steps that only prepare a test. It panics on an error, so any goroutine may call it.
package must

// Succeed panics unless err is nil.
func Succeed(err error) {
	if err != nil {
		panic(err)
	}
}

// Get returns value, and panics unless err is nil.
func Get[T any](value T, err error) T {
	Succeed(err)
	return value
}

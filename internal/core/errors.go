package core

import (
	"errors"
	"fmt"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/formats/units"
)

// The causes that callers can tell apart. Package tarn documents them.
var (
	ErrClosed   = errors.New("closed")
	ErrReleased = errors.New("already released")
	ErrForeign  = errors.New("belongs to another service")
	ErrInvalid  = errors.New("invalid argument")
	ErrRange    = errors.New("out of range")
	ErrLimit    = errors.New("past a limit")
	ErrTooBig   = errors.New("buffer too big")
	ErrNoRoom   = errors.New("no room in the pools")
	ErrBusy     = errors.New("stream busy")
	ErrCapture  = errors.New("capture misused")
	ErrPlan     = errors.New("plan refused")
	ErrInternal = errors.New("internal error")
)

// Errorf returns an error that wraps cause and says what led to it.
func Errorf(cause error, format string, args ...any) error {
	return fmt.Errorf("tarn: %w: %w", cause, fmt.Errorf(format, args...))
}

// Bytes prints a size, as every error and report does.
func Bytes(n int64) string { return units.Format(n) }

// Count prints a number with its noun.
func Count(n int64, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// NoMemoryError is a refusal by the budget or the driver, after everything possible was reclaimed.
type NoMemoryError struct {
	Requested int64
	Stream    string
	Cause     error
	// Page is the size of the least page that would have served.
	Page int64
}

func (e *NoMemoryError) Error() string { return e.Cause.Error() }
func (e *NoMemoryError) Unwrap() error { return e.Cause }

// PoolFullError says that every pool that accepts a size has reached its cap.
type PoolFullError struct{ Requested, Cap, Live int64 }

func (e *PoolFullError) Error() string { return "a pool is full" }
func (e *PoolFullError) Unwrap() error { return device.ErrOutOfMemory }

// PoolsInUseError refuses a new layout.
type PoolsInUseError struct {
	Stream        string
	Buffers, Live int64
}

func (e *PoolsInUseError) Error() string { return "the pools are in use" }

package table

import (
	"fmt"
	"strconv"
)

// Cause is the kind of fault for which input was refused. It is an error itself, so that
// errors.Is(err, table.ErrCutOff) works.
type Cause string //nolint:errname // it names a field of Error first, and is a sentinel second

// The causes of an Error.
const (
	ErrUnreadable      Cause = "unreadable input"
	ErrCutOff          Cause = "cut-off file"
	ErrLimit           Cause = "limit exceeded"
	ErrNoHeader        Cause = "no header"
	ErrDuplicateColumn Cause = "duplicate column"
	ErrMalformed       Cause = "malformed input"
	ErrMissingValue    Cause = "missing value"
	ErrNotNumber       Cause = "not a number"
	ErrNegative        Cause = "negative number"
	ErrFractional      Cause = "fractional number"
	ErrRounded         Cause = "rounded number"
	ErrAmbiguous       Cause = "ambiguous number"
	ErrDuplicateID     Cause = "duplicate id"
	ErrFreeOfNothing   Cause = "free of nothing"
	ErrUnsupported     Cause = "unsupported input"
	ErrNoDevice        Cause = "no such device"
)

func (c Cause) Error() string { return string(c) }

// Error is what every reader of traces, snapshots and problems returns.
type Error struct {
	Line   int // counted from 1; 0 where the input has no lines
	Cause  Cause
	Detail string
	Err    error // the underlying reader's error, if it is to blame
}

// Errorf returns an Error whose detail is formatted as by fmt.Sprintf.
func Errorf(line int, cause Cause, format string, args ...any) *Error {
	return &Error{Line: line, Cause: cause, Detail: fmt.Sprintf(format, args...)}
}

func (e *Error) Error() string {
	if e.Line == 0 {
		return fmt.Sprintf("%s: %s", e.Cause, e.Detail)
	}
	return fmt.Sprintf("line %d: %s: %s", e.Line, e.Cause, e.Detail)
}

// Is reports whether target is the error's cause.
func (e *Error) Is(target error) bool { return target == e.Cause }

func (e *Error) Unwrap() error { return e.Err }

// Excerpt quotes input for a message: short, on one line, and with no terminal escapes.
func Excerpt[T string | []byte](text T) string {
	const longest = 60
	if len(text) > longest {
		return strconv.Quote(string(text[:longest])) + "..."
	}
	return strconv.Quote(string(text))
}

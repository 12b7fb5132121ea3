package wire

import (
	"errors"
	"strings"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/core"
)

// causes has what each code stands for. An error gets the first code of which it matches all.
var causes = []struct {
	code Error_Code
	all  []error
}{
	{Error_NEVER_FITS, []error{device.ErrOutOfMemory, device.ErrUnsupported}},
	{Error_OUT_OF_MEMORY, []error{device.ErrOutOfMemory}},
	{Error_COMPILE, []error{device.ErrCompile}},
	{Error_UNSUPPORTED, []error{device.ErrUnsupported}},
	{Error_INVALID, []error{core.ErrInvalid}},
	{Error_OUT_OF_RANGE, []error{core.ErrRange}},
	{Error_LIMIT, []error{core.ErrLimit}},
	{Error_LIMIT, []error{core.ErrTooBig}},
}

// maxErrorText leaves room for a compiler's log.
const maxErrorText = 64 << 10

// EncodeError returns nil for nil.
func EncodeError(err error) *Error {
	if err == nil {
		return nil
	}
	encoded := &Error{Code: Error_FAILED, Message: Text(strings.TrimPrefix(err.Error(), "tarn: "), maxErrorText)}
	for _, c := range causes {
		matches := true
		for _, cause := range c.all {
			matches = matches && errors.Is(err, cause)
		}
		if matches {
			encoded.Code = c.code
			break
		}
	}
	return encoded
}

// Text cuts a string to a length, and makes it the UTF-8 without which a message cannot be encoded.
func Text(text string, length int) string {
	return strings.ToValidUTF8(text[:min(len(text), length)], "\uFFFD")
}

// Err returns nil for nil.
func (x *Error) Err() error {
	if x == nil {
		return nil
	}
	decoded := &serverError{text: x.GetMessage()}
	for _, c := range causes {
		if c.code == x.GetCode() {
			decoded.causes = c.all
			break
		}
	}
	return decoded
}

// serverError has the server's text, which already names the causes.
type serverError struct {
	text   string
	causes []error
}

func (e *serverError) Error() string   { return e.text }
func (e *serverError) Unwrap() []error { return e.causes }

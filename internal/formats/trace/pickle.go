package trace

import (
	"bytes"
	"encoding/binary"
	"io"
	"math/big"
	"strconv"

	ogorek "github.com/kisielk/og-rek"

	"github.com/tarn/tarn/internal/formats/table"
)

// Limits on a snapshot. PyTorch spends about 80 bytes, one container and 17 values on an event.
const (
	MaxPickleBytes      = 512 << 20
	MaxPickleDepth      = 32
	MaxPickleContainers = 8_000_000
	maxPickleValues     = 16 * MaxPickleContainers
	maxPickleEdits      = 5 * MaxPickleContainers
	maxPickleStack      = 1 << 20 // Python fills containers 1,000 items at a time
)

func isPickle(head []byte) bool {
	return len(head) == 2 && head[0] == opProto && head[1] >= 2 && head[1] <= 5
}

// unpickle decodes plain data. It also returns how many values the pickle spells out.
func unpickle(r io.Reader) (value, int, error) {
	data, err := io.ReadAll(io.LimitReader(r, MaxPickleBytes+1))
	if err != nil {
		return value{}, 0, err
	}
	if len(data) > MaxPickleBytes {
		return value{}, 0, table.Errorf(0, table.ErrLimit,
			"the snapshot is larger than %d MiB; record it with a lower max_entries", MaxPickleBytes>>20)
	}
	s := screen{data: data}
	if err := s.run(); err != nil {
		return value{}, 0, err
	}
	values := s.values
	root, err := ogorek.NewDecoder(bytes.NewReader(s.rewritten())).Decode()
	if err != nil {
		return value{}, 0, table.Errorf(0, table.ErrMalformed, "damaged pickle: %v", err)
	}
	return value{root}, values, nil
}

// rewritten returns the pickle with the screen's edits made.
func (s *screen) rewritten() []byte {
	out, from := make([]byte, 0, s.at), 0
	for _, e := range s.edits {
		out = append(out, s.data[from:e.at]...)
		from = int(e.at) + int(e.drop)
		if e.slot == noSlot {
			out = append(strconv.AppendInt(append(out, opInt), signed(s.data[e.at+2:from]), 10), '\n')
		} else if s.memo[e.slot].fetched {
			out = binary.LittleEndian.AppendUint32(append(out, opLongBinPut), uint32(e.slot))
		}
	}
	return append(out, s.data[from:s.at]...)
}

// signed decodes one to eight bytes of little-endian two's complement.
func signed(digits []byte) int64 {
	n := int64(int8(digits[len(digits)-1]))
	for i := len(digits) - 2; i >= 0; i-- {
		n = n<<8 | int64(digits[i])
	}
	return n
}

// value is a decoded Python object. Asking it for what it lacks gives the zero result.
type value struct{ object any }

func (v value) get(key string) value {
	dict, _ := v.object.(map[any]any)
	return value{dict[key]}
}

func (v value) list() []any {
	if tuple, ok := v.object.(ogorek.Tuple); ok {
		return tuple
	}
	list, _ := v.object.([]any)
	return list
}

func (v value) text() string {
	text, _ := v.object.(string)
	return text
}

// integer also takes unsigned 64-bit addresses and handles, as negative numbers.
func (v value) integer() (int64, bool) {
	switch n := v.object.(type) {
	case int64:
		return n, true
	case *big.Int:
		if n.IsUint64() {
			return int64(n.Uint64()), true
		}
		return n.Int64(), n.IsInt64()
	}
	return 0, false
}

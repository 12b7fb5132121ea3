package pickle

import (
	"bufio"
	"errors"
	"io"
	"slices"

	"github.com/tarn/tarn/internal/formats/chunks"
	"github.com/tarn/tarn/internal/formats/table"
)

// Limits on a pickle, each of which is checked as it is read. PyTorch spends 80 to 400 bytes, one or two containers
// and 17 values on an event.
const (
	MaxBytes      = 512 << 20
	MaxDepth      = 32
	MaxContainers = 8_000_000
	maxValues     = 16 * MaxContainers // in containers, not counting a list's that it shares with an equal one
	maxMemo       = 5 * MaxContainers
	maxStack      = 1 << 20 // Python fills containers 1,000 items at a time
)

// Begins reports whether head, the first two bytes of a file, are those of a pickle that Decode reads.
func Begins(head []byte) bool {
	return len(head) == 2 && head[0] == opProto && head[1] >= 2 && head[1] <= 5
}

// decoder is the machine that a pickle's opcodes drive.
type decoder struct {
	in    *bufio.Reader
	at    int // bytes read
	stack []ref
	marks []int // heights of the stack
	memo  chunks.List[ref]
	builder
}

// Decode reads one pickle, and also returns how many values it spells out. Every error is a *table.Error, if those of
// in are.
func Decode(in *bufio.Reader) (root Value, values int, err error) {
	d := decoder{in: in, builder: newBuilder()}
	for ; ; values++ {
		op, operand, err := d.next()
		if err != nil {
			return Value{}, 0, err
		}
		if op == opStop {
			break
		}
		if err := d.apply(op, operand); err != nil {
			return Value{}, 0, err
		}
	}
	if len(d.stack) != 1 || len(d.marks) != 0 {
		return Value{}, 0, d.damaged()
	}
	// Only at its end does gzip show whether its content was damaged.
	if _, err := in.Peek(1); err != nil && !errors.Is(err, io.EOF) {
		return Value{}, 0, err
	}
	return Value{d.objects, d.stack[0]}, values, nil
}

// next reads an opcode and its operand.
func (d *decoder) next() (op byte, operand uint64, err error) {
	op, err = d.in.ReadByte()
	if err != nil {
		return 0, 0, d.readError(err)
	}
	d.at++
	digits, err := d.take(uint64(operandBytes[op]))
	return op, littleEndian(digits), err
}

func littleEndian(digits []byte) (n uint64) {
	for _, digit := range slices.Backward(digits) {
		n = n<<8 | uint64(digit)
	}
	return n
}

// take reads n bytes, which are valid until the next read.
func (d *decoder) take(n uint64) (data []byte, err error) {
	if n <= uint64(d.in.Size()) {
		data, err = d.in.Peek(int(n))
		_, _ = d.in.Discard(len(data)) // they are in the buffer
	} else {
		// A damaged length must not be believed before the bytes have come.
		data, err = io.ReadAll(io.LimitReader(d.in, min(int64(n), MaxBytes)))
	}
	d.at += len(data)
	switch {
	case d.at > MaxBytes:
		return nil, table.Errorf(0, table.ErrLimit, "the pickle is larger than %d MiB", MaxBytes>>20)
	case uint64(len(data)) < n:
		return nil, d.readError(err)
	}
	return data, nil
}

func (d *decoder) apply(op byte, operand uint64) error {
	switch op {
	case opProto, opFrame:
		return nil
	case opNone:
		return d.push(newRef(none, 0))
	case opNewTrue, opNewFalse, opBinFloat:
		return d.push(newRef(opaque, 0))
	case opBinInt1, opBinInt2, opBinInt:
		return d.push(d.integer(int64(int32(operand))))
	case opLong1, opBinUnicode, opShortBinUnicode, opBinBytes, opShortBinBytes:
		return d.pushSized(op, operand)
	case opEmptyList:
		return d.push(d.container(list))
	case opEmptyDict:
		return d.push(d.container(dict))
	case opEmptyTuple:
		return d.push(d.container(tuple))
	case opMark:
		d.marks = append(d.marks, len(d.stack))
		if len(d.marks) > MaxDepth {
			return d.tooDeep()
		}
		return nil
	case opTuple, opTuple1, opTuple2, opTuple3:
		return d.gather(op, tuple)
	case opAppend, opAppends:
		return d.gather(op, list)
	case opSetItem, opSetItems:
		return d.gather(op, dict)
	case opMemoize:
		return d.put(uint64(d.memo.Len()))
	case opBinPut, opLongBinPut:
		return d.put(operand)
	case opBinGet, opLongBinGet:
		if operand >= uint64(d.memo.Len()) {
			return d.damaged()
		}
		return d.push(*d.memo.At(int(operand)))
	}
	return table.Errorf(0, table.ErrUnsupported,
		"pickle opcode 0x%02x at byte %d is not plain data; a memory snapshot holds no objects or code, and none is ever run", op, d.at-1)
}

// pushSized reads a value whose operand is its length.
func (d *decoder) pushSized(op byte, length uint64) error {
	data, err := d.take(length)
	switch {
	case err != nil:
		return err
	case op == opLong1:
		return d.push(d.long(data))
	case op == opBinUnicode || op == opShortBinUnicode:
		return d.push(d.text(data))
	}
	return d.push(newRef(opaque, 0))
}

// floor is the height below which the stack belongs to an enclosing mark.
func (d *decoder) floor() int {
	if len(d.marks) == 0 {
		return 0
	}
	return d.marks[len(d.marks)-1]
}

// gather moves items from the stack into a new tuple, or into the list or dict beneath them.
func (d *decoder) gather(op byte, into kind) error {
	first := len(d.stack) - int(itemsTaken[op])
	if itemsTaken[op] == 0 {
		if len(d.marks) == 0 {
			return d.damaged()
		}
		first, d.marks = d.floor(), d.marks[:len(d.marks)-1]
	}
	if first < d.floor() {
		return d.damaged()
	}
	items := d.stack[first:]
	var target ref
	switch {
	case into == tuple:
		target = d.container(tuple)
	case first == d.floor() || d.stack[first-1].kind() != into || into == dict && !validPairs(items):
		return d.damaged()
	default:
		target = d.stack[first-1]
	}
	depth := d.extend(target, items)
	d.stack = d.stack[:first]
	switch {
	case depth > MaxDepth:
		return d.tooDeep()
	case d.stored > maxValues:
		return d.limit("more than %d values", maxValues)
	case into == tuple:
		return d.push(target)
	}
	return nil
}

func validPairs(items []ref) bool {
	for i := 0; i < len(items); i += 2 {
		if k := items[i].kind(); k == list || k == dict {
			return false
		}
	}
	return len(items)%2 == 0
}

// put memoises the top of the stack. Python numbers the slots in order.
func (d *decoder) put(slot uint64) error {
	switch {
	case slot != uint64(d.memo.Len()) || len(d.stack) == d.floor():
		return d.damaged()
	case slot == maxMemo:
		return d.limit("more than %d strings and containers", maxMemo)
	}
	d.memo.Add(d.stack[len(d.stack)-1])
	return nil
}

func (d *decoder) push(r ref) error {
	switch {
	case len(d.stack) == maxStack:
		return d.limit("more than %d values on its stack", maxStack)
	case d.objects.containers.Len() > MaxContainers:
		return d.limit("more than %d lists, tuples and dicts", MaxContainers)
	}
	d.stack = append(d.stack, r)
	return nil
}

func (d *decoder) tooDeep() error { return d.limit("more than %d levels of nesting", MaxDepth) }

func (d *decoder) limit(what string, bound int) error {
	return table.Errorf(0, table.ErrLimit, "at byte %d the pickle has "+what, d.at, bound)
}

func (d *decoder) damaged() error {
	return table.Errorf(0, table.ErrMalformed, "the pickle is damaged before byte %d", d.at)
}

func (d *decoder) readError(err error) error {
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	return table.Errorf(0, table.ErrCutOff, "the pickle ends unfinished after %d bytes", d.at)
}

package trace

import (
	"github.com/tarn/tarn/internal/formats/table"
)

// The opcodes that build plain data in pickle protocols 2 to 5.
const (
	opMark            = '('
	opStop            = '.'
	opInt             = 'I' // only ever written by us
	opNone            = 'N'
	opBinInt          = 'J'
	opBinInt1         = 'K'
	opBinInt2         = 'M'
	opBinFloat        = 'G'
	opBinUnicode      = 'X'
	opBinBytes        = 'B'
	opShortBinBytes   = 'C'
	opEmptyList       = ']'
	opEmptyDict       = '}'
	opEmptyTuple      = ')'
	opTuple           = 't'
	opAppend          = 'a'
	opAppends         = 'e'
	opSetItem         = 's'
	opSetItems        = 'u'
	opBinGet          = 'h'
	opLongBinGet      = 'j'
	opBinPut          = 'q'
	opLongBinPut      = 'r'
	opProto           = 0x80
	opTuple1          = 0x85
	opTuple2          = 0x86
	opTuple3          = 0x87
	opNewTrue         = 0x88
	opNewFalse        = 0x89
	opLong1           = 0x8a
	opShortBinUnicode = 0x8c
	opMemoize         = 0x94
	opFrame           = 0x95
)

// operandBytes is the width of the number that follows an opcode.
var operandBytes = [256]uint8{
	opProto: 1, opFrame: 8, opBinInt: 4, opBinInt1: 1, opBinInt2: 2, opBinFloat: 8, opLong1: 1,
	opBinUnicode: 4, opShortBinUnicode: 1, opBinBytes: 4, opShortBinBytes: 1,
	opBinGet: 1, opLongBinGet: 4, opBinPut: 1, opLongBinPut: 4,
}

// screen walks a pickle before og-rek does, without building anything, for two reasons.
//
// og-rek has no limits, so the screen enforces ours and admits only the opcodes of plain data.
//
// og-rek also memoises a list as the slice that it is at that moment, which is empty, so every
// later reference to the list comes back empty. PyTorch shares one list of frames among all events
// with the same stack. The screen therefore has a list memoised again whenever it has grown.
type screen struct {
	data       []byte
	at         int
	stack      []item
	marks      []int // heights of the stack
	memo       []memoSlot
	edits      []edit
	values     int
	containers int
}

// item stands for an object on the stack.
type item struct {
	slot  int32 // in the memo, or noSlot
	depth uint8 // of nesting; 0 for a scalar
}

const noSlot = -1

type memoSlot struct {
	depth   uint8
	fetched bool
}

// edit replaces drop bytes with a store to the memo, or with nothing if the slot is never fetched.
// Few are, and og-rek's memo is costly. With noSlot, it respells a LONG1 as an INT: every address
// and time is one, and og-rek spends far longer on the big.Int than on the digits.
type edit struct {
	at, slot int32
	drop     uint8
}

func (s *screen) run() error {
	for {
		start := s.at
		if start == len(s.data) || len(s.data)-start <= int(operandBytes[s.data[start]]) {
			return s.cutOff()
		}
		op, operand := s.data[start], uint64(0)
		s.at += 1 + int(operandBytes[op])
		for i := s.at - 1; i > start; i-- {
			operand = operand<<8 | uint64(s.data[i])
		}
		if op == opStop {
			if len(s.stack) != 1 || len(s.marks) != 0 {
				return s.damaged()
			}
			return nil
		}
		if err := s.apply(op, operand); err != nil {
			return err
		}
	}
}

func (s *screen) apply(op byte, operand uint64) error {
	switch op {
	case opProto, opFrame:
		return nil
	case opNone, opNewTrue, opNewFalse, opBinInt, opBinInt1, opBinInt2, opBinFloat:
		return s.push(item{slot: noSlot})
	case opLong1, opBinUnicode, opShortBinUnicode, opBinBytes, opShortBinBytes:
		if operand > uint64(len(s.data)-s.at) {
			return s.cutOff()
		}
		// og-rek misreads the length of an integer of 128 bytes or more, and is slow long before.
		if op == opLong1 && operand > 16 {
			return s.limit("an integer of more than %d bytes", 16)
		}
		s.at += int(operand)
		if op == opLong1 && operand > 0 && operand <= 8 {
			if err := s.edit(edit{at: int32(s.at) - int32(operand) - 2, slot: noSlot, drop: uint8(operand) + 2}); err != nil {
				return err
			}
		}
		return s.push(item{slot: noSlot})
	case opEmptyList, opEmptyDict, opEmptyTuple:
		return s.pushContainer(0)
	case opMark:
		s.marks = append(s.marks, len(s.stack))
		if len(s.marks) > MaxPickleDepth {
			return s.tooDeep()
		}
		return nil
	case opTuple, opTuple1, opTuple2, opTuple3, opAppend, opAppends, opSetItem, opSetItems:
		return s.gather(op)
	case opMemoize:
		return s.put(uint64(len(s.memo)), 1)
	case opBinPut, opLongBinPut:
		return s.put(operand, 1+operandBytes[op])
	case opBinGet, opLongBinGet:
		if operand >= uint64(len(s.memo)) {
			return s.damaged()
		}
		s.memo[operand].fetched = true
		return s.push(item{int32(operand), s.memo[operand].depth})
	}
	return table.Errorf(0, table.ErrUnsupported,
		"pickle opcode 0x%02x at byte %d is not plain data; a memory snapshot holds no objects or code, and none is ever run", op, s.at-1)
}

// floor is the height below which the stack belongs to an enclosing mark.
func (s *screen) floor() int {
	if len(s.marks) == 0 {
		return 0
	}
	return s.marks[len(s.marks)-1]
}

// gather moves items from the stack into a new tuple or the container beneath them.
func (s *screen) gather(op byte) error {
	first := len(s.stack)
	switch op {
	case opAppend, opTuple1:
		first--
	case opSetItem, opTuple2:
		first -= 2
	case opTuple3:
		first -= 3
	default:
		if len(s.marks) == 0 {
			return s.damaged()
		}
		first, s.marks = s.floor(), s.marks[:len(s.marks)-1]
	}
	if first < s.floor() {
		return s.damaged()
	}
	var deepest uint8
	for _, member := range s.stack[first:] {
		deepest = max(deepest, member.depth)
	}
	if deepest == MaxPickleDepth {
		return s.tooDeep()
	}
	s.stack = s.stack[:first]
	if op == opTuple || op >= opTuple1 {
		return s.pushContainer(deepest)
	}
	if first == s.floor() {
		return s.damaged()
	}
	container := &s.stack[first-1]
	container.depth = max(container.depth, deepest+1)
	if container.slot == noSlot {
		return nil
	}
	s.memo[container.slot].depth = container.depth
	if op == opAppend || op == opAppends {
		return s.edit(edit{at: int32(s.at), slot: container.slot})
	}
	return nil
}

// put memoises the top of the stack. Python numbers the slots in order.
func (s *screen) put(slot uint64, width uint8) error {
	if slot != uint64(len(s.memo)) || len(s.stack) == s.floor() {
		return s.damaged()
	}
	top := &s.stack[len(s.stack)-1]
	top.slot = int32(slot)
	s.memo = append(s.memo, memoSlot{depth: top.depth})
	return s.edit(edit{at: int32(s.at) - int32(width), slot: top.slot, drop: width})
}

func (s *screen) edit(e edit) error {
	if len(s.edits) == maxPickleEdits {
		return s.limit("more than %d memoised objects and long integers", maxPickleEdits)
	}
	s.edits = append(s.edits, e)
	return nil
}

func (s *screen) pushContainer(deepest uint8) error {
	s.containers++
	if s.containers > MaxPickleContainers {
		return s.limit("more than %d lists, tuples and dicts", MaxPickleContainers)
	}
	return s.push(item{noSlot, deepest + 1})
}

func (s *screen) push(i item) error {
	s.values++
	if s.values > maxPickleValues {
		return s.limit("more than %d values", maxPickleValues)
	}
	if len(s.stack) == maxPickleStack {
		return s.limit("more than %d values on its stack", maxPickleStack)
	}
	s.stack = append(s.stack, i)
	return nil
}

func (s *screen) tooDeep() error { return s.limit("more than %d levels of nesting", MaxPickleDepth) }

func (s *screen) limit(what string, bound int) error {
	return table.Errorf(0, table.ErrLimit, "at byte %d the pickle has "+what, s.at, bound)
}

func (s *screen) damaged() error {
	return table.Errorf(0, table.ErrMalformed, "the pickle is damaged before byte %d", s.at)
}

func (s *screen) cutOff() error {
	return table.Errorf(0, table.ErrCutOff, "the pickle ends unfinished after %d bytes", len(s.data))
}

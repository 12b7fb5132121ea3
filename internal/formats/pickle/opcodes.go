package pickle

// The opcodes that build plain data in pickle protocols 2 to 5.
const (
	opMark            = '('
	opStop            = '.'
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

// itemsTaken is how many items an opcode takes from the stack into a container. The others take all above a mark.
var itemsTaken = [256]uint8{opAppend: 1, opSetItem: 2, opTuple1: 1, opTuple2: 2, opTuple3: 3}

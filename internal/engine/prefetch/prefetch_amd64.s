#include "textflag.h"

// func forWriting(at unsafe.Pointer, size uintptr)
TEXT ·forWriting(SB), NOSPLIT, $0-16
	MOVQ at+0(FP), AX
	MOVQ size+8(FP), CX
	ADDQ AX, CX
	ANDQ $-64, AX

line:
	// This is PREFETCHW (AX), which Go's assembler lacks.
	BYTE $0x0f; BYTE $0x0d; BYTE $0x08
	ADDQ $64, AX
	CMPQ AX, CX
	JB   line
	RET

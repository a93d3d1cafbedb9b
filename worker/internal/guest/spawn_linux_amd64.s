#include "textflag.h"

// func cloneAndCall(flags uintptr, calls *call) int
// The child shares the parent's stack and so never touches it.
TEXT ·cloneAndCall(SB),NOSPLIT|NOFRAME,$0-24
	MOVQ	flags+0(FP), DI
	MOVQ	calls+8(FP), BX
	XORL	SI, SI
	XORL	DX, DX
	XORL	R10, R10
	XORL	R8, R8
	MOVL	$56, R12 // clone
	MOVQ	R12, AX  // not a constant, or gVisor would patch the call to use the stack
	SYSCALL
	TESTQ	AX, AX
	JEQ	next
	MOVQ	AX, ret+16(FP)
	RET
next:
	MOVQ	0(BX), AX
	MOVQ	8(BX), DI
	MOVQ	16(BX), SI
	MOVQ	24(BX), DX
	MOVQ	32(BX), R10
	MOVQ	40(BX), R8
	MOVQ	48(BX), R9
	SYSCALL
	MOVQ	AX, 56(BX)
	ADDQ	$64, BX
	TESTQ	AX, AX
	JGE	next
failed:
	MOVL	$127, DI
	MOVL	$231, R12 // exit_group
	MOVQ	R12, AX
	SYSCALL
	JMP	failed

#include "textflag.h"

// checkedWrite is write(2) in C's calling convention. If a disk fails it, the process ends with status 74.
TEXT checkedWrite<>(SB), NOSPLIT|NOFRAME, $0
	CMPL DI, $2 // the log may fail
	JLE  libc
	MOVQ $1, AX // write
	SYSCALL
	TESTQ AX, AX
	JMI  failed
	RET

failed:
	CMPQ AX, $-5   // EIO
	JEQ  exit
	CMPQ AX, $-27  // EFBIG
	JEQ  exit
	CMPQ AX, $-28  // ENOSPC
	JEQ  exit
	CMPQ AX, $-30  // EROFS
	JEQ  exit
	CMPQ AX, $-122 // EDQUOT
	JEQ  exit

libc: // nothing was written, so it can be tried again, which sets errno
	MOVQ ·libcWrite(SB), AX
	JMP  AX

exit:
	MOVQ $74, DI
	MOVQ $231, AX // exit_group
	SYSCALL
	RET

GLOBL ·checkedWriteAddress(SB), RODATA, $8
DATA ·checkedWriteAddress(SB)/8, $checkedWrite<>(SB)

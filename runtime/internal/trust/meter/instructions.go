package meter

import (
	"slices"
)

const (
	opUnreachable       = 0x00
	opNop               = 0x01
	opBlock             = 0x02
	opLoop              = 0x03
	opIf                = 0x04
	opElse              = 0x05
	opEnd               = 0x0b
	opBr                = 0x0c
	opBrIf              = 0x0d
	opBrTable           = 0x0e
	opReturn            = 0x0f
	opCall              = 0x10
	opCallIndirect      = 0x11
	opDrop              = 0x1a
	opSelect            = 0x1b
	opSelectTyped       = 0x1c
	opLocalGet          = 0x20
	opLocalSet          = 0x21
	opLocalTee          = 0x22
	opGlobalGet         = 0x23
	opGlobalSet         = 0x24
	opTableGet          = 0x25
	opTableSet          = 0x26
	opFirstAccess       = 0x28 // i32.load
	opLastAccess        = 0x3e // i64.store32
	opMemorySize        = 0x3f
	opMemoryGrow        = 0x40
	opI32Const          = 0x41
	opI64Const          = 0x42
	opF32Const          = 0x43
	opF64Const          = 0x44
	opFirstNumeric      = 0x45 // i32.eqz
	opI32Equal          = 0x46
	opI32GreaterOrEqual = 0x4e // signed
	opI32Sub            = 0x6b
	opI32ShiftRight     = 0x76
	opLastNumeric       = 0xc4 // i64.extend32_s
	opRefNull           = 0xd0
	opRefIsNull         = 0xd1
	opRefFunc           = 0xd2
	opMisc              = 0xfc
	opVector            = 0xfd
)

// Instructions after opMisc. The first eight are conversions.
const (
	miscMemoryInit = 8 + iota
	miscDataDrop
	miscMemoryCopy
	miscMemoryFill
	miscTableInit
	miscElemDrop
	miscTableCopy
	miscTableGrow
	miscTableSize
	miscTableFill
)

// Instructions after opVector that have immediates.
const (
	vectorStore           = 0x0b // all before it are loads
	vectorConst           = 0x0c
	vectorShuffle         = 0x0d
	vectorFirstLane       = 0x15
	vectorLastLane        = 0x22
	vectorFirstLaneAccess = 0x54
	vectorLastLaneAccess  = 0x5b
	vectorLoad32Zero      = 0x5c
	vectorLoad64Zero      = 0x5d
)

var unassignedVectors = []uint32{
	0x9a, 0xa2, 0xa5, 0xa6, 0xaf, 0xb0, 0xb2, 0xb3, 0xb4, 0xbb,
	0xc2, 0xc5, 0xc6, 0xcf, 0xd0, 0xd2, 0xd3, 0xd4, 0xe2, 0xee,
}

func weight(op byte) int {
	switch op {
	case opNop, opBlock, opLoop, opElse, opEnd:
		return 0
	case opCall, opCallIndirect, opMemoryGrow:
		return callWeight
	default:
		return 1
	}
}

// instruction rewrites the next instruction.
func (b *bodyRewriter) instruction() {
	r := b.r
	op := r.byte()
	b.charge(weight(op))
	switch op {
	case opBlock, opLoop, opIf:
		b.openBlock(op)
	case opElse:
		b.elseBranch()
	case opEnd:
		b.endBlock()
	case opRefFunc:
		b.emit(opGlobalGet, b.referenceGlobal(b.function(r)))
	case opCallIndirect:
		b.callIndirect(r.index("type", len(b.types)), r.u32())
	case opMisc:
		b.misc(r.u32())
	case opVector:
		b.vector(r.u32())
	default:
		b.out = append(b.out, op)
		b.immediates(op)
	}
	if op == opUnreachable || op == opBr || op == opBrTable || op == opReturn {
		b.unchecked = 0 // the code that follows is unreachable
	}
}

func (b *bodyRewriter) immediates(op byte) {
	r := b.r
	switch op {
	case opUnreachable, opNop, opReturn, opDrop, opSelect, opRefIsNull:
	case opBr, opBrIf:
		b.label()
	case opBrTable:
		count := b.copyU32()
		for i := uint64(0); i <= uint64(count) && r.err == nil; i++ {
			b.label()
		}
	case opCall:
		b.out = appendU32(b.out, b.function(r))
	case opSelectTyped:
		if b.copyU32() != 1 {
			r.fail("a select must have one type")
		}
		b.out = append(b.out, r.valueType())
	case opLocalGet, opLocalSet, opLocalTee, opTableGet, opTableSet:
		b.copyU32()
		b.HiddenState = b.HiddenState || op == opTableSet
		b.table.needed = b.table.needed || op >= opTableGet
	case opGlobalGet, opGlobalSet:
		b.out = appendU32(b.out, r.index("global", int(b.globals)))
	case opMemorySize, opMemoryGrow:
		b.memoryIndex()
	case opI32Const:
		value := *r
		b.out = append(b.out, r.number(op)...)
		b.rewriteJump(value.i32())
	case opI64Const, opF32Const, opF64Const:
		b.out = append(b.out, r.number(op)...)
	case opRefNull:
		b.out = append(b.out, r.referenceType())
	default:
		if op >= opFirstAccess && op <= opLastAccess {
			b.memoryAccess()
		} else if op < opFirstNumeric || op > opLastNumeric {
			r.fail("instruction 0x%02x %s", op, unsupported)
		}
	}
}

func (b *bodyRewriter) misc(op uint32) {
	switch op {
	case miscMemoryInit, miscMemoryCopy, miscMemoryFill:
		b.chargeLength(memoryShift)
	case miscTableInit, miscTableCopy, miscTableGrow, miscTableFill:
		b.chargeLength(tableShift)
		b.HiddenState = true
	case miscDataDrop, miscElemDrop:
		b.HiddenState = true
	}
	b.table.needed = b.table.needed || op >= miscTableInit
	b.emit(opMisc, op)
	switch op {
	case miscMemoryInit:
		b.copyU32()
		b.memoryIndex()
	case miscMemoryCopy:
		b.memoryIndex()
		b.memoryIndex()
	case miscMemoryFill:
		b.memoryIndex()
	case miscTableInit, miscTableCopy:
		b.copyU32()
		b.copyU32()
	case miscDataDrop, miscElemDrop, miscTableGrow, miscTableSize, miscTableFill:
		b.copyU32()
	}
	if op > miscTableFill {
		b.r.fail("instruction 0xfc %d %s", op, unsupported)
	}
}

func (b *bodyRewriter) vector(op uint32) {
	b.emit(opVector, op)
	switch {
	case op <= vectorStore || op == vectorLoad32Zero || op == vectorLoad64Zero:
		b.memoryAccess()
	case op == vectorConst || op == vectorShuffle:
		b.out = append(b.out, b.r.bytes(16)...)
	case op >= vectorFirstLane && op <= vectorLastLane:
		b.out = append(b.out, b.r.byte())
	case op >= vectorFirstLaneAccess && op <= vectorLastLaneAccess:
		b.memoryAccess()
		b.out = append(b.out, b.r.byte())
	case op > 0xff || slices.Contains(unassignedVectors, op):
		b.r.fail("instruction 0xfd %d %s", op, unsupported)
	}
}

func (b *bodyRewriter) copyU32() uint32 {
	value := b.r.u32()
	b.out = appendU32(b.out, value)
	return value
}

func (b *bodyRewriter) memoryIndex() {
	b.out = appendU32(b.out, b.r.index("memory", 1))
}

// memoryAccess copies an alignment and an offset. It refuses a large alignment, which in later
// versions of the format means that a third immediate follows.
func (b *bodyRewriter) memoryAccess() {
	if alignment := b.copyU32(); alignment > 4 {
		b.r.fail("alignment %d %s", alignment, unsupported)
	}
	b.copyU32()
}

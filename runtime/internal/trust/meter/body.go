package meter

// A fuel check subtracts one from the fuel. There is one at every loop header, and wherever a path
// would otherwise run more than maxUnchecked instructions since its last check.
//
// A function may run only entryAllowance instructions before its first check, and its caller pays
// for those as part of callWeight. A call weighs more than that allowance, so a function always
// passes a check before it makes a call. Short functions that call nothing need no check. A loop at
// the start of a function, as in most that Go compiles, serves as its entry check too.
const (
	checksPerYield = 10_000
	maxUnchecked   = 512
	entryAllowance = 48
	callWeight     = entryAllowance + 1

	// A bulk instruction uses one more unit of fuel for each KiB, or for each 128 table entries.
	memoryShift = 10
	tableShift  = 7

	maxNesting = 100_000
)

// block is an open block, loop or if.
type block struct {
	op byte
	// entry is the number of unchecked instructions on entering the block, and exit the highest
	// number on any branch to its end.
	entry, exit int
	// start is the offset of the block's code in the original function.
	start      int
	dispatcher *dispatcher
}

// bodyRewriter rewrites function bodies, one after another.
type bodyRewriter struct {
	*rewriter
	checkCode []byte

	r      *reader
	out    []byte
	blocks []block
	// unchecked is the most instructions that any path to this point has run since a fuel check.
	unchecked int
	// hasDispatcher is set once a dispatcher has been found in this function.
	hasDispatcher bool
}

func (w *rewriter) codeSection(r *reader) []byte {
	b := &bodyRewriter{rewriter: w, checkCode: w.fuelCheck()}
	out := make([]byte, 0, len(r.data)*5/4)
	index := len(w.Imports)
	count := r.each("functions", maxFunctions, func() {
		b.rewrite(r.sized(), maxRewritten-len(out))
		if b.r.err != nil {
			r.fail("function %d: %w", index, b.r.err)
		}
		out = appendSized(out, b.out)
		index++
	})
	for _, typ := range w.table.types {
		out = appendSized(out, w.selector(typ))
	}
	return vector(count+uint32(len(w.table.types)), out)
}

// fuelCheck returns the code for: if --fuel < 0 { yield(); fuel = checksPerYield }. The call is in
// an else branch, which wazero lays out away from the hot path.
func (w *rewriter) fuelCheck() []byte {
	get := appendU32([]byte{opGlobalGet}, w.fuelGlobal())
	set := appendU32([]byte{opGlobalSet}, w.fuelGlobal())
	var code []byte
	code = append(append(code, get...), opI32Const, 1, opI32Sub)
	code = append(code, set...)
	code = append(append(code, get...), opI32Const, 0, opI32GreaterOrEqual, opIf, typeEmpty, opElse)
	code = appendU32(append(code, opCall), w.yieldFunction())
	code = appendPositive(append(code, opI32Const), checksPerYield)
	return append(append(code, set...), opEnd)
}

func (b *bodyRewriter) rewrite(code []byte, room int) {
	b.r = &reader{data: code}
	b.out = b.out[:0]
	b.blocks = append(b.blocks[:0], block{op: opBlock})
	b.unchecked, b.hasDispatcher = maxUnchecked-entryAllowance, false

	b.declareLocals()
	for len(b.blocks) > 0 && b.r.err == nil {
		b.instruction()
		if len(b.out) > room {
			b.r.fail("with metering, the code is over the limit of %d MiB", maxRewritten>>20)
		}
	}
	if b.r.more() {
		b.r.fail("instructions follow its end")
	}
}

func (b *bodyRewriter) declareLocals() {
	var total uint64
	b.r.each("groups of locals", maxLocals, func() {
		total += uint64(b.r.u32())
		b.r.valueType()
	})
	if total > maxLocals {
		b.r.fail("%d locals are over the limit of %d", total, maxLocals)
	}
	if b.locals += total; b.locals > maxTotalLocals {
		b.r.fail("the locals of all functions are over the limit of %d", maxTotalLocals)
	}
	b.out = append(b.out, b.r.since(0)...)
}

// charge counts the next instruction, and emits a fuel check before it if one is due.
func (b *bodyRewriter) charge(weight int) {
	if b.unchecked+weight > maxUnchecked {
		b.emitCheck()
	}
	b.unchecked += weight
}

func (b *bodyRewriter) emitCheck() {
	b.out = append(b.out, b.checkCode...)
	b.unchecked = 0
}

// chargeLength emits code that uses fuel for a bulk instruction's length, which is on top of the stack.
func (b *bodyRewriter) chargeLength(shift byte) {
	b.emit(opGlobalSet, b.lengthGlobal())
	b.emit(opGlobalGet, b.fuelGlobal())
	b.emit(opGlobalGet, b.lengthGlobal())
	b.out = append(b.out, opI32Const, shift, opI32ShiftRight, opI32Sub)
	b.emit(opGlobalSet, b.fuelGlobal())
	b.emitCheck()
	b.emit(opGlobalGet, b.lengthGlobal())
}

func (b *bodyRewriter) emit(op byte, immediate uint32) {
	b.out = appendU32(append(b.out, op), immediate)
}

func (b *bodyRewriter) openBlock(op byte) {
	if len(b.blocks) > maxNesting {
		b.r.fail("blocks are nested over the limit of %d", maxNesting)
	}
	b.out = append(b.out, op)
	b.blockType()
	opened := block{op: op, entry: b.unchecked, start: b.r.pos}
	if op == opLoop {
		b.emitCheck()
		// Only a loop without parameters can be a dispatcher: parameters would change the values on
		// the stack at its br_table's targets.
		if b.r.err == nil && b.r.data[b.r.pos-2] == opLoop && b.r.data[b.r.pos-1] == typeEmpty {
			opened.dispatcher = b.detectDispatcher()
		}
	}
	b.blocks = append(b.blocks, opened)
}

func (b *bodyRewriter) blockType() {
	start := b.r.pos
	value := b.r.leb(5)
	encoded := b.r.since(start)
	switch {
	case b.r.err != nil:
	case len(encoded) == 1 && (value == typeEmpty || valueTypes[encoded[0]] != ""):
		b.out = append(b.out, encoded[0])
	case encoded[len(encoded)-1]&0x40 != 0: // negative, so not an index
		b.r.fail("block type 0x%02x %s", encoded[0], unsupported)
	case value >= uint64(len(b.types)):
		b.r.fail("type %d does not exist", value)
	default:
		b.out = appendPositive(b.out, uint32(value))
	}
}

func (b *bodyRewriter) elseBranch() {
	top := &b.blocks[len(b.blocks)-1]
	if top.op != opIf {
		b.r.fail("an else has no if")
	}
	top.op, top.exit = opElse, max(top.exit, b.unchecked)
	b.unchecked = top.entry
	b.out = append(b.out, opElse)
}

func (b *bodyRewriter) endBlock() {
	top := b.blocks[len(b.blocks)-1]
	b.blocks = b.blocks[:len(b.blocks)-1]
	if top.op != opLoop { // a branch to a loop goes to its header
		b.unchecked = max(b.unchecked, top.exit)
	}
	if top.op == opIf {
		b.unchecked = max(b.unchecked, top.entry)
	}
	if top.dispatcher != nil && b.r.err == nil {
		b.insertLikely(top.dispatcher)
	}
	b.out = append(b.out, opEnd)
}

func (b *bodyRewriter) label() {
	b.branchTo(b.r.index("label", len(b.blocks)))
}

// branchTo writes a branch's target, and records the unchecked instructions that reach it.
func (b *bodyRewriter) branchTo(depth uint32) {
	target := &b.blocks[len(b.blocks)-1-int(depth)]
	target.exit = max(target.exit, b.unchecked)
	b.out = appendU32(b.out, depth)
}

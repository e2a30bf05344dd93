package meter

// A check takes one from the count. One stands at every loop header, and
// wherever some path would otherwise run more than maxStretch instructions
// since its last check.
//
// A function starts with only entryAllowance of its stretch left, which its
// caller pays for as part of callWeight. A call weighs more than that
// allowance, so a function always passes a check before its first call. Short
// functions that call nothing need none, and a loop that opens a function, as
// in most that Go compiles, serves as its entry check too.
const (
	checksPerYield = 10_000
	maxStretch     = 512
	entryAllowance = 48
	callWeight     = entryAllowance + 1

	// A bulk instruction takes one more for each KiB, or each 128 table entries.
	memoryShift = 10
	tableShift  = 7

	maxNesting = 100_000
)

// block is an open block, loop or if.
type block struct {
	op byte
	// entry is the stretch on the way in, and exit the longest of any branch to the end.
	entry, exit int
	// start is where its code begins, as uploaded.
	start      int
	dispatcher *dispatcher
}

// body rewrites function bodies, one after another.
type body struct {
	*rewriter
	checkCode []byte

	r      *reader
	out    []byte
	blocks []block
	// stretch is the most instructions that any path to here has run since a check.
	stretch int
	// dispatched says that this function has had a dispatcher.
	dispatched bool
}

func (w *rewriter) codeSection(r *reader) []byte {
	b := &body{rewriter: w, checkCode: w.check()}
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

// check returns the code of: if --count < 0 { yield(); count = checksPerYield }.
// The call stands in an else, which wazero lays out away from the usual path.
func (w *rewriter) check() []byte {
	get := appendU32([]byte{opGlobalGet}, w.countGlobal())
	set := appendU32([]byte{opGlobalSet}, w.countGlobal())
	var code []byte
	code = append(append(code, get...), opI32Const, 1, opI32Sub)
	code = append(code, set...)
	code = append(append(code, get...), opI32Const, 0, opI32AtLeast, opIf, typeEmpty, opElse)
	code = appendU32(append(code, opCall), w.yieldFunction())
	code = appendPositive(append(code, opI32Const), checksPerYield)
	return append(append(code, set...), opEnd)
}

func (b *body) rewrite(code []byte, room int) {
	b.r = &reader{data: code}
	b.out = b.out[:0]
	b.blocks = append(b.blocks[:0], block{op: opBlock})
	b.stretch, b.dispatched = maxStretch-entryAllowance, false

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

func (b *body) declareLocals() {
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

// spend accounts for the next instruction, and puts a check before it if one is due.
func (b *body) spend(weight int) {
	if b.stretch+weight > maxStretch {
		b.emitCheck()
	}
	b.stretch += weight
}

func (b *body) emitCheck() {
	b.out = append(b.out, b.checkCode...)
	b.stretch = 0
}

// chargeLength precedes a bulk instruction, whose length is on top of the stack.
func (b *body) chargeLength(shift byte) {
	b.emit(opGlobalSet, b.lengthGlobal())
	b.emit(opGlobalGet, b.countGlobal())
	b.emit(opGlobalGet, b.lengthGlobal())
	b.out = append(b.out, opI32Const, shift, opI32ShiftRight, opI32Sub)
	b.emit(opGlobalSet, b.countGlobal())
	b.emitCheck()
	b.emit(opGlobalGet, b.lengthGlobal())
}

func (b *body) emit(op byte, immediate uint32) {
	b.out = appendU32(append(b.out, op), immediate)
}

func (b *body) open(op byte) {
	if len(b.blocks) > maxNesting {
		b.r.fail("blocks are nested over the limit of %d", maxNesting)
	}
	b.out = append(b.out, op)
	b.blockType()
	opened := block{op: op, entry: b.stretch, start: b.r.pos}
	if op == opLoop {
		b.emitCheck()
		// A loop with parameters would leave other values for its br_table's targets.
		if b.r.err == nil && b.r.data[b.r.pos-2] == opLoop && b.r.data[b.r.pos-1] == typeEmpty {
			opened.dispatcher = b.dispatchOn()
		}
	}
	b.blocks = append(b.blocks, opened)
}

func (b *body) blockType() {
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

func (b *body) otherwise() {
	top := &b.blocks[len(b.blocks)-1]
	if top.op != opIf {
		b.r.fail("an else has no if")
	}
	top.op, top.exit = opElse, max(top.exit, b.stretch)
	b.stretch = top.entry
	b.out = append(b.out, opElse)
}

func (b *body) end() {
	top := b.blocks[len(b.blocks)-1]
	b.blocks = b.blocks[:len(b.blocks)-1]
	if top.op != opLoop { // a branch to a loop goes to its header
		b.stretch = max(b.stretch, top.exit)
	}
	if top.op == opIf {
		b.stretch = max(b.stretch, top.entry)
	}
	if top.dispatcher != nil && b.r.err == nil {
		b.insertLikely(top.dispatcher)
	}
	b.out = append(b.out, opEnd)
}

func (b *body) label() {
	b.branchTo(b.r.index("label", len(b.blocks)))
}

// branchTo writes a branch's target, and notes the stretch that arrives there.
func (b *body) branchTo(depth uint32) {
	target := &b.blocks[len(b.blocks)-1-int(depth)]
	target.exit = max(target.exit, b.stretch)
	b.out = appendU32(b.out, depth)
}

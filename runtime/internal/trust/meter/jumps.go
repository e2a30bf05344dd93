package meter

import "slices"

// WebAssembly has no goto, so Go, like other compilers, wraps a function in
//
//	loop  block … block  local.get $next  br_table …  end … end  end
//
// and jumps by setting $next to a constant and branching to the loop. Each such
// jump would pass the loop's check. When the br_table would only leave a block
// that is still open, the jump goes there directly instead: it runs forward, so
// it needs no check, and the compiler sees which paths there really are.
//
// What still reaches the br_table is nearly always 0, on entry, or the constant
// of a jump back. Comparing with those first saves an indirect branch.

const (
	maxLikely = 8
	// likelyWeight is the instructions that the comparisons can take.
	likelyWeight = 4 * maxLikely
)

// dispatcher is a loop of the form described above.
type dispatcher struct {
	local uint32
	// depths is the br_table's labels, the default last.
	depths []uint32
	// blocks is the number of blocks that follow the loop's header, and end is the offset after the br_table.
	blocks, end int
	// likely holds the values to compare with first. The comparisons are inserted at headerEnd in the output.
	likely    []int32
	headerEnd int
}

func (d *dispatcher) depth(value int32) uint32 {
	return d.depths[min(uint32(value), uint32(len(d.depths)-1))]
}

// findDispatcher looks ahead from a loop's header. It returns nil if the loop is not a dispatcher.
func findDispatcher(r reader) *dispatcher {
	d := &dispatcher{likely: []int32{0}}
	op := r.byte()
	for ; op == opBlock && r.byte() == typeEmpty; op = r.byte() {
		d.blocks++
	}
	if op != opLocalGet {
		return nil
	}
	if d.local = r.u32(); r.byte() != opBrTable {
		return nil
	}
	for count := uint64(r.u32()) + 1; count > 0 && r.err == nil; count-- {
		d.depths = append(d.depths, r.u32())
	}
	if r.err != nil {
		return nil
	}
	d.end = r.pos
	return d
}

// rewriteJump is called after an i32.const. If the constant starts a forward jump through a
// dispatcher, it rewrites the jump as a direct branch.
func (b *bodyRewriter) rewriteJump(value int32) {
	ahead := *b.r
	if ahead.byte() != opLocalSet {
		return
	}
	local := ahead.u32()
	if ahead.byte() != opBr {
		return
	}
	depth := ahead.u32()
	if ahead.err != nil || uint64(depth) >= uint64(len(b.blocks)) {
		return
	}
	loop := len(b.blocks) - 1 - int(depth)
	d := b.blocks[loop].dispatcher
	if d == nil || d.local != local {
		return
	}
	// Blocks are numbered from the loop inwards, starting at 1. The target may have ended already,
	// and a later block may be open at its depth.
	target := int64(d.blocks) - int64(d.depth(value))
	if target < 1 || target > int64(depth) || b.blocks[loop+int(target)].start >= d.end {
		if value > 0 && len(d.likely) < maxLikely && !slices.Contains(d.likely, value) {
			d.likely = append(d.likely, value)
		}
		return
	}
	*b.r = ahead
	b.charge(weight(opLocalSet) + weight(opBr))
	b.emit(opLocalSet, local)
	b.out = append(b.out, opBr)
	b.branchTo(depth - uint32(target))
	b.unchecked = 0
}

// detectDispatcher is called after the header of a loop without parameters. Only a function's first
// dispatcher is optimized, which keeps the rewriter's time linear.
func (b *bodyRewriter) detectDispatcher() *dispatcher {
	if b.hasDispatcher {
		return nil
	}
	d := findDispatcher(*b.r)
	if d != nil {
		b.hasDispatcher = true
		b.unchecked += likelyWeight
		d.headerEnd = len(b.out) + 2*d.blocks
	}
	return d
}

// insertLikely is called at the end of a dispatcher's loop, when all of its jumps are known.
func (b *bodyRewriter) insertLikely(d *dispatcher) {
	var code []byte
	for _, value := range d.likely {
		code = appendU32(append(code, opLocalGet), d.local)
		code = appendPositive(append(code, opI32Const), uint32(value))
		code = appendU32(append(code, opI32Equal, opBrIf), d.depth(value))
	}
	b.out = slices.Insert(b.out, d.headerEnd, code...)
}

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

// dispatcher is such a loop.
type dispatcher struct {
	local uint32
	// depths is the br_table's labels, the default last.
	depths []uint32
	// blocks is how many follow the loop's header, and end is where the br_table ends.
	blocks, end int
	// likely holds the values to compare with, at the offset headerEnd of the output.
	likely    []int32
	headerEnd int
}

func (d *dispatcher) depth(value int32) uint32 {
	return d.depths[min(uint32(value), uint32(len(d.depths)-1))]
}

// findDispatcher looks at the code after a loop's header, through a reader of its own.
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

// jump follows an i32.const. If a forward jump starts there, it rewrites the rest of it.
func (b *body) jump(value int32) {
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
	// Counted from the loop inwards, the first block is 1. A later block may have taken its place.
	target := int64(d.blocks) - int64(d.depth(value))
	if target < 1 || target > int64(depth) || b.blocks[loop+int(target)].start >= d.end {
		if value > 0 && len(d.likely) < maxLikely && !slices.Contains(d.likely, value) {
			d.likely = append(d.likely, value)
		}
		return
	}
	*b.r = ahead
	b.spend(weight(opLocalSet) + weight(opBr))
	b.emit(opLocalSet, local)
	b.out = append(b.out, opBr)
	b.branchTo(depth - uint32(target))
	b.stretch = 0
}

// dispatchOn follows the header of a loop without parameters. Only a function's
// first dispatcher counts, which keeps the rewriter's time in proportion.
func (b *body) dispatchOn() *dispatcher {
	if b.dispatched {
		return nil
	}
	d := findDispatcher(*b.r)
	if d != nil {
		b.dispatched = true
		b.stretch += likelyWeight
		d.headerEnd = len(b.out) + 2*d.blocks
	}
	return d
}

// insertLikely follows the end of a dispatcher's loop, when all its jumps are known.
func (b *body) insertLikely(d *dispatcher) {
	var code []byte
	for _, value := range d.likely {
		code = appendU32(append(code, opLocalGet), d.local)
		code = appendPositive(append(code, opI32Const), uint32(value))
		code = appendU32(append(code, opI32Equal, opBrIf), d.depth(value))
	}
	b.out = slices.Insert(b.out, d.headerEnd, code...)
}

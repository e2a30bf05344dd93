package sandbox

import (
	"crypto/rand"
	"encoding/binary"
	mathrand "math/rand/v2"
)

// Copies of a snapshot must not share random numbers. Go's runtime draws one
// seed as it starts, and keeps two ChaCha8 generators, which feed math/rand
// among others. Each is a block of output, the seed that made it, and three
// counters. Any other guest that draws randomness as it starts gets no snapshot.
const (
	goSeedSize   = 32
	goGenerators = 2

	blockWords    = 32
	seedAt        = blockWords * 8
	countersAt    = seedAt + goSeedSize
	generatorSize = countersAt + 3*4
)

// findGenerators reports whether the generators it returns account for all that was drawn.
func findGenerators(memory []byte, drawn int) (addresses []int, renewable bool) {
	if drawn != goSeedSize {
		return nil, drawn == 0
	}
	for at := 0; at+generatorSize <= len(memory) && len(addresses) <= goGenerators; at += 8 {
		if isGenerator(memory[at:]) {
			addresses = append(addresses, at)
		}
	}
	return addresses, len(addresses) == goGenerators
}

// isGenerator computes the block from the seed, so nothing else can pass for one.
func isGenerator(state []byte) bool {
	// The counter rises by 4 for each block, and the last of 4 blocks keeps 4 words back.
	const step, lastCounter, shortBlock = 4, 12, blockWords - 4
	words, counter := binary.LittleEndian.Uint32(state[countersAt+4:]), binary.LittleEndian.Uint32(state[countersAt+8:])
	if words != blockWords && words != shortBlock || counter > lastCounter {
		return false
	}
	generator := mathrand.NewChaCha8([goSeedSize]byte(state[seedAt:]))
	for range counter / step * blockWords {
		generator.Uint64()
	}
	for word := range shortBlock {
		if generator.Uint64() != binary.LittleEndian.Uint64(state[word*8:]) {
			return false
		}
	}
	return true
}

// reseed replaces the seed, and the output that is waiting to be used.
func reseed(state []byte) {
	rand.Read(state[:countersAt])
}

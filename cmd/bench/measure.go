package main

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
)

// sample holds one figure for each round.
type sample []float64

func (s sample) quantile(q float64) float64 {
	return slices.Sorted(slices.Values(s))[int(q*float64(len(s)))]
}

func (s sample) median() float64 { return s.quantile(0.5) }

// interleave runs each side once to warm up, and then once in each round. Each round starts with a different side.
func interleave(rounds int, sides ...func() float64) []sample {
	samples := make([]sample, len(sides))
	for round := range rounds + 1 {
		for turn := range sides {
			check(ctx.Err())
			side := (round + turn) % len(sides)
			if figure := sides[side](); round > 0 {
				samples[side] = append(samples[side], figure)
			}
		}
	}
	return samples
}

// timed returns a side that repeats step for the period, and gives its mean time in µs.
func timed(period time.Duration, step func()) func() float64 {
	return func() float64 {
		began, steps := time.Now(), 0
		for ; time.Since(began) < period; steps++ {
			step()
		}
		return float64(time.Since(began).Microseconds()) / float64(steps)
	}
}

func pause(duration time.Duration) {
	select {
	case <-time.After(duration):
	case <-ctx.Done():
		panic(ctx.Err())
	}
}

func await(what string, condition func() bool) {
	for deadline := time.Now().Add(3 * time.Minute); !condition(); pause(100 * time.Millisecond) {
		expect(time.Now().Before(deadline), "gave up waiting until %s", what)
	}
}

// procField returns the value of a "name: value" line in a /proc file.
func procField(path, name string) string {
	for line := range strings.Lines(string(must(os.ReadFile(path)))) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == name {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

func procKiB(path, name string) float64 {
	return must(strconv.ParseFloat(strings.TrimSuffix(procField(path, name), " kB"), 64))
}

// privateKiB is this process's anonymous memory and page tables.
func privateKiB() float64 {
	return procKiB("/proc/self/status", "RssAnon") + procKiB("/proc/self/status", "VmPTE")
}

// residentKiB is a process's proportional set size, which counts a shared page once, and its page tables.
func residentKiB(pid int) float64 {
	return procKiB(fmt.Sprintf("/proc/%d/smaps_rollup", pid), "Pss") + procKiB(fmt.Sprintf("/proc/%d/status", pid), "VmPTE")
}

// cpuPercent returns the share of one core that a process uses while wait runs.
func cpuPercent(pid int, wait func()) float64 {
	// A tick is a hundredth of a second, so ticks per second are a percentage.
	ticks := func() float64 {
		_, rest, _ := strings.Cut(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid)))), ") ")
		const user, system = 11, 12
		fields := strings.Fields(rest)
		return must(strconv.ParseFloat(fields[user], 64)) + must(strconv.ParseFloat(fields[system], 64))
	}
	began, before := time.Now(), ticks()
	wait()
	return (ticks() - before) / time.Since(began).Seconds()
}

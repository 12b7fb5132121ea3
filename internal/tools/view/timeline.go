// Package view turns the history of a device's memory into one HTML page that works offline.
package view

import (
	"encoding/binary"
	"strconv"
	"strings"

	"github.com/tarn/tarn/internal/formats/stack"
)

// Limits on a Timeline. It ignores everything after MaxEvents, MaxTextBytes or MaxStacks, and its page says so.
const (
	MaxEvents    = 5_000_000
	MaxTextBytes = 32 << 20  // of distinct names, labels, streams and frames together
	MaxStacks    = 2_000_000 // counting those that are only the outer part of others
	maxText      = 1024      // longer texts are shortened
	// maxBytes keeps sizes and offsets exact as JavaScript numbers.
	maxBytes = 1 << 52
)

// Sample is a number of bytes that holds once Event calls of Alloc, Free and Step have been made.
type Sample struct {
	Event int
	Bytes int64
}

// Timeline collects events in order. The zero value is ready to use; it is not safe for concurrent
// use. A call that contradicts earlier ones, such as the free of an unknown id, is counted on the page.
type Timeline struct {
	Title string
	Notes []string
	// Peer is what PyTorch reserved for the same work, in order, if that is known.
	Peer   []Sample
	Source Source
	// Budget is 0, and Plan and Failure are nil, if there is none.
	Budget  int64
	Plan    *Plan
	Failure *Failure

	// log holds each event as an opcode and its operands, all unsigned varints.
	log            []byte
	events         int
	calls          int // of Alloc, Free and Step, which is what a Sample counts
	skipped        int // events past a limit
	contradictions int

	pages     map[uint64]held // by the caller's number
	allocs    map[uint64]held // by the caller's id
	streams   texts
	texts     texts // labels and names
	stacks    stackTable
	textBytes int

	live, reserved, spilled             int64
	peakLive, peakReserved, peakSpilled int64
	allocated, created, copied          int64
}

// held is a live page or allocation. The log refers to it by its ordinal, counted from 1.
type held struct {
	ordinal, size int64
	spilled       bool
}

// The opcodes, with their operands. assets/model.js decodes them.
const (
	opCreate  = iota // size, the page's name
	opDestroy        // page
	opAlloc          // size, page, offset, stream, label, name, stack
	opMove           // age, page, offset
	opFree           // age: how many allocations are younger, which is mostly small
	opStep
	opNothing      // stands for an unusable Alloc or Free, so that samples keep their places
	opSpill        // age
	opRestore      // as opMove
	opAllocSpilled // as opAlloc
)

// Create adds a page, which is a device buffer. Its number is not 0.
func (t *Timeline) Create(page uint64, size int64) {
	if !t.admit() {
		return
	}
	if _, exists := t.pages[page]; exists || page == 0 || !inRange(size) {
		t.contradictions++
		return
	}
	t.created++
	t.pages[page] = held{ordinal: t.created, size: size}
	t.reserved += size
	t.peakReserved = max(t.peakReserved, t.reserved)
	t.record(opCreate, size, t.name(strconv.FormatUint(page, 10)))
}

// Destroy removes a page.
func (t *Timeline) Destroy(page uint64) {
	if !t.admit() {
		return
	}
	p, exists := t.pages[page]
	if !exists {
		t.contradictions++
		return
	}
	delete(t.pages, page)
	t.reserved -= p.size
	t.record(opDestroy, p.ordinal)
}

// Request is what a program asked for.
type Request struct {
	// Name is what the user calls the allocation. If it is empty, the allocation's ordinal stands in.
	Name string
	Size int64
	// Label may be empty. The page then uses the site of the Stack, if there is one.
	Stream, Label string
	Stack         *stack.Stack
}

// Alloc places an allocation in a page, or in page 0 if it has no bytes or is already spilled. The id
// may be one that was freed.
func (t *Timeline) Alloc(id, page uint64, offset int64, r Request) {
	if !t.admit() {
		return
	}
	t.calls++
	size := r.Size
	if _, exists := t.allocs[id]; exists || !inRange(size) {
		t.contradictions++
		t.record(opNothing)
		return
	}
	t.allocated++
	t.allocs[id] = held{ordinal: t.allocated, size: size}
	t.live += size
	t.peakLive = max(t.peakLive, t.live)
	op, ordinal := byte(opAlloc), int64(0)
	if page == 0 && size > 0 {
		op, offset = opAllocSpilled, 0
		t.setSpilled(id, true)
	} else {
		ordinal, offset = t.place(page, offset, size)
	}
	described := t.describe(r)
	t.record(op, append([]int64{size, ordinal, offset}, described[:]...)...)
}

// describe returns the numbers of a request's stream, label, name and stack.
func (t *Timeline) describe(r Request) [4]int64 {
	return [...]int64{t.intern(&t.streams, r.Stream), t.intern(&t.texts, r.Label), t.name(r.Name), t.stacks.number(r.Stack)}
}

// Move relocates a live allocation.
func (t *Timeline) Move(id, page uint64, offset int64) { t.arrive(opMove, id, page, offset) }

// Restore brings a spilled allocation back, which counts as moving its bytes.
func (t *Timeline) Restore(id, page uint64, offset int64) { t.arrive(opRestore, id, page, offset) }

func (t *Timeline) arrive(op byte, id, page uint64, offset int64) {
	if !t.admit() {
		return
	}
	a, exists := t.allocs[id]
	if !exists || a.spilled != (op == opRestore) {
		t.contradictions++
		return
	}
	t.setSpilled(id, false)
	t.copied += a.size
	ordinal, offset := t.place(page, offset, a.size)
	t.record(op, t.allocated-a.ordinal, ordinal, offset)
}

// Spill takes a live allocation off its page, to host memory, unless it is there already.
func (t *Timeline) Spill(id uint64) {
	if !t.admit() {
		return
	}
	switch a, exists := t.allocs[id]; {
	case !exists:
		t.contradictions++
	case !a.spilled:
		t.setSpilled(id, true)
		t.record(opSpill, t.allocated-a.ordinal)
	}
}

func (t *Timeline) setSpilled(id uint64, spilled bool) {
	a := t.allocs[id]
	switch {
	case a.spilled == spilled:
		return
	case spilled:
		t.spilled += a.size
	default:
		t.spilled -= a.size
	}
	a.spilled = spilled
	t.allocs[id], t.peakSpilled = a, max(t.peakSpilled, t.spilled)
}

// Free ends an allocation.
func (t *Timeline) Free(id uint64) {
	if !t.admit() {
		return
	}
	t.calls++
	a, exists := t.allocs[id]
	if !exists {
		t.contradictions++
		t.record(opNothing)
		return
	}
	t.setSpilled(id, false)
	delete(t.allocs, id)
	t.live -= a.size
	t.record(opFree, t.allocated-a.ordinal)
}

// Step marks the beginning of a step or a request.
func (t *Timeline) Step() {
	if t.admit() {
		t.calls++
		t.record(opStep)
	}
}

func (t *Timeline) admit() bool {
	if t.events == MaxEvents || t.textBytes+t.stacks.textBytes > MaxTextBytes || len(t.stacks.stacks) > MaxStacks {
		t.skipped++
		return false
	}
	if t.pages == nil {
		t.pages, t.allocs = map[uint64]held{}, map[uint64]held{}
	}
	return true
}

func (t *Timeline) record(op byte, operands ...int64) {
	t.events++
	t.log = append(t.log, op)
	for _, n := range operands {
		t.log = binary.AppendUvarint(t.log, uint64(n))
	}
}

func inRange(n int64) bool { return n >= 0 && n <= maxBytes }

// place returns a page's ordinal and an offset, or zeros for a range that is in no page.
func (t *Timeline) place(page uint64, offset, size int64) (ordinal, at int64) {
	if size == 0 {
		return 0, 0
	}
	p := t.pages[page]
	if offset < 0 || offset > p.size-size {
		t.contradictions++
		return 0, 0
	}
	return p.ordinal, offset
}

// name encodes a plain number, as most ids are, as 2n+1, and other text as twice its index.
func (t *Timeline) name(text string) int64 {
	if text == "0" || text != "" && text[0] >= '1' && text[0] <= '9' {
		if n, err := strconv.ParseInt(text, 10, 64); err == nil && n < maxBytes {
			return 2*n + 1
		}
	}
	return 2 * t.intern(&t.texts, text)
}

type texts struct {
	list  []string
	index map[string]int64
}

func shorten(text string) string {
	if len(text) > maxText {
		return strings.ToValidUTF8(text[:maxText], "") + "…"
	}
	return text
}

func (t *Timeline) intern(table *texts, text string) int64 {
	text = shorten(text)
	index, known := table.index[text]
	if !known {
		if table.index == nil {
			table.index = map[string]int64{}
		}
		index = int64(len(table.list))
		table.index[text] = index
		table.list = append(table.list, text)
		t.textBytes += len(text)
	}
	return index
}

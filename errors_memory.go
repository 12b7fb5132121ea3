package tarn

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tarn/tarn/internal/core"
)

// Holder is a stream or a label, with what it keeps alive.
type Holder struct {
	Name    string `json:"name"`
	Buffers int64  `json:"buffers"`
	Bytes   int64  `json:"bytes"`
}

func writeHolders(b *strings.Builder, title string, holders []Holder) {
	if len(holders) > 0 {
		fmt.Fprintf(b, "\n  %s:", title)
	}
	for _, h := range holders {
		name := fmt.Sprintf("%q", h.Name)
		if h.Name == "" {
			name = "(none)"
		}
		fmt.Fprintf(b, "\n    %s: %s in %s", name, core.Bytes(h.Bytes), core.Count(h.Buffers, "buffer"))
	}
}

// Stranding is the free bytes of the pages that one kind of buffer keeps from being compacted.
type Stranding struct {
	// Reason is "persistent", "dedicated", "pinned" (by a pin or a graph), "planned", "layout" or "NoRelocation".
	Reason string
	// Label is that of one such buffer in each page.
	Label        string
	Pages, Bytes int64
}

// OutOfMemoryError says what was asked for and where the memory is. It matches ErrOutOfMemory.
type OutOfMemoryError struct {
	// Requested bytes were asked for on Stream.
	Requested int64
	Stream    string
	// Budget is 0 if there is none.
	Budget int64
	// Usage is the whole service's. A request that cannot fit the budget is refused before anything is reclaimed.
	Usage Usage
	// Stranded is the free bytes on pages that cannot be compacted, which no other page can have. StrandedBy lists the
	// largest causes.
	Stranded   int64
	StrandedBy []Stranding
	// Spillable is the bytes of the spillable buffers that are still on the device, and SpillBudget that of the [Config].
	Spillable, SpillBudget int64
	// Streams, Labels and CallSites list those that hold the most, largest first.
	Streams, Labels, CallSites []Holder
	// Cause is the refusal of the budget or of the device.
	Cause error
}

func (e *OutOfMemoryError) Error() string {
	var b strings.Builder
	u := e.Usage
	fmt.Fprintf(&b, "tarn: %v: stream %q asked for %s; of %s reserved, %s is live (%s pinned) and %s is free",
		e.Cause, e.Stream, core.Bytes(e.Requested), core.Bytes(u.Reserved), core.Bytes(u.Live), core.Bytes(u.Pinned), core.Bytes(u.Free()))
	if u.Spilled > 0 {
		fmt.Fprintf(&b, "; %s of what is live is spilled", core.Bytes(u.Spilled))
	}
	fmt.Fprintf(&b, "; %s is stranded", core.Bytes(e.Stranded))
	for _, h := range e.StrandedBy {
		fmt.Fprintf(&b, "\n  stranded by %q: %s in %s", strings.TrimSpace(h.Reason+" "+h.Label), core.Bytes(h.Bytes), core.Count(h.Pages, "page"))
	}
	if e.Spillable > 0 {
		fmt.Fprintf(&b, "\n  %s is spillable and still on the device; SpillBudget is %s", core.Bytes(e.Spillable), core.Bytes(e.SpillBudget))
	}
	writeHolders(&b, "largest streams", e.Streams)
	writeHolders(&b, "largest labels", e.Labels)
	writeHolders(&b, "largest call sites", e.CallSites)
	return b.String()
}

// Unwrap returns Cause.
func (e *OutOfMemoryError) Unwrap() error { return e.Cause }

// PoolFullError says that every pool that accepts a size has reached its cap. It matches ErrOutOfMemory.
type PoolFullError struct {
	// Cap and Live are those of the last such pool.
	Requested, Cap, Live int64
}

func (e *PoolFullError) Error() string {
	return fmt.Sprintf("tarn: no room for %s in a pool capped at %s, of which %s is live",
		core.Bytes(e.Requested), core.Bytes(e.Cap), core.Bytes(e.Live))
}

// Unwrap returns ErrOutOfMemory.
func (e *PoolFullError) Unwrap() error { return ErrOutOfMemory }

// AccountFullError says that a request would pass its account's limit. It matches ErrOutOfMemory.
type AccountFullError struct {
	// Requested bytes were asked for on Stream, which belongs to Account.
	Account, Stream        string
	Requested, Limit, Live int64
}

func (e *AccountFullError) Error() string {
	return fmt.Sprintf("tarn: account %q would pass its limit: stream %q asked for %s, and %s of the account's %s is live",
		e.Account, e.Stream, core.Bytes(e.Requested), core.Bytes(e.Live), core.Bytes(e.Limit))
}

// Unwrap returns ErrOutOfMemory.
func (e *AccountFullError) Unwrap() error { return ErrOutOfMemory }

// PoolsInUseError refuses a new layout while the old one's pools hold buffers.
type PoolsInUseError struct {
	Stream        string
	Buffers, Live int64
}

func (e *PoolsInUseError) Error() string {
	return fmt.Sprintf("tarn: the pools of stream %q still hold %s in %s",
		e.Stream, core.Bytes(e.Live), core.Count(e.Buffers, "buffer"))
}

// LeakError lists what had not been released when a service closed. The memory is freed all the same.
type LeakError struct {
	Buffers, Bytes int64
	// Streams, Labels and CallSites list those that held the most, largest first.
	Streams, Labels, CallSites []Holder
}

func (e *LeakError) Error() string {
	var b strings.Builder
	fmt.Fprintf(&b, "tarn: closed with %s (%s) not released", core.Count(e.Buffers, "buffer"), core.Bytes(e.Bytes))
	writeHolders(&b, "streams", e.Streams)
	writeHolders(&b, "labels", e.Labels)
	writeHolders(&b, "call sites", e.CallSites)
	return b.String()
}

// publicError turns the engine's errors about memory into those above.
func (s *Service) publicError(err error) error {
	if e, ok := errors.AsType[*core.PoolFullError](err); ok {
		return (*PoolFullError)(e)
	}
	if e, ok := errors.AsType[*core.AccountFullError](err); ok {
		return (*AccountFullError)(e)
	}
	if e, ok := errors.AsType[*core.PoolsInUseError](err); ok {
		return (*PoolsInUseError)(e)
	}
	e, ok := errors.AsType[*core.NoMemoryError](err)
	if !ok {
		return err
	}
	report, err := s.engine.Report(core.Summary)
	all := newHolders()
	if err := cmp.Or(err, s.engine.Inspect(all.add)); err != nil {
		return err
	}
	refusal := &OutOfMemoryError{Requested: e.Requested, Stream: e.Stream, Budget: report.Budget, Usage: Usage(report.Usage), Cause: e.Cause}
	refusal.Streams, refusal.Labels, refusal.CallSites = all.largest()
	refusal.Spillable, refusal.SpillBudget = all.spillable, report.SpillBudget
	refusal.Stranded, refusal.StrandedBy = s.stranded()
	return refusal
}

func (s *Service) stranded() (bytes int64, largest []Stranding) {
	causes := map[Stranding]Stranding{}
	s.engine.Stranded(func(reason, label string, free int64) {
		key := Stranding{Reason: reason, Label: label}
		causes[key] = Stranding{reason, label, causes[key].Pages + 1, causes[key].Bytes + free}
		bytes += free
	})
	largest = slices.SortedFunc(maps.Values(causes), func(a, b Stranding) int {
		return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.Reason, b.Reason), cmp.Compare(a.Label, b.Label))
	})
	return bytes, largest[:min(len(largest), maxHolders)]
}

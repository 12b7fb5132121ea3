package errorgraph

import (
	"fmt"
	"slices"
	"strings"
)

// Error is the answer to a read of tainted bytes. It wraps the cause of each failure.
type Error struct {
	// Failures has one entry for each distinct failure in the bytes read.
	Failures []Failure
}

// Failure is a root cause, and the path by which it reached a buffer.
type Failure struct {
	// ID counts from 1 and is never reused.
	ID uint64
	// Cause is the error of operation Op on Stream.
	Cause      error
	Op, Stream string
	// Buffer is the buffer read, by its quoted label or its number. Its bytes from Start up to End, counted from the
	// start of the allocation, are the first of those read that the failure taints.
	Buffer     string
	Start, End int64
	// Carriers is the number of buffers that the failure taints.
	Carriers int
	// Chain leads from the failure to Buffer. It is empty if Op should itself have written Buffer.
	Chain []Step
	// Forgotten counts the failure's earlier skips, of which no record is kept. Chain may lack its first steps.
	Forgotten int
}

// Step is an operation that passed a failure from its Input to its Output.
type Step struct {
	Op, Stream, Input, Output string
}

// Check returns the failures that taint any of spans. It clears nothing.
func (g *Graph) Check(spans ...Span) []Failure {
	var failures []Failure
	var seen map[*node]bool
	for _, s := range spans {
		for t := range g.taints.within(s) {
			n := t.node
			if seen[n] {
				continue
			}
			if seen == nil {
				seen = map[*node]bool{}
			}
			seen[n] = true
			failures = append(failures, Failure{
				ID: n.id, Cause: n.cause, Op: n.op, Stream: n.stream, Carriers: n.carriers,
				Buffer: s.name(), Start: max(t.start, s.Start), End: min(t.end, s.End),
				Chain: n.chain(s.Buffer, max(t.start, s.Start)), Forgotten: n.skipped - len(n.skips),
			})
		}
	}
	return failures
}

// chain walks back from the newest skip that wrote a byte, through the skips that wrote each one's input. Following
// only the buffer would mix up the histories of its views.
func (n *node) chain(buffer uint64, offset int64) []Step {
	var steps []Step
	for _, s := range slices.Backward(n.skips) {
		at := slices.IndexFunc(s.outputs, func(out Span) bool {
			return out.Buffer == buffer && out.Start <= offset && offset < out.End
		})
		if at < 0 {
			continue
		}
		steps = append(steps, Step{Op: s.op, Stream: s.stream, Input: s.input.name(), Output: s.outputs[at].name()})
		buffer = s.input.Buffer
		if s.flow == Bytewise {
			offset += s.input.Start - s.outputs[at].Start
		} else {
			offset = s.first
		}
	}
	slices.Reverse(steps)
	return steps
}

// maxShown bounds the message, not Failures.
const maxShown = 8

func (e *Error) Error() string {
	var b strings.Builder
	b.WriteString("tarn: ")
	if len(e.Failures) > 1 {
		fmt.Fprintf(&b, "%d failures left these bytes unwritten:\n", len(e.Failures))
	}
	for i, f := range e.Failures {
		if i == maxShown {
			fmt.Fprintf(&b, "and %d more", len(e.Failures)-i)
			break
		}
		cause := strings.TrimPrefix(fmt.Sprint(f.Cause), "tarn: ")
		fmt.Fprintf(&b, "%s failed on stream %q: %s\n", f.Op, f.Stream, cause)
		if len(f.Chain) > 0 && f.Forgotten > 0 {
			fmt.Fprintf(&b, "  (earlier steps not kept: %d)\n", f.Forgotten)
		}
		for _, s := range f.Chain {
			fmt.Fprintf(&b, "  then %s on stream %q passed it from %s to %s\n", s.Op, s.Stream, s.Input, s.Output)
		}
		fmt.Fprintf(&b, "  so bytes %d to %d of %s were never written\n", f.Start, f.End, f.Buffer)
	}
	return strings.TrimSuffix(b.String(), "\n")
}

// Unwrap returns the causes.
func (e *Error) Unwrap() []error {
	causes := make([]error, len(e.Failures))
	for i, f := range e.Failures {
		causes[i] = f.Cause
	}
	return causes
}

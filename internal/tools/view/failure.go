package view

import (
	"fmt"
	"html"
	"strings"

	"github.com/tarn/tarn/internal/formats/units"
)

// Failure is what ended a replay early.
type Failure struct {
	// Message is the error's text, which has no event number, since the page counts events in its own way.
	Message     string
	OutOfMemory bool
	// Request is the allocation that was refused, or nil if something else failed, such as reserving a plan.
	Request *Request
}

// Plan describes the plan that serves a replay.
type Plan struct {
	Reserved, LowerBound int64
}

// failurePayload tells the page how many more bytes were wanted. Request has the operands of opAlloc from the stream
// onward, and is absent if no allocation failed.
type failurePayload struct {
	Title   string  `json:"title"`
	Bytes   int64   `json:"bytes"`
	Request []int64 `json:"request,omitempty"`
}

func (f *Failure) title() string {
	if f.OutOfMemory {
		return "Out of memory"
	}
	return "Stopped"
}

func (t *Timeline) failurePayload() *failurePayload {
	// A page that is past its limits ends before the failure, so only its banner can show that.
	if t.Failure == nil || t.skipped > 0 {
		return nil
	}
	p := &failurePayload{Title: t.Failure.title()}
	if r := t.Failure.Request; r != nil {
		operands := t.describe(*r)
		p.Bytes, p.Request = r.Size, operands[:]
	} else if t.Plan != nil {
		p.Bytes = t.Plan.Reserved
	}
	return p
}

// FailureMoment says when the failure came, as the page counts events.
func (t *Timeline) FailureMoment() string {
	switch {
	case t.skipped > 0:
		return "after this page's last event"
	case t.events == 0:
		return "before the first event"
	}
	return "after event " + count(t.events)
}

func (t *Timeline) failureHTML() string {
	f := t.Failure
	if f == nil {
		return ""
	}
	return fmt.Sprintf(`<section id="failure"><div class="bar"><h2>%s %s</h2>`+
		`<button id="inspect-request" type="button" hidden>Inspect the request</button></div>`+
		`<p>%s</p><details><summary>The full error</summary><pre>%s</pre></details></section>`,
		f.title(), t.FailureMoment(), html.EscapeString(t.explainFailure()), html.EscapeString(f.Message))
}

func (t *Timeline) explainFailure() string {
	var sentences []string
	say := func(format string, args ...any) { sentences = append(sentences, fmt.Sprintf(format, args...)) }
	if r := t.Failure.Request; r != nil {
		label := "which has no label"
		if r.Label != "" {
			label = "labelled “" + shorten(r.Label) + "”"
		}
		say("Allocation %s, %s, asked for %s.", shorten(r.Name), label, units.Format(r.Size))
		// A page without events does not know what was live, since the request may have failed in a pass before its own.
		if t.skipped == 0 && t.events > 0 {
			say("At that moment %s was live and %s reserved.", units.Format(t.live), units.Format(t.reserved))
		}
	}
	if t.Plan != nil {
		say("The plan needs %s, and no plan for this trace can need less than %s.", units.Format(t.Plan.Reserved), units.Format(t.Plan.LowerBound))
	}
	if !t.Failure.OutOfMemory || t.Budget == 0 {
		cause, _, _ := strings.Cut(t.Failure.Message, "\n")
		say("%s", cause)
	} else {
		say("The budget is %s.", units.Format(t.Budget))
	}
	if t.Plan != nil && t.Budget > 0 && t.Plan.Reserved > t.Budget {
		say("That is %s too little, so nothing was replayed. Leave the budget out to see the plan.", units.Format(t.Plan.Reserved-t.Budget))
	}
	return strings.Join(sentences, " ")
}

// Tenants is an actor scheduler for three tenants, of different priorities and limits, that together want twice the
// budget. They share weights that are read from a file. Their caches grow and spill, their clients cancel requests, and
// one launcher panics.
//
// It has no memory management of its own: it never counts bytes, retries an allocation, evicts, or cleans up after
// the crash.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"slices"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/tarn/tarn"
)

// budget has room for the weights, four of the nine workspaces, and five of the nine caches.
const budget = 32 << 20

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer) (err error) {
	weights := make([]uint32, weightsSize/4)
	for i := range weights {
		weights[i] = rand.Uint32()
	}
	file, err := os.CreateTemp("", "weights")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close(), os.Remove(file.Name())) }()
	if _, err := file.WriteAt(tarn.AsBytes(weights), 0); err != nil {
		return err
	}

	svc, err := tarn.Open(tarn.Config{Budget: budget, SpillBudget: budget})
	if err != nil {
		return err
	}
	sessions, err := serve(ctx, svc, file)
	report, errReport := svc.Report()
	// Close fails if any buffer has leaked.
	if err := errors.Join(err, errReport, svc.Close()); err != nil {
		return err
	}
	for _, s := range sessions {
		if err := check(out, s, weights); err != nil {
			return err
		}
	}
	_, err = fmt.Fprintf(out, "at most %d of %d KiB were reserved, and %d KiB were spilled\n",
		report.Totals.PeakReserved>>10, budget>>10, report.Totals.BytesSpilled>>10)
	return err
}

// serve runs every session to its end.
func serve(ctx context.Context, svc *tarn.Service, weights io.Reader) (_ []*session, err error) {
	var m model
	var errProject, errAttend error
	m.project, errProject = svc.Compile(project)
	m.attend, errAttend = svc.Compile(attend)
	loader, err := svc.NewStream("loader")
	if err := errors.Join(err, errProject, errAttend); err != nil {
		return nil, err
	}
	m.weights, err = loader.Window(tarn.Persistent).Alloc(weightsSize, tarn.Label("weights"))
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, m.weights.Release()) }()
	if err := loader.WriteFrom(ctx, m.weights, weights); err != nil {
		return nil, err
	}

	done := make(chan struct{})
	s := &scheduler{svc: svc, model: &m, done: done}
	svc.ActorSystem().Root.Spawn(actor.PropsFromProducer(func() actor.Actor { return s }, actor.WithSupervisor(stopOnPanic)))
	<-done
	return s.sessions, s.err
}

// check compares all that a session computed with the reference, even if its tenant crashed.
func check(out io.Writer, s *session, weights []uint32) error {
	if !slices.Equal(s.rows, reference(weights, s.id)[:len(s.rows)]) {
		return fmt.Errorf("session %d differs from the reference", s.id)
	}
	done, ending := len(s.rows)/rowWords, "finished"
	switch {
	case errors.Is(s.err, tarn.ErrClosed) || errors.Is(s.err, tarn.ErrReleased):
		ending = "closed with its tenant"
	case s.err != nil:
		return fmt.Errorf("session %d: %w", s.id, s.err)
	case done < steps:
		ending = "crashed"
	}
	_, err := fmt.Fprintf(out, "%-6s session %d: %d steps correct, %d cancelled, %s\n", s.tenant, s.id, done, s.cancelled, ending)
	return err
}

package queue_test

import (
	"errors"
	"testing"

	"github.com/rs/zerolog"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/errorgraph"
	"github.com/tarn/tarn/internal/core"
	"github.com/tarn/tarn/internal/queue"
	"github.com/tarn/tarn/internal/testing/simdevice"
)

func TestASuccessfulLaunchSendsNothingToTheErrorGraph(t *testing.T) {
	backend := simdevice.New(simdevice.Options{})
	home := &core.Home{Service: &core.Service{Limits: backend.Info().Limits}}
	var graph errorgraph.Graph
	messages := 0
	q := queue.New(home.Service, backend, func(task func(*errorgraph.Graph)) { messages++; task(&graph) }, 0, zerolog.Nop())
	page, err := q.NewPage(1024, core.Real)
	if err != nil {
		t.Fatal(err)
	}
	buffer := func(offset int64) core.Buffer {
		a := home.Next()
		a.Page, a.Offset, a.Size = page, offset, 256
		home.Issue(a)
		return a.FirstOwner()
	}
	x, y, spoiled := buffer(0), buffer(256), buffer(512)
	k := new(core.Kernel)
	core.ProgramOf(k).Service = home.Service
	q.Compile(core.ProgramOf(k), device.Source{Host: func(device.Grid, [][]byte) error { return nil }})

	// sent returns how many messages 100 launches cause, from their start to their end.
	sent := func(k *core.Kernel, src, dst core.Buffer, want error) int {
		messages = 0
		var op core.Op
		for range 100 {
			op.SetLaunch(home, k, device.Grid{X: 1}, nil, []core.Arg{core.BufferArg(src, core.Reads), core.BufferArg(dst, core.Writes)})
			if err := q.Enqueue(&op); !errors.Is(err, want) {
				t.Fatalf("got %v, want %v", err, want)
			}
			op.Done()
		}
		for q.Flush(); !q.Idle(); {
			q.Poll()
		}
		return messages
	}
	if n := sent(nil, x, spoiled, core.ErrInvalid); n != 100 || graph.Len() != 1 {
		t.Errorf("rejected launches sent %d messages and left %d failures", n, graph.Len())
	}
	if n := sent(k, x, y, nil); n != 0 {
		t.Errorf("launches sent %d messages while only another buffer was tainted", n)
	}
	if n := sent(k, x, spoiled, nil); n != 1 || graph.Len() != 0 {
		t.Errorf("launches sent %d messages and left %d failures, want only the one that repairs the buffer", n, graph.Len())
	}
}

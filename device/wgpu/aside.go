package wgpu

import "github.com/tarn/tarn/device/wgpu/internal/native"

// coresToSplit is how many it takes for a third thread, after a launcher's and the backlog's, to be of use.
const coresToSplit = 4

// aside finishes the first part of a long submit on another goroutine, while the rest is recorded. Finishing is
// where wgpu validates commands and gives them to the driver, which is most of their cost.
type aside struct {
	encoders chan native.Encoder
	results  chan native.Commands
	running  bool
	finished native.Commands // or 0
}

func (a *aside) open(finish func(native.Encoder) native.Commands) {
	a.encoders, a.results = make(chan native.Encoder, 1), make(chan native.Commands, 1)
	go func() {
		defer close(a.results)
		for e := range a.encoders {
			a.results <- finish(e)
		}
	}()
}

func (a *aside) close() {
	a.wait()
	close(a.encoders)
	<-a.results
}

func (a *aside) start(e native.Encoder) {
	a.running = true
	a.encoders <- e
}

func (a *aside) wait() {
	if a.running {
		a.finished, a.running = <-a.results, false
	}
}

// collect appends the commands of the encoder that was started, if one was.
func (a *aside) collect(list []native.Commands) []native.Commands {
	if a.wait(); a.finished != 0 {
		list, a.finished = append(list, a.finished), 0
	}
	return list
}

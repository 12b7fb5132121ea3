package main

import (
	"errors"
	"fmt"

	"github.com/tarn/tarn"
	"github.com/tarn/tarn/actors"
	"github.com/tarn/tarn/device"
)

// model is the network on the device. Every stream uses it, with no event to wait for.
type model struct {
	matmul, bias, relu, softmax *tarn.Kernel
	weights, biases             [depth]tarn.Buffer
}

func loadModel(service *tarn.Service, layers *[depth]layer) (*model, error) {
	stream, err := service.NewStream("weights")
	if err != nil {
		return nil, err
	}
	var errs []error
	compile := func(name string, onHost device.HostFunc) *tarn.Kernel {
		kernel, err := service.Compile(tarn.Source{Name: name, WGSL: shader, Entry: name, Host: onHost})
		errs = append(errs, err)
		return kernel
	}
	// Weights last as long as the service, so they are packed apart from the requests' short-lived buffers.
	persistent := stream.Window(tarn.Persistent)
	upload := func(name string, layer int, values []float32) tarn.Buffer {
		buffer, err := tarn.Upload(persistent, values, tarn.Label(fmt.Sprint(name, " ", layer+1)))
		errs = append(errs, err)
		return buffer
	}
	m := &model{
		matmul: compile("matmul", matmul), bias: compile("bias", bias),
		relu: compile("relu", relu), softmax: compile("softmax", softmax),
	}
	for i, l := range layers {
		m.weights[i], m.biases[i] = upload("weights", i, l.weights), upload("bias", i, l.bias)
	}
	return m, errors.Join(append(errs, stream.Close())...) // buffers outlive their stream
}

func (m *model) release() (err error) {
	for i := range depth {
		err = errors.Join(err, m.weights[i].Release(), m.biases[i].Release())
	}
	return err
}

// labels names the input and each layer's output, in errors and views.
var labels = [depth + 1]string{"input", "hidden 1", "hidden 2", "probabilities"}

// activationBytes is the size of the input of a layer or, past the last, of the network's output.
func activationBytes(layer, rows int) int64 { return int64(4 * rows * widths[layer]) }

// launches returns what computes a layer's output y from its input x.
func (m *model) launches(layer, rows int, x, y tarn.Buffer) []actors.Launch {
	inner, columns := widths[layer], widths[layer+1]
	size, grid := tarn.Uniform(shape{uint32(rows), uint32(inner), uint32(columns)}), gridFor(rows*columns)
	activation := actors.Launch{Kernel: m.relu, Grid: grid, Args: []tarn.Arg{tarn.InOut(y)}}
	if layer == depth-1 {
		activation = actors.Launch{Kernel: m.softmax, Grid: gridFor(rows), Args: []tarn.Arg{tarn.InOut(y), size}}
	}
	return []actors.Launch{
		{Kernel: m.matmul, Grid: grid, Args: []tarn.Arg{tarn.In(x), tarn.In(m.weights[layer]), tarn.Out(y), size}},
		{Kernel: m.bias, Grid: grid, Args: []tarn.Arg{tarn.In(m.biases[layer]), tarn.InOut(y)}},
		activation,
	}
}

package main

import (
	"context"
	"fmt"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/cuda"
	"github.com/tarn/tarn/device/host"
	"github.com/tarn/tarn/device/null"
	"github.com/tarn/tarn/device/remote"
	"github.com/tarn/tarn/device/wgpu"
)

type deviceOptions struct {
	// maxBuffer is 0 to keep the device's own limit.
	maxBuffer int64
	// lanes is for the host, and gpu is an index for the GPUs.
	lanes, gpu int
}

// openDevice opens "null", "host", "wgpu", "cuda", a server's address, or "auto", which chooses as tarn.Open does.
func openDevice(name string, options deviceOptions) (device.Storage, error) {
	maxBuffer := options.maxBuffer
	if isAddress(name) {
		far, err := dial(name)
		if err != nil {
			return nil, err
		}
		return limitedRemote{far, maxBuffer}, nil
	}
	switch name {
	case "null":
		return null.New(null.Options{MaxBuffer: maxBuffer}), nil
	case "host":
		return host.New(host.Options{MaxBuffer: maxBuffer, Lanes: options.lanes}), nil
	case "cuda":
		gpu, err := cuda.Open(cuda.Options{Index: options.gpu})
		if err != nil {
			return nil, referToDoctor(err)
		}
		return limitedCUDA{gpu, maxBuffer}, nil
	}
	gpu, err := wgpu.Open(wgpu.Options{Index: options.gpu})
	switch {
	case err != nil && name == "auto":
		return openDevice("host", options)
	case err != nil:
		return nil, referToDoctor(err)
	}
	return limitedWGPU{gpu, maxBuffer}, nil
}

func dial(address string) (*remote.Backend, error) {
	options, err := remote.OptionsFromEnv()
	if err != nil {
		return nil, inputError{err}
	}
	return remote.Dial(context.Background(), address, options)
}

func referToDoctor(err error) error {
	return fmt.Errorf("%w\nRun 'tarn doctor' to see what is missing", err)
}

// These lower a GPU's largest buffer. They embed the concrete types so that every optional interface survives.
type (
	limitedWGPU struct {
		*wgpu.Backend
		maxBuffer int64
	}
	limitedCUDA struct {
		*cuda.Backend
		maxBuffer int64
	}
	limitedRemote struct {
		*remote.Backend
		maxBuffer int64
	}
)

func (g limitedWGPU) Info() device.Info   { return limit(g.Backend.Info(), g.maxBuffer) }
func (g limitedCUDA) Info() device.Info   { return limit(g.Backend.Info(), g.maxBuffer) }
func (g limitedRemote) Info() device.Info { return limit(g.Backend.Info(), g.maxBuffer) }

func (g limitedRemote) Abilities() device.Abilities { return declareFor(g, g.Backend.Abilities()) }
func (g limitedWGPU) Abilities() device.Abilities   { return declareFor(g, g.Backend.Abilities()) }
func (g limitedCUDA) Abilities() device.Abilities   { return declareFor(g, g.Backend.Abilities()) }

func limit(info device.Info, maxBuffer int64) device.Info {
	if maxBuffer != 0 {
		info.Limits.MaxBuffer = min(info.Limits.MaxBuffer, maxBuffer)
		info.Limits.MaxBinding = min(info.Limits.MaxBinding, maxBuffer)
	}
	return info
}

func declareFor(wrapper device.Storage, abilities device.Abilities) device.Abilities {
	abilities.Backend = wrapper
	return abilities
}

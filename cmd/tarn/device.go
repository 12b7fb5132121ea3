package main

import (
	"fmt"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/host"
	"github.com/tarn/tarn/device/null"
	"github.com/tarn/tarn/device/wgpu"
)

// openDevice opens "null", "host", "wgpu", or "auto", which chooses as tarn.Open does. The options' MaxBuffer applies
// to all of them, and 0 keeps the device's own limit.
func openDevice(name string, options host.Options) (device.Storage, error) {
	maxBuffer := options.MaxBuffer
	switch name {
	case "null":
		return null.New(null.Options{MaxBuffer: maxBuffer}), nil
	case "host":
		return host.New(options), nil
	}
	gpu, err := wgpu.Open(wgpu.Options{})
	switch {
	case err != nil && name == "auto":
		return openDevice("host", options)
	case err != nil:
		return nil, fmt.Errorf("%w\nRun 'tarn doctor' to see what is missing", err)
	case maxBuffer == 0:
		return gpu, nil
	}
	return limitedGPU{gpu, maxBuffer}, nil
}

// limitedGPU lowers a GPU's largest buffer. It embeds the concrete type so that every optional interface survives.
type limitedGPU struct {
	*wgpu.Backend
	maxBuffer int64
}

func (g limitedGPU) Info() device.Info {
	info := g.Backend.Info()
	info.Limits.MaxBuffer = min(info.Limits.MaxBuffer, g.maxBuffer)
	info.Limits.MaxBinding = min(info.Limits.MaxBinding, g.maxBuffer)
	return info
}

func (g limitedGPU) Abilities() device.Abilities {
	abilities := g.Backend.Abilities()
	abilities.Backend = g
	return abilities
}

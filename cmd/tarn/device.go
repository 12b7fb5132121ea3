package main

import (
	"fmt"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/host"
	"github.com/tarn/tarn/device/null"
	"github.com/tarn/tarn/device/wgpu"
)

// openDevice opens "null", "host", "wgpu", or "auto", which chooses as tarn.Open does. A maxBuffer of 0 keeps the
// device's own limit.
func openDevice(name string, maxBuffer int64) (device.Storage, error) {
	switch name {
	case "null":
		return null.New(null.Options{MaxBuffer: maxBuffer}), nil
	case "host":
		return host.New(host.Options{MaxBuffer: maxBuffer}), nil
	}
	gpu, err := wgpu.Open(wgpu.Options{})
	switch {
	case err != nil && name == "auto":
		return openDevice("host", maxBuffer)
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

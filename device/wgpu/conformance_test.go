package wgpu

import (
	"testing"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/devicetest"
)

func TestConformance(t *testing.T) {
	devicetest.Run(t, func(t *testing.T) device.Storage { return newRig(t).Backend })
}

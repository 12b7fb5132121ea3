// Imagefilter blurs an image in bands, on several streams at once.
//
// The image is uploaded once. Each band reads a view of it that includes a halo of neighbouring rows, and writes a
// view of the one result. No stream waits for another, and none records an event.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync"

	"github.com/tarn/tarn"
)

const (
	streams   = 4
	bandRows  = 48
	halo      = 1 // the rows that a 3x3 filter needs on each side
	pixelSize = 4
)

// band is the kernel's uniform. Above is the number of halo rows before the band's own.
type band struct{ Width, Above uint32 }

var boxBlur = tarn.Source{
	Name: "box blur",
	WGSL: `
		struct Band { width: u32, above: u32 }
		@group(0) @binding(0) var<storage, read> src: array<u32>;
		@group(0) @binding(1) var<storage, read_write> dst: array<u32>;
		@group(0) @binding(2) var<uniform> band: Band;
		@compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) {
			if id.x >= arrayLength(&dst) { return; }
			let centre = vec2i(vec2u(id.x % band.width, id.x / band.width + band.above));
			let last = vec2i(vec2u(band.width, arrayLength(&src) / band.width)) - 1;
			var sum = 0u;
			for (var i = 0; i < 9; i++) {
				let p = vec2u(clamp(centre + vec2i(i % 3 - 1, i / 3 - 1), vec2i(0), last));
				sum += src[p.y * band.width + p.x];
			}
			dst[id.x] = sum / 9;
		}`,
	Host: func(_ tarn.Grid, args [][]byte) error {
		src, dst, uniform := tarn.As[uint32](args[0]), tarn.As[uint32](args[1]), tarn.As[uint32](args[2])
		width, above := int(uniform[0]), int(uniform[1])
		for at := range dst {
			var sum uint32
			for i := range 9 {
				x := min(max(at%width+i%3-1, 0), width-1)
				y := min(max(at/width+above+i/3-1, 0), len(src)/width-1)
				sum += src[y*width+x]
			}
			dst[at] = sum / 9
		}
		return nil
	},
}

// blur returns the mean of each pixel's 3x3 neighbourhood, repeating the pixels at the edges.
func blur(ctx context.Context, svc *tarn.Service, pixels []uint32, width int) (_ []uint32, err error) {
	kernel, err := svc.Compile(boxBlur)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, kernel.Release()) }()
	s, err := svc.NewStream("image")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, s.Close()) }()
	src, err := tarn.Upload(s, pixels, tarn.Label("image"))
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, src.Release()) }()
	dst, err := s.Alloc(src.Size(), tarn.Label("blurred"))
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, dst.Release()) }()

	var workers sync.WaitGroup
	errs := make([]error, streams)
	for i := range streams {
		workers.Go(func() { errs[i] = blurBands(svc, kernel, dst, src, int64(width), int64(i)) })
	}
	workers.Wait()
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	// Every launch has returned, so this read sees them all, whichever stream made them.
	return tarn.Download[uint32](ctx, s, dst)
}

// blurBands does one worker's share of the bands, on a stream of its own.
func blurBands(svc *tarn.Service, kernel *tarn.Kernel, dst, src tarn.Buffer, width, worker int64) (err error) {
	s, err := svc.NewStream(fmt.Sprint("worker ", worker))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.Close()) }() // its queued work still runs

	rowSize := width * pixelSize
	height := src.Size() / rowSize
	for top := worker * bandRows; top < height; top += streams * bandRows {
		bottom := min(top+bandRows, height)
		first, end := max(top-halo, 0), min(bottom+halo, height)
		in, err := src.Slice(first*rowSize, (end-first)*rowSize)
		if err != nil {
			return err
		}
		out, err := dst.Slice(top*rowSize, (bottom-top)*rowSize)
		if err != nil {
			return err
		}
		grid := tarn.Grid{X: uint32((bottom-top)*width+63) / 64}
		uniform := tarn.Uniform(band{Width: uint32(width), Above: uint32(top - first)})
		if err := s.Launch(kernel, grid, tarn.In(in), tarn.Out(out), uniform); err != nil {
			return err
		}
	}
	return nil
}

func run() (err error) {
	svc, err := tarn.Open(tarn.Config{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, svc.Close()) }()

	const width, height = 640, 480
	stripes := make([]uint32, width*height)
	for i := range stripes {
		stripes[i] = uint32(i / 4 % 2 * 255)
	}
	blurred, err := blur(context.Background(), svc, stripes, width)
	if err != nil {
		return err
	}
	fmt.Printf("%s\nbefore %3d\nafter  %3d\n", svc.Device().Name, stripes[:12], blurred[:12])
	return nil
}

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

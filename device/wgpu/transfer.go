package wgpu

import (
	"fmt"
	"math/bits"

	"github.com/tarn/tarn/device"
)

// span is a range of bytes by its offset from the start of a transfer.
type span struct{ start, end int64 }

// split cuts a transfer to offset into the bytes before its whole words, those words, and the bytes after them.
// Any of the three may be empty.
func split(offset, size int64) (head, body, tail span) {
	start := min(size, roundUp(offset, word)-offset)
	end := start + roundDown(size-start, word)
	return span{0, start}, span{start, end}, span{end, size}
}

func (s span) size() int64 { return s.end - s.start }

func (b *Backend) copy(to, from device.Range) error {
	src, err := b.find(from, device.Main, device.Upload)
	if err != nil {
		return fmt.Errorf("source: %w", err)
	}
	aligned := (to.Offset|from.Offset|to.Size)%word == 0
	otherKind := device.Uniform
	if buf := b.buffers[to.Buffer]; buf != nil && buf.kind == device.Download && aligned {
		otherKind = device.Download
	}
	dst, err := b.find(to, device.Main, otherKind)
	switch {
	case err != nil:
		return fmt.Errorf("destination: %w", err)
	case to.Size != from.Size:
		return invalid(fmt.Sprintf("a copy of %d bytes into %d", from.Size, to.Size))
	case to == from:
		return nil
	case !aligned:
		if err := b.prepareScratch(to.Size); err != nil {
			return err
		}
	}
	if src.kind == device.Upload {
		b.rec.staging = append(b.rec.staging, src)
	}
	if dst.kind == device.Download {
		b.rec.staging = append(b.rec.staging, dst)
	}

	// Each piece is read whole before it is written. So overlap is safe if the pieces go against the data's direction.
	head, body, tail := split(to.Offset, to.Size)
	backward := src == dst && to.Offset > from.Offset
	if backward {
		head, tail = tail, head
	}
	edge := func(s span) {
		if s.size() > 0 {
			b.copyBytes(dst, to.Offset+s.start, src, from.Offset+s.start, s.size())
		}
	}
	edge(head)
	inPhase := (to.Offset-from.Offset)%word == 0
	step := int64(chunkSize)
	if inPhase && src != dst {
		step = body.size()
	}
	for done := int64(0); done < body.size(); done += step {
		size := min(step, body.size()-done)
		start := body.start + done
		if backward {
			start = body.end - done - size
		}
		switch {
		case !inPhase:
			b.copyBytes(dst, to.Offset+start, src, from.Offset+start, size)
		case src == dst:
			// WebGPU has no copy within one buffer.
			b.copyWords(b.scratch.buffer, inputAt, src, from.Offset+start, size)
			b.copyWords(dst, to.Offset+start, b.scratch.buffer, inputAt, size)
		default:
			b.copyWords(dst, to.Offset+start, src, from.Offset+start, size)
		}
	}
	edge(tail)
	return nil
}

func (b *Backend) copyWords(dst *buffer, to int64, src *buffer, from, size int64) {
	b.dev.Copy(b.outsidePass(), dst.handle, to, src.handle, from, size)
}

func (b *Backend) fill(to device.Range, pattern uint32) error {
	dst, err := b.find(to, device.Main, device.Main)
	if err != nil {
		return err
	}
	if pattern != 0 || (to.Offset|to.Size)%word != 0 {
		if err := b.prepareScratch(to.Size); err != nil {
			return err
		}
	}
	// The pattern starts at the range's first byte, wherever that lies in its word.
	pattern = bits.RotateLeft32(pattern, int(8*(to.Offset%word)))
	head, body, tail := split(to.Offset, to.Size)
	for _, s := range [...]span{head, tail} {
		if s.size() > 0 {
			b.rewrite(dst, to.Offset+s.start, job{size: s.size(), fill: true, pattern: pattern})
		}
	}
	switch {
	case body.size() == 0:
	case pattern == 0:
		b.dev.Clear(b.outsidePass(), dst.handle, to.Offset+body.start, body.size())
	default:
		// The first chunk stays in the scratch buffer, and serves for the others.
		b.rewrite(dst, to.Offset+body.start, job{size: min(chunkSize, body.size()), fill: true, pattern: pattern})
		for start := body.start + chunkSize; start < body.end; start += chunkSize {
			b.copyWords(dst, to.Offset+start, b.scratch.buffer, outputAt, min(chunkSize, body.end-start))
		}
	}
	return nil
}

package wgpu

import (
	_ "embed"
	"encoding/binary"
	"fmt"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/device/wgpu/internal/native"
)

// The scratch buffer holds a job, then its input, then its output. Its size is a power of two, to which wgpu would
// round it up anyway.
const (
	scratchSize = 8 << 20
	inputAt     = 256
	outputAt    = scratchSize / 2
	// chunkSize is the most bytes in one job. It leaves room for a word more, which an unaligned range touches.
	chunkSize = outputAt - 2*inputAt

	jobSize = 32
	// jobsSize holds the jobs of the largest transfer.
	jobsSize      = 64 << 10
	workgroupSize = 64
)

//go:embed bytes.wgsl
var bytesSource string

// scratch does what WebGPU's copies cannot. Its kernel sees only the scratch buffer, and plain copies carry data in
// and out, so it serves every kind of buffer at any size.
type scratch struct {
	buffer *buffer
	// kernel is compiled at first need.
	kernel *builtin
	// jobs holds the jobs of one batch, up to nextJob. Each has a place of its own, because a queue write lands before
	// all the batch's commands. It lands after earlier batches, so each batch starts again from 0.
	jobs    *buffer
	nextJob int64
	encoded []byte
}

// job sets size bytes to the input from its byte skip on, or else to a pattern that is in phase with words.
type job struct {
	size, skip int64
	fill       bool
	pattern    uint32
}

const jobsUsage = native.CopySrc | native.CopyDst

func (b *Backend) openScratch() (err error) {
	b.scratch.buffer, err = b.newBuffer(usages[device.Main], scratchSize)
	if err != nil {
		return err
	}
	b.scratch.jobs, err = b.newBuffer(jobsUsage, jobsSize)
	return err
}

// prepareScratch makes ready for the jobs of one transfer, so that it cannot fail half recorded.
func (b *Backend) prepareScratch(size int64) (err error) {
	s := &b.scratch
	if s.kernel == nil {
		constants := fmt.Sprintf("const input_at = %du; const output_at = %du; const workgroup_words = %du;\n",
			inputAt/word, outputAt/word, workgroupSize)
		s.kernel, err = b.newBuiltin(constants+bytesSource, s.buffer)
		if err != nil {
			return err
		}
	}
	// A job for each whole chunk, one for the rest, and one for each edge.
	if s.nextJob+(size/chunkSize+3)*jobSize > jobsSize {
		jobs, err := b.newBuffer(jobsUsage, jobsSize)
		if err != nil {
			return err
		}
		b.dev.ReleaseBuffer(s.jobs.handle) // not destroyed: this batch uses it
		s.jobs, s.nextJob = jobs, 0
	}
	return nil
}

func (b *Backend) closeScratch() {
	b.releaseBuiltin(b.scratch.kernel)
	b.freeBuffer(b.scratch.buffer)
	b.freeBuffer(b.scratch.jobs)
}

// copyBytes copies up to chunkSize bytes, under the conditions of rewrite.
func (b *Backend) copyBytes(dst *buffer, to int64, src *buffer, from, size int64) {
	start := roundDown(from, word)
	b.copyWords(b.scratch.buffer, inputAt, src, start, roundUp(from+size, word)-start)
	b.rewrite(dst, to, job{size: size, skip: from - start})
}

// rewrite runs a job on a range that is either whole words or part of one word. In the second case the word's other
// bytes get their own values back, which nothing can observe on an ordered queue.
func (b *Backend) rewrite(dst *buffer, to int64, j job) {
	s := &b.scratch
	start := roundDown(to, word)
	size := roundUp(to+j.size, word) - start
	if size != j.size {
		b.copyWords(s.buffer, outputAt, dst, start, word)
	}
	fields := [...]uint32{uint32(to - start), uint32(j.size), uint32(j.skip), j.pattern, 0}
	if j.fill {
		fields[4] = 1
	}
	s.encoded = s.encoded[:0]
	for _, field := range fields {
		s.encoded = binary.LittleEndian.AppendUint32(s.encoded, field)
	}
	b.dev.Write(s.jobs.handle, s.nextJob, s.encoded)
	b.copyWords(s.buffer, 0, s.jobs, s.nextJob, int64(len(s.encoded)))
	s.nextJob += jobSize
	b.run(s.kernel, roundUp(size/word, workgroupSize)/workgroupSize)
	b.copyWords(dst, start, s.buffer, outputAt, size)
}

package remote

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/wire"
)

// A uniform nearly always comes from this process, and is sent as a value with its launch. One that is copied from a Main
// buffer is known only to the server, and an indirect grid must lie in a buffer there. For those, the Uniform buffer gets a copy
// on the server, and onServer marks the bytes that only the copy has.

func (l *localBuffer) setUniform(r device.Range, data []byte) {
	copy(l.at(r), data)
	if l.onServer != nil {
		clear(l.onServer[r.Offset:][:r.Size])
	}
}

func (l *localBuffer) needsServer(r device.Range) bool {
	return l.onServer != nil && slices.Contains(l.onServer[r.Offset:][:r.Size], true)
}

// inCopy returns a range of a Uniform buffer as the same of its copy, which it first creates.
func (s *sender) inCopy(l *localBuffer, r device.Range) (device.Range, error) {
	if l.onServer == nil {
		number, err := s.created(s.ask(createRequest(int64(len(l.bytes)))))
		if err != nil {
			return r, fmt.Errorf("remote: a uniform or a grid that comes from a buffer needs room on the server: %w", err)
		}
		s.mu.Lock()
		l.copyOnServer, l.onServer = number, make([]bool, len(l.bytes))
		s.mu.Unlock()
	}
	r.Buffer = device.Buffer(l.copyOnServer)
	return r, nil
}

func (s *sender) copyToUniform(index int, l *localBuffer, dst, src device.Range) error {
	there, err := s.inCopy(l, dst)
	if err != nil {
		return err
	}
	s.encodeCopy(index, there, src)
	for i := range dst.Size {
		l.onServer[dst.Offset+i] = true
	}
	return nil
}

// complete sends the bytes of a range that the copy lacks, and returns the range in the copy.
func (s *sender) complete(index int, l *localBuffer, r device.Range) (device.Range, error) {
	there, err := s.inCopy(l, r)
	if err != nil {
		return there, err
	}
	for at, end := r.Offset, r.Offset+r.Size; at < end; at++ {
		first := at
		for at < end && !l.onServer[at] {
			at++
		}
		s.encodeWrite(index, l.copyOnServer, first, bytes.Clone(l.bytes[first:at]))
	}
	return there, nil
}

// prepareUniforms sends what must come before a launch, and returns its indirect grid, if it has one.
func (s *sender) prepareUniforms(index int, c *device.Command) (*wire.Range, error) {
	for _, r := range c.Args {
		if l := s.findLocal(r.Buffer); l != nil && l.needsServer(r) {
			if _, err := s.complete(index, l, r); err != nil {
				return nil, err
			}
		}
	}
	l := s.findLocal(c.Indirect.Buffer)
	if l == nil {
		return nil, nil
	}
	there, err := s.complete(index, l, c.Indirect)
	return encodeRange(there), err
}

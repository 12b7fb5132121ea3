package remote

import (
	"slices"
	"time"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/wire"
)

// A batch travels in pieces of about these sizes, so that a large transfer is on the wire and on both sides at once.
const (
	pieceBytes = wire.Piece
	pieceParts = 4096
)

// batch is one that has been submitted and has not finished.
type batch struct {
	device.Batch
	// The backend's lock guards these. The pieces have been sent, and if whole is set there are no more.
	pieces []*piece
	whole  bool
	// unsent has the commands that failed in this process.
	unsent []device.Failure
}

// piece is one request's share of a batch. Only reply changes once it has been sent, under the backend's lock.
type piece struct {
	// origins has, for each command that was sent, the index of the batch's that it comes from.
	origins []int32
	reads   []read
	sent    time.Time
	reply   *wire.Finished
}

// read is where the bytes of one of a piece's commands go.
type read struct {
	command uint32
	into    []byte
}

// encoder is the piece that is being made. Its messages are used again, since small launches would otherwise cost mostly
// their allocation.
type encoder struct {
	batch        *batch
	piece        *piece
	commands     []*wire.Command
	bytes, parts int64

	launches []*launchMessage
	launched int
}

type launchMessage struct {
	command wire.Command
	op      wire.Command_Launch
	launch  wire.Launch
	// args has all that have been made, of which the launch has the first few.
	args []*wire.Arg
}

func (s *sender) sendBatch(b *batch) {
	s.batch, s.piece = b, &piece{origins: make([]int32, 0, len(b.Commands))}
	for i := range b.Commands {
		if err := s.encode(i, &b.Commands[i]); err != nil {
			s.mu.Lock()
			b.unsent = append(b.unsent, device.Failure{Index: i, Err: err})
			s.mu.Unlock()
		}
	}
	s.sendPiece(true)
}

func (s *sender) sendPiece(last bool) {
	b, p := s.batch, s.piece
	timed := len(b.Times) > 0
	if timed {
		p.sent = time.Now()
	}
	s.mu.Lock()
	b.pieces, b.whole = append(b.pieces, p), last
	s.mu.Unlock()
	s.send(outgoing{
		request:  &wire.Request{Body: &wire.Request_Batch{Batch: &wire.Batch{Lane: uint32(b.Lane), Commands: s.commands, Timed: timed}}},
		answered: func(reply *wire.Reply) error { return s.pieceAnswered(p, reply) },
	})
	clear(s.commands)
	s.commands, s.bytes, s.parts, s.launched = s.commands[:0], 0, 0, 0
	if !last {
		s.piece = new(piece)
	}
}

// makeRoom comes before each command is made.
func (s *sender) makeRoom() {
	if s.bytes >= pieceBytes || s.parts >= pieceParts {
		s.sendPiece(false)
	}
}

func (s *sender) add(origin int, command *wire.Command, bytes int64, parts int) {
	s.commands, s.piece.origins = append(s.commands, command), append(s.piece.origins, int32(origin))
	s.bytes, s.parts = s.bytes+bytes, s.parts+int64(parts)
}

// partsOfCommand is the most that a command has, beside a launch's arguments.
const partsOfCommand = 4

func encodeRange(r device.Range) *wire.Range {
	return &wire.Range{Buffer: uint64(r.Buffer), Offset: r.Offset, Size: r.Size}
}

func (l *localBuffer) at(r device.Range) []byte { return l.bytes[r.Offset:][:r.Size] }

func (s *sender) encode(index int, c *device.Command) error {
	if c.Op == device.Launch {
		return s.encodeLaunch(index, c)
	}
	switch dst, src := s.findLocal(c.Dst.Buffer), s.findLocal(c.Src.Buffer); {
	case c.Op == device.Fill:
		s.makeRoom()
		s.add(index, &wire.Command{Op: &wire.Command_Fill{Fill: &wire.Fill{Dst: encodeRange(c.Dst), Pattern: c.Pattern}}}, 0, partsOfCommand)
	case dst == nil && src == nil:
		s.encodeCopy(index, c.Dst, c.Src)
	case dst == nil:
		s.encodeWrite(index, uint64(c.Dst.Buffer), c.Dst.Offset, src.at(c.Src))
	case src != nil:
		dst.setUniform(c.Dst, src.at(c.Src))
	case dst.kind == device.Uniform:
		return s.copyToUniform(index, dst, c.Dst, c.Src)
	default:
		s.encodeRead(index, dst.at(c.Dst), c.Src)
	}
	return nil
}

func (s *sender) encodeCopy(index int, dst, src device.Range) {
	s.makeRoom()
	s.add(index, &wire.Command{Op: &wire.Command_Copy{Copy: &wire.Copy{Dst: encodeRange(dst), Src: encodeRange(src)}}}, 0, partsOfCommand)
}

func (s *sender) encodeWrite(index int, buffer uint64, offset int64, data []byte) {
	for part := range slices.Chunk(data, pieceBytes) {
		s.makeRoom()
		s.add(index, &wire.Command{Op: &wire.Command_Write{Write: &wire.Write{Buffer: buffer, Offset: offset, Data: part}}}, int64(len(part)), partsOfCommand)
		offset += int64(len(part))
	}
}

func (s *sender) encodeRead(index int, into []byte, src device.Range) {
	for part := range slices.Chunk(into, pieceBytes) {
		s.makeRoom()
		src.Size = int64(len(part))
		s.piece.reads = append(s.piece.reads, read{uint32(len(s.commands)), part})
		s.add(index, &wire.Command{Op: &wire.Command_Read{Read: encodeRange(src)}}, src.Size, partsOfCommand)
		src.Offset += src.Size
	}
}

func (s *sender) encodeLaunch(index int, c *device.Command) error {
	indirect, err := s.prepareUniforms(index, c)
	if err != nil {
		return err
	}
	s.makeRoom()
	m := s.nextLaunch(len(c.Args))
	l := &m.launch
	l.Kernel, l.X, l.Y, l.Z, l.Indirect = uint64(c.Kernel), c.Grid.X, c.Grid.Y, c.Grid.Z, indirect
	var bytes int64
	for i, r := range c.Args {
		arg := l.Args[i]
		arg.Buffer, arg.Offset, arg.Size, arg.ReadOnly, arg.Value = uint64(r.Buffer), r.Offset, r.Size, c.ReadOnly>>i&1 == 1, arg.Value[:0]
		switch uniform := s.findLocal(r.Buffer); {
		case uniform == nil:
		case uniform.needsServer(r):
			arg.Buffer, arg.ReadOnly = uniform.copyOnServer, true
		default:
			// It is copied, since a later command of the piece may change the buffer.
			arg.Buffer, arg.Offset, arg.Size, arg.ReadOnly, arg.Value = 0, 0, 0, false, append(arg.Value, uniform.at(r)...)
			bytes += r.Size
		}
	}
	s.add(index, &m.command, bytes, partsOfCommand+2*len(c.Args))
	return nil
}

func (e *encoder) nextLaunch(args int) *launchMessage {
	if e.launched == len(e.launches) {
		m := new(launchMessage)
		m.command.Op, m.op.Launch = &m.op, &m.launch
		e.launches = append(e.launches, m)
	}
	m := e.launches[e.launched]
	e.launched++
	for len(m.args) < args {
		m.args = append(m.args, new(wire.Arg))
	}
	m.launch.Args = m.args[:args]
	return m
}

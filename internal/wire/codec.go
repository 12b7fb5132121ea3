package wire

import (
	"fmt"

	"google.golang.org/grpc/encoding"
	protocodec "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// Message is a Request or a Reply. The methods that end in VT are generated, and take a third of the time of reflection.
type Message interface {
	proto.Message
	SizeVT() int
	MarshalToSizedBufferVT([]byte) (int, error)
	UnmarshalVTUnsafe([]byte) error
	// mayBorrow is true of a message that has no text, and whose bytes are copied as soon as it is handled.
	mayBorrow() bool
}

func (r *Request) mayBorrow() bool { return r.GetBatch() != nil }

func (r *Reply) mayBorrow() bool {
	return r.GetFinished() != nil && r.GetError() == nil && len(r.GetFinished().GetFailures()) == 0
}

// Incoming is what to receive a message into. gRPC would report a fault of decoding as its own, so that is left in Err.
type Incoming struct {
	Message Message
	// Size is the bytes that the message had on the wire.
	Size   int
	Err    error
	buffer mem.Buffer
}

// Free ends the bytes of the message's writes, values and reads, which lie in gRPC's memory.
func (in *Incoming) Free() {
	if in.buffer != nil {
		in.buffer.Free()
	}
}

// Codec is gRPC's own, but is quick with a [Message], and decodes an [Incoming] in bounded memory.
type Codec struct{ encoding.CodecV2 }

// NewCodec returns the codec of both ends.
func NewCodec() Codec { return Codec{encoding.GetCodecV2(protocodec.Name)} }

// Marshal has the signature that gRPC demands.
func (c Codec) Marshal(from any) (mem.BufferSlice, error) {
	message, ok := from.(Message)
	if !ok {
		return c.CodecV2.Marshal(from)
	}
	data := mem.DefaultBufferPool().Get(message.SizeVT())
	_, err := message.MarshalToSizedBufferVT(*data)
	return mem.BufferSlice{mem.NewBuffer(data, mem.DefaultBufferPool())}, err
}

// Unmarshal has the signature that gRPC demands.
func (c Codec) Unmarshal(data mem.BufferSlice, into any) error {
	in, ok := into.(*Incoming)
	if !ok {
		return c.CodecV2.Unmarshal(data, into)
	}
	in.buffer = data.MaterializeToBuffer(mem.DefaultBufferPool())
	in.decode(in.buffer.ReadOnlyData())
	return nil
}

// ErrTooManyParts refuses a message that would take far more memory than its bytes.
var ErrTooManyParts = fmt.Errorf("a message has more than %d commands, arguments and other parts", MaxParts)

func (in *Incoming) decode(data []byte) {
	in.Size = len(data)
	// A part has at least a tag and a length, so a short message needs no count.
	if len(data) > 2*MaxParts {
		left := MaxParts
		in.Err = countParts(data, in.Message.ProtoReflect().Descriptor(), &left)
		if in.Err != nil {
			return
		}
	}
	// Any other message is decoded again by protobuf's own code, which copies it, checks its text, and names a fault.
	if in.Message.UnmarshalVTUnsafe(data) != nil || !in.Message.mayBorrow() {
		in.Err = proto.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(data, in.Message)
	}
}

// countParts takes the messages and strings within a message from those that are left. No message of the protocol contains its
// own kind, so the depth is small.
func countParts(data []byte, kind protoreflect.MessageDescriptor, left *int) error {
	for len(data) > 0 {
		number, wireType, size := protowire.ConsumeField(data)
		if size < 0 {
			return protowire.ParseError(size)
		}
		whole, field := data[:size], kind.Fields().ByNumber(number)
		data = data[size:]
		if field == nil || wireType != protowire.BytesType {
			continue
		}
		*left--
		if *left < 0 {
			return ErrTooManyParts
		}
		if inner := field.Message(); inner != nil {
			_, _, tagSize := protowire.ConsumeTag(whole)
			value, _ := protowire.ConsumeBytes(whole[tagSize:])
			if err := countParts(value, inner, left); err != nil {
				return err
			}
		}
	}
	return nil
}

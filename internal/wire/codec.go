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

// Incoming is what to receive a message into. gRPC would report a fault of decoding as its own, so that is left in Err.
type Incoming struct {
	Message proto.Message
	// Size is the bytes that the message had on the wire.
	Size int
	Err  error
}

// Codec is gRPC's own, but decodes an [Incoming] in bounded memory.
type Codec struct{ encoding.CodecV2 }

// NewCodec returns the codec of both ends.
func NewCodec() Codec { return Codec{encoding.GetCodecV2(protocodec.Name)} }

// Unmarshal has the signature that gRPC demands.
func (c Codec) Unmarshal(data mem.BufferSlice, into any) error {
	in, ok := into.(*Incoming)
	if !ok {
		return c.CodecV2.Unmarshal(data, into)
	}
	buffer := data.MaterializeToBuffer(mem.DefaultBufferPool())
	defer buffer.Free()
	in.Decode(buffer.ReadOnlyData())
	return nil
}

// ErrTooManyParts refuses a message that would take far more memory than its bytes.
var ErrTooManyParts = fmt.Errorf("a message has more than %d commands, arguments and other parts", MaxParts)

// Decode keeps no reference to data.
func (in *Incoming) Decode(data []byte) {
	in.Size = len(data)
	// A part has at least a tag and a length, so a short message needs no count.
	if len(data) > 2*MaxParts && countParts(data, in.Message.ProtoReflect().Descriptor()) > MaxParts {
		in.Err = ErrTooManyParts
		return
	}
	in.Err = proto.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(data, in.Message)
}

// countParts counts the messages and strings within a message. It stops at malformed bytes, as decoding then will. No message
// of the protocol contains its own kind, so the depth is small.
func countParts(data []byte, kind protoreflect.MessageDescriptor) (parts int) {
	for len(data) > 0 && parts <= MaxParts {
		number, wireType, size := protowire.ConsumeField(data)
		if size < 0 {
			break
		}
		if field := kind.Fields().ByNumber(number); field != nil && wireType == protowire.BytesType {
			parts++
			if inner := field.Message(); inner != nil {
				_, _, tagSize := protowire.ConsumeTag(data)
				value, _ := protowire.ConsumeBytes(data[tagSize:])
				parts += countParts(value, inner)
			}
		}
		data = data[size:]
	}
	return parts
}

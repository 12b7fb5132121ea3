package wire_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/tarn/tarn/device"
	"github.com/tarn/tarn/internal/wire"
)

// features lists all that a peer can rely on, a line each.
func features(file *descriptorpb.FileDescriptorProto) (lines []string) {
	for _, service := range file.GetService() {
		for _, m := range service.GetMethod() {
			lines = append(lines, fmt.Sprintln(file.GetPackage(), service.GetName(), m.GetName(), m.GetInputType(), m.GetOutputType()))
		}
	}
	for _, message := range file.GetMessageType() {
		for _, f := range message.GetField() {
			lines = append(lines, fmt.Sprintf("%s.%s = %d %v %v%s\n", message.GetName(), f.GetName(), f.GetNumber(), f.GetLabel(), f.GetType(), f.GetTypeName()))
		}
		for _, enum := range message.GetEnumType() {
			for _, value := range enum.GetValue() {
				lines = append(lines, fmt.Sprintf("%s.%s = %d\n", message.GetName(), value.GetName(), value.GetNumber()))
			}
		}
	}
	slices.Sort(lines)
	return lines
}

var generated = features(protodesc.ToFileDescriptorProto(wire.File_tarn_v1_device_proto))

func TestVersion1OnlyGrows(t *testing.T) {
	released, err := os.ReadFile("testdata/v1.txt")
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(slices.Collect(strings.Lines(string(released))), generated); diff != "" {
		t.Errorf("lines may be added to testdata/v1.txt, and none may go:\n%s", diff)
	}
}

func TestTheGeneratedCodeIsThatOfTheProtoFile(t *testing.T) {
	python := os.Getenv("TARN_PYTHON")
	if python == "" {
		t.Skip("TARN_PYTHON is not set")
	}
	path := filepath.Join(t.TempDir(), "set")
	output, err := exec.CommandContext(t.Context(), python, "-m", "grpc_tools.protoc", "-I../../proto", "-o"+path, "tarn/v1/device.proto").CombinedOutput()
	data, errRead := os.ReadFile(path)
	var set descriptorpb.FileDescriptorSet
	if err := errors.Join(err, errRead, proto.Unmarshal(data, &set)); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	if diff := cmp.Diff(features(set.GetFile()[0]), generated); diff != "" {
		t.Errorf("run go generate:\n%s", diff)
	}
}

func TestEveryFieldOfASourceTravelsButItsGoFunction(t *testing.T) {
	source := device.Source{
		Name: "n", WGSL: "w", Entry: "e", Cubin: []byte{1}, PTX: "p", CUDA: "c", Block: device.Block{X: 1, Y: 2, Z: 3}, SharedMemory: 4,
		Overrides: map[string]float64{"o": 0.5},
	}
	for binding := range device.PointerOrValue + 1 {
		source.Params = append(source.Params, device.Param{Name: "x", Binding: binding, MinSize: 8})
	}
	for field, value := range reflect.ValueOf(source).Fields() {
		if value.IsZero() != (field.Name == "Host") {
			t.Errorf("the test leaves out %s", field.Name)
		}
	}
	encoded := wire.EncodeSource(source)
	if got, err := encoded.Decode(); err != nil || !reflect.DeepEqual(got, source) {
		t.Errorf("it arrived as %+v, %v", got, err)
	}
	for i, want := range []wire.Param_Binding{wire.Param_READ_WRITE_STORAGE, wire.Param_READ_ONLY_STORAGE, wire.Param_UNIFORM, wire.Param_POINTER_OR_VALUE} {
		if got := encoded.GetParams()[i].GetBinding(); got != want {
			t.Errorf("binding %d is sent as %v", i, got)
		}
	}
}

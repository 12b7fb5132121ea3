import struct, sys
from queue import SimpleQueue

import grpc
from tarn.v1 import device_pb2 as pb, device_pb2_grpc as rpc

WGSL = """
@group(0) @binding(0) var<storage, read_write> x: array<f32>;
@group(0) @binding(1) var<uniform> factor: f32;
@compute @workgroup_size(1) fn main(@builtin(global_invocation_id) i: vec3u) { x[i.x] *= factor; }
"""

requests = SimpleQueue()
replies = rpc.DeviceStub(grpc.insecure_channel(sys.argv[1])).Session(iter(requests.get, None))


def ask(**body):
    requests.put(pb.Request(**body))
    reply = next(replies)
    for outcome in (reply, *reply.finished.failures):
        if outcome.HasField("error"):
            raise RuntimeError(outcome.error.message)
    return reply


try:
    ask(hello=pb.Hello(name="python"))
    kernel = ask(compile=pb.Compile(name="scale", wgsl=WGSL)).compiled.kernel
    x = ask(create=pb.Create(size=16)).created.buffer
    args = [pb.Arg(buffer=x, size=16), pb.Arg(value=struct.pack("<f", 10))]
    done = ask(batch=pb.Batch(commands=[
        pb.Command(write=pb.Write(buffer=x, data=struct.pack("<4f", 1, 2, 3, 4))),
        pb.Command(launch=pb.Launch(kernel=kernel, x=4, args=args)),
        pb.Command(read=pb.Range(buffer=x, size=16)),
    ])).finished
    print(struct.unpack("<4f", done.reads[0]))
finally:
    requests.put(None)  # This ends the session, and with it the buffer and the kernel.

#!/usr/bin/env python3
"""Writes the small snapshots that need no GPU into the current folder."""
import collections
import pickle


def event(action, addr, size, stream=0, **rest):
    return {"action": action, "addr": addr, "size": size, "stream": stream, **rest}


def frame(filename, name, line):
    return {"filename": filename, "name": name, "line": line}


def dump(name, snapshot, protocol=4):
    with open(f"{name}.pickle", "wb") as file:
        pickle.dump(snapshot, file, protocol)


inside = [frame("??", "c10::malloc", 0), frame("/lib/torch/nn/linear.py", "forward", 3)]
shared = [*inside, frame("/app/model.py", "embed", 12), frame("/app/main.py", "main", 1)]
handle = 2**63 + 5
devices = {
    "segments": [
        {"device": 0, "address": 64, "total_size": 512, "stream": 0, "blocks": []},
        # Blocks without addresses, as older versions wrote them.
        {"device": 2, "address": 4096, "total_size": 2048, "stream": 0, "blocks": [
            {"size": 512, "requested_size": 30, "state": "active_allocated"},
            {"size": 512, "requested_size": 100, "state": "active_allocated", "frames": inside},
            {"size": 1024, "requested_size": 9, "state": "inactive"}]},
    ],
    "device_traces": [[event("alloc", 64, 8), event("free_requested", 64, 8)], [], [
        event("free_requested", 4096, 7),
        event("segment_alloc", 8192, 1024),
        event("alloc", 8192, 20, handle, frames=shared),
        event("free_completed", 4096, 7),
        event("alloc", 4096, 30, frames=shared),
        {"action": "oom", "size": 2**40, "device_free": 0},
        event("free_requested", 8192, 20, handle),
        event("free_completed", 8192, 20, handle),
        event("segment_free", 8192, 1024),
    ]],
}
dump("devices", devices)
dump("devices-protocol2", devices, 2)
dump("object", {"segments": [collections.OrderedDict()]})
dump("repeated", {"segments": [{"total_size": 1, "blocks": [{"size": 1, "state": "inactive"}] * 300}] * 300})
dump("twice-freed", {"device_traces": [[event("free_completed", 64, 8), event("free_completed", 64, 8)]]})
dump("twice-allocated", {"device_traces": [[event("alloc", 64, 8), event("alloc", 64, 8)]]})
dump("negative", {"device_traces": [[event("alloc", 64, -8)]]})
dump("segment-list", devices["segments"])
dump("protocol0", devices, 0)
dump("protocol1", devices, 1)
life = [event("segment_alloc", 4096, 1024), event("alloc", 4096, 8), event("free_completed", 4096, 8), event("segment_free", 4096, 1024)]
dump("emptied", {"segments": [], "device_traces": [life]})
dump("same-address", {"segments": [{"address": 4096, "total_size": 1024, "blocks": []}], "device_traces": [life + life[:3]]})

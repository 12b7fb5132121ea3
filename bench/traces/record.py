#!/usr/bin/env python3
"""record.py FOLDER [WORKLOAD...]: record allocation traces of PyTorch models on an NVIDIA GPU.

Each workload runs in a process of its own, all at once, and writes FOLDER/NAME.csv.gz and
FOLDER/NAME.json (PyTorch's own counters). The weights are random: sizes depend on shapes alone.
"""
import gzip
import json
import pathlib
import random
import subprocess
import sys
import time

ENOUGH_ALLOCATIONS = 40_000
ENOUGH_STEPS = 120
ENOUGH_SECONDS = 105
STARTED = time.monotonic()


# A workload builds its model, then yields before each step.

def train(model, loss, optimizer=None):
    optimizer = optimizer or torch.optim.AdamW(model.parameters(), lr=1e-5)
    model.train()
    while True:
        yield
        loss().backward()
        optimizer.step()
        optimizer.zero_grad()


def images(batch, height=224, width=224):
    return torch.randn(batch, 3, height, width, device="cuda")


def tokens(*shape, below=1000):
    return torch.randint(5, below, shape, device="cuda")


def vision(name, **options):
    import torchvision
    return torchvision.models.get_model(name, weights=None, **options).cuda()


def language(model, config, **options):
    import transformers
    with torch.device("cuda"):
        return getattr(transformers, model)(getattr(transformers, config)(**options)).cuda()


def classify(model, batch):
    return torch.nn.functional.cross_entropy(model(images(batch)), tokens(batch))


def vit_train():
    model = vision("vit_b_16")
    yield from train(model, lambda: classify(model, 24))


def convnext_train_varbatch():
    model = vision("convnext_tiny")
    yield from train(model, lambda: classify(model, random.choice([8, 12, 16, 24, 32, 40])))


def t5_train_varlen():
    model = language("T5ForConditionalGeneration", "T5Config", decoder_start_token_id=0)
    yield from train(model, lambda: model(
        input_ids=tokens(8, random.randint(48, 448)), labels=tokens(8, random.randint(16, 128))).loss)


def bert_train_bf16_varlen():
    model = language("BertForMaskedLM", "BertConfig")

    def loss():
        batch = tokens(12, random.randint(32, 448))
        with torch.autocast("cuda", torch.bfloat16):
            return model(input_ids=batch, labels=batch).loss
    yield from train(model, loss)


def gpt2_generate_varbatch():
    model = language("GPT2LMHeadModel", "GPT2Config").eval()
    torch.set_grad_enabled(False)
    while True:
        yield
        batch, cache = tokens(random.choice([1, 2, 4, 8, 16]), random.randint(16, 400)), None
        for _ in range(random.randint(6, 20)):
            result = model(input_ids=batch, past_key_values=cache, use_cache=True)
            batch, cache = result.logits[:, -1:].argmax(-1), result.past_key_values
        del result, batch, cache


def deeplab_infer_varsize():
    model = vision("deeplabv3_resnet50", weights_backbone=None).eval()
    torch.set_grad_enabled(False)
    while True:
        yield
        model(images(random.randint(1, 3), 32 * random.randint(8, 28), 32 * random.randint(8, 36)))["out"].argmax(1)


def moe_train():
    model = language(
        "MixtralForCausalLM", "MixtralConfig", vocab_size=16000, hidden_size=512, intermediate_size=1536,
        num_hidden_layers=4, num_attention_heads=8, num_key_value_heads=4, num_local_experts=8)
    if hasattr(model, "set_experts_implementation"):
        # One tensor for each expert's share of the tokens, so that sizes depend on the routing.
        model.set_experts_implementation("eager")

    def loss():
        batch = tokens(8, random.choice([256, 384, 512]), below=16000)
        return model(input_ids=batch, labels=batch).loss
    yield from train(model, loss)


def serve(count):
    resnet, vit = vision("resnet50").eval(), vision("vit_b_32").eval()
    bert = language("BertModel", "BertConfig").eval()
    gpt2 = language("GPT2LMHeadModel", "GPT2Config", n_layer=6).eval()
    requests = [
        lambda: resnet(images(random.randint(1, 24))),
        lambda: vit(images(random.randint(1, 32))),
        lambda: bert(input_ids=tokens(random.randint(1, 16), random.randint(16, 512))),
        lambda: gpt2(input_ids=tokens(random.randint(1, 4), random.randint(16, 512))),
    ]
    streams = [torch.cuda.Stream() for _ in range(count)]
    # A stream keeps its last answer until its next request, as a server does while it replies.
    answers = [None] * count
    torch.set_grad_enabled(False)
    torch.cuda.synchronize()
    while True:
        yield
        chosen = random.randrange(count)
        answers[chosen] = None
        with torch.cuda.stream(streams[chosen]):
            answers[chosen] = random.choice(requests)()


WORKLOADS = {
    "vit-train": vit_train,
    "convnext-train-varbatch": convnext_train_varbatch,
    "t5-train-varlen": t5_train_varlen,
    "bert-train-bf16-varlen": bert_train_bf16_varlen,
    "gpt2-generate-varbatch": gpt2_generate_varbatch,
    "deeplab-infer-varsize": deeplab_infer_varsize,
    "moe-train": moe_train,
    "mixed-serve-3streams": lambda: serve(3),
    "mixed-serve-8streams": lambda: serve(8),
}
SNAPSHOTS = ["late-wrapped", "late-expandable"]


def counters():
    stats = torch.cuda.memory_stats()
    return {
        "allocs": stats["allocation.all.allocated"], "driver_allocs": stats["num_device_alloc"],
        "peak_live": stats["requested_bytes.all.peak"], "peak_reserved": stats["reserved_bytes.all.peak"],
        "final_live": stats["requested_bytes.all.current"], "final_reserved": stats["reserved_bytes.all.current"],
        "gpu": torch.cuda.get_device_name(), "torch": torch.__version__,
    }


def record_trace(folder, name):
    torch.cuda.memory._record_memory_history(context=None, max_entries=5_000_000)
    steps = []  # how many allocations precede each step
    workload = WORKLOADS[name]()
    for _ in workload:
        done = counters()["allocs"]
        if done >= ENOUGH_ALLOCATIONS or len(steps) >= ENOUGH_STEPS or time.monotonic() - STARTED > ENOUGH_SECONDS:
            break
        steps.append(done)
    events = torch.cuda.memory._snapshot()["device_traces"][0]
    ids, streams, count, starts = {}, {}, 0, set(steps)
    with gzip.open(folder / f"{name}.csv.gz", "wt", newline="") as file:
        file.write("op,id,bytes,stream\n")
        for event in events:
            if event["action"] == "alloc":
                if count in starts:
                    file.write("step,,,\n")
                count += 1
                ids[event["addr"]] = count
                file.write(f"alloc,{count},{event['size']},{streams.setdefault(event['stream'], len(streams))}\n")
            elif event["action"] == "free_completed":
                file.write(f"free,{ids.pop(event['addr'])},,\n")
    return counters() | {"steps": len(steps)}


def record_snapshot(folder, name):
    """A snapshot with Python frames, begun after the weights exist, whose ring buffer wraps."""
    if name == "late-expandable":
        torch.cuda.memory._set_allocator_settings("expandable_segments:True")
    layers = [torch.nn.Linear(1024, 1024) if i % 2 == 0 else torch.nn.ReLU() for i in range(7)]
    model = torch.nn.Sequential(*layers).cuda()
    steps = train(model, lambda: model(torch.randn(random.randint(500, 9000), 1024, device="cuda")).square().mean())
    next(steps), next(steps)
    torch.cuda.memory._record_memory_history(stacks="python", max_entries=400)
    for step in range(12):
        if step == 10:
            torch.cuda.empty_cache()
        next(steps)
    torch.cuda.memory._dump_snapshot(str(folder / f"{name}.pickle"))
    return counters()


def main(folder, *names):
    folder = pathlib.Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    if len(names) != 1:
        children = [subprocess.Popen([sys.executable, __file__, folder, name])
                    for name in names or [*WORKLOADS, *SNAPSHOTS]]
        return max(abs(child.wait()) for child in children)
    global torch
    import torch
    name = names[0]
    random.seed(name)
    torch.manual_seed(0)
    torch.set_num_threads(1)
    figures = json.dumps((record_snapshot if name in SNAPSHOTS else record_trace)(folder, name))
    (folder / f"{name}.json").write_text(figures + "\n")
    print(name, figures, flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) > 1 else __doc__)

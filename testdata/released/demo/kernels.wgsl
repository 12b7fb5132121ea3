// Matrices are stored row by row. Each entry point takes the bindings that it uses, in order.

struct Shape { rows: u32, inner: u32, columns: u32 }

@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read> weights: array<f32>;
@group(0) @binding(2) var<storage, read_write> y: array<f32>;
@group(0) @binding(3) var<uniform> shape: Shape;

@compute @workgroup_size(64)
fn matmul(@builtin(global_invocation_id) id: vec3<u32>) {
    let row = id.x / shape.columns;
    let column = id.x % shape.columns;
    if row >= shape.rows { return; }
    var sum = 0.0;
    for (var k = 0u; k < shape.inner; k++) {
        sum += x[row * shape.inner + k] * weights[k * shape.columns + column];
    }
    y[id.x] = sum;
}

@compute @workgroup_size(64)
fn bias(@builtin(global_invocation_id) id: vec3<u32>) {
    if id.x >= arrayLength(&y) { return; }
    y[id.x] += weights[id.x % arrayLength(&weights)];
}

@compute @workgroup_size(64)
fn relu(@builtin(global_invocation_id) id: vec3<u32>) {
    if id.x >= arrayLength(&y) { return; }
    y[id.x] = max(y[id.x], 0.0);
}

@compute @workgroup_size(64)
fn softmax(@builtin(global_invocation_id) id: vec3<u32>) {
    if id.x >= shape.rows { return; }
    let start = id.x * shape.columns;
    let end = start + shape.columns;
    var top = y[start];
    for (var i = start; i < end; i++) { top = max(top, y[i]); }
    var sum = 0.0;
    for (var i = start; i < end; i++) {
        y[i] = exp(y[i] - top);
        sum += y[i];
    }
    for (var i = start; i < end; i++) { y[i] /= sum; }
}

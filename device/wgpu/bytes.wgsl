// Runs the job at the start of the scratch buffer, one word of output for each invocation.
// The Go side declares input_at, output_at and workgroup_words.

@group(0) @binding(0) var<storage, read_write> words: array<u32>;

@compute @workgroup_size(workgroup_words)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
	let first = words[0];
	let size = words[1];
	let skip = words[2];
	let pattern = words[3];
	let fill = words[4] != 0u;
	if 4u * id.x >= first + size {
		return;
	}

	var value = pattern;
	if !fill {
		value = words[input_at + id.x] >> (8u * skip);
		if skip != 0u {
			value |= words[input_at + id.x + 1u] << (32u - 8u * skip);
		}
		value <<= 8u * first;
	}
	if size < 4u {
		let mask = ((1u << (8u * size)) - 1u) << (8u * first);
		value = (value & mask) | (words[output_at] & ~mask);
	}
	words[output_at + id.x] = value;
}

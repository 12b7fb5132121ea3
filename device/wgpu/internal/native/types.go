package native

import "structs"

// Handles are the library's own pointers. 0 is none.
type (
	// Adapter is a WGPUAdapter.
	Adapter uintptr
	// Buffer is a WGPUBuffer.
	Buffer uintptr
	// Module is a WGPUShaderModule.
	Module uintptr
	// GroupLayout is a WGPUBindGroupLayout.
	GroupLayout uintptr
	// Group is a WGPUBindGroup.
	Group uintptr
	// Pipeline is a WGPUComputePipeline.
	Pipeline uintptr
	// Encoder is a WGPUCommandEncoder.
	Encoder uintptr
	// Pass is a WGPUComputePassEncoder.
	Pass uintptr
	// Commands is a WGPUCommandBuffer.
	Commands uintptr
)

// Usage is a set of WGPUBufferUsage flags.
type Usage uint64

// The uses of a buffer.
const (
	MapRead  Usage = 0x1
	MapWrite Usage = 0x2
	CopySrc  Usage = 0x4
	CopyDst  Usage = 0x8
	Uniform  Usage = 0x40
	Storage  Usage = 0x80
	Indirect Usage = 0x100
)

// Feature is a WGPUFeatureName or a WGPUNativeFeature.
type Feature uint32

// The features that matter to compute shaders.
const (
	TimestampQuery  Feature = 0x3
	ShaderF16       Feature = 0xA
	ShaderF64       Feature = 0x3001D
	Subgroup        Feature = 0x30021
	SubgroupBarrier Feature = 0x30023
	ShaderInt64     Feature = 0x30026

	PipelineStatistics   Feature = 0x30008
	TimestampsInEncoders Feature = 0x30024
	TimestampsInPasses   Feature = 0x30025
)

// AdapterType is a WGPUAdapterType.
type AdapterType uint32

// The known types of adapter.
const (
	DiscreteGPU   AdapterType = 1
	IntegratedGPU AdapterType = 2
	CPU           AdapterType = 3
)

// API is a WGPUBackendType.
type API uint32

// The graphics APIs that run compute shaders well.
const (
	D3D12  API = 4
	Metal  API = 5
	Vulkan API = 6
)

// InstanceFlags is a set of WGPUInstanceFlag. Any flag turns off the library's default, its check of indirect grids.
type InstanceFlags uint64

// DiscardLabels keeps labels from the driver.
const DiscardLabels InstanceFlags = 0x4

const (
	sTypeWGSL           = 0x2
	sTypeInstanceExtras = 0x30006
	backendsPrimary     = 0x2D
	stageCompute        = 0x4
	bindingUniform      = 2
	bindingStorage      = 3
	bindingReadOnly     = 4
	mapModeRead         = 0x1
	mapModeWrite        = 0x2
	allowSpontaneous    = 3
	filterValidation    = 1
	filterOutOfMemory   = 2
	errorNone           = 1
	errorOutOfMemory    = 3
	statusSuccess       = 1
)

// The structs below mirror the C headers field for field, under the C names. Pointers are kept as uintptr, since
// they point into a caller's pinned arena or into the library's memory.

type stringView struct {
	_            structs.HostLayout
	data, length uintptr
}

type chainedStruct struct {
	_     structs.HostLayout
	next  uintptr
	sType uint32
}

// callbackInfo has the layout of every WGPU…CallbackInfo that has a mode.
type callbackInfo struct {
	_                              structs.HostLayout
	nextInChain                    uintptr
	mode                           uint32
	callback, userdata1, userdata2 uintptr
}

type uncapturedErrorCallbackInfo struct {
	_                                           structs.HostLayout
	nextInChain, callback, userdata1, userdata2 uintptr
}

type instanceCapabilities struct {
	_                    structs.HostLayout
	nextInChain          uintptr
	timedWaitAnyEnable   uint32
	timedWaitAnyMaxCount uintptr
}

type instanceDescriptor struct {
	_           structs.HostLayout
	nextInChain uintptr
	features    instanceCapabilities
}

type instanceExtras struct {
	_                                                       structs.HostLayout
	chain                                                   chainedStruct
	backends                                                uint64
	flags                                                   InstanceFlags
	dx12ShaderCompiler, gles3MinorVersion, glFenceBehaviour uint32
	dxcPath                                                 stringView
	dxcMaxShaderModel, dx12PresentationSystem               uint32
	budgetForDeviceCreation, budgetForDeviceLoss            uintptr
}

type adapterInfo struct {
	_                                         structs.HostLayout
	nextInChain                               uintptr
	vendor, architecture, device, description stringView
	backendType                               API
	adapterType                               AdapterType
	vendorID, deviceID                        uint32
}

// Limits is a WGPULimits.
type Limits struct {
	_           structs.HostLayout
	nextInChain uintptr

	MaxTextureDimension1D, MaxTextureDimension2D, MaxTextureDimension3D, MaxTextureArrayLayers uint32
	MaxBindGroups, MaxBindGroupsPlusVertexBuffers, MaxBindingsPerBindGroup                     uint32
	MaxDynamicUniformBuffersPerPipelineLayout, MaxDynamicStorageBuffersPerPipelineLayout       uint32
	MaxSampledTexturesPerShaderStage, MaxSamplersPerShaderStage                                uint32
	MaxStorageBuffersPerShaderStage, MaxStorageTexturesPerShaderStage                          uint32
	MaxUniformBuffersPerShaderStage                                                            uint32
	MaxUniformBufferBindingSize, MaxStorageBufferBindingSize                                   uint64
	MinUniformBufferOffsetAlignment, MinStorageBufferOffsetAlignment, MaxVertexBuffers         uint32
	MaxBufferSize                                                                              uint64
	MaxVertexAttributes, MaxVertexBufferArrayStride, MaxInterStageShaderVariables              uint32
	MaxColorAttachments, MaxColorAttachmentBytesPerSample                                      uint32
	MaxComputeWorkgroupStorageSize, MaxComputeInvocationsPerWorkgroup                          uint32
	MaxComputeWorkgroupSizeX, MaxComputeWorkgroupSizeY, MaxComputeWorkgroupSizeZ               uint32
	MaxComputeWorkgroupsPerDimension                                                           uint32
}

// labelled has the layout of the descriptors that hold only a chain and a label.
type labelled struct {
	_           structs.HostLayout
	nextInChain uintptr
	label       stringView
}

type deviceDescriptor struct {
	_                                                      structs.HostLayout
	nextInChain                                            uintptr
	label                                                  stringView
	requiredFeatureCount, requiredFeatures, requiredLimits uintptr
	defaultQueue                                           labelled
	deviceLostCallbackInfo                                 callbackInfo
	uncapturedErrorCallbackInfo                            uncapturedErrorCallbackInfo
}

type bufferDescriptor struct {
	_                structs.HostLayout
	nextInChain      uintptr
	label            stringView
	usage            Usage
	size             uint64
	mappedAtCreation uint32
}

type shaderSourceWGSL struct {
	_     structs.HostLayout
	chain chainedStruct
	code  stringView
}

type bufferBindingLayout struct {
	_                      structs.HostLayout
	nextInChain            uintptr
	kind, hasDynamicOffset uint32
	minBindingSize         uint64
}

type bindGroupLayoutEntry struct {
	_                       structs.HostLayout
	nextInChain             uintptr
	binding                 uint32
	visibility              uint64
	buffer                  bufferBindingLayout
	sampler                 [2]uint64
	texture, storageTexture [3]uint64
}

type bindGroupLayoutDescriptor struct {
	_                   structs.HostLayout
	nextInChain         uintptr
	label               stringView
	entryCount, entries uintptr
}

type pipelineLayoutDescriptor struct {
	_                                      structs.HostLayout
	nextInChain                            uintptr
	label                                  stringView
	bindGroupLayoutCount, bindGroupLayouts uintptr
}

type constantEntry struct {
	_           structs.HostLayout
	nextInChain uintptr
	key         stringView
	value       float64
}

type programmableStageDescriptor struct {
	_                        structs.HostLayout
	nextInChain              uintptr
	module                   Module
	entryPoint               stringView
	constantCount, constants uintptr
}

type computePipelineDescriptor struct {
	_           structs.HostLayout
	nextInChain uintptr
	label       stringView
	layout      uintptr
	compute     programmableStageDescriptor
}

// GroupEntry is a WGPUBindGroupEntry for a buffer.
type GroupEntry struct {
	_                    structs.HostLayout
	nextInChain          uintptr
	Binding              uint32
	Buffer               Buffer
	Offset, Size         int64
	sampler, textureView uintptr
}

type bindGroupDescriptor struct {
	_                   structs.HostLayout
	nextInChain         uintptr
	label               stringView
	layout              GroupLayout
	entryCount, entries uintptr
}

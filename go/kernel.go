package sinter

// #include <sinter.h>
//
// static sinter_status create_kernel(sinter_pool pool, sinter_kernel_desc desc, uintptr_t spirv, sinter_kernel *out) {
//     desc.spirv = (const void *)spirv;
//     return sinter_kernel_create(pool, &desc, out);
// }
import "C"

// Kernel is one compute entry point, with its overrides set.
type Kernel struct{ handle C.sinter_kernel }

// KernelOptions are the options of [Pool.NewKernel].
type KernelOptions struct {
	// Label names the source in errors, as label:line:column.
	Label string
	WGSL  string
	// SPIRV is a module for Vulkan, in place of WGSL.
	SPIRV []byte
	// EntryPoint may be left out if the source has only one.
	EntryPoint string
	// Constants are the values of overrides or specialisation constants, by name.
	Constants map[string]float64
	// Precise rounds division and sqrt correctly on CUDA, and acts as SPIR-V's precise on wgpu. Without it, floats
	// are as accurate as WGSL asks, which is faster.
	Precise bool
	// Deferred leaves compiling to the first plan that needs the kernel, or to [Plan.ReplaceKernel].
	Deferred bool
}

// NewKernel parses and compiles a kernel. That takes a while, so do it at load time.
func (p Pool) NewKernel(options KernelOptions) (kernel Kernel, err error) {
	var a arguments
	desc := C.sinter_kernel_desc{
		struct_size: C.sizeof_sinter_kernel_desc,
		label:       a.text(options.Label),
		entry_point: a.text(options.EntryPoint),
	}
	if options.Precise {
		desc.flags = C.SINTER_KERNEL_PRECISE
	}
	if options.Deferred {
		desc.flags |= C.SINTER_KERNEL_DEFERRED
	}
	var spirv C.uintptr_t
	spirv, desc.spirv_size = a.address(options.SPIRV)
	if spirv == 0 || options.WGSL != "" {
		desc.wgsl, desc.wgsl_size = a.terminated(options.WGSL), C.size_t(len(options.WGSL))
	}
	var constants []C.sinter_constant
	for name, value := range options.Constants {
		constants = append(constants, C.sinter_constant{name: a.text(name), value: C.double(value)})
	}
	desc.constants, desc.constant_count = lend(&a, constants)
	err = a.call(func() C.sinter_status { return C.create_kernel(p.handle, desc, spirv, &kernel.handle) })
	return kernel, err
}

// Close releases the kernel. Its compiled code is freed soon after no graph or plan uses it.
func (k Kernel) Close() error {
	return call(func() C.sinter_status { return C.sinter_kernel_release(k.handle) })
}

package sinter

// #include <sinter.h>
import "C"

// Pool is a set of devices, with the memory and the compiled code on them.
type Pool struct{ handle C.sinter_pool }

// PoolOptions are the options of [Open]. Zero means the default.
type PoolOptions struct {
	Label string
	// Devices is "all" or a list such as "cuda:0,wgpu:1". The default is SINTER_DEVICES, or else the best device.
	Devices string
	// CacheFolder is where compiled kernels are kept for later processes.
	CacheFolder string
}

// Open opens a pool.
func Open(options PoolOptions) (pool Pool, err error) {
	var a arguments
	desc := C.sinter_pool_desc{
		struct_size:  C.sizeof_sinter_pool_desc,
		label:        a.text(options.Label),
		devices:      a.text(options.Devices),
		cache_folder: a.text(options.CacheFolder),
	}
	err = a.call(func() C.sinter_status { return C.sinter_pool_create(&desc, &pool.handle) })
	return pool, err
}

// Close releases the pool. Its devices close once everything made from it has been closed too.
func (p Pool) Close() error {
	return call(func() C.sinter_status { return C.sinter_pool_release(p.handle) })
}

// Device describes one of a pool's devices.
type Device struct {
	// ID is how a device list names it, such as "cuda:0".
	ID, Name string
	// Software is whether it runs on the CPU.
	Software bool
	// MemorySize is in bytes, or 0 where the driver does not tell.
	MemorySize uint64
}

// Devices describes the pool's devices, in the order in which they were named.
func (p Pool) Devices() ([]Device, error) {
	var count C.uint32_t
	if err := call(func() C.sinter_status { return C.sinter_pool_get_device_count(p.handle, &count) }); err != nil {
		return nil, err
	}
	devices := make([]Device, count)
	for i := range count {
		info := C.sinter_device_info{struct_size: C.sizeof_sinter_device_info}
		if err := call(func() C.sinter_status { return C.sinter_pool_get_device_info(p.handle, i, &info) }); err != nil {
			return nil, err
		}
		id, name := C.GoString(&info.id[0]), C.GoString(&info.name[0])
		devices[i] = Device{id, name, info.kind == C.SINTER_DEVICE_SOFTWARE, uint64(info.memory_size)}
	}
	return devices, nil
}

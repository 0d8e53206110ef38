// SPDX-License-Identifier: MIT OR Apache-2.0
//
// Part of sinter.hpp: a pool on your own Vulkan device, and runs in your own command buffers.
//
// The declarations below are the ones that Vulkan's header makes, so its handles pass without a cast, whether that
// header comes before this one or after it.
#ifndef SINTER_VULKAN_HPP
#define SINTER_VULKAN_HPP

#include "objects.hpp"

struct VkInstance_T;
struct VkPhysicalDevice_T;
struct VkDevice_T;
struct VkQueue_T;
struct VkCommandBuffer_T;
struct VkBuffer_T;
struct VkImage_T;
struct VkSemaphore_T;
struct VkDeviceCreateInfo;
struct VkPhysicalDeviceFeatures2;

namespace sinter::detail {

// Vulkan's non-dispatchable handles are pointers on 64-bit systems, and numbers elsewhere.
template <typename T> using VulkanHandle = std::conditional_t<sizeof(void *) == 8, T *, uint64_t>;

template <typename To, typename From> To same_bits(const From &from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    std::memcpy(&to, &from, sizeof to);
    return to;
}

} // namespace sinter::detail

namespace sinter::vulkan {

/// VkBuffer, VkImage and VkSemaphore.
using BufferHandle = detail::VulkanHandle<VkBuffer_T>;
using ImageHandle = detail::VulkanHandle<VkImage_T>;
using SemaphoreHandle = detail::VulkanHandle<VkSemaphore_T>;

/// A VkPhysicalDevice, its instance, and the `apiVersion` that the instance was made with.
class PhysicalDevice {
  public:
    /// sinter finds Vulkan's functions through the system's loader.
    PhysicalDevice(VkInstance_T *instance, uint32_t api_version, VkPhysicalDevice_T *handle)
        : instance_(instance), api_version_(api_version), handle_(handle) {}
    /// It finds them through your vkGetInstanceProcAddr.
    template <typename Function,
              typename = std::enable_if_t<std::is_invocable_v<Function, VkInstance_T *, const char *>>>
    PhysicalDevice(VkInstance_T *instance, uint32_t api_version, VkPhysicalDevice_T *handle, Function *loader)
        : instance_(instance), api_version_(api_version), handle_(handle),
          loader_(reinterpret_cast<sinter_vulkan_function>(loader)) {}

    void copy_to(sinter_vulkan_desc &desc) const {
        desc.instance = instance_, desc.api_version = api_version_;
        desc.physical_device = handle_, desc.get_instance_proc_addr = loader_;
    }

  private:
    VkInstance_T *instance_;
    uint32_t api_version_;
    VkPhysicalDevice_T *handle_;
    sinter_vulkan_function loader_ = nullptr;
};

/// The queue family of your command buffers, and perhaps the queue that you submit them to.
class Queue {
  public:
    /// sinter never touches a queue, so runs can only be recorded.
    Queue(uint32_t family) : family_(family) {}
    /// sinter may submit too. `mutex` is anything with lock() and unlock(), and must outlive the pool's objects.
    template <typename Mutex>
    Queue(uint32_t family, VkQueue_T *handle, Mutex &mutex)
        : family_(family), handle_(handle), mutex_(std::addressof(mutex)),
          lock_([](void *user) noexcept { static_cast<Mutex *>(user)->lock(); }),
          unlock_([](void *user) noexcept { static_cast<Mutex *>(user)->unlock(); }) {}

    void copy_to(sinter_vulkan_desc &desc) const {
        desc.queue_family = family_, desc.queue = handle_;
        desc.queue_user = mutex_, desc.lock_queue = lock_, desc.unlock_queue = unlock_;
    }

  private:
    uint32_t family_;
    VkQueue_T *handle_ = nullptr;
    void *mutex_ = nullptr;
    sinter_vulkan_lock lock_ = nullptr, unlock_ = nullptr;
};

/// A VkBuffer of yours, with its device and the `size` and `usage` that it was made with.
struct BufferInfo {
    VkDevice_T *device;
    BufferHandle buffer;
    uint64_t size;
    uint32_t usage;
};

/// A VkImage of yours, with its device, the `usage` that it was made with, and its VkImageLayout before and after a
/// run.
struct ImageInfo {
    VkDevice_T *device;
    ImageHandle image;
    uint32_t usage;
    int32_t layout_before, layout_after;
};

/// Bytes of a VkBuffer.
struct BufferRange {
    BufferHandle buffer;
    uint64_t offset, size;
};

/// How sinter learns that the device has finished with a command buffer.
struct Completion {
    sinter_semaphore semaphore{};
    uint64_t value;

    /// You will call finished() with at least this value.
    Completion(uint64_t at) : value(at) {}
    /// A semaphore from wrap() will reach this value.
    Completion(const Semaphore &timeline, uint64_t at) : semaphore(timeline), value(at) {}
};

/// What to enable on a device that sinter is to use. The features are also turned on in the chain of `features`.
inline Result<sinter_vulkan_needs> query(const PhysicalDevice &physical, VkPhysicalDeviceFeatures2 *features = nullptr,
                                         Options<sinter_vulkan_desc> desc = {}) {
    physical.copy_to(desc);
    return detail::query<sinter_vulkan_needs>(sinter_vulkan_query, &desc, features);
}

/// A pool on a device that was made with `create_info`.
inline Result<Pool> open(const PhysicalDevice &physical, VkDevice_T *device, const VkDeviceCreateInfo &create_info,
                         const Queue &queue, const sinter_pool_desc &options = {},
                         Options<sinter_vulkan_desc> desc = {}) {
    const Options<sinter_pool_desc> sized(options);
    physical.copy_to(desc);
    queue.copy_to(desc);
    desc.device = device;
    desc.device_create_info = std::addressof(create_info);
    return detail::create<Pool>(sinter_vulkan_pool_create, &desc, &sized);
}

/// Makes `pool` null, after which the device may be destroyed. It fails, and leaves `pool` as it is, while an object of
/// the pool or the result of a run is alive.
inline Result<> close(Pool &pool) {
    const sinter_status status = sinter_vulkan_pool_close(pool);
    if (status == SINTER_OK) {
        static_cast<void>(pool.detach());
    }
    return check(status);
}

/// A buffer of `count` elements of your VkBuffer, from byte `offset` on.
template <typename T>
Result<Buffer<T>> wrap(const Pool &pool, const BufferInfo &own, uint64_t offset, uint64_t count,
                       Options<sinter_vulkan_buffer_desc> desc = {}) {
    static_assert(detail::is_data<T>, "a device holds plain data");
    desc.device = own.device;
    desc.buffer = detail::same_bits<uint64_t>(own.buffer);
    desc.buffer_size = own.size;
    desc.usage = own.usage;
    desc.offset = offset;
    desc.size = detail::bytes_of<T>(count);
    return detail::create<Buffer<T>>(sinter_vulkan_buffer_wrap, pool, &desc);
}

/// An image of your VkImage, whose VkFormat, size and `desc` are as in Pool::image().
inline Result<Image> wrap(const Pool &pool, const ImageInfo &own, uint32_t format, Size size,
                          Options<sinter_image_desc> desc = {}, Options<sinter_vulkan_image_desc> vulkan = {}) {
    desc.format = format;
    size.copy_to(desc.size);
    vulkan.device = own.device;
    vulkan.image = detail::same_bits<uint64_t>(own.image);
    vulkan.usage = own.usage;
    vulkan.layout_before = own.layout_before, vulkan.layout_after = own.layout_after;
    return detail::create<Image>(sinter_vulkan_image_wrap, pool, &desc, &vulkan);
}

/// Your timeline semaphore, for record() and Plan::submit_between().
inline Result<Semaphore> wrap(const Pool &pool, VkDevice_T *device, SemaphoreHandle timeline,
                              Options<sinter_vulkan_semaphore_desc> desc = {}) {
    desc.device = device;
    desc.semaphore = detail::same_bits<uint64_t>(timeline);
    return detail::create<Semaphore>(sinter_vulkan_semaphore_wrap, pool, &desc);
}

/// For a buffer that was made with SINTER_BUFFER_VULKAN, or wrapped.
template <typename T> Result<BufferRange> locate(const Buffer<T> &buffer) {
    Result<sinter_vulkan_range> found = detail::query<sinter_vulkan_range>(sinter_vulkan_buffer_get, buffer);
    const sinter_vulkan_range range = found ? *found : sinter_vulkan_range{};
    return {std::move(found), {detail::same_bits<BufferHandle>(range.buffer), range.offset, range.size}};
}
// The memory of a temporary buffer would be gone before its place was used.
template <typename T> void locate(const Buffer<T> &&) = delete;

/// Records a run into your command buffer. `completion` is `{semaphore, value}` or a value, and `writes` are as in
/// Plan::submit().
inline Result<Run> record(const Plan &plan, VkCommandBuffer_T *commands, Completion completion,
                          const detail::Writes &writes = {}, Options<sinter_vulkan_record_desc> desc = {}) {
    desc.command_buffer = commands;
    desc.semaphore = completion.semaphore;
    desc.value = completion.value;
    desc.writes = writes.all().data();
    desc.write_count = writes.all().size();
    return detail::create<Run>(sinter_vulkan_record, plan, &desc);
}

/// The same, after giving parameters new values.
inline Result<Run> record_with(const Plan &plan, VkCommandBuffer_T *commands, Completion completion,
                               detail::Elements<Argument> arguments, const detail::Writes &writes = {},
                               Options<sinter_vulkan_record_desc> desc = {}) {
    const std::vector<sinter_argument> plain(arguments.begin(), arguments.end());
    desc.arguments = plain.data();
    desc.argument_count = plain.size();
    return record(plan, commands, completion, writes, desc);
}

/// Ends the runs that were recorded with no semaphore, and with at most this value.
inline Result<> finished(const Pool &pool, uint64_t value) { return check(sinter_vulkan_finished(pool, value)); }

} // namespace sinter::vulkan

#endif

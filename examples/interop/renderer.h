// A headless Vulkan device that draws points from a buffer whose memory it imports. It stands for an engine's renderer.
#pragma once

#include <sinter.h>
#include <vulkan/vulkan.h>

#include <cstdint>
#include <functional>
#include <vector>

/// Every function throws std::runtime_error if Vulkan fails.
class Renderer {
  public:
    static constexpr uint32_t side = 512;

    /// Opens the card with that UUID, and takes over `memory`, which holds `count` points of four floats.
    Renderer(const uint8_t (&uuid)[16], const sinter_exported_memory &memory, uint32_t count);
    Renderer(const Renderer &) = delete;
    ~Renderer();

    /// A new file descriptor for its timeline semaphore, or -1 if the driver cannot export one.
    int export_semaphore() const;

    /// Queues a picture. Unless they are 0, it waits for one value of the semaphore and signals the other.
    void draw(uint64_t after, uint64_t done) const;

    /// Waits for all pictures, and gives the last: `side` rows of `side` RGBA pixels.
    const uint8_t *finish() const;

  private:
    void open(const uint8_t (&uuid)[16]);
    VkDeviceMemory allocate(VkDeviceSize size, uint32_t types, VkMemoryPropertyFlags wanted,
                            const void *next = nullptr);
    VkBuffer buffer(VkDeviceSize size, VkBufferUsageFlags usage, const void *next = nullptr);
    VkRenderPass render_pass();
    VkPipeline pipeline(VkRenderPass pass);
    void record(VkBuffer points, uint32_t count);

    /// Makes an object of the device, which the destructor destroys.
    template <typename Handle, typename Info>
    Handle make(VkResult (*create)(VkDevice, const Info *, const VkAllocationCallbacks *, Handle *),
                void (*destroy)(VkDevice, Handle, const VkAllocationCallbacks *), const Info &info);

    VkInstance instance_{};
    VkPhysicalDevice card_{};
    VkDevice device_{};
    uint32_t family_ = 0;
    VkQueue queue_{};
    VkSemaphore semaphore_{};
    VkCommandBuffer commands_{};
    void *pixels_ = nullptr;
    std::vector<std::function<void()>> cleanups_;
};

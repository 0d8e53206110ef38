#include "renderer.h"

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <string>

#include "point_frag.h"
#include "point_vert.h"

namespace {

constexpr VkFormat format = VK_FORMAT_R8G8B8A8_UNORM;
constexpr VkRect2D area{{0, 0}, {Renderer::side, Renderer::side}};

void check(VkResult result) {
    if (result != VK_SUCCESS) {
        throw std::runtime_error("Vulkan failed with " + std::to_string(result));
    }
}

template <typename Info> Info blank(VkStructureType type, const void *next = nullptr) {
    Info info{};
    info.sType = type;
    info.pNext = const_cast<void *>(next);
    return info;
}

template <typename Item, typename Function, typename... Arguments>
std::vector<Item> list(Function function, Arguments... arguments) {
    uint32_t count = 0;
    function(arguments..., &count, nullptr);
    std::vector<Item> all(count);
    function(arguments..., &count, all.data());
    return all;
}

} // namespace

template <typename Handle, typename Info>
Handle Renderer::make(VkResult (*create)(VkDevice, const Info *, const VkAllocationCallbacks *, Handle *),
                      void (*destroy)(VkDevice, Handle, const VkAllocationCallbacks *), const Info &info) {
    Handle handle{};
    check(create(device_, &info, nullptr, &handle));
    cleanups_.push_back([=] { destroy(device_, handle, nullptr); });
    return handle;
}

Renderer::Renderer(const uint8_t (&uuid)[16], const sinter_exported_memory &memory, uint32_t count) {
    open(uuid);
    auto external = blank<VkExternalMemoryBufferCreateInfo>(VK_STRUCTURE_TYPE_EXTERNAL_MEMORY_BUFFER_CREATE_INFO);
    external.handleTypes = VK_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD_BIT;
    const VkBuffer points = buffer(16 * count, VK_BUFFER_USAGE_VERTEX_BUFFER_BIT, &external);
    VkMemoryRequirements needs;
    vkGetBufferMemoryRequirements(device_, points, &needs);

    auto import = blank<VkImportMemoryFdInfoKHR>(VK_STRUCTURE_TYPE_IMPORT_MEMORY_FD_INFO_KHR);
    import.handleType = VK_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD_BIT;
    import.fd = memory.fd;
    const uint32_t types = needs.memoryTypeBits & memory.memory_type_bits;
    const auto imported = allocate(memory.allocation_size, types, VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, &import);
    check(vkBindBufferMemory(device_, points, imported, 0));
    record(points, count);
}

Renderer::~Renderer() {
    vkDeviceWaitIdle(device_);
    std::for_each(cleanups_.rbegin(), cleanups_.rend(), [](const auto &cleanup) { cleanup(); });
    vkDestroyDevice(device_, nullptr);
    vkDestroyInstance(instance_, nullptr);
}

void Renderer::open(const uint8_t (&uuid)[16]) {
    auto application = blank<VkApplicationInfo>(VK_STRUCTURE_TYPE_APPLICATION_INFO);
    application.apiVersion = VK_API_VERSION_1_2;
    auto instance = blank<VkInstanceCreateInfo>(VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO);
    instance.pApplicationInfo = &application;
    check(vkCreateInstance(&instance, nullptr, &instance_));
    for (VkPhysicalDevice card : list<VkPhysicalDevice>(vkEnumeratePhysicalDevices, instance_)) {
        auto ids = blank<VkPhysicalDeviceIDProperties>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_ID_PROPERTIES);
        auto properties = blank<VkPhysicalDeviceProperties2>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &ids);
        vkGetPhysicalDeviceProperties2(card, &properties);
        card_ = std::memcmp(ids.deviceUUID, uuid, sizeof uuid) == 0 ? card : card_;
    }
    if (!card_) {
        throw std::runtime_error("Vulkan does not see the card that sinter uses");
    }
    const auto families = list<VkQueueFamilyProperties>(vkGetPhysicalDeviceQueueFamilyProperties, card_);
    while (!(families.at(family_).queueFlags & VK_QUEUE_GRAPHICS_BIT)) {
        family_++;
    }

    const char *names[] = {VK_KHR_EXTERNAL_MEMORY_FD_EXTENSION_NAME, VK_KHR_EXTERNAL_SEMAPHORE_FD_EXTENSION_NAME};
    const auto offered = list<VkExtensionProperties>(vkEnumerateDeviceExtensionProperties, card_, nullptr);
    const bool has_semaphores = std::any_of(offered.begin(), offered.end(), [&](const auto &extension) {
        return std::strcmp(extension.extensionName, names[1]) == 0;
    });
    const float priority = 1;
    auto queue = blank<VkDeviceQueueCreateInfo>(VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO);
    queue.queueFamilyIndex = family_;
    queue.queueCount = 1;
    queue.pQueuePriorities = &priority;
    auto features = blank<VkPhysicalDeviceVulkan12Features>(VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES);
    features.timelineSemaphore = has_semaphores;
    auto device = blank<VkDeviceCreateInfo>(VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO, &features);
    device.queueCreateInfoCount = 1;
    device.pQueueCreateInfos = &queue;
    device.enabledExtensionCount = has_semaphores ? 2 : 1;
    device.ppEnabledExtensionNames = names;
    check(vkCreateDevice(card_, &device, nullptr, &device_));
    vkGetDeviceQueue(device_, family_, 0, &queue_);

    if (has_semaphores) {
        auto exported = blank<VkExportSemaphoreCreateInfo>(VK_STRUCTURE_TYPE_EXPORT_SEMAPHORE_CREATE_INFO);
        exported.handleTypes = VK_EXTERNAL_SEMAPHORE_HANDLE_TYPE_OPAQUE_FD_BIT;
        auto timeline = blank<VkSemaphoreTypeCreateInfo>(VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO, &exported);
        timeline.semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE;
        semaphore_ = make(vkCreateSemaphore, vkDestroySemaphore,
                          blank<VkSemaphoreCreateInfo>(VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, &timeline));
    }
}

int Renderer::export_semaphore() const {
    int fd = -1;
    if (semaphore_) {
        auto info = blank<VkSemaphoreGetFdInfoKHR>(VK_STRUCTURE_TYPE_SEMAPHORE_GET_FD_INFO_KHR);
        info.semaphore = semaphore_;
        info.handleType = VK_EXTERNAL_SEMAPHORE_HANDLE_TYPE_OPAQUE_FD_BIT;
        check(reinterpret_cast<PFN_vkGetSemaphoreFdKHR>(vkGetDeviceProcAddr(device_, "vkGetSemaphoreFdKHR"))(
            device_, &info, &fd));
    }
    return fd;
}

VkDeviceMemory Renderer::allocate(VkDeviceSize size, uint32_t types, VkMemoryPropertyFlags wanted, const void *next) {
    VkPhysicalDeviceMemoryProperties offered;
    vkGetPhysicalDeviceMemoryProperties(card_, &offered);
    auto info = blank<VkMemoryAllocateInfo>(VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, next);
    info.allocationSize = size;
    for (uint32_t &type = info.memoryTypeIndex; type < offered.memoryTypeCount; type++) {
        if (types >> type & 1 && (offered.memoryTypes[type].propertyFlags & wanted) == wanted) {
            return make(vkAllocateMemory, vkFreeMemory, info);
        }
    }
    throw std::runtime_error("no type of memory suits");
}

VkBuffer Renderer::buffer(VkDeviceSize size, VkBufferUsageFlags usage, const void *next) {
    auto info = blank<VkBufferCreateInfo>(VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, next);
    info.size = size;
    info.usage = usage;
    return make(vkCreateBuffer, vkDestroyBuffer, info);
}

VkRenderPass Renderer::render_pass() {
    VkAttachmentDescription attachment{};
    attachment.format = format;
    attachment.samples = VK_SAMPLE_COUNT_1_BIT;
    attachment.loadOp = VK_ATTACHMENT_LOAD_OP_CLEAR;
    attachment.finalLayout = VK_IMAGE_LAYOUT_TRANSFER_SRC_OPTIMAL;
    const VkAttachmentReference color{0, VK_IMAGE_LAYOUT_COLOR_ATTACHMENT_OPTIMAL};
    VkSubpassDescription subpass{};
    subpass.colorAttachmentCount = 1;
    subpass.pColorAttachments = &color;
    const VkPipelineStageFlags drawing = VK_PIPELINE_STAGE_COLOR_ATTACHMENT_OUTPUT_BIT,
                               copying = VK_PIPELINE_STAGE_TRANSFER_BIT;
    const VkAccessFlags drawn = VK_ACCESS_COLOR_ATTACHMENT_READ_BIT | VK_ACCESS_COLOR_ATTACHMENT_WRITE_BIT;
    const VkAccessFlags copied = VK_ACCESS_TRANSFER_READ_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
    const VkSubpassDependency order[] = {{VK_SUBPASS_EXTERNAL, 0, copying, drawing, copied, drawn, 0},
                                         {0, VK_SUBPASS_EXTERNAL, drawing, copying, drawn, copied, 0}};
    auto info = blank<VkRenderPassCreateInfo>(VK_STRUCTURE_TYPE_RENDER_PASS_CREATE_INFO);
    info.attachmentCount = info.subpassCount = 1;
    info.pAttachments = &attachment;
    info.pSubpasses = &subpass;
    info.dependencyCount = 2;
    info.pDependencies = order;
    return make(vkCreateRenderPass, vkDestroyRenderPass, info);
}

VkPipeline Renderer::pipeline(VkRenderPass pass) {
    const auto stage = [&](VkShaderStageFlagBits kind, const auto &code) {
        auto module = blank<VkShaderModuleCreateInfo>(VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO);
        module.codeSize = sizeof code;
        module.pCode = code;
        auto info = blank<VkPipelineShaderStageCreateInfo>(VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO);
        info.stage = kind;
        info.module = make(vkCreateShaderModule, vkDestroyShaderModule, module);
        info.pName = "main";
        return info;
    };
    const VkPipelineShaderStageCreateInfo stages[] = {stage(VK_SHADER_STAGE_VERTEX_BIT, point_vert),
                                                      stage(VK_SHADER_STAGE_FRAGMENT_BIT, point_frag)};
    const VkVertexInputBindingDescription binding{0, 16, VK_VERTEX_INPUT_RATE_VERTEX};
    const VkVertexInputAttributeDescription attribute{0, 0, VK_FORMAT_R32G32B32A32_SFLOAT, 0};
    const VkPipelineVertexInputStateCreateInfo input{
        VK_STRUCTURE_TYPE_PIPELINE_VERTEX_INPUT_STATE_CREATE_INFO, nullptr, 0, 1, &binding, 1, &attribute};
    const auto points =
        blank<VkPipelineInputAssemblyStateCreateInfo>(VK_STRUCTURE_TYPE_PIPELINE_INPUT_ASSEMBLY_STATE_CREATE_INFO);
    const VkViewport viewport{0, 0, side, side, 0, 1};
    const VkPipelineViewportStateCreateInfo view{
        VK_STRUCTURE_TYPE_PIPELINE_VIEWPORT_STATE_CREATE_INFO, nullptr, 0, 1, &viewport, 1, &area};
    auto raster =
        blank<VkPipelineRasterizationStateCreateInfo>(VK_STRUCTURE_TYPE_PIPELINE_RASTERIZATION_STATE_CREATE_INFO);
    raster.lineWidth = 1;
    auto samples =
        blank<VkPipelineMultisampleStateCreateInfo>(VK_STRUCTURE_TYPE_PIPELINE_MULTISAMPLE_STATE_CREATE_INFO);
    samples.rasterizationSamples = VK_SAMPLE_COUNT_1_BIT;
    const VkBlendFactor one = VK_BLEND_FACTOR_ONE;
    const VkPipelineColorBlendAttachmentState add{VK_TRUE, one, one, VK_BLEND_OP_ADD, one, one, VK_BLEND_OP_ADD, 15};
    auto blend = blank<VkPipelineColorBlendStateCreateInfo>(VK_STRUCTURE_TYPE_PIPELINE_COLOR_BLEND_STATE_CREATE_INFO);
    blend.attachmentCount = 1;
    blend.pAttachments = &add;

    auto info = blank<VkGraphicsPipelineCreateInfo>(VK_STRUCTURE_TYPE_GRAPHICS_PIPELINE_CREATE_INFO);
    info.stageCount = 2;
    info.pStages = stages;
    info.pVertexInputState = &input;
    info.pInputAssemblyState = &points;
    info.pViewportState = &view;
    info.pRasterizationState = &raster;
    info.pMultisampleState = &samples;
    info.pColorBlendState = &blend;
    info.layout = make(vkCreatePipelineLayout, vkDestroyPipelineLayout,
                       blank<VkPipelineLayoutCreateInfo>(VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO));
    info.renderPass = pass;
    VkPipeline made;
    check(vkCreateGraphicsPipelines(device_, {}, 1, &info, nullptr, &made));
    cleanups_.push_back([=] { vkDestroyPipeline(device_, made, nullptr); });
    return made;
}

void Renderer::record(VkBuffer points, uint32_t count) {
    auto picture = blank<VkImageCreateInfo>(VK_STRUCTURE_TYPE_IMAGE_CREATE_INFO);
    picture.imageType = VK_IMAGE_TYPE_2D;
    picture.format = format;
    picture.extent = {side, side, 1};
    picture.mipLevels = picture.arrayLayers = 1;
    picture.samples = VK_SAMPLE_COUNT_1_BIT;
    picture.usage = VK_IMAGE_USAGE_COLOR_ATTACHMENT_BIT | VK_IMAGE_USAGE_TRANSFER_SRC_BIT;
    const VkImage image = make(vkCreateImage, vkDestroyImage, picture);
    VkMemoryRequirements needs;
    vkGetImageMemoryRequirements(device_, image, &needs);
    check(vkBindImageMemory(device_, image, allocate(needs.size, needs.memoryTypeBits, 0), 0));

    const VkBuffer pixels = buffer(4 * side * side, VK_BUFFER_USAGE_TRANSFER_DST_BIT);
    vkGetBufferMemoryRequirements(device_, pixels, &needs);
    const auto mapped = allocate(needs.size, needs.memoryTypeBits,
                                 VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT);
    check(vkBindBufferMemory(device_, pixels, mapped, 0));
    check(vkMapMemory(device_, mapped, 0, VK_WHOLE_SIZE, 0, &pixels_));

    const VkImageView view = make(vkCreateImageView, vkDestroyImageView,
                                  VkImageViewCreateInfo{VK_STRUCTURE_TYPE_IMAGE_VIEW_CREATE_INFO,
                                                        nullptr,
                                                        0,
                                                        image,
                                                        VK_IMAGE_VIEW_TYPE_2D,
                                                        format,
                                                        {},
                                                        {VK_IMAGE_ASPECT_COLOR_BIT, 0, 1, 0, 1}});
    const VkRenderPass pass = render_pass();
    const VkFramebuffer target = make(
        vkCreateFramebuffer, vkDestroyFramebuffer,
        VkFramebufferCreateInfo{VK_STRUCTURE_TYPE_FRAMEBUFFER_CREATE_INFO, nullptr, 0, pass, 1, &view, side, side, 1});
    const VkCommandPool pool =
        make(vkCreateCommandPool, vkDestroyCommandPool,
             VkCommandPoolCreateInfo{VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, nullptr, 0, family_});
    const VkCommandBufferAllocateInfo one{VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, nullptr, pool,
                                          VK_COMMAND_BUFFER_LEVEL_PRIMARY, 1};
    check(vkAllocateCommandBuffers(device_, &one, &commands_));
    auto begin = blank<VkCommandBufferBeginInfo>(VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO);
    begin.flags = VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT;
    check(vkBeginCommandBuffer(commands_, &begin));

    const VkClearValue black{{{0, 0, 0, 1}}};
    const VkRenderPassBeginInfo drawing{
        VK_STRUCTURE_TYPE_RENDER_PASS_BEGIN_INFO, nullptr, pass, target, area, 1, &black};
    const VkDeviceSize start = 0;
    vkCmdBeginRenderPass(commands_, &drawing, VK_SUBPASS_CONTENTS_INLINE);
    vkCmdBindPipeline(commands_, VK_PIPELINE_BIND_POINT_GRAPHICS, pipeline(pass));
    vkCmdBindVertexBuffers(commands_, 0, 1, &points, &start);
    vkCmdDraw(commands_, count, 1, 0, 0);
    vkCmdEndRenderPass(commands_);

    const VkBufferImageCopy all{0, 0, 0, {VK_IMAGE_ASPECT_COLOR_BIT, 0, 0, 1}, {}, picture.extent};
    const VkMemoryBarrier to_host{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, VK_ACCESS_TRANSFER_WRITE_BIT,
                                  VK_ACCESS_HOST_READ_BIT};
    vkCmdCopyImageToBuffer(commands_, image, VK_IMAGE_LAYOUT_TRANSFER_SRC_OPTIMAL, pixels, 1, &all);
    vkCmdPipelineBarrier(commands_, VK_PIPELINE_STAGE_TRANSFER_BIT, VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &to_host, 0,
                         nullptr, 0, nullptr);
    check(vkEndCommandBuffer(commands_));
}

void Renderer::draw(uint64_t after, uint64_t done) const {
    const uint32_t used = after != 0;
    const VkPipelineStageFlags stage = VK_PIPELINE_STAGE_ALL_COMMANDS_BIT;
    const VkTimelineSemaphoreSubmitInfo values{
        VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO, nullptr, used, &after, used, &done};
    const VkSubmitInfo info{
        VK_STRUCTURE_TYPE_SUBMIT_INFO, &values, used, &semaphore_, &stage, 1, &commands_, used, &semaphore_};
    check(vkQueueSubmit(queue_, 1, &info, {}));
}

const uint8_t *Renderer::finish() const {
    check(vkQueueWaitIdle(queue_));
    return static_cast<const uint8_t *>(pixels_);
}

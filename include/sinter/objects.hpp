// SPDX-License-Identifier: MIT OR Apache-2.0
//
// Part of sinter.hpp: pools, and the objects that are made in them.
#ifndef SINTER_OBJECTS_HPP
#define SINTER_OBJECTS_HPP

#include "parameters.hpp"

#include <optional>
#include <string_view>

namespace sinter {

class Kernel : public Object<sinter_kernel, sinter_kernel_release> {
  public:
    using Object::Object;

    /// The names in these two are valid while the kernel lives.
    Result<sinter_kernel_info> info() const { return detail::query<sinter_kernel_info>(sinter_kernel_get_info, *this); }
    Result<sinter_binding_info> binding(uint32_t index) const {
        return detail::query<sinter_binding_info>(sinter_kernel_get_binding, *this, index);
    }
    /// Its images, texel buffers and samplers, whose names last as long.
    Result<std::vector<sinter_image_variable>> images() const {
        size_t count = 0;
        sinter_status status = sinter_kernel_get_images(*this, nullptr, 0, &count);
        std::vector<sinter_image_variable> all(count);
        status = status == SINTER_OK ? sinter_kernel_get_images(*this, all.data(), count, &count) : status;
        return {check(status), std::move(all)};
    }
};

/// A copy of bytes to freeze into a plan, for a variable that the kernel only reads: `{"params", Inline(params)}`.
class Inline {
  public:
    const void *data;
    size_t size, element_size;

    /// Takes a struct, a number, or the elements of an array, a contiguous container or a view.
    template <typename T> explicit Inline(const T &value) {
        const auto values = detail::elements_of(value, 0);
        static_assert(detail::is_data<detail::ElementOf<decltype(values)>>, "a device holds plain data");
        element_size = sizeof values[0];
        bytes_ = detail::copy_bytes(values.data(), values.size() * element_size);
        data = bytes_.data();
        size = bytes_.size();
    }

  private:
    Span<char> bytes_;
};

/// What a variable refers to: a Buffer, a Range, a sinter_range, Inline bytes, an Image, a View, a Sampler, a Combined
/// or a TexelBuffer. The variable is given by its name, which is copied, or by its group and binding.
class Binding {
  public:
    template <typename To = sinter_range> Binding(const char *variable, const To &to) {
        if (variable) {
            name_ = variable;
        }
        refer(to);
    }
    template <typename To = sinter_range>
    Binding(uint32_t set, uint32_t number, const To &to) : group_(set), binding_(number) {
        refer(to);
    }

    /// The same for one element of an array of images or samplers.
    Binding element(uint32_t index) const {
        Binding copy = *this;
        copy.image_.element = index;
        return copy;
    }

    /// For the C API, which has one struct for buffers and one for the rest. They point into this Binding.
    bool is_buffer() const noexcept { return is_buffer_; }
    operator sinter_image_binding() const & {
        return {name(),        group_, binding_, image_.view, image_.sampler, image_.texels, image_.texel_format,
                image_.element};
    }
    operator sinter_image_binding() const && = delete;
    operator sinter_binding() const & {
        return {name(), group_, binding_, range_, inline_ ? inline_->data : nullptr, inline_ ? inline_->size : 0};
    }
    operator sinter_binding() const && = delete;
    /// Zero for a sinter_range, which has no type.
    size_t element_size() const noexcept { return element_size_; }

  private:
    const char *name() const { return name_ ? name_->c_str() : nullptr; }
    void refer(const Combined &to) { image_.view = to.view, image_.sampler = to.sampler, is_buffer_ = false; }
    void refer(sinter_image_view to) { refer(Combined{to, {}}); }
    void refer(sinter_sampler to) { refer(Combined{{}, to}); }
    void refer(const TexelBuffer &to) { image_.texels = to.range, image_.texel_format = to.format, is_buffer_ = false; }
    void refer(const Inline &to) { inline_ = to, element_size_ = to.element_size; }
    void refer(sinter_range to) { range_ = to; }
    template <typename To, typename T = typename To::Element> void refer(const To &to) {
        range_ = to, element_size_ = sizeof(T);
    }

    std::optional<std::string> name_;
    uint32_t group_ = 0, binding_ = 0;
    sinter_range range_{};
    std::optional<Inline> inline_;
    size_t element_size_ = 0;
    sinter_image_binding image_{};
    bool is_buffer_ = true;
};

/// The workgroups of a dispatch: counts, a range that holds three of them on the device, or a parameter.
struct Groups : Size {
    sinter_range counts_from{};
    sinter_parameter parameter{};

    Groups(uint32_t width, uint32_t height = 1, uint32_t depth = 1) : Size(width, height, depth) {}
    static Groups indirect(sinter_range from, Groups at_most = {0, 0, 0}) {
        at_most.counts_from = from;
        return at_most;
    }
    static Groups counted(const CountsParameter &counts, Groups at_most) {
        at_most.parameter = counts;
        return at_most;
    }
};

class Semaphore : public Object<sinter_semaphore, sinter_semaphore_release> {
  public:
    using Object::Object;

    sinter_rendezvous at(uint64_t value) const { return {*this, value, nullptr, 0, 0}; }
};

/// The work on a `cudaStream_t` of the card that is the pool's `device`.
inline sinter_rendezvous cuda_stream(void *stream, uint32_t device = 0) { return {{}, 0, stream, device, 0}; }

class Plan : public Object<sinter_plan, sinter_plan_release> {
  public:
    using Object::Object;

    /// `writes` is a braced list such as `{{buffer, values}, {other, value, first}}`, a Write, or a container of them.
    Result<Run> submit(const detail::Writes &writes = {}, Options<sinter_submit_desc> desc = {}) const {
        desc.writes = writes.all().data();
        desc.write_count = writes.all().size();
        return detail::create<Run>(sinter_plan_submit, *this, &desc);
    }

    /// The same, after giving parameters new values, as in `plan.submit_with({front.to(b), back.to(a)})`.
    Result<Run> submit_with(detail::Elements<Argument> arguments, const detail::Writes &writes = {},
                            Options<sinter_submit_desc> desc = {}) const {
        const std::vector<sinter_argument> plain(arguments.begin(), arguments.end());
        desc.arguments = plain.data();
        desc.argument_count = plain.size();
        return submit(writes, desc);
    }

    /// Submits a run that comes `after` some work of your own, and `before` other work.
    Result<Run> submit_between(detail::Elements<sinter_rendezvous> after, detail::Elements<sinter_rendezvous> before,
                               const detail::Writes &writes = {}, Options<sinter_submit_desc> desc = {}) const {
        desc.after = after.data();
        desc.after_count = after.size();
        desc.before = before.data();
        desc.before_count = before.size();
        return submit(writes, desc);
    }

    /// Fails with SINTER_TIMEOUT while work on it is left in the background. A timeout of zero polls.
    Result<> wait(Timeout timeout = forever) const {
        return check(sinter_plan_wait(*this, detail::timeout_ns(timeout)));
    }
    /// The plan runs `from` until `to` has been compiled in the background.
    Result<> replace_kernel(const Kernel &from, const Kernel &to) const {
        return check(sinter_plan_replace_kernel(*this, from, to));
    }

    Result<sinter_plan_stats> stats() const { return detail::query<sinter_plan_stats>(sinter_plan_get_stats, *this); }
    Result<sinter_tune_stats> tune(Timeout timeout) const {
        return detail::query<sinter_tune_stats>(sinter_plan_tune, *this, detail::timeout_ns(timeout));
    }
    Result<std::string> explain(uint32_t format = SINTER_EXPLAIN_TEXT) const {
        std::string text;
        size_t size = 0;
        sinter_status status;
        do { // Another thread may tune the plan between the two calls.
            status = sinter_plan_explain(*this, format, nullptr, 0, &size);
            text.resize(size);
            status = status == SINTER_OK ? sinter_plan_explain(*this, format, text.data(), size, &size) : status;
        } while (status == SINTER_ERROR_RANGE);
        return {check(status), text.c_str()};
    }

    /// The code that the driver compiles for a launch. `language` gets its SINTER_CODE_*.
    Result<std::string> launch_code(uint32_t launch, uint32_t *language = nullptr) const {
        std::string code;
        size_t size = 0;
        sinter_status status;
        do { // The first call has no room, and only finds the size.
            code.resize(size);
            status = sinter_plan_get_launch_code(*this, launch, language, code.data(), code.size(), &size);
            size = status == SINTER_ERROR_RANGE ? 0 : size;
        } while (status == SINTER_ERROR_RANGE || (status == SINTER_OK && size > code.size()));
        code.resize(size);
        return {check(status), std::move(code)};
    }

    /// Saves the frame to a file, with the contents that it has after all earlier calls.
    Result<> capture(const char *path, Timeout timeout = forever) const {
        return check(sinter_plan_capture(*this, path, detail::timeout_ns(timeout)));
    }
};

/// Its steps take a Range, or a Buffer for all of it, and a Region, or an Image for its first level.
class Graph : public Object<sinter_graph, sinter_graph_release> {
  public:
    using Object::Object;

    /// Fails if a binding's element size is neither a multiple nor a divisor of the stride of its variable's array.
    Result<> dispatch(const Kernel &kernel, Groups groups, detail::Elements<Binding> bindings,
                      Options<sinter_dispatch_desc> desc = {}) const {
        desc.kernel = kernel;
        groups.copy_to(desc.groups);
        desc.indirect = groups.counts_from;
        desc.counts = groups.parameter;
        std::vector<sinter_binding> plain;
        std::vector<size_t> element_sizes;
        std::vector<sinter_image_binding> images;
        plain.reserve(bindings.size());
        element_sizes.reserve(bindings.size());
        for (const Binding &binding : bindings) {
            if (binding.is_buffer()) {
                plain.push_back(binding);
                element_sizes.push_back(binding.element_size());
            } else {
                images.push_back(binding);
            }
        }
        desc.images = images.data();
        desc.image_count = images.size();
        desc.bindings = plain.data();
        desc.binding_count = plain.size();
        desc.element_sizes = element_sizes.data();
        return check(sinter_graph_dispatch(*this, &desc));
    }

    template <typename To, typename From> Result<> copy(const To &to, const From &from) const {
        static_assert(std::is_same_v<typename To::Element, typename From::Element>, "convert one range with as<T>()");
        return check(sinter_graph_copy(*this, to, from));
    }

    /// Sets every 4-byte word to the bits of `word`.
    Result<> fill(sinter_range to, uint32_t word) const { return check(sinter_graph_fill(*this, to, word)); }
    Result<> fill(sinter_range to, int32_t word) const { return fill(to, uint32_t(word)); }
    Result<> fill(sinter_range to, float value) const {
        uint32_t word;
        std::memcpy(&word, &value, sizeof word);
        return fill(to, word);
    }

    template <typename From> Result<Slot<typename From::Element>> read(const From &from) const {
        uint32_t slot = 0;
        const sinter_status status = sinter_graph_read(*this, from, &slot);
        return {check(status), {slot}};
    }

    /// Reads as many elements of `from` as the uint32_t at `count` says at this point of the frame.
    template <typename From>
    Result<Slot<typename From::Element>> read_counted(const From &from, sinter_range count,
                                                      Options<sinter_counted_read_desc> desc = {}) const {
        desc.element_size = sizeof(typename From::Element);
        desc.from = from;
        desc.count = count;
        uint32_t slot = 0;
        const sinter_status status = sinter_graph_read_counted(*this, &desc, &slot);
        return {check(status), {slot}};
    }

    Result<> copy_image(sinter_image_region to, sinter_image_region from) const {
        return check(sinter_graph_copy_image(*this, to, from));
    }
    Result<> copy_to_image(sinter_image_region to, sinter_range from, sinter_pitch pitch = {}) const {
        return check(sinter_graph_copy_to_image(*this, to, from, pitch));
    }
    Result<> copy_from_image(sinter_range to, sinter_image_region from, sinter_pitch pitch = {}) const {
        return check(sinter_graph_copy_from_image(*this, to, from, pitch));
    }
    /// `texels` are as in Region::write(), and are frozen into the plan.
    template <typename Texels>
    Result<> write_image(sinter_image_region to, const Texels &texels, sinter_pitch pitch = {}) const {
        const auto bytes = detail::bytes_in(texels);
        return check(sinter_graph_write_image(*this, to, bytes.data(), bytes.size(), pitch));
    }
    template <typename T> Result<Slot<T>> read_image(sinter_image_region from, sinter_pitch pitch = {}) const {
        uint32_t slot = 0;
        const sinter_status status = sinter_graph_read_image(*this, from, pitch, &slot);
        return {check(status), {slot}};
    }
    Result<> clear_image(sinter_image_region to, Color value = {}) const {
        return check(sinter_graph_clear_image(*this, to, value.data()));
    }

    Result<> repeat(const Graph &body, uint32_t max_count, sinter_range condition,
                    Options<sinter_repeat_desc> desc = {}) const {
        desc.body = body;
        desc.max_count = max_count;
        desc.condition = condition;
        return check(sinter_graph_repeat(*this, &desc));
    }
    /// Runs `body` exactly `count` times. The uint32_t at `turn`, if there is one, has each turn's number.
    Result<> repeat_fixed(const Graph &body, uint32_t count, sinter_range turn = {},
                          Options<sinter_repeat_desc> desc = {}) const {
        desc.flags |= SINTER_REPEAT_FIXED;
        desc.turn = turn;
        return repeat(body, count, {}, desc);
    }

    /// The same for a count that each submit can set. With an `at_most` of 1, it switches `body` on and off.
    Result<> repeat_counted(const Graph &body, const CountsParameter &count, uint32_t at_most, sinter_range turn = {},
                            Options<sinter_repeat_desc> desc = {}) const {
        desc.counts = count;
        return repeat_fixed(body, at_most, turn, desc);
    }

    /// `flags` are SINTER_PLAN_* bits.
    Result<Plan> plan(uint64_t flags = 0, Options<sinter_plan_desc> desc = {}) const {
        desc.flags |= flags;
        return detail::create<Plan>(sinter_plan_create, *this, &desc);
    }
};

/// A frame from a file.
class Capture : public Object<sinter_capture, sinter_capture_release> {
  public:
    using Object::Object;

    Result<sinter_capture_info> info() const {
        return detail::query<sinter_capture_info>(sinter_capture_get_info, *this);
    }
    Result<Graph> graph() const { return detail::create<Graph>(sinter_capture_get_graph, *this); }
    Result<> restore(Timeout timeout = forever) const {
        return check(sinter_capture_restore(*this, detail::timeout_ns(timeout)));
    }
    Result<uint32_t> checksum(Timeout timeout = forever) const {
        uint32_t sum = 0;
        const sinter_status status = sinter_capture_checksum(*this, detail::timeout_ns(timeout), &sum);
        return {check(status), sum};
    }
};

class Pool : public Object<sinter_pool, sinter_pool_release> {
  public:
    using Object::Object;

    /// `devices` is "all" or a list such as "cuda:0,wgpu:1". By default it is SINTER_DEVICES, or else the best device.
    static Result<Pool> open(const char *devices = nullptr) {
        sinter_pool_desc desc{};
        desc.devices = devices;
        return open(desc);
    }
    static Result<Pool> open(const sinter_pool_desc &desc) {
        const Options<sinter_pool_desc> sized(desc);
        return detail::create<Pool>(sinter_pool_create, &sized);
    }

    Result<std::vector<sinter_device_info>> devices() const {
        return detail::query_all<sinter_device_info>(sinter_pool_get_device_count, sinter_pool_get_device_info, *this);
    }

    /// A buffer that starts with `values`. For a count of elements, see zeros().
    template <typename T>
    Result<Buffer<T>> buffer(detail::Elements<T> values, Options<sinter_buffer_desc> desc = {}) const {
        desc.data = values.data();
        return zeros<T>(values.size(), desc);
    }
    // buffer<float>(1024) would hold the one value 1024. Write {1024} if that is meant.
    template <typename T, typename Count, typename = std::enable_if_t<std::is_integral_v<Count>>>
    void buffer(Count, Options<sinter_buffer_desc> = {}) const = delete;
    /// A buffer of `count` elements that are zero.
    template <typename T> Result<Buffer<T>> zeros(uint64_t count, Options<sinter_buffer_desc> desc = {}) const {
        static_assert(detail::is_data<T>, "a device holds plain data");
        desc.size = detail::bytes_of<T>(count);
        return detail::create<Buffer<T>>(sinter_buffer_create, *this, &desc);
    }

    /// An image of a SINTER_FORMAT_*, whose bits are zero. It is 2D and has one level, unless `desc` says otherwise.
    Result<Image> image(uint32_t format, Size size, Options<sinter_image_desc> desc = {}) const {
        desc.format = format;
        size.copy_to(desc.size);
        return detail::create<Image>(sinter_image_create, *this, &desc);
    }
    /// `flags` are SINTER_SAMPLER_* bits.
    Result<Sampler> sampler(uint64_t flags = 0, Options<sinter_sampler_desc> desc = {}) const {
        desc.flags |= flags;
        return detail::create<Sampler>(sinter_sampler_create, *this, &desc);
    }

    /// A parameter that starts as a Range or a Buffer. Its values have that size, or else up to `most` elements.
    template <typename From, typename T = typename From::Element>
    Result<RangeParameter<T>> range_parameter(const From &value, uint64_t most = 0,
                                              Options<sinter_parameter_desc> desc = {}) const {
        desc.max_size = detail::bytes_of<T>(most);
        return detail::create_parameter<RangeParameter<T>>(
            *this, SINTER_PARAMETER_RANGE, detail::value_of(sinter_range(value)), desc, sinter_parameter_get_buffer);
    }
    template <typename T>
    Result<BytesParameter<T>> bytes_parameter(detail::Elements<T> values,
                                              Options<sinter_parameter_desc> desc = {}) const {
        return detail::create_parameter<BytesParameter<T>>(*this, SINTER_PARAMETER_BYTES, detail::value_of(values),
                                                           desc, sinter_parameter_get_buffer);
    }
    Result<ImageParameter> image_parameter(const Image &value, Options<sinter_parameter_desc> desc = {}) const {
        return detail::create_parameter<ImageParameter>(*this, SINTER_PARAMETER_IMAGE, detail::value_of(value.handle()),
                                                        desc, sinter_parameter_get_image);
    }
    Result<CountsParameter> counts_parameter(Size counts, Options<sinter_parameter_desc> desc = {}) const {
        desc.kind = SINTER_PARAMETER_COUNTS;
        desc.value = detail::value_of(counts);
        return detail::create<CountsParameter>(sinter_parameter_create, *this, &desc);
    }

    /// Floats are as accurate as WGSL asks, unless `desc.flags` has SINTER_KERNEL_PRECISE.
    Result<Kernel> kernel(std::string_view wgsl, Options<sinter_kernel_desc> desc = {}) const {
        desc.wgsl = wgsl.empty() ? "" : wgsl.data();
        desc.wgsl_size = wgsl.size();
        return detail::create<Kernel>(sinter_kernel_create, *this, &desc);
    }

    Result<Kernel> spirv_kernel(detail::Elements<uint32_t> words, Options<sinter_kernel_desc> desc = {}) const {
        desc.spirv = words.data();
        desc.spirv_size = words.size() * sizeof(uint32_t);
        return detail::create<Kernel>(sinter_kernel_create, *this, &desc);
    }
    /// CUDA C++, or PTX with SINTER_CUDA_KERNEL_PTX. Nothing checks such a kernel's memory accesses.
    Result<Kernel> cuda_kernel(std::string_view source, const char *entry_point, Size block,
                               detail::Elements<sinter_cuda_argument> arguments,
                               Options<sinter_cuda_kernel_desc> desc = {}) const {
        desc.source = source.empty() ? "" : source.data();
        desc.source_size = source.size();
        desc.entry_point = entry_point;
        block.copy_to(desc.block);
        desc.arguments = arguments.data();
        desc.argument_count = arguments.size();
        return detail::create<Kernel>(sinter_kernel_create_cuda, *this, &desc);
    }

    /// Starts to read several ranges together. Range n becomes `Slot<T>{n}` of the run.
    Result<Run> read(detail::Elements<sinter_range> ranges) const {
        return detail::create<Run>(sinter_pool_read, *this, ranges.data(), ranges.size());
    }

    Result<sinter_memory_stats> memory_stats(uint32_t device = 0) const {
        return detail::query<sinter_memory_stats>(sinter_pool_get_memory_stats, *this, device);
    }
    Result<> set_memory_budget(uint32_t device, uint64_t bytes) const {
        return check(sinter_pool_set_memory_budget(*this, device, bytes));
    }

    /// `fd` is an exported Vulkan timeline semaphore, and stays yours to close.
    Result<Semaphore> import_semaphore(int32_t fd, Options<sinter_semaphore_desc> desc = {}) const {
        desc.fd = fd;
        return detail::create<Semaphore>(sinter_semaphore_import, *this, &desc);
    }

    Result<> begin_trace() const { return check(sinter_pool_begin_trace(*this)); }
    /// Waits for the traced runs, and writes the file.
    Result<> end_trace(const char *path, Timeout timeout = forever) const {
        return check(sinter_pool_end_trace(*this, path, detail::timeout_ns(timeout)));
    }

    /// `limit` is the most bytes that it may take, or 0 for 8 GiB.
    Result<Capture> open_capture(const char *path, uint64_t limit = 0) const {
        const sinter_capture_desc desc{sizeof desc, 0, 0, path, limit};
        return detail::create<Capture>(sinter_capture_open, *this, &desc);
    }

    Result<Graph> graph(Options<sinter_graph_desc> desc = {}) const {
        return detail::create<Graph>(sinter_graph_create, *this, &desc);
    }
};

/// The machine's devices.
inline Result<std::vector<sinter_device_info>> devices() {
    return detail::query_all<sinter_device_info>(sinter_device_count, sinter_device_get_info);
}

} // namespace sinter

#endif

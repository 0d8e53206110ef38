// SPDX-License-Identifier: MIT OR Apache-2.0
//
// Part of sinter.hpp: how objects own their handles, and runs their results.
#ifndef SINTER_HANDLES_HPP
#define SINTER_HANDLES_HPP

#include "result.hpp"
#include "values.hpp"

namespace sinter {

namespace detail {

// Calls a function whose last parameter receives a handle, and gives that to a new `Object`.
template <typename Object, typename Function, typename... Arguments>
Result<Object> create(Function function, const Arguments &...arguments) {
    typename Object::Handle handle{};
    const sinter_status status = function(arguments..., &handle);
    Object object(handle);
    return {check(status), std::move(object)};
}

// Calls a function whose last parameter is a struct that starts with struct_size.
template <typename Info, typename Function, typename... Arguments>
Result<Info> query(Function function, const Arguments &...arguments) {
    Info info{};
    info.struct_size = sizeof info;
    const sinter_status status = function(arguments..., &info);
    return {check(status), info};
}

// Calls `count`, and then `get` for each index. Both take `arguments` first.
template <typename Info, typename Count, typename Get, typename... Arguments>
Result<std::vector<Info>> query_all(Count count, Get get, const Arguments &...arguments) {
    uint32_t size = 0;
    sinter_status status = count(arguments..., &size);
    std::vector<Info> all(size);
    for (uint32_t index = 0; status == SINTER_OK && index < size; index++) {
        all[index].struct_size = sizeof(Info);
        status = get(arguments..., index, &all[index]);
    }
    return {check(status), std::move(all)};
}

} // namespace detail

/// Owns a handle, or is null.
template <typename H, sinter_status (*release)(H)> class Object {
  public:
    using Handle = H;

    Object() = default;
    /// Takes over a handle from the C API.
    explicit Object(Handle handle) noexcept : handle_(handle) {}
    Object(Object &&other) noexcept : handle_(other.detach()) {}
    Object &operator=(Object &&other) noexcept {
        release(std::exchange(handle_, other.detach()));
        return *this;
    }
    ~Object() { release(handle_); }

    explicit operator bool() const noexcept { return handle_.id != 0; }
    operator Handle() const noexcept { return handle_; }
    Handle handle() const noexcept { return handle_; }
    /// Gives up the handle, which is then yours to release.
    [[nodiscard]] Handle detach() noexcept { return std::exchange(handle_, Handle{}); }

  private:
    Handle handle_{};
};

/// Elements of a buffer. `offset` and `size` are in bytes, as in C. It does not keep the buffer's handle alive.
template <typename T> struct Range : sinter_range {
    static_assert(detail::is_data<T>, "a device holds plain data");
    using Element = T;

    /// The same bytes, as elements of another type.
    template <typename U> Range<U> as() const { return {{buffer, offset, size}}; }
};

/// Where a run has the result of a read. The default is that of sinter::read().
template <typename T> struct Slot { uint32_t index = 0; };

/// Like an Object, but its results share the handle, which is released when they are all gone too.
class Run {
    using Owner = Object<sinter_run, sinter_run_release>;

  public:
    using Handle = sinter_run;

    Run() = default;
    /// Takes over a handle from the C API.
    explicit Run(Handle handle) : owner_(std::make_shared<Owner>(Owner(handle))) {}
    Run(Run &&) = default;
    Run &operator=(Run &&) = default;

    explicit operator bool() const noexcept { return handle().id != 0; }
    operator Handle() const noexcept { return handle(); }
    Handle handle() const noexcept { return owner_ ? owner_->handle() : Handle{}; }
    /// Gives up the handle, which is then yours to release. Its results are valid until you do.
    [[nodiscard]] Handle detach() noexcept { return owner_ ? owner_->detach() : Handle{}; }

    /// Fails with SINTER_TIMEOUT if the run is still going. A timeout of zero polls.
    Result<> wait(Timeout timeout = forever) const {
        return check(sinter_run_wait(*this, detail::timeout_ns(timeout)));
    }

    /// On CUDA, ends this run and the pool's other unfinished ones. Their waits fail with SINTER_ERROR_CANCELLED.
    Result<> cancel() const { return check(sinter_run_cancel(*this)); }

    /// The elements of a finished run's read. They are not copied: the Span keeps the run's memory alive.
    template <typename T> Result<Span<T>> result(Slot<T> slot) const & {
        static_assert(alignof(T) <= 16, "results are aligned to 16 bytes");
        const void *data = nullptr;
        size_t size = 0;
        const sinter_status status = sinter_run_result(*this, slot.index, &data, &size);
        return {check(status), Span<T>(static_cast<const T *>(data), size / sizeof(T), owner_)};
    }
    // Wait for a run before you take its results, which takes a name for it.
    template <typename T> void result(Slot<T>) const && = delete;

    /// For a run that was submitted with SINTER_SUBMIT_MEASURE. A timing's `steps` are valid while the run lives.
    Result<std::vector<sinter_timing>> launch_timings() const {
        return detail::query_all<sinter_timing>(sinter_run_get_launch_count, sinter_run_get_launch_timing, *this);
    }
    Result<sinter_timing> step_timing(uint32_t step) const {
        return detail::query<sinter_timing>(sinter_run_get_step_timing, *this, step);
    }

    /// The faults and the prints of a finished run, in a pool that has SINTER_POOL_CHECK_* flags or SINTER_POOL_PRINT.
    /// Their texts are valid while the run lives.
    Result<std::vector<sinter_report>> reports() const & {
        return detail::query_all<sinter_report>(sinter_run_get_report_count, sinter_run_get_report, *this);
    }
    void reports() const && = delete;

  private:
    std::shared_ptr<Owner> owner_;
};

} // namespace sinter

#endif

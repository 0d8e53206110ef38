// SPDX-License-Identifier: MIT OR Apache-2.0
//
// Part of sinter.hpp: buffers, and writes to them.
#ifndef SINTER_BUFFERS_HPP
#define SINTER_BUFFERS_HPP

#include "handles.hpp"

namespace sinter {

/// Starts to read a Range or a whole Buffer. Wait for the run, then take its result at `Slot<T>()`.
inline Result<Run> read(sinter_range from) { return detail::create<Run>(sinter_buffer_read, from); }

/// An array of `T` on a pool's devices. Where a range is wanted, it stands for all of itself.
template <typename T> class Buffer : public Object<sinter_buffer, sinter_buffer_release> {
  public:
    using Element = T;
    using Object::Object;

    /// `count` elements, or by default all, from element `first` on. The call that takes it checks its bounds.
    Range<T> range(uint64_t first = 0) const { return {{*this, detail::bytes_of<T>(first), SINTER_WHOLE_SIZE}}; }
    Range<T> range(uint64_t first, uint64_t count) const {
        return {{*this, detail::bytes_of<T>(first), detail::bytes_of<T>(count)}};
    }
    operator sinter_range() const { return range(); }

    /// For a buffer that was made with SINTER_BUFFER_CUDA_POINTER, SINTER_BUFFER_EXPORTED or a `cuda_pointer`.
    Result<T *> cuda_pointer() const & {
        void *pointer = nullptr;
        const sinter_status status = sinter_buffer_get_cuda_pointer(*this, &pointer);
        return {check(status), static_cast<T *>(pointer)};
    }
    // The memory of a temporary buffer would be gone before the pointer was used.
    void cuda_pointer() const && = delete;
    /// For a buffer that was made with SINTER_BUFFER_EXPORTED. The file descriptor is yours.
    Result<sinter_exported_memory> export_memory() const {
        return detail::query<sinter_exported_memory>(sinter_buffer_export, *this);
    }

    /// Keeps the handle and the elements that both sizes have, and any more are zero. Graphs and plans follow it.
    Result<> resize(uint64_t count) const { return check(sinter_buffer_resize(*this, detail::bytes_of<T>(count))); }

    Result<> write(detail::Elements<T> values, uint64_t first = 0) const {
        return check(sinter_buffer_write(*this, range(first).offset, values.data(), values.size() * sizeof(T)));
    }
};

/// A copy of elements, to write into a buffer from element `first` on when a run starts. A write that stands in braces
/// in the call, as in `plan.submit({{buffer, values}})`, makes no such copy.
class Write {
  public:
    template <typename T>
    Write(const Buffer<T> &to, detail::Elements<typename Buffer<T>::Element> values, uint64_t first = 0)
        : buffer_(to), offset_(to.range(first).offset),
          bytes_(detail::copy_bytes(values.data(), values.size() * sizeof(T))) {}

    /// For the C API. It points into this Write.
    operator sinter_write() const & { return {buffer_, offset_, bytes_.data(), bytes_.size()}; }
    operator sinter_write() const && = delete;

  private:
    sinter_buffer buffer_;
    uint64_t offset_;
    Span<char> bytes_;
};

namespace detail {

// A write that points to its elements, and so is only good until the call returns.
struct WriteArgument : sinter_write {
    WriteArgument(const Write &write) : sinter_write(write) {}
    template <typename T>
    WriteArgument(const Buffer<T> &to, Elements<typename Buffer<T>::Element> values, uint64_t first = 0)
        : sinter_write{to, to.range(first).offset, values.data(), values.size() * sizeof(T)} {}
};
static_assert(sizeof(WriteArgument) == sizeof(sinter_write));

// A parameter that takes a braced list of writes as it is, or else Writes in any form that Elements takes.
class Writes {
  public:
    Writes() = default;
    Writes(const std::initializer_list<WriteArgument> &list) : listed_(list) {}
    Writes(const Write *data, size_t size) : stored_(data, data + size) {}
    template <typename Stored, typename = std::enable_if_t<std::is_convertible_v<const Stored &, Elements<Write>>>>
    Writes(const Stored &stored) : Writes(Elements<Write>(stored).data(), Elements<Write>(stored).size()) {}

    Elements<WriteArgument> all() const { return stored_.empty() ? listed_ : Elements<WriteArgument>(stored_); }

  private:
    Elements<WriteArgument> listed_;
    std::vector<WriteArgument> stored_;
};

} // namespace detail

} // namespace sinter

#endif

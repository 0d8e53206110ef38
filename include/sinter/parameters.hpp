// SPDX-License-Identifier: MIT OR Apache-2.0
//
// Part of sinter.hpp: parameters, which graphs record in place of values, and the arguments that set them.
#ifndef SINTER_PARAMETERS_HPP
#define SINTER_PARAMETERS_HPP

#include "buffers.hpp"
#include "images.hpp"

namespace sinter {

/// A new value for a parameter, from its to(). It has a copy of any bytes, and keeps no handle alive.
class Argument {
  public:
    Argument(sinter_parameter parameter, sinter_value value) : plain_{parameter, value} {
        if (value.size > 0) {
            bytes_ = detail::copy_bytes(value.data, value.size);
            plain_.value.data = bytes_.data();
        }
    }

    /// For the C API. It points into this Argument.
    operator sinter_argument() const & { return plain_; }
    operator sinter_argument() const && = delete;

  private:
    sinter_argument plain_;
    Span<char> bytes_;
};

using ParameterObject = Object<sinter_parameter, sinter_parameter_release>;

namespace detail {

inline sinter_value value_of(sinter_range range) { return {range, {}, nullptr, 0, {}, 0}; }
inline sinter_value value_of(sinter_image image) { return {{}, image, nullptr, 0, {}, 0}; }
inline sinter_value value_of(Size counts) { return {{}, {}, nullptr, 0, {counts.x, counts.y, counts.z}, 0}; }
template <typename T> sinter_value value_of(Elements<T> values) {
    static_assert(is_data<T>, "a device holds plain data");
    return {{}, {}, values.data(), values.size() * sizeof(T), {}, 0};
}

// A parameter, which is also the buffer or the image that stands for it.
template <typename StandIn> class Standing : public StandIn {
  public:
    Standing() = default;
    Standing(sinter_parameter handle, typename StandIn::Handle stand_in) : StandIn(stand_in), parameter_(handle) {}

    sinter_parameter parameter() const noexcept { return parameter_; }

  private:
    ParameterObject parameter_;
};

template <typename Parameter, typename Get>
Result<Parameter> create_parameter(sinter_pool pool, uint32_t kind, sinter_value value, sinter_parameter_desc desc,
                                   Get get_stand_in) {
    desc.kind = kind;
    desc.value = value;
    sinter_parameter handle{};
    typename Parameter::Handle stand_in{};
    sinter_status status = sinter_parameter_create(pool, &desc, &handle);
    status = status == SINTER_OK ? get_stand_in(handle, &stand_in) : status;
    Parameter parameter(handle, stand_in);
    return {check(status), std::move(parameter)};
}

} // namespace detail

/// Is recorded as a Buffer is, and stands for a range that each submit can set.
template <typename T> struct RangeParameter : detail::Standing<Buffer<T>> {
    using detail::Standing<Buffer<T>>::Standing;

    Argument to(Range<T> value) const { return {this->parameter(), detail::value_of(value)}; }
    Argument to(const Buffer<T> &value) const { return to(value.range()); }
};

/// The same for a few elements from the host, for variables that are only read.
template <typename T> struct BytesParameter : detail::Standing<Buffer<T>> {
    using detail::Standing<Buffer<T>>::Standing;

    Argument to(detail::Elements<T> values) const { return {this->parameter(), detail::value_of(values)}; }
};

/// Is recorded as an Image is.
struct ImageParameter : detail::Standing<Image> {
    using Standing::Standing;

    Argument to(const Image &value) const { return {parameter(), detail::value_of(value.handle())}; }
};

/// The workgroups of dispatches, or the count of repeats. See Groups::counted() and Graph::repeat_counted().
struct CountsParameter : ParameterObject {
    using Object::Object;

    Argument to(Size counts) const { return {*this, detail::value_of(counts)}; }
};

} // namespace sinter

#endif

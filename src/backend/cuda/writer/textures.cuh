// What follows the prelude in a kernel that has textures.
//
// The card filters layers and volumes by itself. Cubes and compressed images are held as plain layers, level by level,
// so for them the card blends only within a level and away from its edges. The rest follows the formulas in the chapter
// on image operations of the Vulkan specification. A gather is four loads, since the driver allows none on layers.

namespace w {

typedef vec<u32, 4> Words;
typedef vec<f32, 3> Place;
typedef vec<i32, 3> Offset;

enum Shape { LAYERS, VOLUME, CUBES };
enum AddressMode { REPEAT, CLAMP, MIRROR, BORDER };

// The texture objects through which one level is read. They clamp. Those of a compressed image show only that level,
// and their coordinates count texels. Others show all the levels.
struct Level {
    u64 nearest, linear;
};

// What a texture's handle is the address of. Index its arrays only by literals: NVRTC 13.0 can hang on a loop over one.
struct Record {
    // Show all the image's levels with the whole sampler, but have one filter each. Zero where the filtering is in
    // code.
    u64 magnified, minified;
    u32 first_layer;
    f32 first_level;
    // The address of the `Level` of the view's first level.
    u64 levels;
    // The size of that level.
    u32 size[3];
    // Three bits say whether magnifying, minifying and the choice of a level blend. Two address modes follow at bit 4.
    u32 modes;
    // Makes a gradient in the view's first level one in the image's, whose size need not be a multiple.
    f32 gradient_scale[2];
    // The levels that the sampler allows and the view has.
    f32 least_lod, greatest_lod;
    u32 border_colour, border_alpha;
    f32 anisotropy;
    u32 padding;
};

// Loads something that does not change while the kernel runs. The compiler drops the parts that are not used.
template <class T> FN T constant(u64 address) {
    union {
        T whole;
        uint4 parts[sizeof(T) / 16];
    } value;
#pragma unroll
    for (u32 i = 0; i < sizeof(T) / 16; i++)
        value.parts[i] = __ldg(global<uint4>(address) + i);
    return value.whole;
}

// The card's instructions. A volume ignores `layer`, and layers ignore the third of each vector.
template <class T, bool IS_VOLUME> struct Card {
    static constexpr bool IS_FLOAT = T(0.5) != 0, IS_SIGNED = T(-1) < 0;

#ifdef __CUDACC_RTC__
#define TEX_AS(HEAD, TYPE, REST, ...)                                                                                  \
    asm(HEAD ".v4." TYPE ".f32 {%0, %1, %2, %3}, [%4, " REST ";"                                                       \
        : "=r"(words.c[0]), "=r"(words.c[1]), "=r"(words.c[2]), "=r"(words.c[3])                                       \
        : "l"(object), "r"(__float_as_uint(at.c[0])), "r"(__float_as_uint(at.c[1])), __VA_ARGS__)
#define TEX_ON(HEAD, ...)                                                                                              \
    if constexpr (IS_FLOAT)                                                                                            \
        TEX_AS(HEAD, "f32", __VA_ARGS__);                                                                              \
    else if constexpr (IS_SIGNED)                                                                                      \
        TEX_AS(HEAD, "s32", __VA_ARGS__);                                                                              \
    else                                                                                                               \
        TEX_AS(HEAD, "u32", __VA_ARGS__)
#define ON_A_LAYER "{%7, %5, %6, %6}]"
#define TEX(MODE, ON_VOLUME, ON_LAYERS, ...)                                                                           \
    Words words;                                                                                                       \
    if constexpr (IS_VOLUME) {                                                                                         \
        TEX_ON("tex" MODE ".3d", "{%5, %6, %7, %7}]" ON_VOLUME, __VA_ARGS__);                                          \
    } else {                                                                                                           \
        TEX_ON("tex" MODE ".a2d", ON_A_LAYER ON_LAYERS, __VA_ARGS__);                                                  \
    }                                                                                                                  \
    return words
#define THIRD "r"(IS_VOLUME ? __float_as_uint(at.c[2]) : layer)
#define THREE(KIND, vector) KIND(vector.c[0]), KIND(vector.c[1]), KIND(vector.c[2])
    FN Words base(u64 object, Place at, u32 layer) { TEX("", "", "", THIRD); }
    FN Words level(u64 object, Place at, u32 layer, Offset offset, f32 lod) {
        TEX(".level", ", %11, {%8, %9, %10, %10}", ", %11, {%8, %9}", THIRD, THREE("r", offset), "f"(lod));
    }
    FN Words grad(u64 object, Place at, u32 layer, Offset offset, Place dx, Place dy) {
        Words words;
        TEX_ON("tex.grad.a2d", ON_A_LAYER ", {%11, %12}, {%14, %15}, {%8, %9}", THIRD, THREE("r", offset),
               THREE("f", dx), THREE("f", dy));
        return words;
    }
#else
    FN Words tex(u64 object, Place at, u32 layer, Offset offset, const f32 *lod, const f32 *dx, const f32 *dy) {
        Words words;
        host_tex({object,
                  IS_FLOAT    ? 'f'
                  : IS_SIGNED ? 's'
                              : 'u',
                  IS_VOLUME, layer, at.c, offset.c, lod, dx, dy},
                 words.c);
        return words;
    }
    FN Words base(u64 object, Place at, u32 layer) { return tex(object, at, layer, {}, nullptr, nullptr, nullptr); }
    FN Words level(u64 object, Place at, u32 layer, Offset offset, f32 lod) {
        return tex(object, at, layer, offset, &lod, nullptr, nullptr);
    }
    FN Words grad(u64 object, Place at, u32 layer, Offset offset, Place dx, Place dy) {
        return tex(object, at, layer, offset, nullptr, dx.c, dy.c);
    }
#endif
};

FN i32 side(u32 first, u32 level) { return i32(max(first >> level, 1u)); }

// Those of an image that is not compressed are the same for all levels. An object that may differ from thread to thread
// takes a loop round each instruction.
template <bool IS_COMPRESSED> FN Level objects_of(const Record &record, u32 level) {
    return constant<Level>(record.levels + (IS_COMPRESSED ? level * sizeof(Level) : 0));
}

// Reads one of a view's levels through an object of its `Level`, at a place that counts texels.
template <class T, bool IS_VOLUME, bool IS_COMPRESSED>
FN Words read_level(u64 object, Place at, u32 layer, f32 level, vec<i32, 3> size) {
    if constexpr (IS_COMPRESSED)
        return Card<T, IS_VOLUME>::base(object, at, layer);
#pragma unroll
    for (u32 i = 0; i < 3; i++)
        at.c[i] *= fast::reciprocal(f32(size.c[i]));
    return Card<T, IS_VOLUME>::level(object, at, layer, {}, level);
}

// `sum + weight * more`, in each channel of floats.
FN Words add_weighted(Words sum, f32 weight, Words more) {
#pragma unroll
    for (u32 i = 0; i < 4; i++)
        sum.c[i] = __float_as_uint(fma(weight, __uint_as_float(more.c[i]), __uint_as_float(sum.c[i])));
    return sum;
}

// The texel that a coordinate is in. There is room to add an offset to it.
FN i32 texel_of(f32 x) { return i32(clamp(floorf(x), -0x1p30f, 0x1p30f)); }

// A function that is rare and long, so that a kernel has one copy of it.
#define RARE static __device__ __attribute__((noinline))

RARE i32 repeated(i32 x, i32 size, bool is_mirrored) {
    const i32 period = is_mirrored ? 2 * size : size, rest = x % period + (x % period < 0 ? period : 0);
    return rest < size ? rest : period - 1 - rest;
}
// The texel that stands for number `x` of `size`, or a negative number for the border.
FN i32 addressed(i32 x, i32 size, u32 mode) {
    const i32 nearest = clamp(x, 0, size - 1);
    return nearest == x || mode == CLAMP ? nearest : mode == BORDER ? -1 : repeated(x, size, mode == MIRROR);
}

// The faces of a cube are +x, -x, +y, -y, +z and -z. Each has its own axes: right, down, and out of the cube.
template <class T> FN T magnitude(T x) { return x < 0 ? -x : x; }
template <class T> FN u32 face_of(vec<T, 3> d) {
    const T x = magnitude(d.c[0]), y = magnitude(d.c[1]), z = magnitude(d.c[2]);
    return z >= x && z >= y ? 4 + (d.c[2] < 0) : y >= x ? 2 + (d.c[1] < 0) : d.c[0] < 0;
}
template <class T> FN vec<T, 3> to_face(u32 face, vec<T, 3> d) {
    const T x = d.c[0], y = d.c[1], z = d.c[2], sign = face & 1 ? -1 : 1;
    return {face < 2   ? -sign * z
            : face < 4 ? x
                       : sign * x,
            face / 2 == 1 ? sign * z : -y,
            sign * (face < 2   ? x
                    : face < 4 ? y
                               : z)};
}
FN vec<i32, 3> from_face(u32 face, i32 right, i32 down, i32 out) {
    const i32 sign = face & 1 ? -1 : 1;
    return {face < 2   ? sign * out
            : face < 4 ? right
                       : sign * right,
            face / 2 == 1 ? sign * out : -down,
            face < 2   ? -sign * right
            : face < 4 ? sign * down
                       : sign * out};
}

// One level of a texture of layers or cubes, round a place on it.
template <class T, Shape SHAPE, bool IS_COMPRESSED> struct Around {
    typedef Card<T, false> Unit;

    Level objects;
    // Its number in the image.
    f32 level;
    i32 width, height;
    // The layer, or the first of a cube, and which of its faces the place is on.
    u32 layer, face;
    u32 modes, border_colour, border_alpha;
    // The place, in texels.
    f32 x, y;

    __device__ __forceinline__ Around(const Record &record, u32 level, Place at, u32 layer, Offset offset)
        : objects(objects_of<IS_COMPRESSED>(record, level)), level(record.first_level + f32(level)),
          width(side(record.size[0], level)), height(side(record.size[1], level)),
          layer(record.first_layer + (SHAPE == CUBES ? 6 * layer : layer)), face(SHAPE == CUBES ? face_of(at) : 0),
          modes(record.modes), border_colour(record.border_colour), border_alpha(record.border_alpha) {
        if constexpr (SHAPE == CUBES) {
            const Place on = to_face(face, at);
            const f32 scale = 0.5f / on.c[2];
            at = {saturated(fma(on.c[0], scale, 0.5f)), saturated(fma(on.c[1], scale, 0.5f))};
        }
        x = at.c[0] * f32(width) + f32(offset.c[0]);
        y = at.c[1] * f32(height) + f32(offset.c[1]);
    }
    FN f32 saturated(f32 x) { return clamp(x, 0.0f, 1.0f); }

    __device__ __forceinline__ Words read(u64 object, f32 column, f32 row, u32 own_face) const {
        return read_level<T, false, IS_COMPRESSED>(object, {column, row}, layer + own_face, level, {width, height, 1});
    }

    // The column and the row that stand for any others. A cube's stay, since they may be on another face.
    __device__ __forceinline__ vec<i32, 2> address(i32 column, i32 row) const {
        if constexpr (SHAPE == CUBES)
            return {column, row};
        return {addressed(column, width, modes >> 4 & 3), addressed(row, height, modes >> 6 & 3)};
    }

    // The texel at an address. On a cube it is at most one beyond an edge, and past a corner it is the corner's.
    __device__ __forceinline__ Words texel(i32 column, i32 row) const {
        u32 own = face;
        if constexpr (SHAPE == CUBES) {
            const bool is_beside = u32(column) >= u32(width), is_above_or_below = u32(row) >= u32(width);
            const i32 edge = (is_beside ? column : row) < 0 ? -width : width;
            column = clamp(column, 0, width - 1), row = clamp(row, 0, width - 1);
            if (is_beside != is_above_or_below) {
                // In halves of a texel from the middle of the cube, the texel is folded over the edge.
                const i32 right = 2 * column + 1 - width, down = 2 * row + 1 - width;
                const auto folded = from_face(face, is_beside ? edge : right, is_beside ? down : edge, width - 1);
                const auto on = to_face(own = face_of(folded), folded);
                column = (on.c[0] + width - 1) / 2, row = (on.c[1] + width - 1) / 2;
            }
        }
        const Words found = read(objects.nearest, f32(column) + 0.5f, f32(row) + 0.5f, own);
        return column < 0 || row < 0 ? Words{border_colour, border_colour, border_colour, border_alpha} : found;
    }

    // The four texels that a blend takes, row by row.
    __device__ __forceinline__ arr<Words, 4> four() const {
        const i32 left = texel_of(x - 0.5f), top = texel_of(y - 0.5f);
        const vec<i32, 2> sides[] = {address(left, top), address(left + 1, top + 1)};
        arr<Words, 4> all;
#pragma unroll
        for (i32 i = 0; i < 4; i++)
            all.c[i] = texel(sides[i % 2].c[0], sides[i / 2].c[1]);
        // Only three texels meet at a corner of a cube, and the fourth is their mean.
        if constexpr (SHAPE == CUBES && Unit::IS_FLOAT) {
#pragma unroll
            for (i32 i = 0; i < 4; i++) {
                if (u32(left + i % 2) >= u32(width) && u32(top + i / 2) >= u32(width)) {
                    const Words two = add_weighted(add_weighted({}, 1.0f / 3, all.c[i ^ 1]), 1.0f / 3, all.c[i ^ 2]);
                    all.c[i] = add_weighted(two, 1.0f / 3, all.c[i ^ 3]);
                }
            }
        }
        return all;
    }

    RARE Words blend_at_edge(Around around) {
        const f32 x = around.x - 0.5f, y = around.y - 0.5f, right = x - floorf(x), down = y - floorf(y);
        const arr<Words, 4> all = around.four();
        Words sum = {};
#pragma unroll
        for (i32 i = 0; i < 4; i++) {
            const f32 weight = (i % 2 ? right : 1 - right) * (i / 2 ? down : 1 - down);
            sum = weight > 0 ? add_weighted(sum, weight, all.c[i]) : sum;
        }
        return sum;
    }

    __device__ __forceinline__ Words filtered(bool is_linear) const {
        if (Unit::IS_FLOAT && is_linear) {
            const bool is_inside = x >= 0.5f && y >= 0.5f && x <= f32(width) - 0.5f && y <= f32(height) - 0.5f;
            return is_inside ? read(objects.linear, x, y, face) : blend_at_edge(*this);
        }
        const i32 last = SHAPE == CUBES ? width - 1 : 0x7fffffff;
        const vec<i32, 2> at = address(min(texel_of(x), last), min(texel_of(y), last));
        return texel(at.c[0], at.c[1]);
    }
};

template <class T, Shape SHAPE, bool IS_COMPRESSED> struct Texture {
    typedef Card<T, SHAPE == VOLUME> Unit;
    typedef Around<T, SHAPE, IS_COMPRESSED> OnLevel;
    static constexpr bool IS_FILTERED_IN_CODE = SHAPE == CUBES || IS_COMPRESSED;

    const Record record;

    __device__ __forceinline__ explicit Texture(u64 handle) : record(constant<Record>(handle)) {}

    FN Words load(u64 handle, u32 x, u32 y, u32 z, u32 level) {
        const Record record = constant<Record>(handle);
        const u64 object = objects_of<IS_COMPRESSED>(record, level).nearest;
        const Place at = {f32(x) + 0.5f, f32(y) + 0.5f, f32(z) + 0.5f};
        const vec<i32, 3> size = {side(record.size[0], level), side(record.size[1], level),
                                  side(record.size[2], level)};
        return read_level<T, SHAPE == VOLUME, IS_COMPRESSED>(object, at, record.first_layer + z,
                                                             record.first_level + f32(level), size);
    }

    __device__ __forceinline__ Words gather(Place at, u32 layer, Offset offset, u32 channel) const {
        const arr<Words, 4> all = OnLevel(record, 0, at, layer, offset).four();
        return {all.c[2].c[channel], all.c[3].c[channel], all.c[1].c[channel], all.c[0].c[channel]};
    }

    __device__ __forceinline__ Words at_level(Place at, u32 layer, Offset offset, f32 lod) const {
        if constexpr (!IS_FILTERED_IN_CODE) {
            const u64 object = lod > 0 ? record.minified : record.magnified;
            return Unit::level(object, at, record.first_layer + layer, offset, record.first_level + lod);
        } else {
            const bool is_linear = record.modes >> (lod > 0) & 1, blends_levels = record.modes & 4;
            lod = clamp(lod, record.least_lod, record.greatest_lod);
            const f32 first = blends_levels ? floorf(lod) : ceilf(lod - 0.5f), share = blends_levels ? lod - first : 0;
            Words sum = {};
#pragma unroll 1
            for (u32 second = 0; second < 2; second++) {
                const Words own = OnLevel(record, u32(first) + second, at, layer, offset).filtered(is_linear);
                if (share == 0)
                    return own;
                sum = add_weighted(sum, second ? share : 1 - share, own);
            }
            return sum;
        }
    }

    // The square of how many texels of the first level a gradient spans.
    __device__ __forceinline__ f32 span(Place at, Place d) const {
        if constexpr (SHAPE == CUBES) {
            const Place on = to_face(face_of(at), at), along = to_face(face_of(at), d);
            const f32 scale = 0.5f / on.c[2], outwards = 2 * scale * along.c[2];
            d = {(along.c[0] - on.c[0] * outwards) * scale, (along.c[1] - on.c[1] * outwards) * scale};
        }
        const f32 x = d.c[0] * f32(record.size[0]), y = d.c[1] * f32(record.size[1]), z = d.c[2] * f32(record.size[2]);
        return x * x + y * y + z * z;
    }

    __device__ __forceinline__ Words by_gradients(Place at, u32 layer, Offset offset, Place dx, Place dy) const {
        const f32 x = span(at, dx), y = span(at, dy), longer = max(x, y);
        // The card has no instruction for the gradients of a volume either: the compiler would call a routine.
        if constexpr (SHAPE == LAYERS && !IS_COMPRESSED) {
            dx.c[0] *= record.gradient_scale[0], dy.c[0] *= record.gradient_scale[0];
            dx.c[1] *= record.gradient_scale[1], dy.c[1] *= record.gradient_scale[1];
            const u64 object = longer > 1 ? record.minified : record.magnified;
            return Unit::grad(object, at, record.first_layer + layer, offset, dx, dy);
        } else {
            // Several samples along the longer gradient, each from a finer level, but none finer than a texel.
            const f32 ratio = clamp(sqrtf(longer / max(min(x, y), 1.0f)), 1.0f, record.anisotropy);
            const f32 lod = 0.5f * log2f(longer / (ratio * ratio)), count = ceilf(ratio);
            const Place along = x >= y ? dx : dy;
            Words sum = {};
#pragma unroll 1
            for (f32 sample = 1; sample <= count; sample++) {
                Place own = at;
#pragma unroll
                for (u32 i = 0; i < 3; i++)
                    own.c[i] += count > 1 ? along.c[i] * (sample / (count + 1) - 0.5f) : 0;
                const Words found = at_level(own, layer, offset, lod);
                sum = count > 1 ? add_weighted(sum, 1 / count, found) : found;
            }
            return sum;
        }
    }
};

} // namespace w

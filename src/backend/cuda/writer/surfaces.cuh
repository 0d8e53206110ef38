// What follows the prelude in a kernel that has surfaces. A texel is moved as its `BYTES` bytes, whatever its format.

namespace w {

typedef vec<u32, 4> Words;

// The operands that name a texel. A handle has the first layer above the surface object.
template <u32 BYTES, bool IS_VOLUME> struct InSurface {
    u64 object;
    u32 c[3];

    __device__ __forceinline__ InSurface(u64 handle, u32 x, u32 y, u32 z) : object(handle << 16 >> 16) {
        c[!IS_VOLUME] = BYTES * x;
        c[!IS_VOLUME + 1] = y;
        c[IS_VOLUME ? 2 : 0] = IS_VOLUME ? z : z + u32(handle >> 48);
    }
};

#ifdef __CUDACC_RTC__
// Both instructions number their operands alike: four words, the surface object, and three coordinates.
#define FOR_SIZE(ACCESS, HEAD)                                                                                         \
    if constexpr (BYTES == 1)                                                                                          \
        ACCESS(HEAD ".b8.zero", "%0");                                                                                 \
    else if constexpr (BYTES == 2)                                                                                     \
        ACCESS(HEAD ".b16.zero", "%0");                                                                                \
    else if constexpr (BYTES == 4)                                                                                     \
        ACCESS(HEAD ".b32.zero", "%0");                                                                                \
    else if constexpr (BYTES == 8)                                                                                     \
        ACCESS(HEAD ".v2.b32.zero", "{%0, %1}");                                                                       \
    else                                                                                                               \
        ACCESS(HEAD ".v4.b32.zero", "{%0, %1, %2, %3}")
#define FOR_SHAPE(ACCESS, NAME, CACHE)                                                                                 \
    if constexpr (IS_VOLUME) {                                                                                         \
        FOR_SIZE(ACCESS, NAME ".b.3d" CACHE);                                                                          \
    } else {                                                                                                           \
        FOR_SIZE(ACCESS, NAME ".b.a2d" CACHE);                                                                         \
    }
#define PLACE "[%4, {%5, %6, %7, %7}]"
#define PLACE_OPERANDS "l"(at.object), "r"(at.c[0]), "r"(at.c[1]), "r"(at.c[2])
#define WORDS(KIND) KIND(words.c[0]), KIND(words.c[1]), KIND(words.c[2]), KIND(words.c[3])
#define LOAD(HEAD, DATA) asm(HEAD " " DATA ", " PLACE ";" : WORDS("=r") : PLACE_OPERANDS)
#define LOAD_IN_ORDER(HEAD, DATA) asm volatile(HEAD " " DATA ", " PLACE ";" : WORDS("=r") : PLACE_OPERANDS : "memory")
#define STORE(HEAD, DATA) asm volatile(HEAD " " PLACE ", " DATA ";" ::WORDS("r"), PLACE_OPERANDS : "memory")
#endif

// Where a load stands among the kernel's stores to its surface, if there are any.
enum Sight { CONSTANT, BEFORE_STORES, AFTER_STORES };

// The first-level cache does not see stores to surfaces, so a load that may have to see one goes past it.
template <u32 BYTES, bool IS_VOLUME, Sight SIGHT> FN Words load_texel(u64 handle, u32 x, u32 y, u32 z) {
    const InSurface<BYTES, IS_VOLUME> at(handle, x, y, z);
    Words words;
#ifdef __CUDACC_RTC__
    if constexpr (SIGHT == AFTER_STORES) {
        FOR_SHAPE(LOAD_IN_ORDER, "suld", ".cg")
    } else if constexpr (SIGHT == BEFORE_STORES) {
        FOR_SHAPE(LOAD_IN_ORDER, "suld", ".ca")
    } else {
        FOR_SHAPE(LOAD, "suld", ".ca")
    }
#else
    host_surface({SIGHT == AFTER_STORES ? SurfaceAccess::LOAD : SurfaceAccess::CACHED_LOAD, at.object, IS_VOLUME, at.c,
                  BYTES, words.c});
#endif
    const u32 mask = BYTES == 1 ? 0xff : BYTES == 2 ? 0xffff : ~0u;
    return {words.c[0] & mask, BYTES > 4 ? words.c[1] : 0, BYTES > 8 ? words.c[2] : 0, BYTES > 8 ? words.c[3] : 1};
}

template <u32 BYTES, bool IS_VOLUME> FN void store_texel(u64 handle, u32 x, u32 y, u32 z, Words words) {
    const InSurface<BYTES, IS_VOLUME> at(handle, x, y, z);
#ifdef __CUDACC_RTC__
    FOR_SHAPE(STORE, "sust", "")
#else
    host_surface({SurfaceAccess::STORE, at.object, IS_VOLUME, at.c, BYTES, words.c});
#endif
}

} // namespace w

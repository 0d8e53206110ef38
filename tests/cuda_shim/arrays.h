// The stand-in driver's arrays, and the objects that show them. The structs of descriptors are those of cuda.h.
#pragma once

#include "shim.h"

#include <unordered_set>

enum ChannelFormat { U8 = 1, U16 = 2, U32 = 3, S8 = 8, S16 = 9, S32 = 10, HALF = 0x10, FLOAT = 0x20 };

// The limits of textures and surfaces alike.
constexpr int MOST_ALONG_A_LAYER = 32768, MOST_LAYERS = 2048, MOST_ALONG_A_VOLUME = 16384;

struct MipmappedArray;

// One level.
struct Array {
    MipmappedArray *whole;
    // The third is the depth or the layers.
    size_t size[3];
    unsigned char *bytes;
    // The last launch that stored to each layer, or to the volume.
    std::vector<uint64_t> stored_in;
    // The last launch that stored at all, and its texels.
    uint64_t storing_launch = 0;
    std::unordered_set<const unsigned char *> stored = {};

    unsigned char *element(size_t x, size_t y, size_t z) const;
    // Notes a read that may come from the first-level cache.
    void read_cached(size_t z) const;
};

struct MipmappedArray {
    Context *context;
    ChannelFormat format;
    unsigned channels;
    bool is_layered, has_surfaces;
    std::vector<Array> levels;
    // How many surface and texture objects show it.
    unsigned objects = 0;

    unsigned channel_bytes() const {
        return format == U8 || format == S8 ? 1 : format == U16 || format == S16 || format == HALF ? 2 : 4;
    }
    unsigned element_bytes() const { return channels * channel_bytes(); }
};

enum AddressMode { WRAP, CLAMP, MIRROR, BORDER };
enum TextureFlags { READ_AS_INTEGER = 1, NORMALIZED_COORDINATES = 2, SRGB = 0x10, NO_TRILINEAR_OPTIMIZATION = 0x20 };

struct TextureDescriptor {
    unsigned address[3], is_linear, flags, anisotropy, is_mip_linear;
    float bias, least_level, greatest_level, border[4];
    int reserved[12];
};

struct Texture {
    // The first of `levels` levels.
    const Array *array;
    size_t levels;
    bool is_mipmapped;
    TextureDescriptor reading;
    // The format of its resource view, or 0.
    unsigned compression;

    // What it returns: 'f', 's' or 'u'.
    char type() const;
};

// Aborts unless the object is live, and of the running kernel's context.
const Texture &find_texture(unsigned long long object);

// The stand-in driver's arrays, its surface and texture objects, and the surface instructions. It has only what the
// driver's manual promises for layered 2D and 3D arrays.

#include "arrays.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <set>
#include <utility>

extern "C" int cuMemAlloc_v2(uintptr_t *address, size_t size), cuMemFree_v2(uintptr_t address),
    cuMemGetInfo_v2(size_t *free, size_t *total);

struct ArrayDescriptor {
    size_t size[3];
    ChannelFormat format;
    unsigned channels, flags;
};

struct ResourceDescriptor {
    int type;
    void *handle;
    int reserved[30];
    unsigned flags;
};

struct ViewDescriptor {
    unsigned format;
    size_t size[3];
    unsigned first_level, last_level, first_layer, last_layer, reserved[16];
};

namespace {

enum { LAYERED = 1, SURFACE_LDST = 2 };
enum { ARRAY, MIPMAPPED_ARRAY };
enum { BC1 = 0x19, BC3 = 0x1b, BC4 = 0x1c, SIGNED_BC4 = 0x1d, BC7 = 0x22 };

// Never destroyed: streams may still be running as the process ends.
std::mutex &mutex = *new std::mutex;
auto &arrays = *new std::set<const MipmappedArray *>;
auto &levels = *new std::set<const Array *>;
auto &surfaces = *new std::map<unsigned long long, Array *>;
auto &textures = *new std::map<unsigned long long, Texture>;
// No number is used twice.
unsigned long long last_object;

template <class T, size_t N> bool is_zero(const T (&values)[N]) {
    return std::all_of(values, values + N, [](T value) { return value == 0; });
}

// The caller holds the mutex, here and in the next.
void require_own(const MipmappedArray *array) {
    require(arrays.count(array) && array->context == current_context(), "an array is live, and of the current context");
}

// The first level of a resource.
Array *array_of(const ResourceDescriptor &resource) {
    require(resource.flags == 0 && is_zero(resource.reserved), "a resource's flags and padding are zero");
    if (resource.type == MIPMAPPED_ARRAY) {
        auto *whole = static_cast<MipmappedArray *>(resource.handle);
        require_own(whole);
        return whole->levels.data();
    }
    auto *level = static_cast<Array *>(resource.handle);
    require(resource.type == ARRAY && levels.count(level), "a resource is a live array or mipmapped array");
    require_own(level->whole);
    return level;
}

void check_view(const ViewDescriptor &view, const Texture &texture) {
    const Array &array = *texture.array;
    const bool is_small = view.format == BC1 || view.format == BC4 || view.format == SIGNED_BC4;
    require(view.format >= BC1 && view.format <= BC7 && !texture.is_mipmapped && array.whole->is_layered,
            "a resource view shows the compressed blocks in the layers of one level");
    require(array.whole->format == U32 && array.whole->channels == (is_small ? 2 : 4),
            "an element under a compressed view is a block's words");
    require(view.size[0] == 4 * array.size[0] && view.size[1] == 4 * array.size[1] && view.size[2] == array.size[2],
            "a compressed view is four times as wide and high as its array, and as deep");
    require(view.first_level == 0 && view.last_level == 0 && view.first_layer == 0 &&
                view.last_layer == array.size[2] - 1 && is_zero(view.reserved),
            "a resource view has the whole level");
}

void check_reading(const Texture &texture) {
    const TextureDescriptor &reading = texture.reading;
    const bool is_normalized = reading.flags & NORMALIZED_COORDINATES;
    require(!(reading.flags & ~(READ_AS_INTEGER | NORMALIZED_COORDINATES | SRGB | NO_TRILINEAR_OPTIMIZATION)) &&
                is_zero(reading.reserved) && reading.is_linear <= 1 && reading.is_mip_linear <= 1,
            "a texture's flags and filters are known ones, and its padding is zero");
    require(is_normalized || !texture.is_mipmapped, "a mipmapped texture has normalised coordinates");
    for (const unsigned mode : reading.address)
        require(is_normalized ? mode <= BORDER : mode == CLAMP, "only normalised coordinates do other than clamp");
    require(texture.type() == 'f' || !(reading.is_linear || reading.is_mip_linear), "only floats are blended");
    require(0 <= reading.least_level && reading.least_level <= reading.greatest_level, "a range of levels is in order");
    const bool has_colours = texture.compression ? texture.compression <= BC3 || texture.compression == BC7
                                                 : texture.array->whole->format == U8 && texture.type() == 'f';
    require(has_colours || !(reading.flags & SRGB), "only colours of 8 bits are sRGB");
}

} // namespace

unsigned char *Array::element(size_t x, size_t y, size_t z) const {
    require(x < size[0] && y < size[1] && z < size[2], "a texel and its layer are in their array");
    return bytes + ((z * size[1] + y) * size[0] + x) * whole->element_bytes();
}

void Array::read_cached(size_t z) const {
    require(!running_launch().is_early, "a kernel that starts early reads no array through the first-level cache");
    require(stored_in[whole->is_layered ? z : 0] != running_launch().number,
            "what a kernel has stored to a surface is not read through the first-level cache");
}

char Texture::type() const {
    const MipmappedArray &whole = *array->whole;
    const bool is_promoted = whole.channel_bytes() < 4 && !(reading.flags & READ_AS_INTEGER);
    return compression || whole.format >= HALF || is_promoted ? 'f' : whole.format >= S8 ? 's' : 'u';
}

const Texture &find_texture(unsigned long long object) {
    std::lock_guard lock(mutex);
    const auto found = textures.find(object);
    require(found != textures.end() && found->second.array->whole->context == running_launch().context,
            "a kernel reads only live texture objects of its own context");
    return found->second;
}

void access_surface(const SurfaceAccess &access) {
    note_access();
    std::lock_guard lock(mutex);
    const auto found = surfaces.find(access.object);
    require(found != surfaces.end() && found->second->whole->context == running_launch().context,
            "a kernel reaches only live surface objects of its own context");
    Array &array = *found->second;
    require(access.is_volume != array.whole->is_layered, "a surface instruction has its array's geometry");
    const unsigned *at = access.coordinates + !access.is_volume, z = access.coordinates[access.is_volume ? 2 : 0];
    require(access.bytes == array.whole->element_bytes() && at[0] % access.bytes == 0, "an access is to one element");
    unsigned char *element = array.element(at[0] / access.bytes, at[1], z);
    if (access.kind == SurfaceAccess::STORE) {
        std::memcpy(element, access.words, access.bytes);
        array.stored_in[access.is_volume ? 0 : z] = running_launch().number;
        if (std::exchange(array.storing_launch, running_launch().number) != running_launch().number)
            array.stored.clear();
        array.stored.insert(element);
        return;
    }
    std::memset(access.words, 0xcd, 16);
    // The cache may hold anything for a texel that this launch has stored.
    const bool is_cached = access.kind == SurfaceAccess::CACHED_LOAD;
    require(!is_cached || !running_launch().is_early, "a kernel that starts early makes no cached load of a surface");
    if (!is_cached || array.storing_launch != running_launch().number || !array.stored.count(element))
        std::memcpy(access.words, element, access.bytes);
}

extern "C" {

int cuMipmappedArrayCreate(MipmappedArray **handle, const ArrayDescriptor *descriptor, unsigned level_count) {
    const auto &[size, format, channels, flags] = *descriptor;
    const bool is_layered = flags & LAYERED;
    require(!(flags & ~(LAYERED | SURFACE_LDST)), "an array is layered or 3D, and may have surfaces");
    require(std::set{U8, U16, U32, S8, S16, S32, HALF, FLOAT}.count(format) && std::set{1u, 2u, 4u}.count(channels),
            "an array has 1, 2 or 4 channels of a plain format");
    for (int axis = 0; axis < 3; axis++) {
        const size_t most = !is_layered ? MOST_ALONG_A_VOLUME : axis < 2 ? MOST_ALONG_A_LAYER : MOST_LAYERS;
        require(size[axis] - 1 < most, "an array's size is within the limits");
    }
    // The real one would make fewer.
    require(level_count - 1 < 32 && std::max({size[0], size[1], is_layered ? 0 : size[2]}) >> (level_count - 1),
            "an array has no level after that of one element");

    auto array = std::make_unique<MipmappedArray>(
        MipmappedArray{current_context(), format, channels, is_layered, bool(flags & SURFACE_LDST), {}});
    std::vector<size_t> starts{0};
    for (unsigned level = 0; level < level_count; level++) {
        const auto halved = [=](size_t whole) { return std::max<size_t>(whole >> level, 1); };
        const size_t width = halved(size[0]), height = halved(size[1]), depth = is_layered ? size[2] : halved(size[2]);
        array->levels.push_back({array.get(), {width, height, depth}, nullptr, std::vector<uint64_t>(depth)});
        starts.push_back(starts.back() + width * height * depth * array->element_bytes());
    }
    // What the memory pools keep is not to be had for an array.
    size_t free, total;
    cuMemGetInfo_v2(&free, &total);
    if (starts.back() > free)
        return OUT_OF_MEMORY;
    uintptr_t memory;
    if (const int status = cuMemAlloc_v2(&memory, starts.back()))
        return status;
    std::lock_guard lock(mutex);
    for (unsigned level = 0; level < level_count; level++) {
        array->levels[level].bytes = reinterpret_cast<unsigned char *>(memory + starts[level]);
        levels.insert(&array->levels[level]);
    }
    arrays.insert(*handle = array.release());
    return SUCCESS;
}

int cuMipmappedArrayGetLevel(Array **level, MipmappedArray *array, unsigned number) {
    std::lock_guard lock(mutex);
    require_own(array);
    require(number < array->levels.size(), "a level is in its array");
    *level = &array->levels[number];
    return SUCCESS;
}

int cuMipmappedArrayDestroy(MipmappedArray *array) {
    std::lock_guard lock(mutex);
    require_own(array);
    require(array->objects == 0, "an array outlasts its surface and texture objects");
    cuMemFree_v2(reinterpret_cast<uintptr_t>(array->levels[0].bytes));
    for (const Array &level : array->levels)
        levels.erase(&level);
    arrays.erase(array);
    delete array;
    return SUCCESS;
}

int cuSurfObjectCreate(unsigned long long *object, const ResourceDescriptor *resource) {
    std::lock_guard lock(mutex);
    Array *array = array_of(*resource);
    require(resource->type == ARRAY && array->whole->has_surfaces, "a surface is one level of an array made for it");
    array->whole->objects++;
    surfaces[ *object = ++last_object] = array;
    return SUCCESS;
}

int cuSurfObjectDestroy(unsigned long long object) {
    std::lock_guard lock(mutex);
    const auto surface = surfaces.extract(object);
    require(!surface.empty(), "only a live surface object is destroyed");
    require_own(surface.mapped()->whole);
    surface.mapped()->whole->objects--;
    return SUCCESS;
}

int cuTexObjectCreate(unsigned long long *object, const ResourceDescriptor *resource, const TextureDescriptor *reading,
                      const ViewDescriptor *view) {
    std::lock_guard lock(mutex);
    const Array *array = array_of(*resource);
    const bool is_mipmapped = resource->type == MIPMAPPED_ARRAY;
    require(is_mipmapped || array->whole->levels.size() == 1,
            "no texture is made on one of several levels, where an H100 looks for its layers in the wrong places");
    const Texture texture{array, is_mipmapped ? array->whole->levels.size() : 1, is_mipmapped, *reading,
                          view ? view->format : 0};
    if (view)
        check_view(*view, texture);
    check_reading(texture);
    array->whole->objects++;
    textures[ *object = ++last_object] = texture;
    return SUCCESS;
}

int cuTexObjectDestroy(unsigned long long object) {
    std::lock_guard lock(mutex);
    const auto texture = textures.extract(object);
    require(!texture.empty(), "only a live texture object is destroyed");
    require_own(texture.mapped().array->whole);
    texture.mapped().array->whole->objects--;
    return SUCCESS;
}
}

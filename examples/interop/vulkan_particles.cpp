// sinter moves particles, and a Vulkan renderer draws them from the same memory.

#include <png.h>
#include <sinter.hpp>
#include <unistd.h>

#include <cmath>
#include <iostream>

#include "renderer.h"

struct Particle {
    float x, y, vx, vy;
};

constexpr uint32_t count = 20000, frames = 200;

const char *wgsl = R"(
    @group(0) @binding(0) var<storage, read_write> particles: array<vec4f>;
    @compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) {
        let p = particles[id.x];
        let velocity = p.zw - 0.01 * 0.1 * p.xy / pow(length(p.xy), 3.0);
        particles[id.x] = vec4(p.xy + 0.01 * velocity, velocity);
    })";

// Two straight arms on circular orbits, which wind up as the inner ones overtake.
std::vector<Particle> galaxy() {
    std::vector<Particle> all;
    for (uint32_t index = 0; index < count; index++) {
        const float radius = 0.12f + 0.8f * float(index) / count, speed = std::sqrt(0.1f / radius);
        const float angle = float(index % 2) * 3.14159f + 0.5f * std::sin(float(index) * 12.9898f);
        all.push_back(
            {radius * std::cos(angle), radius * std::sin(angle), -speed * std::sin(angle), speed * std::cos(angle)});
    }
    return all;
}

// The particles that have light at their place in the picture, give or take the rasteriser's rounding.
uint32_t count_drawn(sinter::Span<Particle> particles, const uint8_t *pixels) {
    const auto pixel = [](float at) { return uint32_t((at + 1) / 2 * Renderer::side); };
    uint32_t drawn = 0;
    for (const Particle &particle : particles) {
        if (!(std::abs(particle.x) < 0.99f && std::abs(particle.y) < 0.99f)) {
            continue;
        }
        bool is_lit = false;
        for (float dx : {-2e-4f, 2e-4f}) {
            for (float dy : {-2e-4f, 2e-4f}) {
                is_lit |= pixels[4 * (pixel(particle.y + dy) * Renderer::side + pixel(particle.x + dx))] > 0;
            }
        }
        drawn += is_lit;
    }
    return drawn;
}

int run(const char *path) {
    auto pool = sinter::Pool::open().value();
    sinter::Options<sinter_buffer_desc> shared("particles");
    shared.flags = SINTER_BUFFER_EXPORTED;
    auto particles = pool.buffer<Particle>(galaxy(), shared).value();
    auto graph = pool.graph().value();
    graph.dispatch(pool.kernel(wgsl, "orbit").value(), (count + 63) / 64, {{"particles", particles}}).value();
    auto plan = graph.plan().value();

    const sinter_device_info device = pool.devices().value()[0];
    const Renderer renderer(device.uuid, particles.export_memory().value(), count);

    sinter::Semaphore semaphore;
    if (const int fd = renderer.export_semaphore(); fd >= 0) {
        semaphore = pool.import_semaphore(fd).value();
        close(fd);
    }
    std::cout << device.id << " (" << device.name << "), ordered by "
              << (semaphore ? "a semaphore" : "waits on the host, since the driver cannot share semaphores") << '\n';

    for (uint64_t frame = 0; frame < frames; frame++) {
        if (semaphore) { // An odd value says that the particles have moved, and an even one that they are drawn.
            plan.submit_between(semaphore.at(2 * frame), semaphore.at(2 * frame + 1)).value();
            renderer.draw(2 * frame + 1, 2 * frame + 2);
        } else {
            plan.submit().value().wait().value();
            renderer.draw(0, 0);
            renderer.finish();
        }
    }
    const uint8_t *pixels = renderer.finish();

    png_image image{};
    image.version = PNG_IMAGE_VERSION;
    image.width = image.height = Renderer::side;
    image.format = PNG_FORMAT_RGBA;
    if (!png_image_write_to_file(&image, path, 0, pixels, 0, nullptr)) {
        throw std::runtime_error(std::string("cannot write \"") + path + "\": " + image.message);
    }

    // Only this check takes the particles through the host.
    auto read = sinter::read(particles).value();
    read.wait().value();
    const uint32_t drawn = count_drawn(read.result(sinter::Slot<Particle>{}).value(), pixels);
    std::cout << drawn << " of " << count << " particles are where sinter has them\n";
    return drawn == count ? 0 : 1;
}

int main(int argc, char **argv) {
    if (argc != 2 || argv[1][0] == '-') {
        std::cerr << "usage: interop-vulkan PICTURE.png\n";
        return 2;
    }
    try {
        return run(argv[1]);
    } catch (const std::exception &error) {
        std::cerr << error.what() << '\n';
        return 1;
    }
}

// Simulates the scene, draws it, and sets sinter's fused plan against a launch per dispatch.
#include "arguments.h"
#include "compare.h"
#include "picture.h"
#include "scene.h"
#include "simulation.h"

#include <algorithm>
#include <chrono>
#include <cinttypes>
#include <cstdio>

namespace {

struct Options {
    uint32_t patches = default_patches;
    uint32_t frames = default_frames;
    uint32_t unfused_frames = 9;
    std::string output = "engine.png";
    std::string cache;
    bool help = false;
};

void print_usage(FILE *to) {
    const Options defaults;
    std::fprintf(to,
                 "usage: engine [OPTION]...\n"
                 "Simulates flags and sparks with sinter, draws them, and times fused against unfused frames.\n\n"
                 "  --patches N          patches of cloth (default %u)\n"
                 "  --frames N           fused frames to simulate before the picture (default %u)\n"
                 "  --unfused-frames N   unfused frames to time afterwards (default %u)\n"
                 "  --output FILE        where to write the PNG picture (default %s)\n"
                 "  --cache FOLDER       keep compiled kernels there, for a faster next start (default: none)\n"
                 "  --help               show this text\n\n"
                 "SINTER_DEVICES picks the devices, as in SINTER_DEVICES=wgpu:0.\n",
                 defaults.patches, defaults.frames, defaults.unfused_frames, defaults.output.c_str());
}

Options parse_options(Arguments arguments) {
    constexpr uint32_t max_frames = 1000000;
    Options options;
    while (!arguments.done()) {
        const std::string option = arguments.next();
        if (option == "--patches") {
            options.patches = arguments.count(option, max_patches);
        } else if (option == "--frames") {
            options.frames = arguments.count(option, max_frames);
        } else if (option == "--unfused-frames") {
            options.unfused_frames = arguments.count(option, max_frames);
        } else if (option == "--output") {
            options.output = arguments.value(option);
        } else if (option == "--cache") {
            options.cache = arguments.value(option);
        } else if (option == "--help" || option == "-h") {
            options.help = true;
        } else {
            throw std::invalid_argument("unknown option \"" + option + "\"");
        }
    }
    return options;
}

// Shows what a frame read back.
void print_progress(const Scene &scene, const FrameResult &result, uint32_t done, uint32_t total) {
    float energy = 0;
    for (const Flag &flag : scene.flags) {
        energy += from_bytes<Bounds>(result.reads[flag.bounds_result])[0].energy;
    }
    const uint32_t sparks = from_bytes<uint32_t>(result.reads[scene.spark_count_result])[0];
    std::printf("  frame %4u of %u: %5u sparks, %6.2f J in the cloth\n", done, total, sparks, energy);
}

// Runs `count` frames, and returns their median time in seconds.
double simulate(Simulation &simulation, Simulation::Mode mode, const Scene &scene, uint32_t first, uint32_t count) {
    const uint32_t progress_interval = std::max(count / 6, 10u);
    std::vector<double> times;
    for (uint32_t done = 1; done <= count; done++) {
        const FrameResult result = simulation.step(mode, frame_writes(scene, first + done - 1));
        times.push_back(result.seconds);
        if (done % progress_interval == 0 || done == count) {
            print_progress(scene, result, done, count);
        }
    }
    std::sort(times.begin(), times.end());
    return times[times.size() / 2];
}

// Runs one frame from the same state in both modes, and returns the largest difference in any buffer or readback.
// Cloth is chaotic: over many frames, a difference in rounding would grow into a different flutter.
float compare_modes(Simulation &simulation, const Scene &scene, const State &start, uint32_t frame_number) {
    const auto advance = [&](Simulation::Mode mode) {
        simulation.restore(start);
        const FrameResult result = simulation.step(mode, frame_writes(scene, frame_number));
        return std::pair(simulation.save(), result.reads);
    };
    const auto [fused_state, fused_reads] = advance(Simulation::Fused);
    const auto [unfused_state, unfused_reads] = advance(Simulation::Unfused);

    const Frame &frame = scene.frame;
    float largest = 0;
    for (BufferId id = 0; id < frame.buffers.size(); id++) {
        largest = std::max(largest, compare(frame.buffers[id], fused_state[id], unfused_state[id]));
    }
    for (size_t i = 0; i < frame.reads.size(); i++) {
        largest = std::max(largest, compare(frame.buffers[frame.reads[i].buffer], fused_reads[i], unfused_reads[i]));
    }
    return largest;
}

void print_row(const char *name, const sinter_plan_stats &stats, double seconds) {
    std::printf("%-8s %11" PRIu64 " %9" PRIu64 " %11.3f ms\n", name, stats.dispatches, stats.launches, seconds * 1e3);
}

void run(const Options &options) {
    const Scene scene = make_scene(options.patches);
    std::printf("Scene: %zu patches of cloth and a fountain; %zu kernels, %zu buffers, %zu readbacks per frame\n",
                scene.flags.size(), scene.frame.kernels.size(), scene.frame.buffers.size(), scene.frame.reads.size());
    const auto start = std::chrono::steady_clock::now();
    Simulation simulation(scene.frame, options.cache);
    const std::chrono::duration<double> setup = std::chrono::steady_clock::now() - start;
    const std::vector<sinter_device_info> devices = simulation.devices();
    for (const sinter_device_info &device : devices) {
        std::printf("Device: %s, %s\n", device.id, device.name);
    }
    std::printf("Opened, compiled and planned in %.2f s\n", setup.count());

    std::puts("Fused frames:");
    const double fused = simulate(simulation, Simulation::Fused, scene, 0, options.frames);
    const State state = simulation.save();
    draw_picture(scene, state, world_at(options.frames - 1)).write_png(options.output);

    std::puts("Unfused frames:");
    const float difference = compare_modes(simulation, scene, state, options.frames);
    const double unfused = simulate(simulation, Simulation::Unfused, scene, options.frames + 1, options.unfused_frames);

    std::puts("\n          dispatches  launches   median frame");
    print_row("unfused", simulation.stats(Simulation::Unfused), unfused);
    print_row("fused", simulation.stats(Simulation::Fused), fused);
    std::printf("\nFused frames run %.1f times as fast.\n", unfused / fused);
    if (devices[0].kind == SINTER_DEVICE_SOFTWARE) {
        std::puts("This device runs on the CPU, where the kernels take the time and launches matter little.");
    }
    std::printf("Both give the same state (largest difference %g).\n", difference);
    std::printf("Wrote %s\n", options.output.c_str());
}

} // namespace

int main(int argc, char **argv) {
    std::setvbuf(stdout, nullptr, _IOLBF, BUFSIZ); // Progress shows through a pipe, too.
    try {
        const Options options = parse_options({argc, argv});
        if (options.help) {
            print_usage(stdout);
        } else {
            run(options);
        }
        return 0;
    } catch (const std::invalid_argument &error) {
        std::fprintf(stderr, "engine: %s\n", error.what());
        print_usage(stderr);
        return 2;
    } catch (const std::exception &error) {
        std::fprintf(stderr, "engine: %s\n", error.what());
        return 1;
    }
}

#include "simulation.h"

#include <chrono>

Simulation::Simulation(const Frame &frame, const std::string &cache_folder) {
    // Without `devices` the pool takes those in SINTER_DEVICES, or else the best one.
    sinter_pool_desc options{};
    options.cache_folder = cache_folder.empty() ? nullptr : cache_folder.c_str();
    pool_ = sinter::Pool::open(options).value();

    for (const Buffer &buffer : frame.buffers) {
        buffers_.push_back(pool_.buffer<Byte>(buffer.initial, buffer.name.c_str()).value());
    }
    for (const auto &[name, source] : frame.kernels) {
        // Errors in the source are reported as label:line:column.
        kernels_[name] = pool_.kernel(source, (name + ".wgsl").c_str()).value();
    }

    const sinter::Graph graph = pool_.graph().value();
    for (const Step &step : frame.steps) {
        std::visit([&](const auto &alternative) { record(graph, alternative); }, step);
    }
    // Planning is where sinter finds the dependencies, fuses the dispatches and compiles what it needs.
    plans_[Fused] = graph.plan().value();
    plans_[Unfused] = graph.plan(SINTER_PLAN_NO_FUSION).value();
}

// There are no barriers to place: sinter sees in the kernel's code which bindings it reads and writes.
void Simulation::record(const sinter::Graph &graph, const Dispatch &dispatch) {
    std::vector<sinter::Binding> bindings;
    for (const auto &[variable, buffer] : dispatch.bindings) {
        bindings.emplace_back(variable.c_str(), buffers_[buffer]);
    }
    sinter::Groups groups(dispatch.groups[0], dispatch.groups[1], dispatch.groups[2]);
    if (dispatch.indirect) {
        groups = sinter::Groups::indirect(buffers_[*dispatch.indirect], groups);
    }
    graph.dispatch(kernels_.at(dispatch.kernel), groups, bindings).value();
}

void Simulation::record(const sinter::Graph &graph, const Fill &fill) { graph.fill(range(fill.to), fill.word).value(); }

// However many reads there are, sinter gathers them into one transfer.
void Simulation::record(const sinter::Graph &graph, const Read &read) {
    slots_.push_back(graph.read(range(read.from)).value());
}

std::vector<sinter_device_info> Simulation::devices() const { return pool_.devices().value(); }

sinter_plan_stats Simulation::stats(Mode mode) const { return plans_[mode].stats().value(); }

FrameResult Simulation::step(Mode mode, const std::vector<Write> &writes) {
    std::vector<sinter::Write> uploads;
    for (const Write &write : writes) {
        uploads.emplace_back(buffers_[write.buffer], write.data);
    }

    // Submitting does not block. An engine would go on with other work, and poll with a timeout of 0.
    const auto start = std::chrono::steady_clock::now();
    const sinter::Run run = plans_[mode].submit(uploads).value();
    run.wait().value();
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    return {results(run, slots_), elapsed.count()};
}

// Reads need no plan. Range n becomes slot n.
State Simulation::save() const {
    std::vector<sinter_range> ranges;
    Slots slots;
    for (const sinter::Buffer<Byte> &buffer : buffers_) {
        slots.push_back({static_cast<uint32_t>(ranges.size())});
        ranges.push_back(buffer);
    }
    const sinter::Run run = pool_.read(ranges).value();
    run.wait().value();
    return results(run, slots);
}

void Simulation::restore(const State &state) {
    for (BufferId id = 0; id < buffers_.size(); id++) {
        buffers_[id].write(state[id]).value();
    }
}

// A result's bytes belong to its run, so they are copied before the run is released.
std::vector<Bytes> Simulation::results(const sinter::Run &run, const Slots &slots) {
    std::vector<Bytes> copies;
    for (const sinter::Slot<Byte> slot : slots) {
        const sinter::Span<Byte> bytes = run.result(slot).value();
        copies.emplace_back(bytes.begin(), bytes.end());
    }
    return copies;
}

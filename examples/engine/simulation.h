// Runs a Frame with sinter. Every call of the library is in simulation.cpp.
#pragma once

#include "frame.h"

#include <sinter.hpp>

struct FrameResult {
    std::vector<Bytes> reads; ///< As in Frame::reads.
    double seconds;           ///< From submit to completion.
};

/// Every member throws sinter::Error if a call fails.
class Simulation {
  public:
    enum Mode { Fused, Unfused };

    /// Creates the buffers and kernels, records the steps once, and plans them in both modes. Compiled kernels are
    /// kept in `cache_folder`, unless that is empty.
    Simulation(const Frame &frame, const std::string &cache_folder);

    std::vector<sinter_device_info> devices() const;
    sinter_plan_stats stats(Mode mode) const;

    /// Uploads `writes`, runs one frame and waits for it. Both modes work on the same buffers.
    FrameResult step(Mode mode, const std::vector<Write> &writes);

    State save() const;
    void restore(const State &state);

  private:
    using Byte = Bytes::value_type;
    using Slots = std::vector<sinter::Slot<Byte>>;

    void record(const sinter::Graph &graph, const Dispatch &dispatch);
    void record(const sinter::Graph &graph, const Fill &fill);
    void record(const sinter::Graph &graph, const Read &read);
    sinter::Range<Byte> range(Range range) const { return buffers_[range.buffer].range(range.offset, range.size); }
    static std::vector<Bytes> results(const sinter::Run &run, const Slots &slots);

    sinter::Pool pool_;
    std::vector<sinter::Buffer<Byte>> buffers_;
    std::map<std::string, sinter::Kernel> kernels_;
    Slots slots_;
    sinter::Plan plans_[2];
};

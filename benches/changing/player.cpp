// Plays a script of changing frames through sinter.hpp.
#include "script.h"

#include <sinter.hpp>

namespace {

class Player {
  public:
    explicit Player(const uint64_t *script) : script_(script) {}

    void play(uint64_t command, const uint64_t *w, const uint64_t *end) {
        switch (command) {
        case BUFFER:
            return add_buffer(w);
        case KERNEL:
            return add_kernel(w);
        case PARAMETER:
            return add_parameter(objects_[w[0]], w[1], w + 2);
        case GRAPH:
            graphs_[w[0]] = pool_.graph().value();
            return;
        case DISPATCH:
            return dispatch(w, end);
        case SWITCH:
            return graphs_[0].repeat_counted(graphs_[1], objects_[w[0]].counts, 1).value();
        case PLAN:
            plans_[w[0]] = graphs_[0].plan(w[1]).value();
            return;
        case FRAME:
            return frame(w, end);
        case START:
            plans_[0].wait().value(), began_ = microseconds();
            return;
        default:
            return show(objects_[w[0]].buffer);
        }
    }

  private:
    // Each has one of these.
    struct Object {
        sinter::Buffer<char> buffer;
        sinter::Kernel kernel;
        sinter::RangeParameter<char> range;
        sinter::BytesParameter<char> bytes;
        sinter::CountsParameter counts;
    };

    sinter::Range<char> range(const uint64_t *w) const {
        const Object &it = objects_[w[0]];
        return {{it.range ? it.range.handle() : it.bytes ? it.bytes.handle() : it.buffer.handle(), w[1], w[2]}};
    }
    sinter::Span<char> bytes(const uint64_t *w) const { return {bytes_at(script_, w[0]), size_t(w[1])}; }
    static sinter::Groups counts(const uint64_t *w) { return {uint32_t(w[0]), uint32_t(w[1]), uint32_t(w[2])}; }

    void add_buffer(const uint64_t *w) {
        sinter_buffer_desc desc{};
        desc.data = bytes_at(script_, w[2]), desc.flags = w[3] ? SINTER_BUFFER_SCRATCH : 0;
        objects_[w[0]].buffer = pool_.zeros<char>(w[1], desc).value();
    }

    void add_kernel(const uint64_t *w) {
        const sinter_constant constant{bytes_at(script_, w[2]), double(w[3])};
        sinter_kernel_desc desc{};
        desc.constants = &constant, desc.constant_count = w[2] != 0;
        objects_[w[0]].kernel = pool_.kernel(bytes_at(script_, w[1]), desc).value();
    }

    void add_parameter(Object &it, uint64_t most, const uint64_t *w) {
        switch (w[0]) {
        case SINTER_PARAMETER_RANGE:
            it.range = pool_.range_parameter(range(w + 1), most).value();
            break;
        case SINTER_PARAMETER_BYTES:
            it.bytes = pool_.bytes_parameter<char>(bytes(w + 1)).value();
            break;
        default:
            it.counts = pool_.counts_parameter(counts(w + 1)).value();
        }
    }

    void dispatch(const uint64_t *w, const uint64_t *end) {
        bindings_.clear();
        for (const uint64_t *next = w + 8; next < end; next += VALUE_WORDS) {
            const auto number = uint32_t(bindings_.size());
            next[0] == SINTER_PARAMETER_RANGE ? bindings_.emplace_back(0, number, range(next + 1))
                                              : bindings_.emplace_back(0, number, sinter::Inline(bytes(next + 1)));
        }
        const auto groups = w[6] ? sinter::Groups::indirect(objects_[w[6]].buffer.range(w[7], 12))
                                 : sinter::Groups::counted(objects_[w[5]].counts, counts(w + 2));
        graphs_[w[0]].dispatch(objects_[w[1]].kernel, groups, bindings_).value();
    }

    void frame(const uint64_t *w, const uint64_t *end) {
        arguments_.clear();
        for (const uint64_t *next = w + 1; next < end; next += 1 + VALUE_WORDS) {
            const Object &it = objects_[next[0]];
            arguments_.push_back(it.range   ? it.range.to(range(next + 2))
                                 : it.bytes ? it.bytes.to(bytes(next + 2))
                                            : it.counts.to(counts(next + 2)));
        }
        auto run = plans_[w[0]].submit_with(arguments_).value();
        const double submitted = microseconds();
        run.wait().value();
        run = {};
        std::printf("frame %.2f %.2f\n", submitted - began_, microseconds() - began_);
        began_ = microseconds();
    }

    static void show(sinter_range from) {
        const auto run = sinter::read(from).value();
        run.wait().value();
        const auto words = run.result(sinter::Slot<uint32_t>()).value();
        print_words(words.data(), words.size());
    }

    const uint64_t *script_;
    sinter::Pool pool_ = sinter::Pool::open().value();
    std::vector<Object> objects_ = std::vector<Object>(MOST_OBJECTS);
    sinter::Graph graphs_[2];
    sinter::Plan plans_[2];
    std::vector<sinter::Binding> bindings_;
    std::vector<sinter::Argument> arguments_;
    double began_ = 0;
};

} // namespace

int main(int argc, char **argv) {
    const uint64_t *script = load_script(argc, argv);
    Player player(script);
    for (const uint64_t *w = script + script[0], *end = script + script[1]; w < end; w += 2 + w[1]) {
        player.play(w[0], w + 2, w + 2 + w[1]);
    }
}

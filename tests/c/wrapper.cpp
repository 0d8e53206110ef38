// Tests sinter.hpp. It is built with exceptions and without.
#include "wrapper_support.h"

#include <algorithm>
#include <array>
#include <fstream>
#include <random>
#include <sstream>

#ifdef VK_VERSION_1_0
#error "sinter.hpp must not include Vulkan's header"
#endif

using namespace std::chrono_literals;

namespace {

static_assert(!std::is_copy_constructible_v<sinter::Plan> && std::is_nothrow_move_constructible_v<sinter::Plan>);
static_assert(!std::is_constructible_v<sinter::Write, sinter::Buffer<float> &, Words &>, "writes are typed");

void objects_own_their_handles(const sinter::Pool &pool) {
    auto first = pool.buffer<uint32_t>({1}).value(), second = pool.buffer<uint32_t>({2}).value();
    const sinter::Range<uint32_t> one = first.range(), two = second.range();
    first = std::move(second);
    CHECK(first && !second && contents(first) == Words{2});
    CHECK(fails(sinter::read(one), SINTER_ERROR_HANDLE, "buffer"));
    auto &same = first;
    first = std::move(same);
    const sinter_buffer detached = first.detach();
    CHECK(!first && contents(two) == Words{2});
    { const sinter::Buffer<uint32_t> adopted(detached); }
    CHECK(fails(sinter::read(two), SINTER_ERROR_HANDLE, "buffer"));
}

void ranges_count_elements(const sinter::Pool &pool) {
    const uint32_t plain[] = {1, 2, 3, 4, 5};
    const auto buffer = pool.buffer<uint32_t>(plain, "apples").value();
    buffer.write(std::array<uint32_t, 2>{7, 8}, 1).value();
    buffer.write(9, 4).value();
    CHECK(contents(buffer) == Words{1, 7, 8, 4, 9});
    CHECK(contents(buffer.range(3)) == Words{4, 9} && contents(buffer.range(1, 2)) == Words{7, 8});
    CHECK(contents(buffer.range(1, 2).as<uint16_t>()) == std::vector<uint16_t>{7, 0, 8, 0});
    CHECK(contents(pool.buffer<uint32_t>(Words()).value()).empty());
    // These would wrap round to ranges that fit.
    const uint64_t wraps = uint64_t(1) << 62;
    CHECK(fails(sinter::read(buffer.range(wraps, 1)), SINTER_ERROR_RANGE, "apples"));
    CHECK(fails(sinter::read(buffer.range(0, wraps + 1)), SINTER_ERROR_RANGE, "apples"));
    CHECK(fails(buffer.write(1, wraps), SINTER_ERROR_RANGE, "apples"));
    CHECK(!pool.zeros<uint32_t>(wraps + 1));
}

// Like std::span, it is plain data itself, and being const does not make its elements so.
struct View {
    uint32_t *first;
    size_t count;
    uint32_t *data() const { return first; }
    size_t size() const { return count; }
};

void containers_stand_for_their_elements(const sinter::Pool &pool) {
    Words words{5, 6, 7};
    const View view{words.data(), words.size()};
    CHECK(contents(pool.buffer<uint32_t>(view).value()) == words);
    for (const Inline &bytes : {Inline(view), Inline(words), Inline(sinter::Span<uint32_t>(words))}) {
        CHECK(bytes.size == 12 && bytes.element_size == 4 && std::memcmp(bytes.data, words.data(), 12) == 0);
    }
    const float matrix[2][3] = {};
    CHECK(Inline(matrix).size == sizeof matrix && Inline(Params{}).size == sizeof(Params));
}

void every_step_is_recorded(const sinter::Pool &pool) {
    const sinter_constant times = {"times", 10};
    sinter_kernel_desc options{};
    options.constants = &times;
    options.constant_count = 1;
    const auto add = pool.kernel(add_wgsl).value(), add_tenfold = pool.kernel(add_wgsl, options).value();
    const auto x = pool.zeros<uint32_t>(4).value(), turns = pool.buffer<uint32_t>({3}).value();
    const auto counts = pool.buffer<uint32_t>({3, 1, 1}).value();
    const auto params = pool.zeros<Params>(1).value();
    const auto floats = pool.zeros<float>(2).value();

    const auto graph = pool.graph().value(), body = pool.graph().value();
    graph.fill(x, 1).value();
    graph.dispatch(add, 4, {{"x", x}, {"params", params}}).value();
    graph.dispatch(add_tenfold, sinter::Groups::indirect(counts), {{0, 0, x}, {1, 2, Inline(Params{1})}}).value();
    graph.dispatch(add, sinter::Groups::indirect(counts, 2), {{"x", x}, {"params", Inline(100u)}}).value();
    body.dispatch(add, 1, {{"x", x}, {"params", Inline(sinter::Span<uint32_t>(Words{1000}))}}).value();
    body.dispatch(add, 1, {{"x", turns}, {"params", Inline(-1)}}).value();
    graph.repeat(body, 8, turns).value();
    graph.copy(counts.range(1), x.range(2)).value();
    graph.fill(floats.range(1), 1.5f).value();
    const auto slot = graph.read(x).value(), counted = graph.read_counted(x, counts.range(0, 1)).value();
    const auto run = graph.plan()->submit({{params, Params{2}}}).value();
    CHECK(finish(run, slot) == Words{3113, 113, 13, 3} && finish(run, counted) == Words{3113, 113, 13});
    CHECK(contents(counts) == Words{3, 13, 3} && contents(floats) == std::vector<float>{0, 1.5});
    const auto twice = pool.graph().value();
    twice.repeat_fixed(body, 2, counts).value();
    twice.plan()->submit().value();
    CHECK(contents(x)[0] == 5113 && contents(counts)[0] == 2);
    const sinter::Result<> too_late = run.cancel();
    CHECK(too_late || fails(too_late, SINTER_ERROR_UNSUPPORTED, "CUDA"));
    CHECK(run.wait(0s) && run.wait(-1s) && run.wait(std::chrono::hours::max()));
}

void queries_fill_their_structs(const sinter::Pool &pool) {
    const auto add = pool.kernel(add_wgsl).value();
    CHECK(add.info()->binding_count == 2 && add.binding(1)->group == 1);
    const auto x = pool.zeros<uint32_t>(4).value();
    const auto graph = pool.graph().value();
    for (const char *label : {"sow", "reap"}) {
        graph.dispatch(add, 4, {{"x", x}, {"params", Inline(1)}}, label).value();
    }
    const auto plan = graph.plan(SINTER_PLAN_NO_FUSION).value();
    CHECK(plan.stats()->dispatches == 2 && plan.stats()->launches >= 2);
    const std::string json = plan.explain(SINTER_EXPLAIN_JSON).value();
    CHECK(json[0] == '{' && json.find("reap") != std::string::npos && json.find('\0') == std::string::npos);
    CHECK(fails(plan.explain(99), SINTER_ERROR_ARGUMENT, "99"));

    sinter_submit_desc measured{};
    measured.flags = SINTER_SUBMIT_MEASURE;
    const auto run = plan.submit({}, measured).value();
    run.wait(60s).value();
    CHECK(run.launch_timings()->size() >= 2 && run.step_timing(1));
    CHECK(plan.tune(60s)->before_ns > 0);

    const std::string id = pool.devices()->at(0).id;
    const auto all = sinter::devices().value();
    CHECK(std::any_of(all.begin(), all.end(), [&](const sinter_device_info &device) { return device.id == id; }));
}

void memory_is_read_together_and_counted(const sinter::Pool &pool) {
    const auto words = pool.buffer<uint32_t>({1, 2, 3}).value();
    const auto floats = pool.buffer<float>({0.5f}).value();
    const auto run = pool.read({words.range(1), floats}).value();
    CHECK(finish(run, sinter::Slot<uint32_t>{0}) == Words{2, 3} && finish(run, sinter::Slot<float>{1})[0] == 0.5f);
    pool.set_memory_budget(0, 1 << 30).value();
    CHECK(pool.memory_stats()->budget == 1 << 30 && pool.memory_stats(0)->peak_staging > 0);
}

void kernels_come_in_other_languages(const sinter::Pool &pool) {
    // An empty `main` with a workgroup of 7.
    const uint32_t spirv[] = {0x07230203, 0x10000, 0,       5, 0,  0x20011, 1, 0x3000e, 0,       1, 0x5000f, 5, 3,
                              0x6e69616d, 0,       0x60010, 3, 17, 7,       1, 1,       0x20013, 1, 0x30021, 2, 1,
                              0x50036,    1,       3,       0, 2,  0x200f8, 4, 0x100fd, 0x10038};
    CHECK(pool.spirv_kernel(spirv)->info()->workgroup_size[0] == 7);

    const auto set = pool.cuda_kernel("__global__ void set(unsigned *x, unsigned k) { x[threadIdx.y] = k; }", "set",
                                      {1, 2}, {{"x", SINTER_ACCESS_WRITE, 4}, {"k", 0, 4}}, "set.cu");
    const auto devices = pool.devices().value();
    if (std::none_of(devices.begin(), devices.end(),
                     [](auto &device) { return device.backend == SINTER_BACKEND_CUDA; })) {
        CHECK(fails(set, SINTER_ERROR_UNSUPPORTED, "set.cu"));
        std::puts("skipped running a CUDA kernel: the pool has no CUDA device");
        return;
    }
    const auto x = pool.zeros<uint32_t>(3).value();
    const auto graph = pool.graph().value();
    graph.dispatch(*set, 1, {{"x", x}, {"k", Inline(7)}}).value();
    graph.plan()->submit().value();
    CHECK(contents(x) == Words{7, 7, 0});
}

void a_capture_is_replayed(const sinter::Pool &pool) {
    const auto add = pool.kernel(add_wgsl).value();
    const auto x = pool.zeros<uint32_t>(4).value();
    const auto graph = pool.graph("harvest").value();
    graph.dispatch(add, 4, {{"x", x}, {"params", Inline(1)}}).value();
    const std::string path = "wrapper-capture-" + std::to_string(std::random_device()());
    graph.plan()->capture(path.c_str()).value();
    {
        const auto capture = pool.open_capture(path.c_str()).value();
        const auto plan = capture.graph()->plan().value();
        const uint32_t zeros = 0xecbb4b55; // The CRC-32 of 16 of them.
        CHECK(capture.info()->label == std::string("harvest") && capture.checksum().value() == zeros);
        plan.submit().value();
        CHECK(capture.checksum().value() != zeros && capture.restore() && capture.checksum().value() == zeros);
        const auto code = plan.launch_code(0);
        CHECK(code ? code->size() > 100 : fails(code, SINTER_ERROR_UNSUPPORTED, "Vulkan"));
    }
    CHECK(fails(pool.open_capture(path.c_str(), 1), SINTER_ERROR_MEMORY, "limit") && std::remove(path.c_str()) == 0);
}

void a_trace_is_written(const sinter::Pool &pool) {
    const auto add = pool.kernel(add_wgsl).value();
    const auto x = pool.zeros<uint32_t>(4).value();
    const auto graph = pool.graph().value();
    graph.dispatch(add, 4, {{"x", x}, {"params", Inline(1)}}, "thresh").value();
    pool.begin_trace().value();
    graph.plan()->submit().value();
    const std::string path = "wrapper-trace-" + std::to_string(std::random_device()()) + ".json";
    pool.end_trace(path.c_str()).value();
    std::stringstream trace;
    trace << std::ifstream(path).rdbuf();
    CHECK(std::remove(path.c_str()) == 0 && trace.str().find("thresh") != std::string::npos);
}

// examples/interop has the calls that succeed.
void sharing_is_refused_with_a_reason(const sinter::Pool &pool) {
    const auto plain = pool.zeros<float>(1, "plain").value();
    CHECK(fails(plain.cuda_pointer(), SINTER_ERROR_ARGUMENT, "plain"));
    CHECK(fails(plain.export_memory(), SINTER_ERROR_ARGUMENT, "plain"));
    CHECK(fails(pool.import_semaphore(-1, "fence"), SINTER_ERROR_ARGUMENT, "fence"));
    const sinter::Semaphore invented(sinter_semaphore{7});
    const auto plan = pool.graph()->plan().value();
    CHECK(fails(plan.submit_between(invented.at(1), {}), SINTER_ERROR_HANDLE, "semaphore"));
    CHECK(fails(plan.submit_between({}, sinter::cuda_stream(nullptr, 99)), SINTER_ERROR_ARGUMENT, "99"));
}

// vulkan_wrapper.cpp has the calls that succeed.
void vulkan_calls_need_a_vulkan_device(const sinter::Pool &pool) {
    const auto plain = pool.zeros<float>(1, "plain").value();
    CHECK(fails(sinter::vulkan::locate(plain), SINTER_ERROR_UNSUPPORTED, "plain"));
    CHECK(fails(sinter::vulkan::finished(pool, 1), SINTER_ERROR_UNSUPPORTED, "sinter_vulkan_pool_create"));
    CHECK(fails(sinter::vulkan::query({nullptr, 0, nullptr}), SINTER_ERROR_ARGUMENT, "instance"));
    CHECK(fails(sinter::vulkan::wrap<float>(pool, {}, 0, 1, "mesh"), SINTER_ERROR_ARGUMENT, "mesh"));
    CHECK(fails(sinter::vulkan::record(pool.graph()->plan().value(), nullptr, 1), SINTER_ERROR_ARGUMENT,
                "command_buffer"));
}

void failures_keep_their_messages(const sinter::Pool &pool) {
    const auto broken = pool.kernel(std::string_view("\nfn !, and this is left out", 5), "broken.wgsl");
    CHECK(fails(sinter::Pool::open("abacus:0"), SINTER_ERROR_ARGUMENT, "abacus"));
    CHECK(fails(broken, SINTER_ERROR_KERNEL, "broken.wgsl:2:4") && !fails(broken, SINTER_ERROR_KERNEL, "left out"));
    CHECK(fails(pool.kernel({}, "empty.wgsl"), SINTER_ERROR_KERNEL, "empty.wgsl"));
    CHECK(fails(sinter::Run().wait(), SINTER_ERROR_HANDLE, "run"));
    CHECK(fails(sinter::check(sinter_pool_get_device_count(pool, nullptr)), SINTER_ERROR_ARGUMENT, "NULL"));
#ifdef __cpp_exceptions
    bool thrown = false;
    try {
        (void)broken->info();
    } catch (const sinter::Error &error) {
        thrown = error.status() == SINTER_ERROR_KERNEL && error.what() == broken.message();
    }
    CHECK(thrown);
#endif
}

void a_checked_run_has_reports() {
    sinter_pool_desc desc{};
    desc.flags = SINTER_POOL_CHECK_BOUNDS;
    const auto pool = sinter::Pool::open(desc).value();
    const auto kernel = pool.kernel(add_wgsl, "add.wgsl").value();
    const auto graph = pool.graph().value();
    const auto x = pool.zeros<uint32_t>(2).value();
    graph.dispatch(kernel, 3, {{"x", x}, {"params", Inline(Params{1})}}).value();
    const auto run = graph.plan()->submit().value();
    CHECK(fails(run.wait(), SINTER_ERROR_CHECK, "writes `x[2]`"));
    const auto reports = run.reports().value();
    CHECK(reports.size() == 2 && reports[0].kind == SINTER_REPORT_BOUNDS && reports[0].line == 6);
    CHECK(contents(x) == Words{1, 1});
}

} // namespace

int main() {
    const auto pool = sinter::Pool::open().value();
    objects_own_their_handles(pool);
    ranges_count_elements(pool);
    containers_stand_for_their_elements(pool);
    every_step_is_recorded(pool);
    queries_fill_their_structs(pool);
    memory_is_read_together_and_counted(pool);
    kernels_come_in_other_languages(pool);
    a_capture_is_replayed(pool);
    a_trace_is_written(pool);
    sharing_is_refused_with_a_reason(pool);
    vulkan_calls_need_a_vulkan_device(pool);
    failures_keep_their_messages(pool);
    a_checked_run_has_reports();
    test_images(pool);
    test_lifetimes(pool);
    test_parameters(pool);
    test_element_sizes(pool);
    std::printf("%d passed, %d failed\n", checks - failures, failures);
    return failures != 0;
}

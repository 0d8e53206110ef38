// Parameters, resizing and work in the background, through sinter.hpp.
#include "wrapper_support.h"

namespace {

void every_kind_of_parameter_is_set(const sinter::Pool &pool) {
    const auto a = pool.zeros<uint32_t>(4).value(), b = pool.zeros<uint32_t>(4).value();
    const auto x = pool.range_parameter(a, 4, "x").value();
    const auto params = pool.bytes_parameter<Params>(Params{1}).value();
    const auto groups = pool.counts_parameter(4).value(), turns = pool.counts_parameter(1, "turns").value();
    const auto graph = pool.graph().value(), body = pool.graph().value();
    body.dispatch(pool.kernel(add_wgsl).value(), sinter::Groups::counted(groups, 4), {{"x", x}, {"params", params}})
        .value();
    graph.repeat_counted(body, turns, 3).value();
    const auto plan = graph.plan().value();
    CHECK(bool(plan.submit()));
    const std::vector<sinter::Argument> stored{x.to(b.range(1, 3)), params.to(Params{5}), groups.to(2), turns.to(3)};
    CHECK(bool(plan.submit_with(stored)));
    CHECK(fails(plan.submit_with({x.to(a), turns.to(4)}), SINTER_ERROR_RANGE, "turns"));
    CHECK(bool(plan.submit_with(turns.to(1), {{a, 9u}})));
    CHECK(contents(a) == Words{9, 1, 1, 1} && contents(b) == Words{0, 20, 20, 0});
    CHECK(fails(sinter::vulkan::record_with(plan, nullptr, 1, stored), SINTER_ERROR_ARGUMENT, "command_buffer"));
}

void an_image_is_a_parameter(const sinter::Pool &pool) {
    const auto a = pool.image(SINTER_FORMAT_R32UINT, 2).value(), b = pool.image(SINTER_FORMAT_R32UINT, 2).value();
    const auto target = pool.image_parameter(a).value();
    const auto graph = pool.graph().value();
    graph.write_image(target, Words{3, 4}).value();
    const auto first = graph.read_image<uint32_t>(a).value(), second = graph.read_image<uint32_t>(b).value();
    const auto run = graph.plan()->submit_with(target.to(b)).value();
    CHECK(finish(run, first) == Words{0, 0} && finish(run, second) == Words{3, 4});
}

void a_plan_follows_a_size_and_a_kernel(const sinter::Pool &pool) {
    const sinter_constant times{"times", 10};
    sinter_kernel_desc desc{};
    desc.flags = SINTER_KERNEL_DEFERRED, desc.constants = &times, desc.constant_count = 1;
    const auto before = pool.kernel(add_wgsl).value(), after = pool.kernel(add_wgsl, desc).value();
    const auto x = pool.buffer<uint32_t>({1, 2}).value();
    const auto graph = pool.graph().value();
    graph.dispatch(before, 3, {{"x", x}, {"params", Inline(Params{1})}}).value();
    const auto plan = graph.plan(SINTER_PLAN_BACKGROUND).value();
    CHECK(x.resize(3) && plan.submit() && contents(x) == Words{2, 3, 1});
    CHECK(plan.replace_kernel(before, after) && plan.wait() && plan.submit() && contents(x) == Words{12, 13, 11});
}

} // namespace

void test_parameters(const sinter::Pool &pool) {
    every_kind_of_parameter_is_set(pool);
    an_image_is_a_parameter(pool);
    a_plan_follows_a_size_and_a_kernel(pool);
}
